"""The commands, through `main`: their output, their messages and their exit codes."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import dctgpu
from tests.helpers.support import ROOT, parse_tsv, read_ids, write_random_fasta


def test_search_prints_its_columns(cli, query_db, example_db):
    exit_code, output, message = cli(
        "search", query_db, example_db, "-k", 2, "--columns", "+query_length"
    )
    assert (exit_code, message, len(parse_tsv(output))) == (0, "", 6)
    assert output.splitlines()[0].split("\t") == [
        *("query", "target", "query_domain", "target_domain", "similarity", "global_similarity"),
        *("score", "tm_score", "evalue", "bits", "identity"),
        *("query_start", "query_end", "target_start", "target_end"),
        *("query_coverage", "target_coverage", "query_length"),
    ]


def test_unknown_ids_are_reported_and_a_header_is_not(cli, example_db, tmp_path):
    query, target = read_ids(example_db)[:2]
    (tmp_path / "pairs").write_text(f"id1,id2\n{query},{target}\n{query},unknown\n")
    exit_code, output, message = cli("compare", example_db, "--pairs", tmp_path / "pairs")
    assert (exit_code, len(parse_tsv(output))) == (0, 1)
    assert "line 3: 'unknown'" in message
    assert message.endswith(": 1\n")


@pytest.mark.parametrize("name", ["hits.tsv", "hits.tsv.gz", "hits.parquet"])
def test_only_unmodified_results_are_replaced(cli, query_db, tmp_path, name):
    command = ["compare", query_db, "-o", tmp_path / name]
    assert [cli(*command)[0], cli(*command)[0]] == [0, 0]
    if name.endswith("parquet"):
        assert pq.read_table(tmp_path / name) == dctgpu.compare(query_db)
    (tmp_path / name).write_text("query\ttarget\na\tb\n")
    assert cli(*command)[0] == 2
    assert (tmp_path / name).read_text().endswith("a\tb\n")
    assert cli(*command, "--force")[0] == 0


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_output_is_compressed_according_to_its_suffix(cli, query_db, tmp_path, suffix, library):
    path = tmp_path / f"pairs.tsv.{suffix}"
    assert cli("compare", query_db, "-o", path)[0] == 0
    assert library.decompress(path.read_bytes()).decode() == cli("compare", query_db)[1]


def test_ids_and_descriptions_are_escaped(cli, tiny, tmp_path):
    (tmp_path / "in.fa").write_text('>=cmd() "quoted\tand tabbed\nMKVLAWYHE\n')
    database = dctgpu.build_db(tmp_path / "in.fa", tmp_path / "db", runtime=tiny).path
    output = cli("search", database, database, "--columns", "query,target_description")[1]
    assert output.splitlines()[1] == '\'=cmd()\t"""quoted and tabbed"'


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_message"),
    [
        ("build-db missing.fa", 1, "no such file"),
        ("build-db", 2, "no input"),
        ("build-db -", 2, "-o"),
        ("build-db in.fa --window 10", 2, "window must be"),
        ("build-db in.fa --layers 15", 2, "two numbers"),
        ("build-db in.fa --shard 0/2", 2, "between 1 and N"),
        ("build-db in.fa --model t99", 1, "no model"),
        ("build-db in.fa --device cuda:99", 2, "no device"),
        ("build-db in.fa --head in.fa", 1, "not a structure head"),
        ("search in.fa missing", 1, "no such file"),
        ("search in.fa missing.dctdb", 1, "no such database"),
        ("annotate in.fa .", 1, "not a dctgpu database"),
        ("search in.fa DB -k 0", 2, "at least 1"),
        ("search in.fa DB --columns color", 2, "no column"),
        ("search in.fa DB --model t6", 1, "not the database's model"),
        ("search in.fa DB -o in.fa --format tsv --force", 2, "is an input"),
        ("search in.fa DB --format m8 -o a.parquet", 2, "cannot hold"),
        ("search in.fa DB -o a.parquet.gz", 2, "compression suffix"),
        ("search in.fa DB -o a.gff", 2, "implies gff3"),
        ("search in.fa DB -o a.m8 --columns query", 2, "--columns cannot"),
        ("search in.fa DB --format dctdomain --rank structure", 2, "--rank structure cannot"),
        ("search in.fa DB --format dctdomain --evalue 10", 2, "--evalue cannot"),
        ("search in.fa DB --format dctdomain --evalue 0", 2, "--evalue cannot"),
        ("search in.fa DB --format dctdomain --engine faiss", 2, "--engine cannot"),
        ("search in.fa DB --format dctdomain --probes 3", 2, "--probes cannot"),
        ("search in.fa DB --format dctdomain --align", 2, "--align cannot"),
        ("search in.fa DB --format dctdomain --aligner a", 2, "--aligner cannot"),
        ("search in.fa DB --maxlen 600", 2, "differs from the window"),
        ("search in.fa DB --gpu 1 --device cpu", 2, "--gpu cannot"),
        ("search in.fa DB -o a --slurm --jobs 2 --shard 1/2", 2, "--shard cannot"),
        ("search in.fa DB --slurm --jobs 2", 2, "must be a file"),
        ("compare DB --format dctdomain --rank structure", 2, "--rank structure cannot"),
        ("compare DB --format dctdomain --columns query", 2, "--columns cannot"),
        ("build-db in.fa --index --noindex", 2, "--noindex cannot"),
        ("build-db in.fa --force", 2, "only to --report"),
        ("train in.fa --pairs a --head b -o c", 2, "--head cannot"),
        ("train in.fa --kind aligner --pairs a --background b -o c", 2, "--background cannot"),
        ("train in.fa --kind domains --domains a --chains b -o c", 2, "--chains cannot"),
        ("search in.fa DB --aligner a", 2, "needs --align"),
        ("search in.fa DB --engine scan --probes 3", 2, "--probes cannot"),
        ("domains DB --head none", 2, "cannot be changed"),
        ("export DB -o a.txt", 2, "--format"),
        ("export DB -o a.npz.gz", 2, "compression suffix"),
        ("export DB --format npz", 2, "-o"),
    ],
)
def test_a_user_error_gives_one_line(
    cli, query_db, tmp_path, monkeypatch, arguments, expected_code, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_random_fasta(tmp_path / "in.fa", 2)
    words = [query_db if word == "DB" else word for word in arguments.split()]
    exit_code, output, message = cli(*words)
    assert exit_code == expected_code
    assert output == ""
    assert message.count("\n") == 1
    assert expected_message in message
    assert [path.name for path in tmp_path.iterdir()] == ["in.fa"]


def test_dctdomain_flags_and_a_report(cli, tiny_model, tmp_path):
    fasta = write_random_fasta(tmp_path / "in.fa", 3)
    database = tmp_path / "db"
    report = tmp_path / "report.json"
    flags = ["--fafile", fasta, "--dbfile", database, "--maxlen", 600, "--cpu", 2, "--gpu", 0]
    flags += ["--noindex", "--nonpz", "--nodom"]
    assert cli("build-db", *flags, "--model", tiny_model, "--report", report)[0] == 0
    summary = json.loads(report.read_text())
    assert (summary["added"], summary["database"]["window"]) == (3, 600)
    assert {"key": "proteins", "value": "3"} in parse_tsv(cli("info", database, "--verify")[1])


def test_a_build_reads_standard_input(tiny_model, tmp_path):
    command = [sys.executable, "-m", "dctgpu", "build-db", "-", "-o", tmp_path / "db"]
    command += ["--model", tiny_model]
    subprocess.run(command, input=b">a\nMKVLAWYHE\n", cwd=ROOT, check=True)
    assert read_ids(tmp_path / "db") == ["a"]


@pytest.mark.parametrize("arguments", [["--help"], ["info", "DB"]])
def test_help_and_info_import_no_numerical_library(query_db, arguments):
    arguments = [str(query_db) if word == "DB" else word for word in arguments]
    script = f"from dctgpu.cli.main import main; import sys; assert main({arguments}) == 0\n"
    script += "assert not {'torch', 'numpy', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_doctor_checks_the_kernels(cli):
    exit_code, output, _ = cli("doctor")
    assert exit_code == 0
    assert {"check": "kernel attention", "result": "ok"} in parse_tsv(output)


@pytest.mark.parametrize(("evalue", "is_empty"), [(0, True), (10, False)])
def test_a_search_without_hits_warns(cli, example_db, query_db, evalue, is_empty):
    exit_code, output, message = cli("search", query_db, example_db, "--evalue", evalue)
    assert exit_code == 0
    assert (parse_tsv(output) == []) == is_empty
    assert ("no hit" in message) == is_empty
