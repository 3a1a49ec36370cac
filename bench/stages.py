"""Times the pipeline's stages, and the device's matrix rate."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from bench.timing import measure_seconds, synchronize_device
from dctgpu.core.config import WINDOW_OVERLAP, Method, Runtime
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.esm2.checkpoint import Checkpoint
from dctgpu.kernels.int16_linear import Int16Layer, int16_linear
from dctgpu.kernels.linear import linear, pack_weight
from dctgpu.pipeline import Pipeline


def has_t30_shape(checkpoint: Checkpoint) -> bool:
    return checkpoint.depth == 30 and checkpoint.tensors["embed_tokens.weight"].shape[1] == 640


def load_default_pipeline(checkpoint: Checkpoint, runtime: Runtime) -> Pipeline:
    """With the bundled structure head, if `checkpoint` has its shape."""
    head = None
    if has_t30_shape(checkpoint):
        head = Weights.read(get_bundled_weights_path("structure"), "structure")
    return Pipeline.load(checkpoint, Method(), runtime, head)


def measure_stage_fractions(pipeline: Pipeline, sequences: list[str]) -> dict[str, float]:
    """Return each stage's fraction of the time that `pipeline` takes for `sequences`."""
    stage_seconds: Counter[str] = Counter()

    @contextmanager
    def time_stage(name: str) -> Iterator[None]:
        synchronize_device(pipeline.device)
        start = time.perf_counter()
        yield
        synchronize_device(pipeline.device)
        stage_seconds[name] += time.perf_counter() - start

    timed_pipeline = replace(pipeline, measure_stage=time_stage)
    total_seconds = measure_seconds(partial(timed_pipeline.run, sequences), pipeline.device)
    stage_seconds["download and format"] = total_seconds - stage_seconds.total()
    return {name: seconds / total_seconds for name, seconds in stage_seconds.items()}


def measure_matrix_rate(pipeline: Pipeline) -> float:
    """Return the best FLOP/s of a large matrix product on the device, in the model's precision."""
    device = pipeline.device
    size = 8192 if device.type == "cuda" else 2048
    x = torch.randn(size, size, device=device).to(pipeline.model.dtype)
    multiply = partial(linear, x, pack_weight(x), x[0])
    if isinstance(pipeline.model.layers[0].fc1, Int16Layer):
        multiply = partial(int16_linear, x, Int16Layer.from_float(x, x[0]))
    return 2 * size**3 / min(measure_seconds(multiply, device) for _ in range(10))


def list_windows(sequences: list[str], window: int) -> list[str]:
    return [
        sequence[start : start + window]
        for sequence in sequences
        for start in range(0, max(len(sequence) - WINDOW_OVERLAP, 1), window - WINDOW_OVERLAP)
    ]


def count_useful_flops(pipeline: Pipeline, sequences: list[str]) -> int:
    """Count the matrix work that the method needs: dense layers and attention, over all windows."""
    width = pipeline.model.embedding.shape[1]
    full_layer_count = len(pipeline.model.layers) - 1  # the last computes only contact heads
    token_counts = [len(text) + 2 for text in list_windows(sequences, pipeline.method.window)]
    return full_layer_count * sum(n * (24 * width**2 + 4 * width * n) for n in token_counts)
