"""RecCut's scores by a sweep over the second cut j, for a block of first cuts i at a time.

T(0, b) and T(a, n) are differences of 1-D prefix sums. Only `inner` needs both indices:

    T(i, j + 1) = T(i, j) + weight of the edges with high = j and low >= i

so the sweep takes O(n) memory.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from dctgpu.kernels.cpu.runtime import Array, jit_parallel, jit_serial, to_array
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.cut_scores import CutParameters, CutScores, Subgraphs, allocate_cut_scores

BLOCK_NODES = 256  # first cuts in one task


# numba takes no dataclasses, so these mirror `Subgraphs`, `CutParameters` and `CutScores`.
class _Subgraphs(NamedTuple):
    start: Array
    stop: Array
    low: Array
    weight: Array
    edge_offsets: Array
    low_cumsum: Array
    high_cumsum: Array


class _Parameters(NamedTuple):
    single_margin: int
    double_margin: int
    double_span: int
    max_score: float


class _Scores(NamedTuple):
    single: Array
    double: Array
    second_cut: Array


def cut_scores(subgraphs: Subgraphs, parameters: CutParameters) -> CutScores:
    scores = allocate_cut_scores(subgraphs, parameters.max_score)
    _cut_scores_kernel(
        _Subgraphs(
            start=to_array(subgraphs.start),
            stop=to_array(subgraphs.stop),
            low=to_array(subgraphs.low),
            weight=to_array(subgraphs.weight),
            edge_offsets=to_array(subgraphs.edge_offsets),
            low_cumsum=to_array(subgraphs.low_cumsum),
            high_cumsum=to_array(subgraphs.high_cumsum),
        ),
        _Parameters(
            single_margin=parameters.single_margin,
            double_margin=parameters.double_margin,
            double_span=parameters.double_span,
            max_score=parameters.max_score,
        ),
        _Scores(to_array(scores.single), to_array(scores.double), to_array(scores.second_cut)),
        create_work_queue((subgraphs.node_count + BLOCK_NODES - 1) // BLOCK_NODES),
    )
    return scores


@jit_parallel
def _cut_scores_kernel(
    subgraphs: _Subgraphs, parameters: _Parameters, scores: _Scores, queue: WorkQueue
) -> None:
    for _ in prange(queue.worker_count):
        _run_worker(subgraphs, parameters, scores, queue)


@jit_serial
def _run_worker(
    subgraphs: _Subgraphs, parameters: _Parameters, scores: _Scores, queue: WorkQueue
) -> None:
    while True:
        block_index = claim_task(queue)
        if block_index == NO_TASK:
            return
        node = block_index * BLOCK_NODES
        block_stop = min(node + BLOCK_NODES, len(subgraphs.start))
        # A block may span several subgraphs. Each iteration takes the nodes of one.
        while node < block_stop:
            start = subgraphs.start[node]
            stop = subgraphs.stop[node]
            next_node = max(min(stop, block_stop), node + 1)
            if stop > start:
                _score_single_cuts(subgraphs, parameters, node, next_node, scores.single)
                first_cut = max(node, start + parameters.double_margin)
                if first_cut < next_node:
                    min_scores = scores.double[first_cut:next_node]
                    second_cuts = scores.second_cut[first_cut:next_node]
                    _score_double_cuts(subgraphs, parameters, first_cut, min_scores, second_cuts)
            node = next_node


@jit_serial
def _score_single_cuts(
    subgraphs: _Subgraphs, parameters: _Parameters, cut_start: int, cut_stop: int, scores: Array
) -> None:
    """Fill `scores[cut_start:cut_stop]`, a range inside one subgraph."""
    start = subgraphs.start[cut_start]
    stop = subgraphs.stop[cut_start]
    low_cumsum = subgraphs.low_cumsum
    high_cumsum = subgraphs.high_cumsum
    total = low_cumsum[stop] - low_cumsum[start]
    degree = low_cumsum[start + 1] - low_cumsum[start]
    margin = parameters.single_margin
    for cut in range(max(cut_start, start + margin), min(cut_stop, stop - margin + 1)):
        left = high_cumsum[cut] - high_cumsum[start]
        right = low_cumsum[stop] - low_cumsum[cut]
        if left > 0 and right + degree > 0:
            score = np.float32(total - left - right) * np.float32(total) / np.float32(left)
            scores[cut] = min(score / np.float32(right + degree), np.float32(parameters.max_score))


@jit_serial
def _score_double_cuts(
    subgraphs: _Subgraphs,
    parameters: _Parameters,
    cut_start: int,
    min_scores: Array,
    second_cuts: Array,
) -> None:
    """Update `min_scores[row]` and `second_cuts[row]` for the first cuts i = cut_start + row."""
    start = subgraphs.start[cut_start]
    stop = subgraphs.stop[cut_start]
    low_cumsum = subgraphs.low_cumsum
    high_cumsum = subgraphs.high_cumsum
    row_count = len(min_scores)
    cut_stop = cut_start + row_count
    total = np.int32(low_cumsum[stop] - low_cumsum[start])
    first_terms = high_cumsum[cut_start:cut_stop] + low_cumsum[cut_start + 1 : cut_stop + 1]
    # inner = row_weights[row] + shared_weight. An edge with low >= cut_stop counts for every row.
    row_weights = np.zeros(row_count, np.int32)
    shared_weight = 0
    for j in range(cut_start, stop - parameters.double_margin):
        for edge in range(subgraphs.edge_offsets[j], subgraphs.edge_offsets[j + 1]):
            low = subgraphs.low[edge]
            weight = subgraphs.weight[edge]
            if low >= cut_stop:
                shared_weight += weight
            else:
                for row in range(low - cut_start + 1):
                    row_weights[row] += weight
        second_term = high_cumsum[j + 1] + low_cumsum[j + 2]
        # The int32 casts and the absence of branches let LLVM vectorize this loop.
        for row in range(min(row_count, j - parameters.double_span - cut_start + 1)):
            inner = np.int32(row_weights[row] + shared_weight)
            cross = np.int32(second_term - first_terms[row] - 2 * inner)
            outer = np.int32(total - cross - inner)
            score = np.float32(cross) * np.float32(total) / np.float32(outer) / np.float32(inner)
            is_better = (inner > 0) & (outer > 0) & (score < min_scores[row])
            min_scores[row] = score if is_better else min_scores[row]
            second_cuts[row] = np.int32(j) if is_better else second_cuts[row]
