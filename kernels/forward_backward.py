"""The forward-backward algorithm for local alignment with position-specific affine gaps.

An alignment path is a sequence of cells (i, j) that increases in both the query index i and the
target index j. It may start and end in any cell. All scores are in bits, and a path has the weight
2 ** score. Each cell contributes 2 ** match[i, j], and each step from (k, l) to (i, j) the factor

    diagonal + 2 ** (query_open[k] + target_open[l] + query_close[i] + target_close[j])

where `diagonal` is 1 if (i, j) = (k + 1, l + 1), and 0 otherwise. Gap extension scores are folded
into the open and close scores as prefix sums: see `mea_align.accumulate_gap_scores`.

The forward pass sums the weights of all paths that end in each cell:

    incoming[i, j] = 1 + alpha[i - 1, j - 1]
                     + gap_sum[i - 1, j - 1] * 2 ** (query_close[i] + target_close[j])
    alpha[i, j]    = incoming[i, j] * 2 ** match[i, j]
    gap_sum[i, j]  = sum over k <= i, l <= j of alpha[k, l] * 2 ** (query_open[k] + target_open[l])

The partition function is the sum of `alpha` over all cells. The backward pass is the same recurrence
on the reversed sequences. Its `beta` sums the paths that start in each cell, so `alpha` and `beta`
both include the cell's match score.

Durbin, Eddy, Krogh and Mitchison (1998), Biological Sequence Analysis, chapter 4.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.dispatch import kernel

LOG_ZERO = -1e30  # log2(0); finite, so that differences are not NaN
_LN2 = math.log(2)


@dataclass(frozen=True)
class AlignmentScores:
    """The padded scores of a batch of pairs, in bits. Entries past a pair's lengths are ignored.

    The CPU backend requires any four consecutive steps of a path to score within 120 bits of 0.
    """

    match: Tensor  # (pair_count, max_query_length, max_target_length)
    query_gaps: Tensor  # (pair_count, 2, max_query_length): gap open, gap close
    target_gaps: Tensor  # (pair_count, 2, max_target_length): gap open, gap close
    lengths: Tensor  # (pair_count, 2) int32: query length, target length

    @property
    def device(self) -> torch.device:
        return self.match.device


@kernel
def forward_backward(
    scores: AlignmentScores, backward: bool, return_matrix: bool = True
) -> tuple[Tensor, Tensor]:
    """Run one pass of the forward-backward algorithm.

    Args:
        scores: The match and gap scores of each pair.
        backward: Compute `beta` instead of `alpha`.
        return_matrix: If False, the returned matrix has no rows.

    Returns:
        log2 of `alpha` or `beta`, shaped like `scores.match` and LOG_ZERO past the lengths; and
        log2 of the partition function, (pair_count,).
    """
    matrices = torch.full_like(scores.match, LOG_ZERO)
    for pair, (query_length, target_length) in enumerate(scores.lengths.tolist()):
        match = scores.match[pair, :query_length, :target_length]
        query_gaps = scores.query_gaps[pair, :, :query_length]
        target_gaps = scores.target_gaps[pair, :, :target_length]
        compute_matrix = _compute_beta if backward else _compute_alpha
        matrix = compute_matrix(match, query_gaps, target_gaps)
        matrices[pair, :query_length, :target_length] = matrix
    log_partition = (matrices * _LN2).logsumexp((1, 2)) / _LN2
    return matrices if return_matrix else matrices[:, :0], log_partition


def _compute_alpha(match: Tensor, query_gaps: Tensor, target_gaps: Tensor) -> Tensor:
    """Evaluate the forward recurrence for one pair, row by row and in log2 space."""
    query_open, query_close = query_gaps
    target_open, target_close = target_gaps
    alpha = torch.full_like(target_open, LOG_ZERO)
    gap_sum = torch.full_like(target_open, LOG_ZERO)
    alpha_rows = []
    for i in range(len(match)):
        path_start = torch.zeros_like(alpha)
        diagonal = pad(alpha, (1, -1), value=LOG_ZERO)
        gapped = pad(gap_sum, (1, -1), value=LOG_ZERO) + query_close[i] + target_close
        incoming = (torch.stack([path_start, diagonal, gapped]) * _LN2).logsumexp(0) / _LN2
        alpha = match[i] + incoming
        row_gap_sum = ((alpha + query_open[i] + target_open) * _LN2).logcumsumexp(0) / _LN2
        gap_sum = torch.logaddexp2(gap_sum, row_gap_sum)
        alpha_rows.append(alpha)
    return torch.stack(alpha_rows)


def _compute_beta(match: Tensor, query_gaps: Tensor, target_gaps: Tensor) -> Tensor:
    # Flipping both axes of the gaps reverses the residues, and swaps gap open with gap close.
    flipped = _compute_alpha(match.flip(0, 1), query_gaps.flip(0, 1), target_gaps.flip(0, 1))
    return flipped.flip(0, 1)
