from dataclasses import replace
from itertools import product

import numpy as np
import torch

from dctgpu.kernels.seed_table import (
    AMINO_ACID_COUNT,
    LETTER_COUNT,
    PADDING_LENGTH,
    POSITIONS_PADDING,
    SeedScoring,
    build_seed_table,
)
from dctgpu.kernels.selftest.seeds import TEST_SEED_PARAMETERS

MATRIX = np.random.default_rng(0).integers(-4, 4, (AMINO_ACID_COUNT, AMINO_ACID_COUNT))
np.fill_diagonal(MATRIX, np.arange(AMINO_ACID_COUNT) % 5 + 4)
SCORING = SeedScoring(torch.from_numpy(MATRIX), torch.arange(AMINO_ACID_COUNT).byte())
ALL_KMERS = np.array(list(product(range(AMINO_ACID_COUNT), repeat=3)))
ALL_KEYS = np.ravel_multi_index(tuple(ALL_KMERS.T), (LETTER_COUNT,) * 3)


def build_table(residues, offsets, **changes):
    parameters = replace(TEST_SEED_PARAMETERS, **changes)
    return build_seed_table(np.array(residues, np.uint8), np.array(offsets), SCORING, parameters)


def get_positions(table):
    return table.positions[:-POSITIONS_PADDING]


def list_keys(table, residue_index):
    entry_keys = torch.repeat_interleave(table.key_offsets.diff())
    return entry_keys[get_positions(table) == PADDING_LENGTH + residue_index].numpy()


def test_the_entries_are_the_best_neighbors_of_each_kmer():
    residues = np.random.default_rng(1).integers(AMINO_ACID_COUNT, size=30)
    table = build_table(residues, [0, 30], min_kmer_score=15, max_neighbors=20, max_repeats=30)
    for residue_index in range(27):
        kmer = residues[np.add(TEST_SEED_PARAMETERS.pattern, residue_index)]
        scores = MATRIX[kmer, ALL_KMERS].sum(1)
        expected = np.sort(scores[scores >= min(15, scores.max())])[-20:]
        is_listed = np.isin(ALL_KEYS, list_keys(table, residue_index))
        assert np.sort(scores[is_listed]).tolist() == expected.tolist()
    assert table.positions.max() == PADDING_LENGTH + 26


def test_unknown_and_masked_residues_do_not_seed():
    assert len(get_positions(build_table([1, 2, 20, 25, 40, 3], [0, 6]))) == 0


def test_repeats_are_limited_in_each_query():
    table = build_table([7] * 2000, [0, 1000, 2000], max_neighbors=1, max_repeats=2)
    second_start = PADDING_LENGTH + 1000
    assert (get_positions(table) - PADDING_LENGTH).tolist() == [
        0,
        1,
        second_start,
        second_start + 1,
    ]
