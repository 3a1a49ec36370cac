"""Local alignment with affine gap costs (Smith and Waterman 1981; Gotoh 1982).

For query position i and target position j, with residues r and profile codes c:

    S[i, j] = residue_scores[r_i, r_j] + profile_scores[c_i, r_j] + profile_scores[c_j, r_i]
    F[i, j] = max over k >= 1 of H[i - k, j] - gap_open - k * gap_extend    (along the query)
    E[i, j] = max over k >= 1 of H[i, j - k] - gap_open - k * gap_extend    (along the target)
    H[i, j] = max(0, H[i - 1, j - 1] + S[i, j], F[i, j], E[i, j])

The score of a pair is the maximum of H.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel

UNALIGNED = -1  # the `target_index` of a query residue that is aligned to no target residue

# The columns of `regions`.
QUERY_START = 0
QUERY_LENGTH = 1
TARGET_START = 2
TARGET_LENGTH = 3


@dataclass(frozen=True)
class EncodedSequences:
    """Concatenated sequences, as indices into `SubstitutionTables`."""

    residues: Tensor  # (total,) uint8, below A
    codes: Tensor  # (total,) uint8, below C: the row of `profile_scores` of each position

    @property
    def device(self) -> torch.device:
        return self.residues.device


@dataclass(frozen=True)
class SubstitutionTables:
    """The scoring scheme. A gap of k residues costs `gap_open + k * gap_extend`, both positive."""

    residue_scores: Tensor  # (A, A) int16 within +-127, A <= 64; the row is the query's residue
    profile_scores: Tensor  # (C, A) int16 within +-127, C <= 256
    gap_open: int
    gap_extend: int


@kernel
def smith_waterman_scores(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> Tensor:
    """Return the optimal local alignment score of each pair, (pairs,) int32.

    regions: (pairs, 4) int64 with the query start, query length, target start and target length.
        Starts index `queries` and `targets`, and lengths are 1 to 100,000. Pairs with the same query
        region are faster if they are consecutive.
    """
    scores = [
        int(_fill_matrix(cell_scores, tables).max())
        for cell_scores in _iterate_cell_scores(queries, targets, regions, tables)
    ]
    return torch.tensor(scores, dtype=torch.int32, device=queries.device)


@kernel
def smith_waterman_align(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> tuple[Tensor, Tensor]:
    """Return the scores of `smith_waterman_scores`, and `target_index`.

    `target_index` is int32, with one entry for each query residue of each pair, pairs concatenated:
    the aligned position within the target region, or UNALIGNED. A score of 0 aligns nothing.

    Ties depend on H alone, so that all backends agree. The alignment ends at the maximum with the
    lowest target position, and then the lowest query position. The traceback prefers the diagonal,
    then the shortest gap along the query, then the shortest along the target, and stops at H = 0.
    """
    scores = []
    target_index = []
    for cell_scores in _iterate_cell_scores(queries, targets, regions, tables):
        matrix = _fill_matrix(cell_scores, tables)
        scores.append(int(matrix.max()))
        target_index += _trace_alignment(matrix, cell_scores, tables)
    return (
        torch.tensor(scores, dtype=torch.int32, device=queries.device),
        torch.tensor(target_index, dtype=torch.int32, device=queries.device),
    )


def _iterate_cell_scores(
    queries: EncodedSequences,
    targets: EncodedSequences,
    regions: Tensor,
    tables: SubstitutionTables,
) -> Iterator[Tensor]:
    """Yield S of each pair, (query length, target length) int64."""
    for query_start, query_length, target_start, target_length in regions.tolist():
        query = slice(query_start, query_start + query_length)
        target = slice(target_start, target_start + target_length)
        query_residues = queries.residues[query, None].long()
        target_residues = targets.residues[None, target].long()
        yield (
            tables.residue_scores[query_residues, target_residues].long()
            + tables.profile_scores[queries.codes[query, None].long(), target_residues]
            + tables.profile_scores[targets.codes[None, target].long(), query_residues]
        )


def _fill_matrix(cell_scores: Tensor, tables: SubstitutionTables) -> Tensor:
    """Return H, with a leading row and a leading column of zeros."""
    query_length, target_length = cell_scores.shape
    matrix = cell_scores.new_zeros(query_length + 1, target_length + 1)
    query_gaps = cell_scores.new_zeros(target_length)
    extension_costs = tables.gap_extend * torch.arange(target_length, device=matrix.device)
    for row in range(query_length):
        previous = matrix[row]
        query_gaps = torch.maximum(query_gaps, previous[1:] - tables.gap_open) - tables.gap_extend
        partial = torch.maximum(previous[:-1] + cell_scores[row], query_gaps).clamp(min=0)
        # The prefix maximum includes k = 0, which is below `partial` because gap_open is positive.
        prefix_maxima = (partial + extension_costs).cummax(0).values
        target_gaps = prefix_maxima - extension_costs - tables.gap_open
        matrix[row + 1, 1:] = torch.maximum(partial, target_gaps)
    return matrix


def _trace_alignment(matrix: Tensor, cell_scores: Tensor, tables: SubstitutionTables) -> list[int]:
    """Return the `target_index` of one pair, from the result of `_fill_matrix`."""

    def find_gap_length(preceding: Tensor, score: Tensor) -> int:
        """Return the length of the shortest gap from a cell of `preceding` to `score`, or 0."""
        lengths = torch.arange(1, len(preceding) + 1, device=matrix.device)
        gap_scores = preceding.flip(0) - tables.gap_open - lengths * tables.gap_extend
        matching_lengths = lengths[gap_scores == score]
        return int(matching_lengths[0]) if len(matching_lengths) else 0

    target_index = [UNALIGNED] * len(cell_scores)
    column, row = divmod(int(matrix.T.flatten().argmax()), len(matrix))
    while (score := matrix[row, column]) > 0:
        if score == matrix[row - 1, column - 1] + cell_scores[row - 1, column - 1]:
            row -= 1
            column -= 1
            target_index[row] = column
        elif gap_length := find_gap_length(matrix[:row, column], score):
            row -= gap_length
        else:
            column -= find_gap_length(matrix[row, :column], score)
    return target_index
