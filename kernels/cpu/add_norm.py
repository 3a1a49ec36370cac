"""The residual sum and a two-pass layer norm, fused so that each row is read from memory once."""

import numpy as np
from numba import prange
from torch import Tensor

from dctgpu.kernels.add_norm import LAYER_NORM_EPSILON, LayerNorm, Residual
from dctgpu.kernels.cpu.runtime import Array, jit_parallel, sync_thread_count, to_array
from dctgpu.kernels.cpu.simd.floats import LANES, fma, load, reduce_sum, splat, store


def add_norm(residual: Residual, update: Tensor, norm: LayerNorm) -> None:
    sync_thread_count()
    _add_norm_kernel(
        to_array(residual.values),
        to_array(update),
        to_array(norm.weight),
        to_array(norm.bias),
        to_array(residual.normalized),
    )


@jit_parallel
def _add_norm_kernel(
    residual: Array, update: Array, weight: Array, bias: Array, out: Array
) -> None:
    """residual += update; out = (residual - mean) / sqrt(variance + epsilon) * weight + bias.

    The width must be a multiple of LANES.
    """
    for token in prange(len(residual)):
        width = len(weight)
        row_offset = np.int64(token) * width
        sums = splat(0)
        for offset in range(row_offset, row_offset + width, LANES):
            values = load(residual, offset) + load(update, offset)
            store(residual, offset, values)
            sums += values
        mean = splat(reduce_sum(sums) / width)
        square_sums = splat(0)
        for offset in range(row_offset, row_offset + width, LANES):
            centered = load(residual, offset) - mean
            square_sums = fma(centered, centered, square_sums)
        inverse_std = splat((reduce_sum(square_sums) / width + LAYER_NORM_EPSILON) ** -0.5)
        for channel in range(0, width, LANES):
            standardized = (load(residual, row_offset + channel) - mean) * inverse_std
            normalized = fma(standardized, load(weight, channel), load(bias, channel))
            store(out, row_offset + channel, normalized)
