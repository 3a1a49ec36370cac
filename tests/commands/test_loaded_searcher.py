import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import dctgpu
from tests.helpers.support import CPU, EXAMPLES, PROTEINS

QUERY_FILE = EXAMPLES / "query.fa"


@pytest.fixture(scope="module")
def searcher(example_db):
    return dctgpu.Searcher(example_db, k=5, runtime=CPU)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 2, "evalue": math.inf, "columns": ["target", "cigar", "query_domains"]},
        {"rank": "dct"},
        {"a3m": True},
    ],
)
def test_rows_are_those_of_search(searcher, example_db, query_db, options):
    expected = dctgpu.search(query_db, example_db, **{"k": 5, **options}, runtime=CPU)
    assert len(expected)
    for query in (QUERY_FILE, query_db):
        assert searcher.search(query, **options) == expected


def test_a_call_may_add_the_aligner(searcher, example_db):
    query = {"fragment": PROTEINS["ACPH_MYCGE"][10:50]}
    expected = dctgpu.search(query, example_db, k=1, align=True, runtime=CPU)
    assert len(expected) and searcher.search(query, k=1, align=True) == expected


def test_a_repeated_search_loads_nothing(searcher, monkeypatch):
    expected = searcher.search(QUERY_FILE)
    monkeypatch.setattr("dctgpu.execution.model_loader.load_pipeline", None)
    monkeypatch.setattr("dctgpu.database.chunk_files.ChunkFiles._get_file", None)
    monkeypatch.setattr("dctgpu.retrieval.scoring.PairScorer.from_database", None)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(searcher.search, [QUERY_FILE] * 2)) == [expected] * 2


def test_targets_and_queries_may_be_in_memory(tiny):
    targets = {"first": "MKVLAAGIVGLLLAQ" * 3, "second": "DEHHWYPRSTNCKDE" * 3}
    searcher = dctgpu.Searcher(targets, k=1, runtime=tiny)
    for name, sequence in targets.items():
        hits = searcher.search({"query": sequence})
        assert (hits["query"].to_pylist(), hits["target"].to_pylist()) == (["query"], [name])


def test_invalid_options_are_rejected_at_once(example_db, searcher):
    with pytest.raises(dctgpu.UsageError, match="k must be at least 1"):
        dctgpu.Searcher(example_db, k=0, runtime=CPU)
    with pytest.raises(dctgpu.UsageError, match="query"):
        searcher.search(42)
