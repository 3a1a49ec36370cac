"""Measures how fast this machine builds, so that a long job can state its duration first."""

import time

import numpy as np

from dctgpu.core.config import Runtime
from dctgpu.execution.devices import list_devices, select_first_device
from dctgpu.execution.model_loader import load_pipeline
from dctgpu.execution.model_spec import ModelSpec, choose_head, create_embedding_config

MIN_TRIAL_SECONDS = 0.5
# The first trial of a size may include a compilation, so two in a row must take that long.
LONG_TRIAL_COUNT = 2
_AMINO_ACIDS = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)


def measure_build_rate(runtime: Runtime, sequence_length: int) -> tuple[float, str]:
    """Return the residues per second of all devices of `runtime`, and a description of those.

    The first device embeds random sequences of `sequence_length`, in trials that double in size.
    """
    import torch

    from dctgpu.core.device import get_device_name

    config = create_embedding_config(None, runtime)
    pipeline = load_pipeline(
        ModelSpec(config, select_first_device(runtime), choose_head(None, config))
    )
    generator = np.random.default_rng(0)
    sequence_count = 1
    rates: list[float] = []  # of the latest long trials
    while len(rates) < LONG_TRIAL_COUNT:
        residues = generator.choice(_AMINO_ACIDS, (sequence_count, sequence_length))
        sequences = [row.tobytes().decode() for row in residues]
        start_time = time.perf_counter()
        pipeline.run(sequences)
        seconds = time.perf_counter() - start_time
        if seconds < MIN_TRIAL_SECONDS:
            sequence_count *= 2
            rates.clear()
        else:
            rates.append(residues.size / seconds)
    device = pipeline.device
    del pipeline
    if device.type == "cpu":  # several CPU workers share the same cores
        return max(rates), "this CPU"
    torch.cuda.empty_cache()  # the build sizes its batches by the free memory
    device_count = len(list_devices(runtime))
    return max(rates) * device_count, f"{device_count} x {get_device_name(device)}"
