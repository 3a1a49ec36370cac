"""Each task quantizes a block of rows, and multiplies it by all panels while it is in the cache.

The number of inputs must be a multiple of LANES.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import (
    Array,
    jit_inline,
    jit_parallel,
    jit_serial,
    sync_thread_count,
    to_array,
)
from dctgpu.kernels.cpu.simd.floats import LANES, exp2, fma, load, maximum, reduce_sum, splat, store
from dctgpu.kernels.cpu.simd.int16 import TILE_ROWS, multiply_tile
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.int16_linear import (
    MAX_MAGNITUDE,
    MAX_ROW_NORM,
    MIN_SCALE,
    OUTPUT_MULTIPLE,
    PANEL_WIDTH,
    Int16Layer,
)

BLOCK_BYTES = 200_000  # of quantized rows: under half of an L2 cache

# Abramowitz and Stegun 26.2.17: the normal distribution's upper tail, within 1e-7.
_TAIL_RATE = 0.2316419
_TAIL_COEFFICIENTS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_DENSITY_EXPONENT = -math.log2(math.e) / 2
_LOG2_PEAK_DENSITY = -math.log2(2 * math.pi) / 2


class _LayerArrays(NamedTuple):
    panels: Array  # (panels, inputs / 2, PANEL_WIDTH) int32
    scale: Array
    bias: Array


def quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values = torch.empty(matrix.shape, dtype=torch.int16)
    scale = torch.empty(len(matrix))
    sync_thread_count()
    _quantize_kernel(to_array(matrix.contiguous()), to_array(values), to_array(scale))
    return values, scale


def int16_linear(x: Tensor, layer: Int16Layer, gelu: bool = False) -> Tensor:
    token_count, input_count = x.shape
    thread_count = sync_thread_count()
    tile_count = math.ceil(token_count / TILE_ROWS)
    max_block_tiles = max(BLOCK_BYTES // (TILE_ROWS * input_count * torch.int16.itemsize), 1)
    # Equal blocks, and the same number of them for each thread.
    block_count = math.ceil(tile_count / max_block_tiles / thread_count) * thread_count
    block_rows = math.ceil(tile_count / block_count) * TILE_ROWS
    panels = layer.panels.view(torch.int32)[..., 0]
    arrays = _LayerArrays(to_array(panels), to_array(layer.scale), to_array(layer.bias))
    out = x.new_empty(token_count, len(layer.scale))
    queue = create_work_queue(math.ceil(token_count / block_rows))
    _linear_kernel(to_array(x.contiguous()), arrays, gelu, block_rows, to_array(out), queue)
    return out[:, : layer.output_count].contiguous()


@jit_parallel
def _quantize_kernel(matrix: Array, values: Array, scale: Array) -> None:
    for row in prange(len(matrix)):
        scale[row] = _quantize_row(matrix[row], values[row])


@jit_parallel
def _linear_kernel(
    x: Array, layer: _LayerArrays, gelu: bool, block_rows: int, out: Array, queue: WorkQueue
) -> None:
    for _ in prange(queue.worker_count):
        _run_worker(x, layer, gelu, block_rows, out, queue)


@jit_serial
def _run_worker(
    x: Array, layer: _LayerArrays, gelu: bool, block_rows: int, out: Array, queue: WorkQueue
) -> None:
    output_count = out.shape[1]
    values = np.zeros((block_rows, x.shape[1]), np.int16)
    words = values.view(np.int32)
    scales = np.empty(block_rows, np.float32)
    sums = np.empty((block_rows, OUTPUT_MULTIPLE), np.float32)
    while True:
        task_index = claim_task(queue)
        if task_index == NO_TASK:
            return
        start = task_index * block_rows
        row_count = min(block_rows, len(x) - start)
        for row in range(row_count):
            scales[row] = _quantize_row(x[start + row], values[row])

        for first_output in range(0, output_count, OUTPUT_MULTIPLE):
            for column in range(0, OUTPUT_MULTIPLE, PANEL_WIDTH):
                panel = (first_output + column) // PANEL_WIDTH
                for row in range(0, row_count, TILE_ROWS):
                    multiply_tile(
                        words, row, layer.panels, panel, sums, row * OUTPUT_MULTIPLE + column
                    )
            for row in range(row_count):
                for column in range(0, OUTPUT_MULTIPLE, LANES):
                    output = first_output + column
                    scaled = load(sums, row * OUTPUT_MULTIPLE + column) * splat(scales[row])
                    y = fma(scaled, load(layer.scale, output), load(layer.bias, output))
                    index = (start + row) * output_count + output
                    store(out, index, _compute_gelu(y) if gelu else y)


@jit_serial
def _quantize_row(row: Array, out: Array) -> np.float32:
    """Store `row` in the int16 `out`, as `quantize_rows` does, and return its scale."""
    square_sums = splat(0)
    for offset in range(0, len(row), LANES):
        square_sums = fma(load(row, offset), load(row, offset), square_sums)
    # Magnitudes have the order of their bit patterns, and an integer maximum is vectorized.
    bits = row.view(np.int32)
    max_bits = np.int32(0)
    for index in range(len(row)):
        max_bits = max(max_bits, np.int32(bits[index] & 0x7FFFFFFF))
    magnitude = np.int32(max_bits).view(np.float32)
    norm = np.sqrt(reduce_sum(square_sums))
    # With the norm first, `max` passes on a NaN, and the scale then makes the outputs NaN.
    scale = np.float32(max(norm / MAX_ROW_NORM, magnitude / MAX_MAGNITUDE, MIN_SCALE))
    inverse_scale = np.float32(1) / scale
    for index in range(len(row)):
        out[index] = np.int32(np.rint(row[index] * inverse_scale))
    return scale


@jit_inline
def _compute_gelu(x: Any) -> Any:
    """Return x P(Z < x) = max(x, 0) - |x| P(Z > |x|) of a SIMD vector, for a standard normal Z."""
    magnitude = maximum(splat(0) - x, x)
    t = splat(1) / fma(magnitude, splat(_TAIL_RATE), splat(1))
    series = splat(_TAIL_COEFFICIENTS[0])
    series = fma(series, t, splat(_TAIL_COEFFICIENTS[1]))
    series = fma(series, t, splat(_TAIL_COEFFICIENTS[2]))
    series = fma(series, t, splat(_TAIL_COEFFICIENTS[3]))
    series = fma(series, t, splat(_TAIL_COEFFICIENTS[4]))
    density = exp2(fma(x * x, splat(_DENSITY_EXPONENT), splat(_LOG2_PEAK_DENSITY)))
    return maximum(splat(0), x) - magnitude * t * series * density
