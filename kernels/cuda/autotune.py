"""Times each operation's candidates on one synthetic layer, and caches the choice for the GPU model."""

import json
import math
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path

import torch
import triton
from triton.runtime.errors import OutOfResources

from dctgpu.kernels.add_norm import LayerNorm, Residual
from dctgpu.kernels.attention import Rotary
from dctgpu.kernels.cuda.add_norm import add_norm
from dctgpu.kernels.cuda.attention import launch_attention, project_qkv
from dctgpu.kernels.cuda.configs import list_candidates
from dctgpu.kernels.cuda.contact_sums import create_contact_sums
from dctgpu.kernels.cuda.projections import linear_add_norm, linear_gelu, pack_projection
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import KernelConfigs, Projection

# Token counts that give several waves of tiles on any GPU, in about 1 GB.
TIMING_WINDOW_LENGTHS = [502, 502, 430, 310, 240] * 24
TIMING_ROUNDS = 3
CACHE_FILE = "configs.json"

Operations = dict[str, Callable[[KernelConfigs], object]]
Timings = dict[str, dict[str, float]]  # operation -> configuration -> nanoseconds per token


def choose_configs(
    rotary: Rotary, width: int, dtype: torch.dtype, recorded: KernelConfigs
) -> KernelConfigs:
    major, minor = torch.cuda.get_device_capability(rotary.device)
    candidates = list_candidates(10 * major + minor, dtype)
    if _are_candidates(recorded, candidates):
        return recorded
    if all(len(names) == 1 for names in candidates.values()):
        return {operation: names[0] for operation, names in candidates.items()}
    gpu_name = torch.cuda.get_device_name(rotary.device)
    versions = (torch.__version__, triton.__version__)
    key = (gpu_name, width, rotary.head_dim, dtype, candidates, *versions)
    digest = blake2b(repr(key).encode(), digest_size=8).hexdigest()
    directory = Path(triton.knobs.cache.dir) / f"dctgpu-{digest}"
    if cached_configs := _read_cache(directory, candidates):
        return cached_configs
    timings = time_candidates(create_operations(rotary, width, dtype), candidates)
    fastest = {operation: min(times, key=times.__getitem__) for operation, times in timings.items()}
    _write_cache(directory, fastest)
    return _read_cache(directory, candidates) or fastest  # another worker may have written first


def create_operations(rotary: Rotary, width: int, dtype: torch.dtype) -> Operations:
    """Return a function for each operation of a layer, which runs it on random values."""
    generator = torch.Generator(rotary.device).manual_seed(0)
    randn = partial(torch.randn, generator=generator, device=rotary.device)
    host_layout = PackedLayout.from_lengths(TIMING_WINDOW_LENGTHS)
    layout = PackedLayout(
        host_layout.cu_seqlens.to(rotary.device),
        host_layout.position.to(rotary.device),
        host_layout.padded_length,
    )
    token_count = layout.token_count
    norm = LayerNorm(randn(width), randn(width))

    def create_projection(input_count: int, output_count: int) -> Projection:
        weight = randn(output_count, input_count, dtype=dtype) * input_count**-0.5
        is_normalized = output_count > width
        return pack_projection(weight, randn(output_count), norm if is_normalized else None)

    residual = Residual.from_values(randn(token_count, width), dtype)
    attention_output = randn(token_count, width, dtype=dtype)
    ffn_activations = randn(token_count, 4 * width, dtype=dtype)
    add_norm(residual, attention_output, norm)
    qkv = randn(token_count, 3 * width, dtype=dtype)
    sums = create_contact_sums(randn(1), layout, rotary.head_dim, dtype)
    heads = torch.empty_like(attention_output).view(token_count, -1, rotary.head_dim)
    return {
        "qkv": partial(project_qkv, residual, create_projection(width, 3 * width), rotary, layout),
        "attention": partial(launch_attention, qkv, layout, sums, heads),
        "out_proj": partial(
            linear_add_norm, residual, attention_output, create_projection(width, width), norm
        ),
        "fc1": partial(linear_gelu, residual, create_projection(width, 4 * width)),
        "fc2": partial(
            linear_add_norm, residual, ffn_activations, create_projection(4 * width, width), norm
        ),
    }


def time_candidates(operations: Operations, candidates: Mapping[str, list[str]]) -> Timings:
    """Return each candidate's best time, or infinity if it needs more resources than the GPU has.

    The rounds interleave the candidates, so that a change of the clock rate affects all of them.
    """
    timings = {operation: dict.fromkeys(names, math.inf) for operation, names in candidates.items()}
    for _ in range(TIMING_ROUNDS):
        for operation, times in timings.items():
            for name in times:
                with suppress(OutOfResources):
                    seconds = measure_seconds(partial(operations[operation], {operation: name}))
                    times[name] = min(times[name], 1e9 * seconds / sum(TIMING_WINDOW_LENGTHS))
    return timings


def measure_seconds(launch: Callable[[], object], repeat_count: int = 8) -> float:
    """Return the mean GPU time of `repeat_count` calls of `launch`."""
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    launch()  # compiles it, and hides the latency of the first timed launch
    start.record()
    for _ in range(repeat_count):
        launch()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeat_count


def _are_candidates(configs: object, candidates: Mapping[str, list[str]]) -> bool:
    return isinstance(configs, Mapping) and all(
        configs.get(operation) in names for operation, names in candidates.items()
    )


def _read_cache(directory: Path, candidates: Mapping[str, list[str]]) -> KernelConfigs | None:
    with suppress(OSError, ValueError):
        configs = json.loads((directory / CACHE_FILE).read_bytes())
        if _are_candidates(configs, candidates):
            return configs
    return None


def _write_cache(directory: Path, configs: KernelConfigs) -> None:
    """A directory cannot be renamed onto one with files, so concurrent workers share one choice."""
    with suppress(OSError), tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
        staging = Path(temporary) / directory.name
        staging.mkdir()
        (staging / CACHE_FILE).write_text(json.dumps(configs))
        staging.rename(directory)
