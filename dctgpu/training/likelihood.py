"""Differentiable alignment: the log partition function, and the score of a given path. In bits."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.forward_backward import LOG_ZERO, AlignmentScores, forward_backward
from dctgpu.kernels.mea_align import exp2_clamped


def compute_log_partition(scores: AlignmentScores) -> Tensor:
    """Return log2 of the sum of 2**score over all alignments of each pair, (pairs,).

    Its gradient for `scores.match` is the posterior match probability.
    """
    return _LogPartition.apply(scores.match, scores.query_gaps, scores.target_gaps, scores.lengths)


def compute_path_scores(
    scores: AlignmentScores, pair_indices: Tensor, query_positions: Tensor, target_positions: Tensor
) -> Tensor:
    """Return the score of one alignment for each pair, (pairs,).

    The other arguments, each (columns,), list the match columns in order, pair after pair.
    """

    def gather_gap_scores(gaps: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores of opening a gap after each column, and of closing it at the next."""
        return gaps[pair_indices, 0, positions][:-1], gaps[pair_indices, 1, positions][1:]

    query_open, query_close = gather_gap_scores(scores.query_gaps, query_positions)
    target_open, target_close = gather_gap_scores(scores.target_gaps, target_positions)
    gap_scores = query_open + target_open + query_close + target_close
    # Adjacent columns are connected twice: by a diagonal step of score 0, and by an empty gap.
    is_diagonal = (query_positions.diff() == 1) & (target_positions.diff() == 1)
    diagonal_scores = torch.logaddexp2(gap_scores, torch.zeros_like(gap_scores))
    transition_scores = torch.where(is_diagonal, diagonal_scores, gap_scores)
    transition_scores = transition_scores.where(pair_indices.diff() == 0, 0)
    match_scores = scores.match[pair_indices, query_positions, target_positions]
    column_scores = match_scores + pad(transition_scores, (0, 1))
    return column_scores.new_zeros(len(scores.match)).index_add(0, pair_indices, column_scores)


class _LogPartition(torch.autograd.Function):
    """The forward algorithm. Its gradients are posterior probabilities, from the backward one."""

    @staticmethod
    def forward(
        context: Any, match: Tensor, query_gaps: Tensor, target_gaps: Tensor, lengths: Tensor
    ) -> Tensor:
        scores = AlignmentScores(match, query_gaps, target_gaps, lengths)
        alpha, log_partition = forward_backward(scores, backward=False)
        context.save_for_backward(alpha, log_partition, match, query_gaps, target_gaps, lengths)
        return log_partition

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        alpha, log_partition, match, query_gaps, target_gaps, lengths = context.saved_tensors
        scores = AlignmentScores(match, query_gaps, target_gaps, lengths)
        beta, _ = forward_backward(scores, backward=True)
        log_partition = log_partition[:, None, None]
        posteriors = exp2_clamped(alpha + beta - match - log_partition)

        def compute_gap_posteriors(up_to_cell: Tensor, past_cell: Tensor, step: int) -> Tensor:
            """Return the probability that a match is followed by a gap, in the direction `step`.

            That is its posterior, less the paths that end there and those that step diagonally.
            """
            next_cell = pad(past_cell, (-step, step, -step, step), value=LOG_ZERO)
            end_posteriors = exp2_clamped(up_to_cell - log_partition)
            diagonal_posteriors = exp2_clamped(up_to_cell - log_partition + next_cell)
            return posteriors - end_posteriors - diagonal_posteriors

        # (pairs, 2, query length, target length): a gap opens after the cell, or closes before it.
        gap_posteriors = torch.stack(
            [compute_gap_posteriors(alpha, beta, 1), compute_gap_posteriors(beta, alpha, -1)], 1
        )
        scale = output_gradient[:, None, None]
        query_gap_gradient = gap_posteriors.sum(3) * scale
        target_gap_gradient = gap_posteriors.sum(2) * scale
        return posteriors.mul_(scale), query_gap_gradient, target_gap_gradient, None
