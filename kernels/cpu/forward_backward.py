"""CPU backend of `forward_backward`: each thread runs the `wavefront` recurrence on whole pairs."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import Array, jit_parallel, jit_serial, sync_thread_count, to_array
from dctgpu.kernels.cpu.simd.floats import LANES, load, log2, normalize_mantissa, store
from dctgpu.kernels.cpu.wavefront import (
    RESCALE_INTERVAL,
    get_exponent_offset,
    get_skewed_shape,
    run_wavefront,
    unskew_matrix,
    write_skewed_weights,
)
from dctgpu.kernels.forward_backward import LOG_ZERO, AlignmentScores


def forward_backward(
    scores: AlignmentScores, backward: bool, return_matrix: bool = True
) -> tuple[Tensor, Tensor]:
    pair_count, max_query_length, max_target_length = scores.match.shape
    row_count = max_query_length if return_matrix else 0
    matrices = torch.full((pair_count, row_count, max_target_length), LOG_ZERO)
    log_partition = torch.empty(pair_count)
    sync_thread_count()
    _forward_backward_kernel(
        match=to_array(scores.match.detach().contiguous()),
        query_gaps=to_array(scores.query_gaps.detach().contiguous()),
        target_gaps=to_array(scores.target_gaps.detach().contiguous()),
        lengths=to_array(scores.lengths.contiguous()),
        backward=backward,
        matrices=to_array(matrices),
        log_partition=to_array(log_partition),
    )
    return matrices, log_partition


@jit_parallel
def _forward_backward_kernel(
    match: Array,
    query_gaps: Array,
    target_gaps: Array,
    lengths: Array,
    backward: bool,
    matrices: Array,
    log_partition: Array,
) -> None:
    for pair in prange(len(match)):
        log_partition[pair] = _run_pass(
            match[pair],
            query_gaps[pair],
            target_gaps[pair],
            lengths[pair],
            backward,
            matrices[pair],
        )


@jit_serial
def _run_pass(
    match: Array,
    query_gaps: Array,
    target_gaps: Array,
    lengths: Array,
    backward: bool,
    matrix: Array,
) -> float:
    """Return one pair's log2 partition function. Unless empty, `matrix` gets log2 alpha or beta."""
    query_length = np.int64(lengths[0])
    target_length = np.int64(lengths[1])
    weights = np.empty(get_skewed_shape(query_length, target_length), np.float32)
    write_skewed_weights(match, query_length, target_length, weights)
    incoming = np.empty(weights.size if len(matrix) else 0, np.float32)
    exponents = np.empty(len(incoming) // RESCALE_INTERVAL, np.float32)
    log_partition = run_wavefront(
        weights,
        query_gaps[:, :query_length].copy(),
        target_gaps[:, :target_length].copy(),
        backward,
        incoming,
        exponents,
    )
    if len(matrix):
        log_path_sums = weights  # overwritten in place
        for offset in range(0, len(incoming), LANES):
            mantissa = load(incoming, offset) * load(weights, offset)
            exponent = load(exponents, get_exponent_offset(offset))
            store(log_path_sums, offset, log2(normalize_mantissa((mantissa, exponent))))
        unskew_matrix(log_path_sums, query_length, target_length, matrix)
    return log_partition
