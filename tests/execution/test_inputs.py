"""Every form of input gives the records of the equivalent FASTA file."""

import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import Database, DctgpuError, InputError, UsageError
from dctgpu.execution.chunk_reader import read_records
from dctgpu.execution.inputs import open_query, open_records
from dctgpu.formats.fasta import parse_fasta
from dctgpu.formats.structure_chains import read_chains
from tests.helpers.sequence_databases import write_sequence_database
from tests.helpers.structures import (
    convert_to_mmcif,
    create_chain,
    create_globule,
    format_globule,
    format_pdb,
)

SEQUENCES = {
    "a": "mkvlaw*",
    "b": "MKV-LAJY\r\nWW",
    "short": "MK",
    "bad": "MK?LAW",
    "c": "MKVLA:WWYYF",
}
FASTA = "".join(f">{name}\n{sequence}\n" for name, sequence in SEQUENCES.items())
COLUMNS = {"id": list(SEQUENCES), "sequence": list(SEQUENCES.values())}


def list_records(source):
    return [(row["id"], row["sequence"]) for row in read_records(source).to_pylist()]


def create_pandas_table():
    return pytest.importorskip("pandas").DataFrame(COLUMNS)


MEMORY_FORMS = {
    "dict": lambda: SEQUENCES,
    "dict of Seq": lambda: {name: Seq(text) for name, text in SEQUENCES.items()},
    "tuples": lambda: list(SEQUENCES.items()),
    "generator": lambda: (item for item in SEQUENCES.items()),
    "SeqIO.parse": lambda: SeqIO.parse(io.StringIO(FASTA), "fasta"),
    "SeqIO.to_dict": lambda: SeqIO.to_dict(SeqIO.parse(io.StringIO(FASTA), "fasta")),
    "SeqRecords": lambda: [SeqRecord(Seq(text), name) for name, text in SEQUENCES.items()],
    "dict of lists": lambda: COLUMNS,
    "list of dicts": lambda: pa.table(COLUMNS).to_pylist(),
    "Arrow": lambda: pa.table(COLUMNS).rename_columns(["Entry", "Sequence"]),
    "Arrow stream": lambda: pa.table(COLUMNS).to_reader(2),
    "pandas": create_pandas_table,
    "pandas index": lambda: create_pandas_table().set_index("id").rename_axis(None),
    "pandas Series": lambda: create_pandas_table().set_index("id")["sequence"],
    "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS),
}


@pytest.mark.parametrize("form", MEMORY_FORMS)
def test_memory_gives_the_records_of_a_file(form, tmp_path, caplog):
    (tmp_path / "input.fa").write_text(FASTA)
    expected = read_records(tmp_path / "input.fa")
    assert expected["id"].to_pylist() == ["a", "b", "c_A", "c_B"]
    caplog.clear()
    reader = open_query(MEMORY_FORMS[form](), unfinished=False)
    assert read_records(reader) == expected
    assert "query, record 4 (bad) is skipped: not an amino acid" in caplog.text
    assert read_records(pickle.loads(pickle.dumps(reader))) == expected


@given(st.lists(st.text("MKVLWacgtJX*.-: 1\n", max_size=30), min_size=1, max_size=4))
def test_any_text_is_cleaned_as_in_fasta(texts):
    texts = ["MKVLAWYEEF", *texts]
    fasta = "".join(f">{index}\n{text}\n" for index, text in enumerate(texts))

    def summarize(batches):
        records = [record for batch in batches for record in batch]
        return [(record.id, record.skip_reason or record.sequence) for record in records]

    expected = summarize(parse_fasta(io.StringIO(fasta), "fasta"))
    assert summarize(open_records(texts).read_batches()) == expected


@pytest.mark.parametrize("convert", [list, tuple, iter, np.array, pa.array])
def test_bare_sequences_are_numbered_from_zero(convert):
    assert list_records(convert(["MKVLAW", "", "mkvla*"])) == [("0", "MKVLAW"), ("2", "MKVLA")]


def test_descriptions_are_kept():
    records = SeqIO.parse(io.StringIO(">a kinase OX=562\nMKVLAW\n"), "fasta")
    table = pa.table({"id": ["a"], "description": ["kinase\nOX=562"], "seq": ["MKVLAW"]})
    for source in (next(records), table, {"a kinase OX=562": "MKVLAW"}):
        assert read_records(source).to_pylist()[0]["description"] == "kinase OX=562"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "query: holds no sequences"),
        ({}, "query: holds no sequences"),
        ("MKVLAAGIVGLLLAGC", "query: 'MKVLAAGIVGLLLAGC' is not a file.* in a list"),
        ("MKVLA" * 1000, "query: .* is not a file"),
        (">a\nMKVLAW\n", "query: .* is not a file"),
        (["MKVLAW", "protiens.fa"], "no such file"),
        (["protiens.txt"], "protiens.txt: no such file"),
        (["MKVLAW", 3.5], r"query\[1\] must be a sequence"),
        ({"a": 7}, r"query\[0\] must be a sequence"),
        ({"MKVLAW"}, "query must be a path, .* not set"),
        (io.StringIO(">a\nMKVLAW\n"), "query must be a path, .* not StringIO"),
        (pa.table({"id": ["a"], "residues": ["MKVLAW"]}), "query needs a column named sequence"),
        ({"id": ["a", "b"], "sequence": ["MKVLAW"]}, "query: the columns .* differ in length"),
        ([(None, "MKVLAW")], "query, record 1: the id is missing"),
        ({"sample 1": "MKVLAW", "sample 2": "MKVLAY"}, "query: the ids .* same first word"),
        (["ATGGCGTACCTGA"], "query: this is DNA"),
    ],
    ids=range(16),
)
def test_bad_input_names_its_cause(source, message):
    with pytest.raises(DctgpuError, match=message):
        read_records(source, "query")


def test_the_identity_follows_the_records():
    def compute_identity(source):
        return open_records(source).compute_identity()

    assert compute_identity({"a": "MKVLAW"}) == compute_identity({"a": Seq("MKVLAW")})
    assert compute_identity({"a": "MKVLAW"}) != compute_identity({"a": "MKVLAY"})


def test_a_directory_gives_its_structures_and_fasta_files(tmp_path, caplog):
    chains = {"A": create_chain(create_globule()[:9]), "B": create_chain(create_globule()[:7])}
    (tmp_path / "1abc.pdb").write_text(format_pdb(chains).replace("ALA B", "TRP B"))
    (tmp_path / "2abc.cif.gz").write_bytes(
        gzip.compress(convert_to_mmcif(format_globule()).encode())
    )
    (tmp_path / "3abc.pdb").write_text("")
    (tmp_path / "extra.faa").write_text(">x\nMKVLAW\n")
    for name in ("notes.txt", ".hidden.fa", "extra.faa.bak"):
        (tmp_path / name).write_text(">ignored\nMKVLAW\n")
    records = list_records(tmp_path)
    assert records == [
        ("1abc_A", "A" * 9),
        ("1abc_B", "W" * 7),
        ("2abc_A", "A" * 125),
        ("x", "MKVLAW"),
    ]
    assert "(3abc) is skipped: unusable structure file: the file is empty" in caplog.text
    domain_chains = read_chains(tmp_path / "1abc.pdb", "1abc")
    assert [(chain.id, chain.sequence) for chain in domain_chains] == records[:2]
    assert list_records(tmp_path.glob("1*")) == records[:2]
    with pytest.raises(InputError, match=r"3abc\.pdb: the file is empty"):
        read_records(tmp_path / "3abc.pdb")


def test_a_directory_without_proteins_is_an_error(tmp_path):
    with pytest.raises(InputError, match="is not a database, and holds no FASTA"):
        open_query(tmp_path, unfinished=False)


def test_a_database_stays_embedded_unless_records_are_requested(tmp_path):
    write_sequence_database(tmp_path / "stored", ["MKVLAW", "MKVLAY"])
    assert isinstance(open_query([tmp_path / "stored"], unfinished=False), Database)
    assert list_records(tmp_path / "stored") == [("0", "MKVLAW"), ("1", "MKVLAY")]
    assert [record.sequence for record in open_records(tmp_path / "stored")] == ["MKVLAW", "MKVLAY"]
    with pytest.raises(UsageError, match="cannot be combined"):
        open_query([tmp_path / "stored", __file__], unfinished=False)
