"""`domains` of sequences and of databases."""

import math
import shutil
from itertools import pairwise

import pytest

import dctgpu
from dctgpu.formats.domain_text import parse_intervals, split_list
from tests.helpers.datasets import read_sequences
from tests.helpers.support import CPU, EXAMPLES, PROTEINS, ROOT, list_residues, parse_tsv

LINKER = "SPSEQPKSGSTPEDNSAPKESGQSTPSKDEPSGNQSPTESKAPSGDSEPQTSKSPNEGSA"


@pytest.fixture(scope="module")
def disordered_db(tmp_path_factory):
    """A protein without domains, and two domains with a long linker."""
    fasta = tmp_path_factory.mktemp("disordered") / "a.fa"
    fusion = PROTEINS["HBB_LITCT"] + LINKER + PROTEINS["Q73RC7_TREDE"]
    fasta.write_text(f">coil\n{LINKER}\n>fusion\n{fusion}\n")
    return dctgpu.build_db(fasta, fasta.with_suffix(".dctdb"), runtime=CPU).path


@pytest.mark.parametrize("options", [(), ("--published",)])
def test_domains_and_disordered_regions_partition_each_protein(cli, example_db, options):
    rows = parse_tsv(cli("domains", example_db, *options)[1])
    assert len(rows) == 25
    for row in rows:
        domains = [list_residues(domain) for domain in split_list(row["domains"])]
        assert len(domains) == int(row["n_domains"])
        assert all(domain == sorted(domain) for domain in domains)
        regions = [list_residues(region) for region in split_list(row.get("disordered", ""))]
        residues = [residue for part in domains + regions for residue in part]
        assert sorted(residues) == list(range(int(row["length"])))


def test_domains_are_fewer_than_reccuts_and_have_boundary_confidences(example_db):
    rows = dctgpu.domains(example_db).to_pylist()
    raw_rows = dctgpu.domains(example_db, published=True).to_pylist()
    assert list(raw_rows[0]) == ["id", "length", "n_domains", "domains"]
    assert sum(row["n_domains"] for row in rows) < sum(row["n_domains"] for row in raw_rows)
    for row in rows:
        labels = {
            residue: domain_index
            for domain_index, domain in enumerate(split_list(row["domains"]))
            for residue in list_residues(domain)
        }
        boundaries = [i + 1 for i, j in pairwise(sorted(labels)) if labels[i] != labels[j]]
        assert row["boundaries"] == ";".join(map(str, boundaries))
        confidences = list(map(float, split_list(row["boundary_confidence"])))
        assert len(confidences) == len(boundaries)
        assert all(0.5 <= confidence <= 1 for confidence in confidences)


def test_a_coil_has_no_domain_and_a_long_linker_is_in_none(disordered_db):
    coil_row, fusion_row = dctgpu.domains(disordered_db).to_pylist()
    assert (coil_row["n_domains"], coil_row["domains"]) == (0, "")
    assert coil_row["disordered"] == f"1-{len(LINKER)}"
    assert fusion_row["n_domains"] == 2
    (linker,) = parse_intervals(fusion_row["disordered"])
    start = len(PROTEINS["HBB_LITCT"])
    assert linker == pytest.approx((start + 1, start + len(LINKER)), abs=10)


def test_every_format_handles_disordered_regions(cli, disordered_db):
    features = [
        line.split("\t")
        for line in cli("domains", disordered_db, "--format", "gff3")[1].splitlines()[2:]
    ]
    assert [(fields[2], fields[8], fields[5] != ".") for fields in features] == [
        ("intrinsically_unstructured_polypeptide_region", "ID=coil_disordered_1", False),
        ("polypeptide_domain", "ID=fusion_1", True),
        ("intrinsically_unstructured_polypeptide_region", "ID=fusion_disordered_1", False),
        ("polypeptide_domain", "ID=fusion_2", True),
    ]
    assert cli("domains", disordered_db, "--format", "fasta")[1].count(">") == 2
    assert "\ncoil\t60\t0\t\n" in cli("domains", disordered_db, "--format", "chopping")[1]


def test_a_protein_without_domains_can_be_merged_and_plotted(disordered_db, tmp_path):
    dctgpu.merge(disordered_db, tmp_path / "merged")
    assert dctgpu.domains(tmp_path / "merged") == dctgpu.domains(disordered_db)
    figure = dctgpu.plot_contacts(disordered_db, id="coil", runtime=CPU)
    assert figure.axes[0].get_title().endswith("0 domains")
    for name in ("coil", "fusion"):
        figure = dctgpu.plot_hits(
            disordered_db, disordered_db, id=name, evalue=math.inf, runtime=CPU
        )
        assert figure.axes[0].collections  # the lines of disordered regions


def test_a_barrel_is_one_domain_and_a_fusion_is_cut_at_its_junction(tmp_path):
    barrel = PROTEINS["TPIS_MYCHR"]
    globin = PROTEINS["HBB_LITCT"]
    flavodoxin = PROTEINS["Q73RC7_TREDE"]
    (tmp_path / "a.fa").write_text(f">barrel\n{barrel}\n>fusion\n{globin}{flavodoxin}\n")
    barrel_row, fusion_row = dctgpu.domains(tmp_path / "a.fa", runtime=CPU).to_pylist()
    assert barrel_row["n_domains"] == 1
    assert fusion_row["n_domains"] == 2
    assert abs(int(fusion_row["boundaries"]) - len(globin)) <= 10


def test_fasta_and_its_database_give_the_same_domains(cli, tmp_path):
    path = tmp_path / "a.fa"
    path.write_text(f">a\n{PROTEINS['DNAK_RICTY']}\n")
    database = dctgpu.build_db(path, tmp_path / "db", runtime=CPU).path
    output = cli("domains", path, "--device", "cpu")[1]
    assert output == cli("domains", database)[1]
    assert int(parse_tsv(output)[0]["n_domains"]) > 1


def test_all_output_formats_agree(cli, example_db, tmp_path):
    rows = parse_tsv(cli("domains", example_db)[1])
    chopping_rows = parse_tsv(cli("domains", example_db, "--format", "chopping")[1])
    converted = [row["chopping"].replace(",", ";").replace("_", ",") for row in chopping_rows]
    assert converted == [row["domains"] for row in rows]
    for name in ("a.gff3", "a.fa"):
        assert cli("domains", example_db, "-o", tmp_path / name)[0] == 0
    domain_sequences = read_sequences(tmp_path / "a.fa")
    protein_sequences = read_sequences(EXAMPLES / "proteins.fa")
    features = [line.split("\t") for line in (tmp_path / "a.gff3").read_text().splitlines()[2:]]
    assert len(domain_sequences) == sum(int(row["n_domains"]) for row in rows)
    for row in rows:
        sequence = protein_sequences[row["id"]]
        for domain_index, domain in enumerate(split_list(row["domains"])):
            name = f"{row['id']}_{domain_index + 1}"
            expected = "".join(sequence[residue] for residue in list_residues(domain))
            assert domain_sequences[name] == expected
            domain_features = [fields for fields in features if fields[8] == f"ID={name}"]
            assert ",".join("-".join(fields[3:5]) for fields in domain_features) == domain
            has_score = domain_features[0][5] != "."
            assert has_score == (row["n_domains"] != "1")


def test_without_a_domain_head_reccut_domains_are_shown_with_a_notice(cli, tmp_path):
    database = shutil.copytree(ROOT / "tests" / "data" / "format1", tmp_path / "db")
    code, output, message = cli("domains", database)
    assert code == 0
    assert "showing RecCut domains" in message
    values = {
        row[name] for row in parse_tsv(output) for name in ("boundary_confidence", "disordered")
    }
    assert values == {"NA"}
