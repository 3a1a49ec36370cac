import math
import re
from collections import Counter

import pyarrow as pa
import pytest

import dctgpu
from dctgpu.formats.a3m import choose_file_name
from tests.helpers.support import CPU, PROTEINS


def parse_a3m(text):
    lines = text.splitlines()
    return [(header[1:], line) for header, line in zip(lines[::2], lines[1::2], strict=True)]


def convert_pairwise_alignment(hit):
    """An independent derivation of a hit's record, from the gapped strings of the table."""
    line = ""
    position = 0
    for query_letter, letter in zip(hit["query_aln"], hit["target_aln"], strict=True):
        position += letter != "-"
        if query_letter != "-":
            line += letter
        elif hit["target_start"] <= position <= hit["target_end"]:
            line += letter.lower()
    return "{target}/{target_start}-{target_end} {target_description}".format(**hit), line


@pytest.mark.parametrize("options", [{}, {"all_alignments": True}])
def test_alignments_are_those_of_the_table(example_db, monkeypatch, options):
    monkeypatch.setattr("dctgpu.retrieval.msa_table.MSA_BATCH_SIZE", 7)
    options = {"k": 4, "evalue": math.inf, **options}
    columns = "+query_aln,target_aln,target_description"
    hits = dctgpu.search(example_db, example_db, columns=columns, **options).to_pylist()
    rows = dctgpu.search(example_db, example_db, a3m=True, **options).to_pylist()
    assert len(rows) == len(PROTEINS)
    for row, sequence in zip(rows, PROTEINS.values(), strict=True):
        (header, line), *records = parse_a3m(row["a3m"])
        assert (header.split()[0], line) == (row["query"], sequence)
        expected = [
            convert_pairwise_alignment(hit)
            for hit in hits
            if hit["query"] == row["query"] != hit["target"]
        ]
        assert records == expected and row["sequence_count"] == len(expected) + 1
    assert any(re.search("^[A-Z-]+[a-z]", row["a3m"], re.MULTILINE) for row in rows)


def test_the_default_evalue_admits_only_significant_hits(example_db):
    def count_sequences(**options):
        rows = dctgpu.search(example_db, example_db, a3m=True, **options)
        return rows["sequence_count"].to_pylist()

    counts = count_sequences()
    assert counts == count_sequences(evalue=0.001) != count_sequences(evalue=10)
    assert min(counts) == 1 < max(counts)


@pytest.mark.parametrize("evalue", [0, math.inf])
def test_hmmer_builds_a_profile_with_a_state_for_each_residue(example_db, tmp_path, evalue):
    pyhmmer = pytest.importorskip("pyhmmer")
    sequence = PROTEINS["TRXM2_ORYSJ"][-50:] + "OUBZX"
    rows = dctgpu.stream_search([sequence], example_db, a3m=True, evalue=evalue, runtime=CPU)
    dctgpu.save(rows, tmp_path / "query.a3m")
    alphabet = pyhmmer.easel.Alphabet.amino()
    path = tmp_path / "query.a3m"
    with pyhmmer.easel.MSAFile(path, "a2m", digital=True, alphabet=alphabet) as file:
        msa = file.read()
    msa.name = "query"
    builder = pyhmmer.plan7.Builder(alphabet, architecture="hand")
    hmm, _, _ = builder.build_msa(msa, pyhmmer.plan7.Background(alphabet))
    assert (hmm.M, hmm.nseq) == (len(sequence), 26 if evalue else 1)


def test_file_names_are_safe_and_distinct():
    stem_counts = Counter()
    ids = ["sp|P1|A", "sp/P1/a", "../x", "-rf", "é", "x" * 300, "x" * 301]
    names = [choose_file_name(query, stem_counts).removesuffix(".a3m") for query in ids]
    assert names == ["sp_P1_A", "sp_P1_a~2", "_._x", "_rf", "_", "x" * 150, "x" * 150 + "~2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--columns", "target"], "--columns cannot be used"),
        (["--rank", "dct"], "needs alignments"),
        ([], "holds one query"),
    ],
)
def test_unsuitable_options_are_rejected(cli, query_db, example_db, options, message):
    code, output, messages = cli("search", query_db, example_db, "--format", "a3m", *options)
    assert (code, output) == (2, "") and message in messages


def test_other_rows_cannot_be_saved_as_a3m(tmp_path):
    with pytest.raises(dctgpu.UsageError, match="a3m=True"):
        dctgpu.save(pa.table({"query": ["a"]}), tmp_path / "hits.a3m")


def test_a_directory_gets_a_file_for_each_query(cli, query_db, example_db, tmp_path):
    directory = tmp_path / "alignments"
    arguments = "search", query_db, example_db, "--format", "a3m", "-o", f"{directory}/"
    expected = {
        row["query"].replace("|", "_") + ".a3m": row["a3m"]
        for row in dctgpu.search(query_db, example_db, a3m=True).to_pylist()
    }

    def read_files():
        return {path.name: path.read_text() for path in directory.glob("[!.]*")}

    assert cli(*arguments)[0] == 0 and read_files() == expected
    assert [path.name for path in tmp_path.iterdir()] == ["alignments"]
    (directory / "notes.txt").write_text("kept")
    assert cli(*arguments)[0] == 0

    edited = directory / min(expected)
    edited.write_text("edited")
    code, _, messages = cli(*arguments)
    assert code == 2 and "--force" in messages and edited.read_text() == "edited"
    assert cli(*arguments, "--force")[0] == 0
    assert read_files() == {**expected, "notes.txt": "kept"}


def test_one_file_rejects_several_queries_before_the_model_loads(example_db, tmp_path, monkeypatch):
    monkeypatch.setattr("dctgpu.execution.model_loader.load_pipeline", None)
    rows = dctgpu.stream_search(list(PROTEINS.values()), example_db, a3m=True, runtime=CPU)
    with pytest.raises(dctgpu.UsageError, match="holds one query"):
        dctgpu.save(rows, tmp_path / "all.a3m")
    with pytest.raises(dctgpu.UsageError, match="inside the database"):
        dctgpu.save(rows, example_db, format="a3m")
    assert list(tmp_path.iterdir()) == []
