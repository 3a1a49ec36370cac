"""Every test passes a loopback `--mirror` or `--from`, or stops before any transfer."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import dctgpu
from dctgpu.commands.download import download_files
from dctgpu.database.taxa import read_taxa
from dctgpu.formats.output import lock_output
from tests.helpers import references
from tests.helpers.builds import BuildInterrupted, read_files
from tests.helpers.references import SEQUENCES, create_reference_files, write_reference_files
from tests.helpers.support import ROOT, read_contents, read_ids

retry_delays = references.retry_delays
server = references.server
CATH_IDS = ["1oaiA00", "3frhA01", "1pjrA02"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("dctgpu.execution.build_rate.MIN_TRIAL_SECONDS", 0)
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def hardware(tiny):
    return ["--device", "cpu", "--precision", "fp32", "--model", tiny.model]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def stop_build(progress):
    if not progress.file and progress.done > 150:
        raise BuildInterrupted


def raise_interrupted(*_):
    raise BuildInterrupted


def test_one_command_gives_a_labelled_database(server, cli, hardware, working_directory):
    server.files = create_reference_files("cath")
    code, output, messages = cli("download", "cath", "--mirror", server.url, *hardware)
    assert (code, output) == (0, "")
    title, sizes, timing, summary = messages.splitlines()
    assert title.startswith("CATH S35 4.4.0 (CC BY 4.0; Waman")
    assert sizes == "About 37,350 proteins: 51.9 MB to fetch, a database of 87.0 MB"
    assert timing.startswith("Building takes about ") and "on this CPU" in timing
    assert summary.startswith("cath.dctdb: 3 proteins")
    assert "3 of them labelled" in summary
    assert list_names(working_directory) == ["cath.dctdb"]
    database = dctgpu.Database("cath.dctdb")
    database.verify()
    assert read_ids("cath.dctdb") == CATH_IDS
    labels = database.take_labels(np.arange(3)).to_pylist()
    assert labels == ["1.10.8.10", "1.10.8.10", "1.10.10.160"]
    assert database.label_names["1.10"] == "Orthogonal Bundle"
    assert database.metadata["release"] == "4.4.0"
    assert database.metadata["source"].startswith("https://download.cathdb.info/")

    server.requests.clear()
    files = read_files(working_directory)
    code, _, messages = cli("download", "CATH-S35", "--mirror", server.url, *hardware)
    assert code == 0 and "already holds CATH S35, release 4.4.0" in messages
    code, _, messages = cli("download", "cath", "--mirror", server.url, "--model", "t6")
    assert code == 1 and "has the model" in messages
    assert server.requests == [] and read_files(working_directory) == files


@pytest.mark.parametrize(
    ("name", "first_id", "taxa", "release"),
    [
        ("scope40", "d1dlwa_", [5885, -1, 9606], "2.08"),
        ("pdb", "101m_A", [9755, -1, 9823], "2027-01-06"),
        ("swissprot", "sp|P00000|PROT0_HUMAN", [9606] * 4, "2026_04"),
        ("uniref90", "UniRef90_P00000", [9605] * 4, "2026_04"),
    ],
)
def test_ids_taxa_and_releases_are_stored(name, first_id, taxa, release, server, tiny):
    server.files = create_reference_files(name)
    reports = []
    path = dctgpu.download(name, mirror=server.url, runtime=tiny, progress=reports.append).path
    database = dctgpu.Database(path)
    assert read_ids(path)[0] == first_id
    assert read_taxa(database).tolist() == taxa
    assert database.metadata["release"] == release
    sizes = {report.file: report.done for report in reports if report.file}
    assert sizes == {file_name: len(content) for file_name, content in server.files.items()}
    assert reports[-1].file is None


def test_files_from_a_login_node_build_without_a_server(server, cli, hardware, tiny, tmp_path):
    directory = tmp_path / "shared files"
    for name in ("swissprot", "uniref50"):  # both have a RELEASE.metalink
        server.files = create_reference_files(name)
        arguments = ["--to", directory, "--mirror", server.url, "--model", tiny.model]
        code, _, messages = cli("download", name, *arguments)
        assert code == 0 and f"dctgpu download {name} --from '{directory}'" in messages
        assert "Release 2026_04 is complete" in messages
    files = read_files(directory)
    server.requests.clear()
    arguments = ["--from", directory, "-o", "new/sp.dctdb", "-q", *hardware]
    assert cli("download", "Swiss-Prot", *arguments) == (0, "", "")
    assert dctgpu.Database("new/sp.dctdb").metadata["release"] == "2026_04"
    assert server.requests == [] and read_files(directory) == files


def test_a_build_resumes_on_the_release_that_it_began_with(server, tiny, working_directory):
    server.files = create_reference_files("uniref50")
    options = {"mirror": server.url, "runtime": tiny, "chunk_residues": 40}
    expected = dctgpu.download("uniref50", "expected", **options)
    with pytest.raises(BuildInterrupted):
        dctgpu.download("uniref50", progress=stop_build, **options)
    assert list_names(working_directory) == ["expected", "uniref50.dctdb.download"]
    with pytest.raises(dctgpu.DatabaseError, match="began without --slurm"):
        dctgpu.download("uniref50", slurm=dctgpu.Slurm(jobs=2), **options)
    server.files = create_reference_files("uniref50", "2027_01", SEQUENCES[::-1])
    report = dctgpu.download("uniref50", **options)
    assert 0 < report.added < expected.added
    assert read_contents(report.path) == read_contents(expected.path)
    assert dctgpu.Database(report.path).metadata["release"] == "2026_04"


@pytest.mark.parametrize("is_finished", [False, True])
def test_two_releases_are_never_mixed(is_finished, tiny, tmp_path, monkeypatch):
    source = write_reference_files("uniref50", tmp_path / "files")
    options = {"source": source, "runtime": tiny, "chunk_residues": 40}
    with monkeypatch.context() as patch, suppress(BuildInterrupted):
        patch.setattr("dctgpu.commands.download.store_labels", raise_interrupted)
        dctgpu.download("uniref50", progress=None if is_finished else stop_build, **options)
    write_reference_files("uniref50", source, release="2027_01", sequences=SEQUENCES[2:])
    with pytest.raises(dctgpu.DatabaseError, match="--restart"):
        dctgpu.download("uniref50", **options)
    report = dctgpu.download("uniref50", restart=True, **options)
    assert read_contents(report.path)[0]["sequence"] == SEQUENCES[2:]
    assert dctgpu.Database(report.path).metadata["release"] == "2027_01"


def test_a_database_that_slurm_jobs_have_finished_is_completed(tiny, tmp_path, monkeypatch):
    options = {"source": write_reference_files("cath", tmp_path / "files"), "runtime": tiny}
    with monkeypatch.context() as patch, pytest.raises(BuildInterrupted):
        patch.setattr("dctgpu.commands.download.store_labels", raise_interrupted)
        dctgpu.download("cath", **options)
    report = dctgpu.download("cath", slurm=dctgpu.Slurm(jobs=2), **options)
    assert dctgpu.info(report.path)["labelled_proteins"] == 3


def test_another_database_is_not_modified(finished_db, server, tiny):
    files = read_files(finished_db)
    with pytest.raises(dctgpu.DatabaseError, match="is not a download of CATH S35"):
        dctgpu.download("cath", finished_db, mirror=server.url, runtime=tiny)
    assert server.requests == [] and read_files(finished_db) == files


@pytest.mark.parametrize("is_inside", [False, True])
def test_from_removes_a_failed_transfer_but_no_copy(is_inside, server, tiny, working_directory):
    server.files = create_reference_files("pdb")
    server.faults["pdb_seqres.txt.gz"] = ["cut", 403]
    with pytest.raises(dctgpu.DctgpuError, match="HTTP 403"):
        dctgpu.download("pdb", mirror=server.url, runtime=tiny)
    source = working_directory / ("pdb.dctdb.download" if is_inside else "files")
    write_reference_files("pdb", source / "pdb")
    dctgpu.download("pdb", source=source, runtime=tiny)
    assert set(list_names(working_directory)) == {"pdb.dctdb", source.name}
    assert server.files.keys() <= set(list_names(source / "pdb"))


def test_a_second_process_is_refused(server, tiny, working_directory):
    with lock_output("cath.dctdb", "download"), pytest.raises(dctgpu.DctgpuError, match="another"):
        dctgpu.download("cath", mirror=server.url, runtime=tiny)
    with lock_output("cath", "transfer"), pytest.raises(dctgpu.DctgpuError, match="another"):
        download_files("cath", working_directory, mirror=server.url)
    assert server.requests == []


def test_a_dry_run_or_a_failed_request_leaves_nothing(server, cli, hardware, working_directory):
    code, _, messages = cli("download", "uniref90", "--dry-run", "--mirror", server.url, *hardware)
    assert code == 0 and "32.0 GB to fetch" in messages and "Building takes about" in messages
    assert server.requests == []
    code, _, messages = cli("download", "uniref90", "-q", "--mirror", server.url, *hardware)
    assert code == 1 and messages.count("\n") == 1 and "HTTP 404" in messages
    assert list_names(working_directory) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pfam", "--from", "."], "the names are cath, "),
        (["--from", "."], "name the reference"),
        (["cath", "--from", ".", "--to", "files"], "--from cannot be used with --to"),
        (["cath", "--from", ".", "--mirror", "files"], "--mirror cannot be used with --from"),
        (["cath", "--mirror", "files"], "an http or https address"),
        (["cath", "--from", ".", "--index", "--slurm", "--jobs", "2"], "does not take --index"),
    ],
)
def test_invalid_options_are_usage_errors(arguments, message, cli):
    code, _, messages = cli("download", *arguments)
    assert code == 2 and message in messages


def test_the_list_needs_no_numerical_library():
    script = (
        "import sys; from dctgpu.cli.main import main; main(['download'])\n"
        "assert not {'numpy', 'torch', 'httpx2'} & set(sys.modules)"
    )
    rows = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).splitlines()
    assert " ".join(rows[1].split()) == "cath CATH S35 4.4.0 37,350 51.9 MB 87.0 MB CC BY 4.0"
    assert {"scope40", "pdb", "swissprot", "uniref50"} < {row.split()[0] for row in rows}


@pytest.mark.slurm
def test_a_reference_is_built_on_slurm(tiny, tmp_path, working_directory):
    source = write_reference_files("cath", tmp_path / "files")
    slurm = dctgpu.Slurm(jobs=2, options={"cpus-per-task": "1"})
    dctgpu.download("cath", source=source, runtime=tiny, slurm=slurm, chunk_residues=40)
    assert read_ids("cath.dctdb") == CATH_IDS
    assert dctgpu.info("cath.dctdb")["labelled_proteins"] == 3
    assert list_names(working_directory) == ["cath.dctdb"]
