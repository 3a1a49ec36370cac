"""The index of a database that is being extended."""

import shutil

import pytest

import dctgpu
from dctgpu.database.index_shards import list_index_shards
from dctgpu.database.manifest import read_manifest
from dctgpu.execution import indexer
from tests.helpers.builds import PROTEIN_COUNT
from tests.helpers.support import read_contents, write_random_fasta


@pytest.mark.parametrize("restart", [False, True])
def test_a_database_is_searchable_as_it_was_until_an_append_ends(
    run_build, input_fasta, finished_db, tmp_path, monkeypatch, caplog, restart
):
    # The existing index shard is then under half full, so the append supersedes it.
    segment_count = dctgpu.info(finished_db)["segments"]
    monkeypatch.setattr(indexer, "INDEX_SHARD_SEGMENTS", 2 * segment_count + 2)
    dctgpu.index(finished_db)
    original_db = shutil.copytree(finished_db, tmp_path / "original")
    expected = dctgpu.search(original_db, original_db, k=3, engine="faiss")
    running_search = dctgpu.stream_search(original_db, finished_db, k=3, engine="faiss")

    appended_count = 120
    appended_fasta = write_random_fasta(tmp_path / "new.fa", appended_count, seed=1, prefix="q")
    run_build(appended_fasta, finished_db, stop_after=7000, index=True, chunk_residues=1000)
    summary = dctgpu.info(finished_db)
    assert summary["searchable_proteins"] == PROTEIN_COUNT
    assert PROTEIN_COUNT < summary["indexed_dct"] <= summary["proteins"]
    dctgpu.index(finished_db)
    assert dctgpu.search(original_db, finished_db, k=3, engine="faiss") == expected
    assert "an append has not finished" in caplog.text
    assert read_contents(finished_db) == read_contents(original_db)
    assert len(dctgpu.Database(finished_db, unfinished=True)) == summary["proteins"]

    run_build(input_fasta if restart else appended_fasta, finished_db, restart=restart, index=True)
    expected_count = PROTEIN_COUNT if restart else PROTEIN_COUNT + appended_count
    assert len(dctgpu.Database(finished_db)) == expected_count
    assert list(running_search) == [expected]

    dctgpu.index(finished_db)
    index_shards = list_index_shards(finished_db, "dct", read_manifest(finished_db).chunks)
    expected_files = {path for shard in index_shards for path in (shard.path, shard.checksum_path)}
    assert set(finished_db.glob("index/*")) == expected_files
