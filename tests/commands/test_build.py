"""`build_db`: which records it adds, and which settings it accepts."""

from dataclasses import replace

import pytest

import dctgpu
from dctgpu import DatabaseError, InputError, Method
from tests.helpers.builds import PROTEIN_COUNT
from tests.helpers.support import read_ids, write_random_fasta


def test_a_finished_database_loads_no_model(input_fasta, finished_db, monkeypatch):
    monkeypatch.delattr("dctgpu.esm2.checkpoint.load_checkpoint")
    report = dctgpu.build_db(input_fasta, finished_db)
    assert report.added == 0
    assert report.repeated == report.proteins == PROTEIN_COUNT


def test_an_append_adds_only_new_records(run_build, finished_db, tmp_path):
    longer = write_random_fasta(tmp_path / "longer.fa", PROTEIN_COUNT + 5)
    second = write_random_fasta(tmp_path / "second.fa", 4, seed=1, prefix="q")
    assert run_build([longer, second], finished_db).added == 9
    expected_ids = [f"p{index}" for index in range(PROTEIN_COUNT + 5)]
    expected_ids += [f"q{index}" for index in range(4)]
    assert read_ids(finished_db) == expected_ids


def test_changed_settings_are_rejected(run_build, input_fasta, finished_db, tiny):
    with pytest.raises(DatabaseError, match="window 500 and 600"):
        run_build(input_fasta, finished_db, method=Method(window=600))
    with pytest.raises(DatabaseError, match="differ in model"):
        run_build(input_fasta, finished_db, runtime=replace(tiny, model="t6"))


def test_repeated_and_unusable_records_are_reported(run_build, tmp_path):
    fasta = tmp_path / "in.fa"
    fasta.write_text(
        ">a\nMKVLAW\n>a\nmkvlaw\n>a\nMKVLAY\n"
        f">empty\n>short\nMK\n>long\n{'W' * 100_001}\n>b\nMKVLAW\n"
    )
    report = run_build(fasta, tmp_path / "db")
    assert (report.added, report.repeated, report.renamed, report.skipped) == (3, 1, 1, 3)
    assert [protein_id[:2] for protein_id in read_ids(report.path)] == ["a", "a~", "b"]
    assert run_build(fasta, report.path).added == 0
    dctgpu.merge(report.path, tmp_path / "compact")
    for path in (report.path, tmp_path / "compact"):
        skipped = dctgpu.Database(path).read_skipped().to_pydict()
        assert skipped["record"] == [4, 5, 6]
        assert skipped["reason"] == ["empty", "under 5 residues", "over 100,000 residues"]


@pytest.mark.parametrize("text", [">a\nMK\n", ">b\nMK?LAW\n", "not FASTA\n"])
def test_invalid_input_leaves_no_database(run_build, tmp_path, text):
    (tmp_path / "in.fa").write_text(text)
    with pytest.raises(InputError):
        run_build(tmp_path / "in.fa", tmp_path / "db")
    assert not (tmp_path / "db").exists()
