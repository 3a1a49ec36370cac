"""Databases that `-o` does not name."""

import pytest

from dctgpu import DatabaseError, Shard, UsageError
from dctgpu.execution.default_name import derive_default_output
from dctgpu.formats.record_reader import RecordReader
from tests.helpers.builds import PROTEIN_COUNT, open_pipe, read_files
from tests.helpers.support import write_random_fasta


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("file_name", "shard", "expected"),
    [
        ("uniref.fa.gz", Shard(), "uniref.dctdb"),
        ("uniref.v2.faa", Shard(), "uniref.v2.dctdb"),
        ("uniref.fa.zst", Shard(2, 8), "uniref.2of8.dctdb"),
        ("UNIREF.FA.GZ", Shard(), "UNIREF.FA.dctdb"),
    ],
)
def test_the_name_follows_from_the_input(tmp_path, file_name, shard, expected):
    (tmp_path / file_name).touch()
    assert str(derive_default_output(RecordReader(tmp_path / file_name), shard)) == expected


def test_a_pipe_or_descriptor_has_no_default_name(run_build, input_fasta):
    with open_pipe(input_fasta) as pipe, open(input_fasta) as file:
        for name in ("-", pipe, f"/dev/fd/{file.fileno()}"):
            with pytest.raises(UsageError, match="name the database with -o"):
                run_build(name, None)


def test_a_default_name_mixes_no_unrelated_inputs(run_build, input_fasta, tmp_path):
    database = run_build(input_fasta, None).path
    assert str(database) == "input.dctdb"
    expected = read_files(database)
    (tmp_path / "other").mkdir()
    same_name_fasta = tmp_path / "other" / input_fasta.name
    unrelated_fasta = write_random_fasta(tmp_path / "unrelated.fa", 3, seed=1)
    lines = input_fasta.read_text().splitlines(keepends=True)
    with_last_record_replaced = "".join(lines[:-2]) + ">x\nMKVLAW\n"
    without_first_record = "".join(lines[2:])
    for text in (unrelated_fasta.read_text(), with_last_record_replaced, without_first_record):
        same_name_fasta.write_text(text)
        for restart in (False, True):
            with pytest.raises(DatabaseError, match=r"pass -o input\.dctdb to add to it"):
                run_build(same_name_fasta, None, restart=restart)
    assert read_files(database) == expected
    assert run_build(write_random_fasta(same_name_fasta, PROTEIN_COUNT + 2), None).added == 2
    assert run_build(unrelated_fasta, database).added == 3
    assert run_build(input_fasta, None).added == 0
