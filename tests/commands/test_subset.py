import gzip

import numpy as np
import pytest

import dctgpu
from dctgpu import Database, DctgpuError
from dctgpu.database.fasta_export import write_fasta
from dctgpu.database.labels import store_labels
from dctgpu.database.subset import write_subset
from tests.helpers.database_files import flip_bit, read_labels, summarize_proteins, write_database
from tests.helpers.support import PROTEINS, read_ids
from tests.helpers.taxdumps import write_taxdump

SEQUENCE = PROTEINS["DNAK_RICTY"]
FASTA = (
    f">sp|P1|A_ECOLI Kinase OX=83333\n{SEQUENCE[:30]}\n"
    f">sp|P2|B_HUMAN Globin OX=9606\n{SEQUENCE[:40]}\n"
    f">c OX=1423\n{SEQUENCE[:50]}\n"
    f">d\n{SEQUENCE[:60]}\n"
)


@pytest.fixture(scope="module")
def source(run_build, tmp_path_factory):
    directory = tmp_path_factory.mktemp("subset")
    (directory / "in.fa").write_text(FASTA)
    (directory / "ids.tsv").write_text("accession\tscore\nd\t1\nP1\t2\n")
    write_taxdump(directory / "taxdump")
    return run_build(directory / "in.fa", directory / "db").path


@pytest.mark.parametrize(
    ("options", "expected_rows"),
    [
        ("--ids ids.tsv", [0, 3]),
        ("--exclude ids.tsv", [1, 2]),
        ("--min-length 40 --max-length 50", [1, 2]),
        ("--taxon 9606,1423 --max-length 49", [1]),
        ("--exclude-taxon 2 --taxdump taxdump", [1, 3]),
    ],
)
def test_a_subset_passes_all_filters(cli, source, tmp_path, monkeypatch, options, expected_rows):
    monkeypatch.chdir(source.parent)
    code, _, message = cli("subset", source, "-o", tmp_path / "new", *options.split())
    assert code == 0
    assert "not in" not in message
    assert read_ids(tmp_path / "new") == [read_ids(source)[row] for row in expected_rows]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give --ids"),
        ({"ids": []}, "ids: has no ids"),
        ({"exclude": ["x"]}, "none of its ids, such as 'x'"),
        ({"ids": 5}, "ids"),
        ({"min_length": 61}, "no protein passes"),
        ({"min_length": 50, "max_length": 40}, "exceeds"),
    ],
)
def test_a_bad_filter_creates_nothing(source, tmp_path, options, message):
    with pytest.raises(DctgpuError, match=message):
        dctgpu.subset(source, tmp_path / "new", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("fraction", [0.1, 0.98, 1])
def test_a_subset_holds_the_selected_rows_and_labels(tmp_path, monkeypatch, fraction):
    monkeypatch.setattr("dctgpu.database.subset.MIN_CHUNK_SEGMENTS", 20)
    path = write_database(tmp_path / "db", (30, 0, 2, 3, 40, 25))
    labels = {str(index): f"a.{index}" for index in range(0, 70, 2)}
    store_labels(path, labels, {"a": "A"}, {"licence": "CC0"})
    indices = np.flatnonzero(np.random.default_rng(0).random(100) < fraction)
    write_subset(Database(path), np.append(indices[::-1], indices[0]), tmp_path / "new")
    subset = Database(tmp_path / "new")
    subset.verify()
    assert summarize_proteins(subset.read()) == summarize_proteins(Database(path).take(indices))
    expected = {name: label for name, label in labels.items() if int(name) in indices}
    assert read_labels(subset.path) == (expected, {"a": "A"})
    assert subset.metadata == {"licence": "CC0"}


def test_a_corrupt_chunk_is_not_copied(tmp_path):
    path = write_database(tmp_path / "db", (30,))
    flip_bit(path / "chunks" / "000000" / "dct.npy", 9000)
    with pytest.raises(dctgpu.DatabaseError, match="corrupt"):
        dctgpu.subset(path, tmp_path / "new", min_length=1)
    assert not (tmp_path / "new").exists()


def test_a_database_is_exported_as_its_fasta(cli, source, tmp_path):
    assert cli("export", source, "--format", "fasta")[1] == FASTA
    dctgpu.export(source, tmp_path / "out.faa.gz")
    assert gzip.decompress((tmp_path / "out.faa.gz").read_bytes()).decode() == FASTA
    with open(tmp_path / "some.fa", "wb") as file:
        write_fasta(Database(source), file, np.array([3, 2]))
    assert (tmp_path / "some.fa").read_text().splitlines()[::2] == [">d", ">c OX=1423"]
