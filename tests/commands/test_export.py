"""`export` and `import`, and the other uses of DCTdomain's formats."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import dctgpu
from tests.helpers.support import GOLDEN, needs_data


def read_npz(path):
    return {name: array.tolist() for name, array in np.load(path).items()}


def read_sqlite(path):
    """Return all rows, without the timestamp."""
    selections = (
        "* FROM sequences",
        "* FROM fingerprints",
        "seq_num, avg_len, fp_num, seqs_fp FROM metadata",
    )
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return [connection.execute(f"SELECT {selection}").fetchall() for selection in selections]


@pytest.fixture
def import_file(tmp_path):
    def run(path):
        dctgpu.import_db(path, tmp_path / "imported")
        return tmp_path / "imported"

    return run


@needs_data
@pytest.mark.parametrize(
    ("file", "name"),
    [("example-dct.npz", "example"), ("sample48-dct.npz", "sample48"), ("sample48.db", "sample48")],
)
def test_import_then_export_gives_the_same_files(import_file, tmp_path, file, name):
    database = import_file(GOLDEN / file)
    for output_format in ("npz", "dom"):
        dctgpu.export(database, tmp_path / output_format, format=output_format)
    assert read_npz(tmp_path / "npz") == read_npz(GOLDEN / f"{name}-dct.npz")
    assert (tmp_path / "dom").read_text() == (GOLDEN / f"{name}.dom").read_text()


@needs_data
def test_sqlite_rows_round_trip(import_file, tmp_path):
    dctgpu.export(import_file(GOLDEN / "sample48.db"), tmp_path / "exported.db", format="db")
    assert read_sqlite(tmp_path / "exported.db") == read_sqlite(GOLDEN / "sample48.db")


@needs_data
def test_compare_and_search_reproduce_the_text_of_dctdomain(cli, import_file):
    database = import_file(GOLDEN / "example-dct.npz")
    pairs = cli("compare", database, "--pair", GOLDEN / "example.pair", "--format", "dctdomain")[1]
    assert pairs == (GOLDEN / "example-pairs.txt").read_text()
    hits = cli("search", database, database, "--khits", 50, "--format", "dctdomain")[1]
    expected = (GOLDEN / "example-search.txt").read_text()
    assert sorted(hits.splitlines()) == sorted(expected.splitlines())


@pytest.mark.parametrize("output_format", ["npz", "db"])
def test_export_then_import_gives_the_same_scores(example_db, import_file, tmp_path, output_format):
    dctgpu.export(example_db, tmp_path / "exported", format=output_format)
    options = {"rank": "dct", "columns": ["query", "target", "query_domain", "score", "evalue"]}
    expected = dctgpu.compare(example_db, **options)
    assert dctgpu.compare(import_file(tmp_path / "exported"), **options) == expected


def test_the_flat_index_finds_a_fingerprint_by_l1(example_db, tmp_path):
    import faiss

    dctgpu.export(example_db, tmp_path / "db.index", format="index")
    vectors = dctgpu.Database(example_db).read().arrays["dct"].astype(np.float32)
    distances, rows = faiss.read_index(str(tmp_path / "db.index")).search(vectors[7:8], 2)
    assert rows[0, 0] == 7
    assert distances[0, 1] == abs(vectors[7] - vectors[rows[0, 1]]).sum()


@pytest.mark.parametrize(
    "invalid_array",
    [{"sid": np.array([{}], object)}, {"dom": ["x"]}, {"dct": -np.ones((1, 480))}, {"idx": [0, 2]}],
)
def test_an_invalid_file_is_a_one_line_error_and_leaves_no_database(cli, tmp_path, invalid_array):
    arrays = {"sid": ["a"], "idx": [0, 1], "dom": ["1-9"], "dct": np.ones((1, 480), np.int8)}
    np.savez(tmp_path / "invalid.npz", **(arrays | invalid_array))
    code, _, message = cli("import", tmp_path / "invalid.npz", "-o", tmp_path / "db")
    assert code == 1
    assert message.count("\n") == 1
    assert not (tmp_path / "db").exists()


def test_search_has_the_default_and_the_flags_of_dctdomain(cli, import_file, tmp_path):
    fingerprints = np.random.default_rng(0).integers(0, 128, (101, 480), np.int8)
    ids = [f"p{index}" for index in range(101)]
    np.savez(tmp_path / "a.npz", sid=ids, idx=range(102), dom=["1-9"] * 101, dct=fingerprints)
    database = import_file(tmp_path / "a.npz")
    flags = ["--maxlen", 500, "--rank", "dct", "--engine", "scan", "--evalue", "inf"]
    code, output, _ = cli("search", database, database, "--format", "dctdomain", *flags)
    assert code == 0
    assert output.count("Query: p0 ") == 100
