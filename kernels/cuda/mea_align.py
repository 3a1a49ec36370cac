"""Triton backend of `mea_align`: each step runs for the whole batch, on ragged matrices."""

import torch
from torch import Tensor

from dctgpu.kernels.cuda.forward_backward import (
    RaggedScores,
    compute_log_partition,
    write_posteriors,
)
from dctgpu.kernels.cuda.match_scores import prepare_bonus_inputs, write_match_scores
from dctgpu.kernels.cuda.ragged_matrices import RaggedMatrices
from dctgpu.kernels.cuda.traceback import trace_best_paths
from dctgpu.kernels.mea_align import (
    MeaParameters,
    MeaResult,
    PairBatch,
    ScoringScheme,
    accumulate_gap_scores,
    compute_posterior_threshold,
)
from dctgpu.kernels.traceback import UNALIGNED


def mea_align(
    batch: PairBatch,
    scoring: ScoringScheme,
    bit_score_model: ScoringScheme,
    parameters: MeaParameters,
) -> MeaResult:
    matrices = RaggedMatrices.from_lengths(batch.lengths)
    match = matrices.allocate(batch.query.features.dtype)  # reused by all three passes
    log_partition = compute_log_partition(_compute_scores(batch, bit_score_model, matrices, match))

    scores = _compute_scores(batch, scoring, matrices, match)
    if parameters.contact_weight != 0:
        _add_bonuses(batch, scoring, scores, parameters)
    posteriors = matrices.allocate(torch.float32)
    mean_posterior = write_posteriors(scores, posteriors)

    thresholds = compute_posterior_threshold(mean_posterior, parameters)
    target_index = trace_best_paths(matrices, posteriors, thresholds)
    return MeaResult(target_index, _gather_path(matrices, posteriors, target_index), log_partition)


def _compute_scores(
    batch: PairBatch, scoring: ScoringScheme, matrices: RaggedMatrices, match: Tensor
) -> RaggedScores:
    """Score the batch, overwriting the buffer `match`."""
    write_match_scores(batch, scoring, matrices, match)
    query_gaps = accumulate_gap_scores(batch.pad_query_rows(scoring.query.gaps))
    target_gaps = accumulate_gap_scores(batch.pad_target_rows(scoring.target.gaps))
    return RaggedScores(matrices, match, query_gaps, target_gaps)


def _add_bonuses(
    batch: PairBatch, scoring: ScoringScheme, scores: RaggedScores, parameters: MeaParameters
) -> None:
    """Recompute `scores.match` in place, with the contact and k-mer bonuses."""
    thresholded_posteriors = torch.empty_like(scores.match)
    write_posteriors(scores, thresholded_posteriors, floor=parameters.posterior_floor)
    bonus_inputs = prepare_bonus_inputs(batch, scores.matrices, thresholded_posteriors, parameters)
    write_match_scores(batch, scoring, scores.matrices, scores.match, bonus_inputs)


def _gather_path(matrices: RaggedMatrices, values: Tensor, target_index: Tensor) -> Tensor:
    """Return the value of each query residue's aligned cell, or 0 if it has none."""
    rows = torch.arange(matrices.max_row_count, device=values.device)
    offsets = matrices.base_offsets[:, None] + rows * matrices.row_strides[:, None] + target_index
    is_unaligned = target_index == UNALIGNED
    return values[offsets.masked_fill_(is_unaligned, 0)].masked_fill_(is_unaligned, 0)
