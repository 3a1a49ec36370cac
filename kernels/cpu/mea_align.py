"""CPU backend of `mea_align`.

A thread takes one pair through all the steps, so that the pair's matrices stay in its cache.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange

from dctgpu.kernels.cpu.match_scores import (
    add_contact_bonus,
    add_kmer_bonus,
    multiply_features,
    write_match_scores,
)
from dctgpu.kernels.cpu.products import TILE_ROWS, allocate_scratch
from dctgpu.kernels.cpu.runtime import Array, jit_parallel, jit_serial, to_array
from dctgpu.kernels.cpu.simd.floats import LANES, exp2, load, maximum, reduce_sum, splat, store
from dctgpu.kernels.cpu.traceback import trace_best_path
from dctgpu.kernels.cpu.wavefront import (
    RESCALE_INTERVAL,
    get_skewed_shape,
    round_up,
    run_wavefront,
    unskew_matrix,
    write_skewed_weights,
)
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.mea_align import (
    MIN_LOG2_POSTERIOR,
    MeaParameters,
    MeaResult,
    PairBatch,
    ResidueFeatures,
    ResidueScores,
    ScoringScheme,
)
from dctgpu.kernels.traceback import UNALIGNED

# A thread's scratch buffers, each of the size of one skewed matrix.
_MATCH_BUFFER = 0  # finally the traceback's scratch
_WEIGHTS_BUFFER = 1
_FORWARD_BUFFER = 2  # first the feature products; after each backward pass, the posteriors
_BACKWARD_BUFFER = 3
_EXPONENTS_BUFFER = 4
_BUFFER_COUNT = 5


# numba's parallel loops accept flat named tuples, but neither dataclasses nor nested tuples.
class _ResidueArrays(NamedTuple):
    """The `ResidueFeatures` and both `ResidueScores` of all queries, or of all targets."""

    features: Array
    contacts: Array
    kmers: Array
    extra_features: Array
    gaps: Array
    bit_score_extra_features: Array
    bit_score_gaps: Array


class _PairArrays(NamedTuple):
    """The intervals of a `PairBatch`, and its `MeaResult`."""

    starts: Array
    lengths: Array
    target_index: Array
    posteriors: Array
    log_partition: Array


class _Scalars(NamedTuple):
    """The `logit_scale` of both scoring schemes, and the `MeaParameters`."""

    logit_scale: float
    bit_score_logit_scale: float
    relative_threshold: float
    max_threshold: float
    posterior_floor: float
    contact_weight: float
    kmer_match_bonus: float


def mea_align(
    batch: PairBatch,
    scoring: ScoringScheme,
    bit_score_model: ScoringScheme,
    parameters: MeaParameters,
) -> MeaResult:
    pair_count = len(batch.starts)
    max_query_length = int(batch.lengths[:, 0].max())
    result = MeaResult(
        target_index=torch.full((pair_count, max_query_length), UNALIGNED, dtype=torch.int32),
        posteriors=torch.zeros(pair_count, max_query_length),
        log_partition=torch.empty(pair_count),
    )
    query = _to_residue_arrays(batch.query, scoring.query, bit_score_model.query)
    target = _to_residue_arrays(batch.target, scoring.target, bit_score_model.target)
    pairs = _PairArrays(
        starts=to_array(batch.starts.contiguous()),
        lengths=to_array(batch.lengths.long().contiguous()),
        target_index=to_array(result.target_index),
        posteriors=to_array(result.posteriors),
        log_partition=to_array(result.log_partition),
    )
    scalars = _Scalars(  # an int would make numba compile another specialization
        logit_scale=float(scoring.logit_scale),
        bit_score_logit_scale=float(bit_score_model.logit_scale),
        relative_threshold=float(parameters.relative_threshold),
        max_threshold=float(parameters.max_threshold),
        posterior_floor=float(parameters.posterior_floor),
        contact_weight=float(parameters.contact_weight),
        kmer_match_bonus=float(parameters.kmer_match_bonus),
    )
    _mea_align_kernel(query, target, pairs, scalars, create_work_queue(pair_count))
    return result


def _to_residue_arrays(
    residues: ResidueFeatures, scores: ResidueScores, bit_scores: ResidueScores
) -> _ResidueArrays:
    return _ResidueArrays(
        features=to_array(residues.features.contiguous()),
        contacts=to_array(residues.contacts.contiguous()),
        kmers=to_array(residues.kmers[:, 0].contiguous()),
        extra_features=to_array(scores.extra_features.contiguous()),
        gaps=to_array(scores.gaps.contiguous()),
        bit_score_extra_features=to_array(bit_scores.extra_features.contiguous()),
        bit_score_gaps=to_array(bit_scores.gaps.contiguous()),
    )


@jit_parallel
def _mea_align_kernel(
    query: _ResidueArrays,
    target: _ResidueArrays,
    pairs: _PairArrays,
    scalars: _Scalars,
    queue: WorkQueue,
) -> None:
    for _ in prange(queue.worker_count):
        _run_worker(query, target, pairs, scalars, queue)


@jit_serial
def _run_worker(
    query: _ResidueArrays,
    target: _ResidueArrays,
    pairs: _PairArrays,
    scalars: _Scalars,
    queue: WorkQueue,
) -> None:
    """Align pairs until the queue is empty, by the steps that `kernels.mea_align` lists."""
    scratch = allocate_scratch(0)
    while True:
        pair = claim_task(queue)
        if pair == NO_TASK:
            return
        query_start, target_start = pairs.starts[pair]
        query_length, target_length = pairs.lengths[pair]
        query_rows = slice(query_start, query_start + query_length)
        target_rows = slice(target_start, target_start + target_length)

        skewed_shape = get_skewed_shape(query_length, target_length)
        buffer_size = skewed_shape[0] * skewed_shape[1] * LANES
        if len(scratch) < _BUFFER_COUNT * buffer_size:
            scratch = allocate_scratch(_BUFFER_COUNT * buffer_size)
        buffers = scratch[: _BUFFER_COUNT * buffer_size].reshape(_BUFFER_COUNT, buffer_size)
        row_count = round_up(query_length, TILE_ROWS)
        row_stride = round_up(target_length, LANES)
        match = buffers[_MATCH_BUFFER, : row_count * row_stride].reshape(row_count, row_stride)
        feature_products = buffers[_FORWARD_BUFFER, : match.size].reshape(match.shape)
        multiply_features(
            query.features[query_rows], target.features[target_rows], feature_products
        )

        write_match_scores(
            feature_products,
            scalars.bit_score_logit_scale,
            query.bit_score_extra_features[query_rows],
            target.bit_score_extra_features[target_rows],
            match,
        )
        weights = buffers[_WEIGHTS_BUFFER].reshape(skewed_shape)
        write_skewed_weights(match, query_length, target_length, weights)
        query_gaps = _accumulate_gap_scores(query.bit_score_gaps[query_rows])
        target_gaps = _accumulate_gap_scores(target.bit_score_gaps[target_rows])
        no_output = scratch[:0]
        pairs.log_partition[pair] = run_wavefront(
            weights, query_gaps, target_gaps, False, no_output, no_output
        )

        write_match_scores(
            feature_products,
            scalars.logit_scale,
            query.extra_features[query_rows],
            target.extra_features[target_rows],
            match,
        )
        query_gaps = _accumulate_gap_scores(query.gaps[query_rows])
        target_gaps = _accumulate_gap_scores(target.gaps[target_rows])
        posteriors, mean_posterior = _compute_posteriors(match, query_gaps, target_gaps, buffers)
        if scalars.contact_weight != 0:
            add_contact_bonus(
                match,
                posteriors,
                query.contacts[query_rows],
                target.contacts[target_rows],
                scalars.contact_weight,
                scalars.posterior_floor,
            )
            add_kmer_bonus(
                match, query.kmers[query_rows], target.kmers[target_rows], scalars.kmer_match_bonus
            )
            posteriors, mean_posterior = _compute_posteriors(
                match, query_gaps, target_gaps, buffers
            )

        threshold = min(scalars.relative_threshold * mean_posterior, scalars.max_threshold)
        target_index = pairs.target_index[pair]
        trace_best_path(
            posteriors, threshold, query_length, target_length, buffers[_MATCH_BUFFER], target_index
        )
        for i in range(query_length):
            if target_index[i] != UNALIGNED:
                pairs.posteriors[pair, i] = min(posteriors[i, target_index[i]], 1)


@jit_serial
def _accumulate_gap_scores(gaps: Array) -> Array:
    """`kernels.mea_align.accumulate_gap_scores` for one sequence: (length, 3) to (2, length)."""
    accumulated = np.empty((2, len(gaps)), np.float32)
    extend_sum = 0.0
    for i in range(len(gaps)):
        gap_open = gaps[i, 0]
        gap_close = gaps[i, 1]
        gap_extend = gaps[i, 2]
        accumulated[1, i] = gap_close + extend_sum
        extend_sum += gap_extend
        accumulated[0, i] = gap_open - extend_sum
    return accumulated


@jit_serial
def _compute_posteriors(
    match: Array, query_gaps: Array, target_gaps: Array, buffers: Array
) -> tuple[Array, float]:
    """Return the posteriors, shaped like `match`, and the mean aligned posterior.

    posteriors = forward_incoming * 2 ** match * backward_incoming / partition
    """
    query_length = query_gaps.shape[1]
    target_length = target_gaps.shape[1]
    weights = buffers[_WEIGHTS_BUFFER].reshape(get_skewed_shape(query_length, target_length))
    forward_incoming = buffers[_FORWARD_BUFFER]
    backward_incoming = buffers[_BACKWARD_BUFFER]
    exponent_count = len(forward_incoming) // RESCALE_INTERVAL
    forward_exponents = buffers[_EXPONENTS_BUFFER, :exponent_count]
    backward_exponents = buffers[_EXPONENTS_BUFFER, exponent_count : 2 * exponent_count]

    write_skewed_weights(match, query_length, target_length, weights)
    log_partition = run_wavefront(
        weights, query_gaps, target_gaps, False, forward_incoming, forward_exponents
    )
    run_wavefront(weights, query_gaps, target_gaps, True, backward_incoming, backward_exponents)

    skewed_posteriors = weights  # overwritten in place
    posterior_sum = splat(0)
    posterior_square_sum = splat(0)
    min_posterior = splat(2**MIN_LOG2_POSTERIOR)
    for block in range(0, exponent_count, LANES):
        exponent = load(forward_exponents, block) + load(backward_exponents, block)
        scale = exp2(exponent - splat(log_partition))
        for offset in range(block * RESCALE_INTERVAL, (block + LANES) * RESCALE_INTERVAL, LANES):
            alpha = load(forward_incoming, offset) * load(weights, offset)
            posterior = alpha * scale * load(backward_incoming, offset)
            store(skewed_posteriors, offset, posterior)
            posterior = maximum(posterior, min_posterior)
            posterior_sum += posterior
            posterior_square_sum += posterior * posterior
    posteriors = buffers[_FORWARD_BUFFER, : match.size].reshape(match.shape)
    unskew_matrix(skewed_posteriors, query_length, target_length, posteriors)
    return posteriors, reduce_sum(posterior_square_sum) / reduce_sum(posterior_sum)
