"""CPU backend of `traceback`: row by row, with the horizontal term as a SIMD prefix maximum."""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.cpu.runtime import Array, jit_parallel, jit_serial, sync_thread_count, to_array
from dctgpu.kernels.cpu.simd.floats import (
    LANES,
    extract_last_lane,
    load,
    maximum,
    running_maximum,
    shift_lanes,
    splat,
    store,
)
from dctgpu.kernels.traceback import UNALIGNED


def traceback(gain: Tensor, lengths: Tensor) -> Tensor:
    target_index = torch.full(gain.shape[:2], UNALIGNED, dtype=torch.int32)
    padded_gain = pad(gain, (0, -gain.shape[2] % LANES))
    sync_thread_count()
    _traceback_kernel(to_array(padded_gain), to_array(lengths.long()), to_array(target_index))
    return target_index


@jit_parallel
def _traceback_kernel(gain: Array, lengths: Array, target_index: Array) -> None:
    for pair in prange(len(gain)):
        scratch = np.empty(gain[pair].size, np.float32)
        query_length = lengths[pair, 0]
        target_length = lengths[pair, 1]
        trace_best_path(gain[pair], 0.0, query_length, target_length, scratch, target_index[pair])


@jit_serial
def trace_best_path(
    values: Array,
    threshold: float,
    query_length: int,
    target_length: int,
    scratch: Array,
    target_index: Array,
) -> None:
    """Trace back one pair, with gain = values - threshold:

        best[i, j] = max(best[i - 1, j], best[i, j - 1], best[i - 1, j - 1] + gain[i, j])

    Args:
        values: (at least query_length, row_stride), where row_stride is a multiple of LANES.
        threshold: Subtracted from every value.
        query_length: The number of rows in use.
        target_length: The number of columns in use.
        scratch: At least query_length * row_stride float32 elements.
        target_index: Receives the column of each row on the path; other rows are left unchanged.
    """
    row_stride = values.shape[1]
    best = scratch[: query_length * row_stride].reshape(-1, row_stride)
    border_row = np.zeros(row_stride, np.float32)
    for i in range(query_length):
        row_above = best[i - 1] if i > 0 else border_row
        above_left = np.float32(0)
        row_best = splat(0)
        for j in range(0, target_length, LANES):
            above = load(row_above, j)
            gain = load(values, i * row_stride + j) - splat(threshold)
            diagonal = shift_lanes(above_left, above) + gain
            left = splat(extract_last_lane(row_best))
            row_best = maximum(running_maximum(maximum(diagonal, above)), left)
            store(best, i * row_stride + j, row_best)
            above_left = extract_last_lane(above)

    i = query_length - 1
    j = target_length - 1
    while i >= 0 and j >= 0 and best[i, j] > 0:
        if i > 0 and best[i, j] == best[i - 1, j]:
            i -= 1
        elif j > 0 and best[i, j] == best[i, j - 1]:
            j -= 1
        else:
            target_index[i] = j
            i -= 1
            j -= 1
