"""`merge` of shards and of whole databases."""

import shutil

import pytest

import dctgpu
from dctgpu import DatabaseError, Shard
from tests.helpers.support import read_contents


def test_shards_merge_into_the_unsharded_database(run_build, input_fasta, finished_db, tmp_path):
    shard_count = 7  # more than the input has chunks
    shards = [Shard(index, shard_count) for index in range(1, shard_count + 1)]
    paths = [run_build(input_fasta, tmp_path / shard.label, shard=shard).path for shard in shards]
    merged_db = tmp_path / "merged"
    with pytest.raises(DatabaseError, match=r"shard 2/7 .* is missing"):
        dctgpu.merge([paths[0], *paths[2:]], merged_db)
    with pytest.raises(DatabaseError, match=r"shard 1/7 .* is given twice"):
        dctgpu.merge([*paths, shutil.copytree(paths[0], tmp_path / "duplicate")], merged_db)
    with pytest.raises(DatabaseError, match="only one shard"):
        dctgpu.search(finished_db, paths[0])
    dctgpu.merge(paths[::-1], merged_db)
    assert read_contents(merged_db) == read_contents(finished_db)
    assert dctgpu.info(merged_db)["chunks"] == 1
    with pytest.raises(DatabaseError, match=r"exists already|already exists"):
        dctgpu.merge(paths, finished_db)


def test_a_merged_database_cannot_become_a_shard(run_build, input_fasta, finished_db, tmp_path):
    dctgpu.merge(finished_db, tmp_path / "merged")
    with pytest.raises(DatabaseError, match="is a whole database"):
        run_build(input_fasta, tmp_path / "merged", shard=Shard(1, 2))
