import shutil

import numpy as np
import pyarrow as pa
import pytest

from dctgpu import InputError, UsageError
from dctgpu.formats.taxonomy import NO_TAXON, TaxonFilter, parse_taxa
from tests.helpers.taxdumps import format_rows, write_taxdump

DELETED_TAXON = 77
TAXA = np.array([9606, 83333, NO_TAXON, 562, 1423, 469598, DELETED_TAXON, 9606])


@pytest.fixture
def taxdump(tmp_path):
    return write_taxdump(tmp_path / "taxdump")


def select_taxa(taxon=None, exclude_taxon=None, taxdump=None):
    mask = TaxonFilter.from_options(taxon, exclude_taxon, taxdump).compute_mask(TAXA, "db")
    return set(TAXA[mask].tolist())


def test_taxa_are_parsed_from_uniprot_and_uniref_descriptions():
    expected = {
        "Homeobox HOX=3 OS=Homo sapiens OX=9606 GN=HOXA1 PE=1 SV=2": 9606,
        "Cluster n=12 Tax=Bacteria TaxID=2 RepID=A0A001_ECOLI": 2,
        "kinase [taxid=562]": 562,
        "n=1 Tax=unknown TaxID=N/A": None,
        "OX=12ab": None,
        "OX=" + "9" * 30: None,
        "": None,
        None: None,
    }
    assert parse_taxa(pa.array(list(expected))).to_pylist() == list(expected.values())


@pytest.mark.parametrize(
    "taxon", ["562,9606", [562, 9606], ["562", " 9606,"], np.array([562, 9606])]
)
def test_without_a_taxdump_ids_match_exactly(taxon):
    assert select_taxa(taxon) == {562, 9606}
    assert select_taxa(exclude_taxon=taxon) == set(TAXA.tolist()) - {562, 9606}


@pytest.mark.parametrize(
    ("taxon", "exclude_taxon", "expected"),
    [
        (2, None, {83333, 562, 1423, 469598}),
        (2, 83333, {562, 1423, 469598}),
        (469598, None, {83333, 562, 469598}),
        (None, 2, {9606, NO_TAXON, DELETED_TAXON}),
        (1, "escherichia  COLI", {9606, 1423}),
        ("human", None, {9606}),
        ("Bacteria <bacteria>", "Escherichia", {1423}),
    ],
)
def test_a_taxdump_selects_clades(taxdump, taxon, exclude_taxon, expected):
    assert select_taxa(taxon, exclude_taxon, taxdump) == expected


def test_every_form_of_a_taxdump_gives_the_same_clade(taxdump, tmp_path):
    archive = shutil.make_archive(tmp_path / "taxdump", "gztar", taxdump)
    for path in (archive, taxdump / "nodes.dmp"):
        assert select_taxa("Escherichia", taxdump=path) == {83333, 562, 469598}
    (taxdump / "merged.dmp").unlink()
    renamed = (taxdump / "nodes.dmp").rename(taxdump / "nodes_2024.dmp")
    assert select_taxa(561, taxdump=renamed) == {83333, 562}


def test_an_empty_clade_and_unknown_taxa_are_reported(taxdump, caplog):
    assert select_taxa(9606, "Archaea", taxdump) == {9606}
    assert "no protein is in the taxon 2157" in caplog.text
    assert "in no clade: 1, as in 77" in caplog.text


@pytest.mark.parametrize(
    ("taxon", "exclude_taxon", "has_taxdump", "message"),
    [
        (2, None, False, "no protein has the taxon 2 itself; with --taxdump"),
        ([9606, 2], None, False, "no protein has the taxon 2 itself"),
        (None, 2, False, "no protein has the taxon 2 itself"),
        ("Bacteria", None, False, "a name needs --taxdump"),
        ("", None, False, "--taxon is empty"),
        (b"562", None, False, "--taxon takes taxon ids or names"),
        (None, 5.5, False, "--exclude-taxon takes taxon ids or names"),
        (None, None, True, "--taxdump needs --taxon"),
        ("Bacteria", None, True, "ambiguous; give one of the ids 2, 629395"),
        (None, 12345, True, "has no taxon 12345"),
        ("Homo sapien", None, True, "has no taxon 'Homo sapien'"),
        (2157, None, True, "no protein passes"),
        (562, 2, True, "no protein passes"),
    ],
)
def test_a_filter_that_cannot_apply_is_rejected(
    taxdump, taxon, exclude_taxon, has_taxdump, message
):
    with pytest.raises(UsageError, match=message):
        select_taxa(taxon, exclude_taxon, taxdump if has_taxdump else None)


def test_proteins_without_taxa_are_rejected(taxdump):
    with pytest.raises(UsageError, match="db: no description has a taxon"):
        TaxonFilter.from_options(None, 2, taxdump).compute_mask(np.full(3, NO_TAXON), "db")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nodes.dmp is empty"),
        ("taxon,parent\n2,1\n", "nodes.dmp is not in NCBI's format"),
        (format_rows([(2, 1), (562, 2)]), "it lacks 1, the parent of 2"),
        (format_rows([(2, 562), (562, 2)]), "form a cycle"),
    ],
)
def test_a_corrupt_tree_is_rejected(taxdump, content, message):
    (taxdump / "nodes.dmp").write_text(content)
    with pytest.raises(InputError, match=message):
        select_taxa(2, taxdump=taxdump)


def test_a_file_that_is_no_whole_taxdump_is_rejected(taxdump, tmp_path):
    with pytest.raises(InputError, match="has no nodes"):
        select_taxa(2, taxdump=tmp_path)
    archive = tmp_path / "taxdump.tar.gz"
    shutil.make_archive(tmp_path / "taxdump", "gztar", taxdump)
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(InputError, match="truncated"):
        select_taxa(2, taxdump=archive)
    archive.write_text(">protein\nMKV\n")
    with pytest.raises(InputError, match="must be taxdump"):
        select_taxa(2, taxdump=archive)
