"""Self-tests of the kernels of the seed prefilter. They run on the host whatever the `device`."""

import numpy as np
import torch
from torch import Tensor

from dctgpu.kernels.seed_matches import MATCH_COLUMN_COUNT, match_seeds
from dctgpu.kernels.seed_table import (
    AMINO_ACID_COUNT,
    SeedParameters,
    SeedScoring,
    SeedTable,
    build_seed_table,
)
from dctgpu.kernels.selftest.comparison import compare_with_reference
from dctgpu.kernels.window_entropy import EntropyParameters, find_low_entropy

HOST_DEVICE = torch.device("cpu")

# Not the search's values, so that a backend that ignores a parameter fails.
TEST_SEED_PARAMETERS = SeedParameters(
    pattern=(0, 2, 3),
    min_kmer_score=13,
    max_neighbors=5,
    max_repeats=3,
    min_context_score=17,
    x_drop=9,
    max_extension=25,
    max_link_shift=6,
    link_penalty=11,
    region_length=40,
)
QUERY_OFFSETS = (0, 0, 3, 40, 171, 260)
TARGET_LENGTHS = (0, 2, 37, 150, 0, 91, 260, 64)
MUTATION_RATE = 0.3
DELETION_RATE = 0.04
MAX_MIN_SCORE = 40


def check_window_entropy(device: torch.device, dtype: torch.dtype) -> None:
    """Check `find_low_entropy` on a small alphabet, in which some windows have low entropy."""
    offsets = torch.tensor([0, 0, 5, 14, 301, 301, 700])
    generator = torch.Generator().manual_seed(0)
    letters = torch.randint(6, (int(offsets[-1]),), generator=generator, dtype=torch.uint8)
    parameters = EntropyParameters(window_length=9, max_entropy=1.8)
    compare_with_reference(find_low_entropy, (letters, offsets, parameters), HOST_DEVICE)


def check_seed_matches(device: torch.device, dtype: torch.dtype, seed: int = 0) -> None:
    """Check `match_seeds` on targets that are mutated parts of the concatenated queries."""
    generator = np.random.default_rng(seed)
    residue_bound = AMINO_ACID_COUNT + 3  # includes unknown and masked residues
    queries = generator.integers(residue_bound, size=QUERY_OFFSETS[-1], dtype=np.uint8)
    scores = torch.from_numpy(generator.integers(-4, 4, (AMINO_ACID_COUNT, AMINO_ACID_COUNT)))
    scoring = SeedScoring(scores.fill_diagonal_(5), torch.arange(AMINO_ACID_COUNT).byte())
    table = build_seed_table(queries, np.array(QUERY_OFFSETS), scoring, TEST_SEED_PARAMETERS)

    offsets = np.cumsum([0, *TARGET_LENGTHS])
    source_steps = np.where(generator.random(offsets[-1]) < DELETION_RATE, 3, 1)
    targets = queries[source_steps.cumsum() % len(queries)]
    is_mutated = generator.random(len(targets)) < MUTATION_RATE
    targets[is_mutated] = generator.integers(residue_bound, size=is_mutated.sum())
    min_scores = generator.integers(1, MAX_MIN_SCORE, len(table.region_queries), dtype=np.int32)

    def compute_sorted_matches(
        table: SeedTable, residues: Tensor, offsets: Tensor, min_scores: Tensor
    ) -> list[list[int]]:
        capacity = len(min_scores) * len(TARGET_LENGTHS)
        out = torch.empty(capacity, MATCH_COLUMN_COUNT, dtype=torch.int32)
        return sorted(out[: match_seeds(table, residues, offsets, min_scores, out)].tolist())

    tensors = [torch.from_numpy(array) for array in (targets, offsets, min_scores)]
    assert compare_with_reference(compute_sorted_matches, (table, *tensors), HOST_DEVICE)
