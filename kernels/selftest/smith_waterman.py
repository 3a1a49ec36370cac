"""Self-test of the Smith-Waterman kernels. It ignores `dtype`, and must be exact."""

import torch
from torch import Tensor

from dctgpu.kernels.selftest.comparison import compare_with_reference
from dctgpu.kernels.smith_waterman import (
    EncodedSequences,
    SubstitutionTables,
    smith_waterman_align,
    smith_waterman_scores,
)

ALPHABET_SIZE = 41
CODE_COUNT = 256
MATCH_BONUS = 30
MAX_RANDOM_SCORE = 6
QUERY_RESIDUE_COUNT = 37
# The target is a copy of these query intervals, so the alignment has a gap in each sequence.
TARGET_INTERVALS = ((20, 24), (0, 2), (24, 30), (33, 37))
REGIONS = ((0, 37, 0, 16), (9, 5, 2, 3))


def check_smith_waterman(device: torch.device, dtype: torch.dtype) -> None:
    """Check the scores and the alignments of a random query with an edited copy of it."""
    generator = torch.Generator().manual_seed(0)

    def sample_indices(index_count: int) -> Tensor:
        shape = (QUERY_RESIDUE_COUNT,)
        return torch.randint(index_count, shape, generator=generator, dtype=torch.uint8)

    def sample_scores(row_count: int) -> Tensor:
        scores = torch.empty(row_count, ALPHABET_SIZE, dtype=torch.int16)
        return scores.random_(-MAX_RANDOM_SCORE, MAX_RANDOM_SCORE, generator=generator)

    def compute_results(
        queries: EncodedSequences,
        targets: EncodedSequences,
        regions: Tensor,
        tables: SubstitutionTables,
    ) -> tuple[Tensor, ...]:
        scores = smith_waterman_scores(queries, targets, regions, tables)
        return scores, *smith_waterman_align(queries, targets, regions, tables)

    queries = EncodedSequences(sample_indices(ALPHABET_SIZE), sample_indices(CODE_COUNT))
    positions = torch.cat([torch.arange(start, stop) for start, stop in TARGET_INTERVALS])
    targets = EncodedSequences(queries.residues[positions], sample_indices(CODE_COUNT)[positions])
    residue_scores = sample_scores(ALPHABET_SIZE)
    residue_scores.diagonal().add_(MATCH_BONUS)
    tables = SubstitutionTables(
        residue_scores, sample_scores(CODE_COUNT), gap_open=48, gap_extend=4
    )
    inputs = [queries, targets, torch.tensor(REGIONS), tables]
    compare_with_reference(compute_results, inputs, device)
