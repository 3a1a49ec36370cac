"""`--html` and `architectures`, beside the main output."""

import pickle
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

import dctgpu
from dctgpu.commands import search_job
from dctgpu.execution import resumable_save
from dctgpu.execution.workers import Shard
from dctgpu.formats.architectures import summarize_architectures
from dctgpu.reports import limits
from tests.helpers.reports import read_report
from tests.helpers.structures import format_globule
from tests.helpers.support import CPU, parse_tsv, read_ids


@pytest.fixture
def html(tmp_path):
    return tmp_path / "report.html"


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("annotate", ["--columns", "query,label", "-o", "rows.parquet"]),
        ("annotate", ["--format", "gff3"]),
        ("search", ["--columns", "target,query_domain", "-o", "rows.parquet"]),
        ("search", ["--format", "m8", "--all-alignments"]),
        ("domains", ["--format", "fasta"]),
    ],
)
def test_a_report_does_not_change_the_main_output(
    cli, query_db, example_db, html, monkeypatch, command, options
):
    monkeypatch.chdir(html.parent)
    inputs = [query_db] if command == "domains" else [query_db, example_db]
    outputs = []
    for report_options in ([], ["--html", html]):
        code, output, _ = cli(command, *inputs, *options, *report_options)
        assert code == 0
        outputs.append(output or (html.parent / "rows.parquet").read_bytes())
    assert outputs[0] == outputs[1]
    report = read_report(html)
    assert report["command"] == command
    assert [protein["id"] for protein in report["proteins"]] == read_ids(query_db)
    assert all(protein["description"] for protein in report["proteins"])
    assert any(row["alignment"] for row in report["rows"]) == (command != "domains")
    assert str(query_db.parent) not in str(report["provenance"])


def test_a_directory_of_a3m_files_has_a_report(cli, query_db, example_db, html, tmp_path):
    options = ["--format", "a3m", "-o", tmp_path / "msas", "--html", html]
    assert cli("search", query_db, example_db, *options)[0] == 0
    assert len(read_report(html)["proteins"]) == len(list(tmp_path.glob("msas/*.a3m"))) == 3


def test_a_query_without_a_hit_is_in_the_report(cli, query_db, example_db, html):
    code, output, message = cli("search", query_db, example_db, "-e", 0, "--html", html)
    assert (code, parse_tsv(output)) == (0, [])
    assert "no hit" in message
    report = read_report(html)
    assert (len(report["proteins"]), report["rows"]) == (3, [])


def test_a_resumed_search_has_the_same_limited_report(example_db, html, tmp_path, monkeypatch):
    query_count = len(read_ids(example_db))
    monkeypatch.setattr(search_job, "MAX_CHUNK_HITS", 30)  # ten queries in each input chunk
    monkeypatch.setattr(limits, "MAX_SEARCH_HITS", 2 * query_count)
    output = tmp_path / "hits.tsv"

    def interrupt(progress):
        if progress.done > 3000:
            raise KeyboardInterrupt

    def save_hits(progress):
        job = dctgpu.stream_search(example_db, example_db, k=3, progress=progress, runtime=CPU)
        dctgpu.save(job, output, html=html)

    with suppress(KeyboardInterrupt):
        save_hits(interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["hits.tsv.dctgpu-parts"]
    progress_reports = []
    save_hits(progress_reports.append)
    assert progress_reports[0].done > 3000
    report = read_report(html)
    hits = parse_tsv(output.read_text())
    for index, protein in enumerate(report["proteins"]):
        targets = [hit["target"] for hit in hits if hit["query"] == protein["id"]]
        rows = [row for row in report["rows"] if row["protein"] == index]
        assert [row["target"] for row in rows] == [targets[row["rank"] - 1] for row in rows]
        assert len(rows) == min(len(targets), 2) == len(targets) - protein["omitted_count"]
    assert len(report["proteins"]) == query_count


def test_slurm_jobs_receive_all_side_outputs(query_db, example_db, html, tmp_path, monkeypatch):
    def run_pickled_jobs(_slurm, _log_directory, work):
        for shard_number in (1, 2):
            pickle.loads(pickle.dumps(work.run_shard))(Shard(shard_number, 2))
        pickle.loads(pickle.dumps(work.merge))()

    monkeypatch.setattr(resumable_save, "run_on_slurm", run_pickled_jobs)
    architectures = tmp_path / "architectures.parquet"
    job = dctgpu.stream_annotate(query_db, example_db, columns=["evalue"], runtime=CPU)
    slurm = dctgpu.Slurm(jobs=2)
    dctgpu.save(job, tmp_path / "rows.tsv", html=html, architectures=architectures, slurm=slurm)
    rows = dctgpu.annotate(query_db, example_db, runtime=CPU)
    assert pq.read_table(architectures) == summarize_architectures(rows)
    assert [row["label"] for row in read_report(html)["rows"]] == rows["label"].to_pylist()


def test_structures_have_a_report(cli, html, tmp_path):
    (tmp_path / "a.pdb").write_text(format_globule())
    code, output, _ = cli("domains", tmp_path / "a.pdb", "--html", html)
    assert code == 0
    report = read_report(html)
    assert report["provenance"] == {"query": "a.pdb"}
    assert report["proteins"][0]["domains"] == parse_tsv(output)[0]["domains"]


def test_a_report_replaces_only_an_unmodified_report(cli, query_db, html):
    for _ in range(2):
        assert cli("domains", query_db, "--html", html)[0] == 0
    html.write_text("notes")
    assert cli("domains", query_db, "--html", html)[:2] == (2, "")
    assert html.read_text() == "notes"
    assert cli("domains", query_db, "--html", html, "--force")[0] == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--html", "a", "-o", "./a"], "cannot both write"),
        (["--html", "-"], "cannot both write to standard output"),
        (["--html", "a.tsv"], "implies tsv"),
        (["--html", "input"], "is an input"),
        (["--html", "missing/a.html"], "does not exist"),
    ],
)
def test_an_unusable_report_path_is_rejected(cli, tmp_path, monkeypatch, options, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").write_text(">a\nMKVLA\n")
    code, _, message = cli("domains", "input", "--force", *options)
    assert code == 2
    assert expected in message
    assert [path.name for path in tmp_path.iterdir()] == ["input"]


def test_architectures_need_the_rows_of_annotate(query_db, tmp_path):
    with pytest.raises(dctgpu.UsageError, match="rows of annotate"):
        dctgpu.save(dctgpu.stream_domains(query_db), None, architectures=tmp_path / "a.tsv")
