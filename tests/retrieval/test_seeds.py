from itertools import count

import numpy as np
import pyarrow as pa
import pytest

from dctgpu.alignment.encoding import AMINO_ACIDS, MASKED_OFFSET, encode_sequences
from dctgpu.retrieval.seeds import FAST_PREFILTER, SENSITIVE_PREFILTER, retrieve_by_seeds
from tests.helpers.sequence_databases import write_sequence_database


def create_sequence(length, seed):
    return "".join(np.random.default_rng(seed).choice(list(AMINO_ACIDS), length))


def mutate_sequence(sequence, rate, seed):
    generator = np.random.default_rng(seed)
    substitutes = generator.choice(list(AMINO_ACIDS), len(sequence))
    return "".join(np.where(generator.random(len(sequence)) < rate, substitutes, list(sequence)))


def retrieve_pairs(queries, database, k=200):
    query_indices, targets = retrieve_by_seeds(*encode_sequences(pa.array(queries)), database, k)
    assert query_indices.dtype == targets.dtype == np.int64
    return list(zip(query_indices.tolist(), targets.tolist(), strict=True))


@pytest.fixture
def create_database(tmp_path):
    paths = (tmp_path / f"{index}.dctdb" for index in count())
    return lambda sequences: write_sequence_database(next(paths), sequences)


def test_fragments_and_homologs_find_only_their_protein(create_database):
    targets = [create_sequence(200, seed) for seed in range(20)]
    queries = [targets[3][:30], targets[7][-60:], targets[19][50:150]]
    queries.append(mutate_sequence(targets[0], rate=0.55, seed=100))
    assert retrieve_pairs(queries, create_database(targets)) == [(0, 3), (1, 7), (2, 19), (3, 0)]


def test_missing_short_and_unknown_sequences_find_nothing(create_database):
    sequence = create_sequence(80, 0)
    sequences = [None, "ACDEF", "X" * 80, sequence]
    database = create_database(sequences)
    assert retrieve_pairs(sequences, database) == [(3, 3)]
    assert retrieve_pairs([""], database) == []
    assert retrieve_pairs([], database) == []
    assert retrieve_pairs([sequence], create_database([None, None])) == []


def test_masked_residues_neither_seed_nor_score(create_database):
    sequence = create_sequence(80, 0)
    residues, offsets = encode_sequences(pa.array([sequence]))
    residues[7:] += MASKED_OFFSET  # leaves one seed, whose score is too low
    query_indices, _ = retrieve_by_seeds(residues, offsets, create_database([sequence]), 10)
    assert len(query_indices) == 0


def test_the_best_targets_win_and_then_the_earliest(create_database):
    sequence = create_sequence(100, 0)
    homolog = mutate_sequence(sequence, rate=0.3, seed=1)
    database = create_database([homolog, homolog, homolog, sequence])
    assert retrieve_pairs([sequence], database, k=1) == [(0, 3)]
    assert retrieve_pairs([sequence], database, k=3) == [(0, 0), (0, 1), (0, 3)]


def test_a_domain_with_many_hits_does_not_displace_another(create_database):
    common_domain = create_sequence(100, 0)
    rare_domain = create_sequence(100, 1)
    database = create_database([common_domain] * 9 + [mutate_sequence(rare_domain, 0.4, seed=2)])
    assert retrieve_pairs([common_domain + rare_domain], database, k=2) == [(0, 0), (0, 1), (0, 9)]


def test_the_result_is_independent_of_blocks_tables_and_capacity(create_database, monkeypatch):
    queries = [create_sequence(length, seed=length) for length in (60, 150, 320)]
    targets = [mutate_sequence(queries[index % 3], 0.4, seed=index // 6) for index in range(36)]
    expected = retrieve_pairs(queries, create_database(targets), k=3)
    assert 9 <= len(expected) < len(targets)

    monkeypatch.setattr("dctgpu.database.reader.BLOCK_CHUNKS", 1)
    monkeypatch.setattr("dctgpu.database.compact.BLOCK_SEGMENTS", 1)
    database = create_database(targets)
    assert len(database.blocks) > 2
    assert retrieve_pairs(queries, database, k=3) == expected
    monkeypatch.setattr("dctgpu.retrieval.seeds.MATCH_CAPACITY", 1)
    assert retrieve_pairs(queries, database, k=3) == expected
    monkeypatch.setattr("dctgpu.retrieval.seeds.TABLE_POSITIONS", 300)
    assert retrieve_pairs(queries, database, k=3) == expected


def test_a_long_tandem_repeat_finds_itself(create_database):
    repeat = create_sequence(20, 0) * 5000
    assert retrieve_pairs([repeat], create_database([repeat])) == [(0, 0)]


def test_sensitive_seeds_find_more_remote_homologs(create_database):
    targets = [create_sequence(100, seed) for seed in range(100)]
    queries = [mutate_sequence(target, 0.72, 100 + index) for index, target in enumerate(targets)]
    arguments = *encode_sequences(pa.array(queries)), create_database(targets), 10
    fast_count = np.equal(*retrieve_by_seeds(*arguments, FAST_PREFILTER)).sum()
    assert 50 < fast_count < np.equal(*retrieve_by_seeds(*arguments, SENSITIVE_PREFILTER)).sum()


def test_only_the_fast_threshold_rises_with_the_database_size():
    sizes = (0, 10_000_000, 160_000_000)
    assert [FAST_PREFILTER.compute_min_score(size) for size in sizes] == [54, 54, 60]
    assert SENSITIVE_PREFILTER.compute_min_score(sizes[-1]) == 54
