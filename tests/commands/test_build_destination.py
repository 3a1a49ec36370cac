"""`build_db` and its output directory: foreign files, locks, a lost manifest and a full disk."""

import errno
import re
import shutil
from itertools import count
from unittest.mock import Mock

import pytest

import dctgpu
from dctgpu import DatabaseError, UsageError
from dctgpu.database.manifest import CREATION_MARKER
from dctgpu.database.writer import lock_database
from tests.helpers.builds import CHUNK_RESIDUES, PROTEIN_COUNT, read_files
from tests.helpers.support import read_contents


def test_a_lost_manifest_is_reported_and_nothing_is_modified(
    run_build, input_fasta, finished_db, tmp_path
):
    other_db = shutil.copytree(finished_db, tmp_path / "other")
    (finished_db / "manifest.json").unlink()
    expected = read_files(finished_db)
    for run_command in (
        lambda: run_build(input_fasta, finished_db),
        lambda: run_build(input_fasta, finished_db, restart=True),
        lambda: dctgpu.merge(other_db, finished_db),
        lambda: dctgpu.index(finished_db),
    ):
        with pytest.raises(DatabaseError, match=r"manifest\.json is missing"):
            run_command()
        assert read_files(finished_db) == expected


def test_a_manifest_lost_while_locked_deletes_no_chunk(finished_db):
    with lock_database(finished_db):
        (finished_db / "manifest.json").unlink()
        expected = read_files(finished_db)
    assert read_files(finished_db) == expected


def test_a_writer_killed_before_its_first_commit_is_cleaned_up(
    run_build, input_fasta, finished_db, tmp_path
):
    with lock_database(tmp_path / "new"):
        shutil.copytree(finished_db / "chunks", tmp_path / "new" / "chunks")
        killed_db = shutil.copytree(tmp_path / "new", tmp_path / "killed")
    assert not (tmp_path / "new").exists()
    assert read_files(run_build(input_fasta, killed_db).path) == read_files(finished_db)
    assert not (killed_db / CREATION_MARKER).exists()


def test_a_database_is_not_created_inside_another(run_build, input_fasta, finished_db):
    for nested_path in (finished_db / "chunks" / "999999", finished_db / "index"):
        with pytest.raises(UsageError, match="inside the database"):
            run_build(input_fasta, nested_path)
        with pytest.raises(UsageError, match="inside the database"):
            dctgpu.merge(finished_db, nested_path)
        assert not nested_path.exists()


def test_a_foreign_directory_or_file_is_not_modified(run_build, input_fasta, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "manifest.json").write_text("{}")
    for path in (tmp_path, input_fasta, tmp_path / "app"):
        with pytest.raises(DatabaseError, match=r"not.* dctgpu"):
            run_build(input_fasta, path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["app", "input.fa", "manifest.json"]


def test_a_second_writer_is_rejected(run_build, input_fasta, finished_db):
    with lock_database(finished_db), pytest.raises(DatabaseError, match="another process"):
        run_build(input_fasta, finished_db)


def test_a_file_system_without_flock_still_has_one_writer(
    run_build, input_fasta, tmp_path, monkeypatch
):
    flock = Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented"))
    monkeypatch.setattr("fcntl.flock", flock)
    with lock_database(tmp_path / "db"), pytest.raises(DatabaseError, match="another process"):
        run_build(input_fasta, tmp_path / "db")
    assert flock.called
    assert not (tmp_path / "db").exists()
    assert run_build(input_fasta, tmp_path / "db").proteins == PROTEIN_COUNT


@pytest.mark.parametrize("command", ["build-db", "domains"])
def test_a_full_disk_error_names_the_output(
    cli, input_fasta, tiny_model, tmp_path, monkeypatch, command
):
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    exit_code, _, message = cli(command, input_fasta, "--model", tiny_model, "-o", tmp_path / "out")
    assert exit_code == 1
    assert f"error: {tmp_path / 'out'}" in message


@pytest.mark.parametrize("successful_sync_count", [3, 14, 17, 19])
def test_a_full_disk_gives_one_line_and_the_build_resumes(
    run_build, cli, input_fasta, finished_db, tiny_model, tmp_path, successful_sync_count
):
    sync_indices = count()

    def sync_until_full(_descriptor):
        if next(sync_indices) >= successful_sync_count:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", sync_until_full)
        options = ["--model", tiny_model, "--precision", "fp32", "--chunk-residues", CHUNK_RESIDUES]
        exit_code, _, message = cli("build-db", input_fasta, "-o", tmp_path / "db", *options)
    assert exit_code == 1
    assert re.fullmatch(r"dctgpu: error: \S+/db\S*: No space left on device\n", message)
    assert read_contents(run_build(input_fasta, tmp_path / "db").path) == read_contents(finished_db)
