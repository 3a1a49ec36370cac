"""Searches through the index: `ivf.py`, and the part of `candidates.py` that calls it."""

import math
import shutil
import sys

import numpy as np
import pytest

import dctgpu
from dctgpu import DatabaseError
from dctgpu.execution import indexer
from dctgpu.retrieval import candidates, ivf, searcher
from tests.helpers.support import CPU, PROTEINS, read_ids, write_random_fasta
from tests.helpers.synthetic_databases import write_synthetic_database

GLOBIN = PROTEINS["HBB_LITCT"]


def test_a_search_verifies_only_the_lists_that_it_probes(example_db, tmp_path, monkeypatch):
    monkeypatch.setattr(ivf, "LIST_SIZE", 64)
    database = write_synthetic_database(tmp_path / "db", example_db, 2000, 1, 0)
    dctgpu.index(database)
    (shard_path,) = (database / "index").glob("*.faiss")
    content = shard_path.read_bytes()
    query = next(dctgpu.vectors(database))[:1]
    expected = dctgpu.search_vectors(query, database, k=3)

    def is_corruption_detected(offset):
        corrupt = bytearray(content)
        corrupt[offset] ^= 64
        shard_path.write_bytes(corrupt)
        try:
            assert dctgpu.search_vectors(query, database, k=3) == expected
        except DatabaseError:
            return True
        return False

    header_offset = 8
    centroid_offset = 5000
    query_offset = content.index((query.view(np.uint8) ^ ivf.BYTE_OFFSET).tobytes())
    assert all(map(is_corruption_detected, (header_offset, centroid_offset, query_offset)))
    assert not all(map(is_corruption_detected, range(100_000, len(content), 100_000)))


@pytest.mark.parametrize("rank", ["structure", "dct"])
def test_the_index_agrees_with_the_scan_even_after_an_append(
    example_db, tmp_path, monkeypatch, rank
):
    monkeypatch.setattr(indexer, "INDEX_SHARD_SEGMENTS", 25)
    monkeypatch.setattr(ivf, "LIST_SIZE", 4)
    monkeypatch.setattr(searcher, "MIN_SCORED_CANDIDATES", 1)  # or every protein is a candidate
    database = shutil.copytree(example_db, tmp_path / "db")

    def search(engine, **options):
        return dctgpu.search(database, database, k=4, rank=rank, engine=engine, **options)

    with pytest.raises(DatabaseError, match=f"has no {rank} index"):
        search("faiss")
    dctgpu.index(database, rank=rank)
    assert len(list((database / "index").glob("*.faiss"))) > 1
    assert search("faiss") == search("scan") != search("auto", probes=1)
    (tmp_path / "new.fa").write_text(f">a\n{GLOBIN[:40]}\n>b\n{GLOBIN[50:80]}\n")
    dctgpu.build_db(tmp_path / "new.fa", database, runtime=CPU)
    assert dctgpu.info(database)[f"indexed_{rank}"] == 25
    assert search("auto") == search("scan")
    dctgpu.index(database, rank=rank)
    assert dctgpu.info(database)[f"indexed_{rank}"] == 27
    assert search("auto") == search("scan")


@pytest.mark.parametrize("k", [7, 25])
def test_the_index_is_probed_until_it_gives_k_proteins(example_db, tmp_path, monkeypatch, k):
    monkeypatch.setattr(ivf, "LIST_SIZE", 2)
    monkeypatch.setattr(candidates, "_count_candidates", lambda k: 5)
    database = shutil.copytree(example_db, tmp_path / "db")
    dctgpu.index(database)
    hits = dctgpu.search(database, database, k=k, probes=1, evalue=math.inf)
    assert hits["query"].value_counts().field("counts").to_pylist() == [k] * 25


def test_a_build_indexes_its_vectors_without_reading_them_back(tiny, tmp_path, monkeypatch):
    read_chunk = indexer.read_chunk

    def read_chunk_without_vectors(*arguments):
        stored = read_chunk(*arguments)
        stored.arrays["dct"] = None
        return stored

    monkeypatch.setattr(indexer, "INDEX_SHARD_SEGMENTS", 20)
    monkeypatch.setattr(indexer, "read_chunk", read_chunk_without_vectors)
    fasta = write_random_fasta(tmp_path / "in.fa", 50)
    database = tmp_path / "db"
    dctgpu.build_db(fasta, database, index=True, chunk_residues=400, runtime=tiny)
    assert dctgpu.info(database)["indexed_dct"] == 50
    hits = dctgpu.search(database, database, k=1, engine="faiss")
    assert hits["target"].to_pylist() == read_ids(database)


def test_without_faiss_the_error_names_the_extra(cli, example_db, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    exit_code, _, message = cli("index", example_db)
    assert exit_code == 1 and "[cpu]" in message
