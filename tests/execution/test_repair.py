"""A rerun of a build recomputes corrupt chunks."""

import shutil

import pytest

import dctgpu
from dctgpu import DatabaseError, Shard
from tests.helpers.support import read_contents, write_random_fasta


@pytest.mark.parametrize("file_name", ["dct.npy", "proteins.parquet", "checksums.bin", "."])
def test_a_corrupt_chunk_is_detected_and_repaired(
    run_build, input_fasta, finished_db, tmp_path, file_name
):
    expected = read_contents(finished_db)
    path = finished_db / "chunks" / "000002" / file_name
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    with pytest.raises(DatabaseError, match=r"000002.* is corrupt"):
        dctgpu.info(finished_db, verify=True)
    with pytest.raises(DatabaseError, match="the files that it was built from"):
        run_build(write_random_fasta(tmp_path / "other.fa", 9, seed=3), finished_db)
    run_build(input_fasta, finished_db)
    assert dctgpu.info(finished_db, verify=True)["verified"]
    assert read_contents(finished_db) == expected


def test_a_repair_recovers_the_skipped_records_of_a_shard(run_build, input_fasta, tmp_path):
    input_fasta.write_text(">short\nMK\n" + input_fasta.read_text())
    database = run_build(input_fasta, tmp_path / "db", shard=Shard(1, 2)).path
    (database / "chunks" / "000000" / "skipped.parquet").unlink()
    run_build(input_fasta, database, shard=Shard(1, 2))
    assert dctgpu.Database(database).read_skipped()["id"].to_pylist() == ["short"]
