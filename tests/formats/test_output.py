"""Which files an output may replace."""

import errno
import fcntl
import os
import shutil
import stat
import subprocess
import sys

import pyarrow as pa
import pytest

import dctgpu
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.output import check_output, open_output, replace_file
from tests.helpers.support import ROOT, write_random_fasta

TABLE = pa.table({"id": ["a"], "domains": ["1-9"]})


def raise_unsupported(*arguments):
    raise OSError(errno.EOPNOTSUPP, "not supported")


@pytest.fixture(params=["local", "no flock or xattr"])
def file_system(request, monkeypatch):
    if request.param != "local":
        monkeypatch.setattr(fcntl, "flock", raise_unsupported)
        monkeypatch.setattr(os, "setxattr", raise_unsupported, raising=False)
        monkeypatch.setattr(os, "getxattr", raise_unsupported, raising=False)


@pytest.mark.parametrize(
    "content", ["id\tdomains\na\t1-9\n", "query\ttarget\tscore\n", "##gff-version 3\n#!dctgpu\n"]
)
def test_a_header_does_not_identify_a_result(tmp_path, content):
    path = tmp_path / "table"
    path.write_text(content)
    with pytest.raises(dctgpu.UsageError, match="--force"):
        dctgpu.save([TABLE], path)
    assert path.read_text() == content


@pytest.mark.parametrize("name", ["a.tsv", "a.parquet", "é" * 120])
def test_a_result_is_replaced_until_it_is_modified(file_system, tmp_path, name):
    path = tmp_path / name
    path.touch()  # as from mktemp
    dctgpu.save([TABLE], path)
    dctgpu.save([TABLE], path)
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"1-9", b"1-8"))
    os.utime(path, (status.st_atime, status.st_mtime + 1))
    with pytest.raises(dctgpu.UsageError, match="--force"):
        dctgpu.save([TABLE], path)


def test_a_trained_head_is_not_replaced_without_force(tmp_path):
    with open_output(tmp_path / "head") as file:
        file.write(b"weights")
    with pytest.raises(dctgpu.UsageError, match="--force"):
        check_output(tmp_path / "head", force=False)


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o664])
def test_the_mode_is_kept(tmp_path, mode):
    path = tmp_path / "a.tsv"
    dctgpu.save([TABLE], path)
    path.chmod(mode)
    if mode == 0o400:
        with pytest.raises(dctgpu.UsageError, match="read-only"):
            dctgpu.save([TABLE], path)
    with open_output(path, force=True) as file:
        assert os.fstat(file.fileno()).st_mode & 0o077 == mode & 0o077
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_file_that_appears_during_the_job_is_kept(tmp_path):
    path = tmp_path / "a.tsv"
    with pytest.raises(dctgpu.UsageError, match="--force"), open_output(path):
        path.write_text("notes")
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    "arguments",
    [
        "search INPUT DB -o OUTPUT",
        "search in.fa DB --align --aligner INPUT -o OUTPUT",
        "search in.fa DB --model INPUT -o OUTPUT",
        "annotate in.fa DB --labels INPUT -o OUTPUT",
        "compare DB --pairs INPUT -o OUTPUT",
        "align in.fa INPUT -o OUTPUT",
        "align in.fa --pairs INPUT -o OUTPUT",
        "domains in.fa INPUT -o OUTPUT",
        "domains in.fa --head INPUT -o OUTPUT",
        "domains . -o OUTPUT",
        "build-db INPUT --report OUTPUT",
        "build-db in.fa --head INPUT --report OUTPUT",
        "plot contacts INPUT -o OUTPUT",
        "plot hits INPUT DB -o OUTPUT",
        "plot alignment in.fa INPUT -o OUTPUT",
        "train INPUT --pairs a -o OUTPUT",
        "train in.fa --pairs a --pairs INPUT -o OUTPUT",
        "train in.fa --pairs a --labels INPUT -o OUTPUT",
        "train in.fa --pairs a --background INPUT -o OUTPUT",
        "train in.fa --kind aligner --pairs a --head INPUT -o OUTPUT",
        "train in.fa --kind domains --domains INPUT -o OUTPUT",
    ],
)
def test_an_input_is_never_replaced(cli, query_db, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    write_random_fasta(tmp_path / "in.fa", 2)
    (tmp_path / "input.pdb").write_text("data")
    (tmp_path / "link").symlink_to("input.pdb")
    values = {"DB": query_db, "INPUT": "input.pdb", "OUTPUT": "link"}
    code, _, message = cli(*(values.get(word, word) for word in arguments.split()), "--force")
    assert code == 2 and "is an input" in message
    assert (tmp_path / "input.pdb").read_text() == "data"


def test_save_does_not_replace_the_query(query_db, tmp_path):
    query = write_random_fasta(tmp_path / "query", 2)
    with pytest.raises(dctgpu.UsageError, match="is an input"):
        dctgpu.save(dctgpu.stream_search(query, query_db), query, force=True)


def test_save_does_not_replace_a_declared_input(tmp_path):
    @declare_inputs("paths", "pairs")
    def stream_rows(paths, pairs=None):
        yield TABLE

    path = tmp_path / "a.tsv"
    dctgpu.save(stream_rows([], [("a", "b")]), path)
    for rows in (stream_rows(["missing", path]), stream_rows([], pairs=str(path))):
        with pytest.raises(dctgpu.UsageError, match="is an input"):
            dctgpu.save(rows, path, force=True)


def test_a_file_on_standard_input_is_an_input(tmp_path):
    path = write_random_fasta(tmp_path / "in.fa", 2)
    script = f"from dctgpu.formats.output import *; check_output({str(path)!r}, True, ['-'])"
    with open(path) as stdin:
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, stdin=stdin, capture_output=True, cwd=ROOT)
    assert b"is an input" in result.stderr


@pytest.mark.parametrize("deleted", [[], ["manifest.json", "dctgpu.lock"]])
def test_nothing_is_written_inside_a_database(cli, query_db, tmp_path, deleted):
    database = shutil.copytree(query_db, tmp_path / "copy")
    for name in deleted:
        (database / name).unlink(missing_ok=True)
    (tmp_path / "link").symlink_to(next(database.rglob("dct.npy")))
    before = {path: path.read_bytes() for path in database.rglob("*") if path.is_file()}
    for output in (database / "manifest.json", database / "new.tsv", tmp_path / "link"):
        code, _, message = cli("compare", query_db, "-o", output, "--force")
        assert code == 2 and "inside the database" in message
    assert {path: path.read_bytes() for path in database.rglob("*") if path.is_file()} == before


def test_another_programs_manifest_is_not_a_database(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "chunks").mkdir()
    dctgpu.save([TABLE], tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_text() == "id\tdomains\na\t1-9\n"


@pytest.mark.parametrize("command", ["search", "compare"])
def test_a_second_writer_is_rejected(file_system, cli, query_db, tmp_path, command):
    path = tmp_path / "hits.tsv"
    databases = [query_db] * (2 if command == "search" else 1)
    results = []

    def run_second_writer(progress):
        results.append(cli(command, *databases, "-o", path, "--force"))

    dctgpu.save(dctgpu.stream_search(query_db, query_db, k=1, progress=run_second_writer), path)
    assert set(results) == {(1, "", f"dctgpu: error: {path}: another process is writing to it\n")}
    assert len(path.read_text().splitlines()) == 4
    assert set(os.listdir(tmp_path)) - {".hits.tsv.dctgpu-stamp"} == {"hits.tsv"}


def test_only_abandoned_temporary_files_are_removed(file_system, tmp_path):
    path = tmp_path / "cache"
    (tmp_path / ".cache.123.dctgpu-tmp").write_text("from a killed run")
    with replace_file(path) as first:
        first.write(b"first")
        with replace_file(path) as second:
            second.write(b"second")
    assert path.read_bytes() == b"first"
    assert os.listdir(tmp_path) == ["cache"]


def test_the_api_does_not_replace_an_input(query_db, tmp_path):
    path = tmp_path / "pairs.tsv"
    dctgpu.save(dctgpu.stream_compare(query_db), path)
    with pytest.raises(dctgpu.UsageError, match="is an input"):
        dctgpu.save(dctgpu.stream_compare(query_db, path), path)
    figure = write_random_fasta(tmp_path / "in.svg", 2)
    with pytest.raises(dctgpu.UsageError, match="is an input"):
        dctgpu.plot_alignment(figure, output=figure, force=True)
