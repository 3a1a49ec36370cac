from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from Bio.Align import PairwiseAligner, substitution_matrices

from dctgpu.kernels.dispatch import use_backend
from dctgpu.kernels.selftest.smith_waterman import check_smith_waterman
from dctgpu.kernels.smith_waterman import (
    QUERY_LENGTH,
    UNALIGNED,
    EncodedSequences,
    SubstitutionTables,
    smith_waterman_align,
    smith_waterman_scores,
)
from tests.helpers.backends import CPU_DEVICE, expect_backend
from tests.helpers.support import FAST_BACKENDS, needs_triton

ALL_BACKENDS = ["reference", *FAST_BACKENDS]
SEQUENCE_LENGTH = 200
CPU_BUDGET = "dctgpu.kernels.cpu.smith_waterman.COLUMN_BUDGET_BYTES"
CUDA_BUDGET = "dctgpu.kernels.cuda.smith_waterman.WORKSPACE_BYTES"


def encode_sequence(residues, codes=None):
    residues = torch.tensor(residues, dtype=torch.uint8)
    codes = torch.zeros_like(residues) if codes is None else torch.tensor(codes, dtype=torch.uint8)
    return EncodedSequences(residues, codes)


def create_plain_tables(matrix, gap_open, gap_extend):
    residue_scores = torch.tensor(np.array(matrix), dtype=torch.int16)
    profile_scores = torch.zeros_like(residue_scores[:1])
    return SubstitutionTables(residue_scores, profile_scores, gap_open, gap_extend)


def create_random_problem(seed, lengths):
    """Return kernel arguments for (query length, target length) pairs, with many ties and gaps."""
    rng = np.random.default_rng(seed)
    alphabet_size = 4
    code_count = 3

    def sample_sequence():
        residues = rng.integers(alphabet_size, size=SEQUENCE_LENGTH)
        return encode_sequence(residues, rng.integers(code_count, size=SEQUENCE_LENGTH))

    queries = sample_sequence()
    targets = sample_sequence()
    matrix = rng.integers(-4, 0, (alphabet_size, alphabet_size)) + 6 * np.eye(alphabet_size)
    tables = SubstitutionTables(
        torch.tensor(matrix, dtype=torch.int16),
        torch.tensor(rng.integers(-1, 2, (code_count, alphabet_size)), dtype=torch.int16),
        gap_open=int(rng.integers(1, 4)),
        gap_extend=1,
    )
    # Few query starts, so that consecutive pairs share both or one of the start and the length.
    regions = [
        [rng.integers(2), query_length, rng.integers(SEQUENCE_LENGTH - length), length]
        for query_length, length in lengths
    ]
    return queries, targets, torch.tensor(regions), tables


def compute_cell_scores(queries, targets, region, tables):
    query_start, query_length, target_start, target_length = region
    query_positions = np.arange(query_start, query_start + query_length)[:, None]
    target_positions = np.arange(target_start, target_start + target_length)[None, :]
    query_residues = queries.residues.numpy()[query_positions]
    target_residues = targets.residues.numpy()[target_positions]
    profile_scores = tables.profile_scores.numpy().astype(int)
    return (
        tables.residue_scores.numpy()[query_residues, target_residues]
        + profile_scores[queries.codes.numpy()[query_positions], target_residues]
        + profile_scores[targets.codes.numpy()[target_positions], query_residues]
    )


def compute_gap_cost(tables, length):
    return tables.gap_open + length * tables.gap_extend if length else 0


def compute_brute_force_score(cell_scores, tables):
    """Try every gap length in every cell."""
    matrix = np.zeros(np.add(cell_scores.shape, 1), int)
    for row, column in product(range(1, matrix.shape[0]), range(1, matrix.shape[1])):
        matrix[row, column] = max(
            0,
            matrix[row - 1, column - 1] + cell_scores[row - 1, column - 1],
            *(matrix[row - k, column] - compute_gap_cost(tables, k) for k in range(1, row + 1)),
            *(matrix[row, column - k] - compute_gap_cost(tables, k) for k in range(1, column + 1)),
        )
    return matrix.max()


def rescore_alignment(cell_scores, target_index, tables):
    cells = [(row, column) for row, column in enumerate(target_index) if column != UNALIGNED]
    score = sum(cell_scores[cell] for cell in cells)
    for (row, column), (next_row, next_column) in pairwise(cells):
        assert next_column > column
        score -= compute_gap_cost(tables, next_row - row - 1)
        score -= compute_gap_cost(tables, next_column - column - 1)
    return score


def run_kernels(backend, queries, targets, regions, tables):
    """Return the scores and `target_index` as lists, having checked that they are consistent."""
    with expect_backend(backend, smith_waterman_scores, smith_waterman_align):
        scores, target_index = smith_waterman_align(queries, targets, regions, tables)
        torch.testing.assert_close(smith_waterman_scores(queries, targets, regions, tables), scores)
    assert scores.dtype == target_index.dtype == torch.int32
    alignments = target_index.split(regions[:, QUERY_LENGTH].tolist())
    for region, score, alignment in zip(regions.tolist(), scores, alignments, strict=True):
        cell_scores = compute_cell_scores(queries, targets, region, tables)
        assert rescore_alignment(cell_scores, alignment.tolist(), tables) == score
    return scores.tolist(), target_index.tolist()


def assert_matches_reference(backend, problem):
    with use_backend("reference"):
        scores, target_index = smith_waterman_align(*problem)
    assert run_kernels(backend, *problem) == (scores.tolist(), target_index.tolist())


@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_selftest_passes(backend):
    with expect_backend(backend, smith_waterman_scores, smith_waterman_align):
        check_smith_waterman(CPU_DEVICE, torch.float32)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_blosum62_scores_match_biopython(backend):
    matrix = substitution_matrices.load("BLOSUM62")
    aligner = PairwiseAligner(
        mode="local", substitution_matrix=matrix, open_gap_score=-12, extend_gap_score=-1
    )
    tables = create_plain_tables(matrix, gap_open=11, gap_extend=1)
    rng = np.random.default_rng(0)

    def delete_intervals(sequence):
        starts = rng.integers(SEQUENCE_LENGTH - 20, size=(3, 1))
        return np.delete(sequence, starts + np.arange(rng.integers(1, 20)))

    for _ in range(10):
        ancestor = rng.integers(20, size=SEQUENCE_LENGTH)
        query = delete_intervals(ancestor)
        target = delete_intervals(ancestor)
        regions = torch.tensor([[0, len(query), 0, len(target)]])
        scores, _ = run_kernels(
            backend, encode_sequence(query), encode_sequence(target), regions, tables
        )
        alphabet = np.array(list(matrix.alphabet))
        assert scores == [aligner.score("".join(alphabet[query]), "".join(alphabet[target]))]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_profile_scores_match_brute_force(backend):
    queries, targets, regions, tables = create_random_problem(0, [(1, 1), (18, 11), (7, 16)])
    expected = [
        compute_brute_force_score(compute_cell_scores(queries, targets, region, tables), tables)
        for region in regions.tolist()
    ]
    assert run_kernels(backend, queries, targets, regions, tables)[0] == expected


@pytest.mark.parametrize("budget_bytes", [1, 2**20], ids=["checkpoints", "one_block"])
@pytest.mark.parametrize("seed", range(3))
def test_cpu_matches_reference_around_the_lane_counts(monkeypatch, seed, budget_bytes):
    monkeypatch.setattr(CPU_BUDGET, budget_bytes)
    lengths = product((1, 15, 16, 17, 31, 32, 33, 64, 65, 130), (1, 18, 90))
    assert_matches_reference("cpu", create_random_problem(seed, lengths))


@needs_triton
def test_cuda_matches_reference_in_batches_and_with_a_pair_on_the_cpu(monkeypatch):
    monkeypatch.setattr(CUDA_BUDGET, 3000)
    lengths = [(8, 5), (130, 90), (36, 9), (3, 1)]
    assert_matches_reference("cuda", create_random_problem(1, lengths))


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize(
    ("query", "target", "expected"),
    [
        ([0], [1], [-1]),
        ([0, 1], [1, 0], [-1, 0]),
        ([0, 0], [0], [0, -1]),
        ([0, 1, 1, 2], [0, 1, 2], [0, -1, 1, 2]),
        ([0, 1, 2, 3], [0, 2, 1, 3], [0, 2, -1, 3]),
    ],
    ids=["zero_score", "lowest_target", "lowest_query", "diagonal_first", "query_gap_first"],
)
def test_ties_follow_the_documented_order(backend, query, target, expected):
    tables = create_plain_tables(20 * np.eye(4) - 10, gap_open=1, gap_extend=1)
    regions = torch.tensor([[0, len(query), 0, len(target)]])
    problem = (encode_sequence(query), encode_sequence(target), regions, tables)
    assert run_kernels(backend, *problem)[1] == expected


@pytest.mark.parametrize("budget_bytes", [1, 2**20], ids=["checkpoints", "one_block"])
def test_cpu_recomputes_pairs_that_saturate_int16(monkeypatch, budget_bytes):
    monkeypatch.setattr(CPU_BUDGET, budget_bytes)
    lengths = [(20, 30), (190, 180), (1, 1), (170, 190)]
    queries, targets, regions, tables = create_random_problem(0, lengths)
    tables = replace(
        tables,
        residue_scores=tables.residue_scores * 25,
        profile_scores=tables.profile_scores + 126,
    )
    assert smith_waterman_scores(queries, targets, regions, tables).max() > 2**15
    assert_matches_reference("cpu", (queries, targets, regions, tables))


def test_cpu_aligns_a_long_query_across_a_gap_of_many_lanes():
    query = np.zeros(100_000, int)
    query[:100] = 1
    query[10_100:10_200] = 2
    target = query[query != 0]
    tables = create_plain_tables(254 * np.eye(3) - 127, gap_open=48, gap_extend=1)
    regions = torch.tensor([[0, len(query), 0, len(target)]])
    with expect_backend("cpu", smith_waterman_align):
        scores, target_index = smith_waterman_align(
            encode_sequence(query), encode_sequence(target), regions, tables
        )
    assert scores.tolist() == [200 * 127 - compute_gap_cost(tables, 10_000)]
    assert np.array_equal(target_index != UNALIGNED, query != 0)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_zero_pairs_give_empty_results(backend):
    queries, targets, regions, tables = create_random_problem(0, [(1, 1)])
    assert run_kernels(backend, queries, targets, regions[:0], tables) == ([], [])


@pytest.mark.parametrize("scale", [1, 5, 30])
def test_the_uint8_pass_changes_no_score(scale, monkeypatch):
    """At the scale 5 some pairs saturate it, and at 30 a cell's score exceeds int8."""
    lengths = product((1, 31, 33, 130, 190), (1, 20, 64, 65, 190))
    queries, targets, regions, tables = create_random_problem(0, lengths)
    tables = SubstitutionTables(
        (scale * tables.residue_scores).clamp(max=127),
        scale * tables.profile_scores,
        gap_open=4 * scale,
        gap_extend=scale,
    )
    expected = smith_waterman_scores(queries, targets, regions, tables)
    monkeypatch.setattr("dctgpu.kernels.cpu.smith_waterman.MIN_BYTE_PASS_CELLS", 0)
    assert torch.equal(smith_waterman_scores(queries, targets, regions, tables), expected)
