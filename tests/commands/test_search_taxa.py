"""`search --taxon` gives the rows of a search of those proteins alone."""

import math
import shutil

import pytest

import dctgpu
from dctgpu.retrieval import searcher, target_subset
from tests.helpers.simulated_device import CPU_FP32, GPU_FP32, simulate_device
from tests.helpers.support import CPU, EXAMPLES, PROTEINS, parse_tsv
from tests.helpers.taxdumps import write_taxdump
from tests.helpers.taxon_databases import write_taxon_database

TAXA = [9606, 562, None, 83333, 9606] * 4 + [1423, 9606, 562, 9606, 1423]


@pytest.fixture(scope="module")
def taxon_db(example_db, tmp_path_factory):
    return write_taxon_database(tmp_path_factory.mktemp("taxa") / "db", example_db, TAXA)


@pytest.fixture(scope="module")
def indexed_db(taxon_db):
    path = shutil.copytree(taxon_db, taxon_db.with_name("indexed"))
    dctgpu.index(path, runtime=CPU)
    return path


@pytest.fixture
def write_subset(example_db, tmp_path):
    def write(taxa):
        indices = [index for index, taxon in enumerate(TAXA) if taxon in taxa]
        return write_taxon_database(tmp_path / "subset", example_db, TAXA, indices)

    return write


@pytest.mark.parametrize("database_name", ["taxon_db", "indexed_db"])
@pytest.mark.parametrize(
    ("options", "taxa"),
    [
        ({"taxon": 1423}, [1423]),
        ({"taxon": [562, 83333], "no_self": True}, [562, 83333]),
        ({"exclude_taxon": 562, "evalue": 3}, [9606, None, 83333, 1423]),
        ({"taxon": 9606, "rank": "dct"}, [9606]),
    ],
)
def test_rows_are_those_of_the_subset(
    request, example_db, write_subset, monkeypatch, database_name, options, taxa
):
    # With as few candidates as hits, a filter after retrieval would lose rows.
    monkeypatch.setattr(searcher, "MIN_SCORED_CANDIDATES", 1)
    monkeypatch.setattr("dctgpu.retrieval.candidates.MIN_CANDIDATES", 8)
    monkeypatch.setattr(target_subset, "SUBSET_BATCH_SIZE", 3)
    options = {"k": 2, "evalue": math.inf, "columns": "+target_taxon", **options}
    actual = dctgpu.search(example_db, request.getfixturevalue(database_name), **options)
    options |= {"taxon": None, "exclude_taxon": None}
    assert actual == dctgpu.search(example_db, write_subset(taxa), **options)
    assert set(actual["target_taxon"].to_pylist()) == set(taxa)


def test_proteins_added_after_the_index_are_filtered_too(indexed_db, tmp_path):
    database = shutil.copytree(indexed_db, tmp_path / "appended")
    (tmp_path / "new.fa").write_text(">a OX=562\nMKVLAAGIVG\n>b OX=9606\nDEHHWYPRST\n")
    dctgpu.build_db(tmp_path / "new.fa", database, runtime=CPU)
    options = {"taxon": 9606, "k": 2, "evalue": math.inf}
    hits = dctgpu.search(database, database, engine="faiss", **options)
    assert hits == dctgpu.search(database, database, engine="scan", **options)
    assert {"a", "b"} & set(hits["target"].to_pylist()) == {"b"}


def test_aligned_evalues_refer_to_the_subset(example_db, tmp_path):
    taxa = [562 if name == "ACPH_MYCGE" else 9606 for name in PROTEINS]
    subset = write_taxon_database(tmp_path / "subset", example_db, taxa, [taxa.index(562)])
    database = write_taxon_database(tmp_path / "db", example_db, taxa)
    options = {"align": True, "evalue": math.inf, "runtime": CPU}
    query = [PROTEINS["ACPH_MYCGE"][::3]]
    expected = dctgpu.search(query, subset, **options)
    assert dctgpu.search(query, database, taxon=562, **options) == expected


@pytest.mark.parametrize("options", [{"engine": "scan"}, {"engine": "faiss", "a3m": True}])
def test_a_simulated_gpu_gives_the_same_rows(query_db, indexed_db, options):
    options = {"k": 3, "evalue": math.inf, "taxon": 9606, **options}
    expected = dctgpu.search(query_db, indexed_db, runtime=CPU_FP32, **options)
    with simulate_device():
        assert dctgpu.search(query_db, indexed_db, runtime=GPU_FP32, **options) == expected


def test_the_command_takes_clades(cli, query_db, taxon_db, tmp_path):
    arguments = "search", query_db, taxon_db, "-e", "inf", "--columns", "target_taxon,query_taxon"
    code, output, messages = cli(*arguments, "--taxon", "2")
    assert (code, output) == (2, "") and "with --taxdump" in messages
    taxdump = write_taxdump(tmp_path / "taxdump")
    code, output, messages = cli(
        *arguments, "--taxon", "2", "--exclude-taxon", "Bacillus subtilis", "--taxdump", taxdump
    )
    assert {tuple(row.values()) for row in parse_tsv(output)} == {("562", "NA"), ("83333", "NA")}
    assert "selected by taxon: 9 of 25 proteins" in messages


def test_saved_rows_are_not_reused_for_another_taxon(query_db, taxon_db):
    identities = {
        dctgpu.stream_search(query_db, taxon_db, k=1, taxon=taxon).identity
        for taxon in (None, 562, 9606)
    }
    assert len(identities) == 3


def test_fasta_targets_are_checked_before_they_are_embedded(query_db, monkeypatch):
    monkeypatch.setattr("dctgpu.commands.search.build_temporary_database", None)
    with pytest.raises(dctgpu.UsageError, match="no description has a taxon"):
        dctgpu.search(query_db, EXAMPLES / "proteins.fa", exclude_taxon=9606)
