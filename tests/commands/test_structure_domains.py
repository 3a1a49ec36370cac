"""`domains` of structure files: residue numbers, pLDDT, and several inputs."""

import gzip

import numpy as np
import pytest

import dctgpu
from dctgpu.formats.domain_text import parse_intervals
from tests.helpers.datasets import DATA
from tests.helpers.structures import (
    GLOBULE_DEPTH,
    TWO_GLOBULES,
    SyntheticChain,
    append_tail,
    convert_to_mmcif,
    create_chain,
    create_globule,
    format_globule,
    format_pdb,
)
from tests.helpers.support import needs_data, parse_tsv

# For a globule with a tail of 30 residues.
PLDDT = np.r_[85 + 5 * GLOBULE_DEPTH, [35] * 30]
B_FACTORS = np.r_[45 - 15 * GLOBULE_DEPTH, [90] * 30]
PREDICTION_TITLE = "TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION\n"


def compute_domains(directory, chain, header=""):
    path = directory / "a.pdb"
    path.write_text(format_pdb({"A": chain}, header))
    (domains,) = dctgpu.domains(path)["domains"].to_pylist()
    return domains


def count_assigned_residues(path, **options):
    (row,) = dctgpu.domains(path, sequences=True, **options).to_pylist()
    return len(row["domain_sequences"].replace(";", ""))


def write_tailed_globule(path, b_factors, header=""):
    chain = create_chain(append_tail(create_globule(), 30), b_factors)
    path.write_text(format_pdb({"A": chain}, header))
    return path


def test_every_format_keeps_the_authors_residue_numbers(cli, tmp_path):
    chains = {
        "A": create_chain(TWO_GLOBULES, first_number=-4),
        "B": create_chain(create_globule(90), first_number=501),
    }
    pdb_path = tmp_path / "x.pdb"
    pdb_path.write_text(format_pdb(chains))
    mmcif_path = tmp_path / "y.CIF.gz"
    mmcif_path.write_bytes(gzip.compress(convert_to_mmcif(format_pdb(chains)).encode()))
    rows = parse_tsv(cli("domains", pdb_path, mmcif_path, "--model", "absent")[1])
    assert [row["id"] for row in rows] == ["x_A", "x_B", "y_A", "y_B"]
    assert [row["domains"] for row in rows] == ["-4-120;121-245", "501-625"] * 2
    assert [row["boundary_confidence"] != "" for row in rows] == [True, False] * 2
    assert [row["boundaries"] for row in rows] == ["120", ""] * 2
    assert "\t1\t120\t" in cli("domains", pdb_path, "--format", "gff3")[1]
    assert ">x_B_1 501-625\n" + "A" * 125 in cli("domains", pdb_path, "--format", "fasta")[1]


def test_an_insertion_code_is_printed_but_does_not_end_an_interval(cli, tmp_path):
    path = tmp_path / "a.pdb"
    text = format_pdb({"A": create_chain(TWO_GLOBULES)})
    path.write_text(text.replace("A 125 ", "A 124A"))
    (row,) = dctgpu.domains(path).to_pylist()
    assert row["domains"] == "1-124A;126-250"
    assert row["boundaries"] == "124A"
    assert "\t1\t124\t" in cli("domains", path, "--format", "gff3")[1]


def test_colliding_file_names_are_replaced_by_paths(cli, tmp_path):
    directories = [tmp_path / "a", tmp_path / "b"]
    for directory in directories:
        directory.mkdir()
        (directory / "model.pdb").write_text(format_globule())
    (tmp_path / "a" / "dna.pdb").write_text(format_globule().replace(" CA  ALA", " P    DA"))
    code, output, message = cli("domains", *directories)
    assert code == 0
    assert "dna.pdb: has no protein" in message
    expected_ids = [f"{directory}/model.pdb_A" for directory in directories]
    assert [row["id"] for row in parse_tsv(output)] == expected_ids


def test_missing_residues_split_an_interval_but_make_no_boundary(tmp_path):
    observed = np.r_[:50, 65:125]
    chain = SyntheticChain(create_globule()[observed], observed + 1, [20] * len(observed))
    assert compute_domains(tmp_path, chain) == "1-50,66-125"
    assert dctgpu.domains(tmp_path / "a.pdb")["boundaries"].to_pylist() == [""]


@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_compact_region_of_low_plddt_makes_no_domain(tmp_path, scale):
    plddt = np.array([90] * 40 + [50] * 6 + [90] * 79 + [35] * 125) * scale
    chain = create_chain(TWO_GLOBULES, plddt)
    assert compute_domains(tmp_path, chain, "TITLE     ALPHAFOLD\n") == "1-125"
    crystal = "CRYST1   90.000   90.000   90.000  90.00  90.00  90.00 P 1           1\n"
    assert compute_domains(tmp_path, chain, crystal) == "1-125;126-250"


def test_a_chain_without_confident_residues_has_no_domain(tmp_path):
    path = write_tailed_globule(tmp_path / "a.pdb", [30] * 155)
    (row,) = dctgpu.domains(path, predicted=True, sequences=True).to_pylist()
    assert row["n_domains"] == 0
    assert [row[name] for name in ("domains", "boundaries", "domain_sequences")] == [""] * 3
    assert row["disordered"] == "1-155"


@pytest.mark.parametrize("tail_b_factor", [30, 90])
def test_an_extended_tail_makes_no_domain_in_a_file_without_metadata(tmp_path, tail_b_factor):
    chain = create_chain(append_tail(TWO_GLOBULES, 60), [90] * 250 + [tail_b_factor] * 60)
    first, second = parse_intervals(compute_domains(tmp_path, chain))
    assert first == (1, 125)
    assert second == (126, pytest.approx(250, abs=5))
    assert dctgpu.domains(tmp_path / "a.pdb")["disordered"].to_pylist() == [f"{second[1] + 1}-310"]


def test_a_method_gives_reccut_domains_with_its_thresholds(tmp_path):
    (tmp_path / "a.pdb").write_text(format_pdb({"A": create_chain(TWO_GLOBULES)}))
    method = dctgpu.Method(single_cut=0, double_cut=0)
    (row,) = dctgpu.domains(tmp_path / "a.pdb", method=method).to_pylist()
    assert (row["domains"], row["boundary_confidence"]) == ("1-250", None)


@pytest.mark.parametrize(
    ("b_factors", "header", "is_predicted"),
    [
        pytest.param(PLDDT, "", True, id="plddt"),
        pytest.param(PLDDT / 100, "", True, id="plddt_to_1"),
        pytest.param(PLDDT, PREDICTION_TITLE, True, id="declared"),
        pytest.param(
            PLDDT, f"EXPDTA    ELECTRON MICROSCOPY\n{PREDICTION_TITLE}", False, id="method"
        ),
        pytest.param(B_FACTORS, "", False, id="b_factors"),
        pytest.param(B_FACTORS, "REMARK   3 STARTING MODEL: ALPHAFOLD\n", False, id="remark"),
        pytest.param(B_FACTORS, PREDICTION_TITLE, False, id="converted_to_b_factors"),
        pytest.param(B_FACTORS / 30, PREDICTION_TITLE, False, id="errors_in_angstroms"),
        pytest.param([20] * 155, PREDICTION_TITLE, False, id="constant"),
        pytest.param(PLDDT * np.resize([1, 0.4], 155), "", False, id="conservation"),
    ],
)
def test_a_prediction_needs_firm_evidence(tmp_path, b_factors, header, is_predicted):
    path = write_tailed_globule(tmp_path / "a.pdb", b_factors, header)
    assert count_assigned_residues(path, published=True) == (125 if is_predicted else 155)


def test_modelcif_declares_a_prediction(tmp_path):
    chain = create_chain(TWO_GLOBULES, [90] * 125 + [35] * 125)
    text = convert_to_mmcif(format_pdb({"A": chain}))
    (tmp_path / "a.cif").write_text(text)
    assert count_assigned_residues(tmp_path / "a.cif") == 250
    (tmp_path / "a.cif").write_text(text + "\n_ma_qa_metric.name pLDDT\n")
    assert count_assigned_residues(tmp_path / "a.cif") == 125


def test_the_predicted_parameter_overrides_the_evidence(tmp_path):
    path = write_tailed_globule(tmp_path / "a.pdb", PLDDT, PREDICTION_TITLE)
    assert count_assigned_residues(path, published=True, predicted=False) == 155
    write_tailed_globule(path, PLDDT, "EXPDTA    X-RAY DIFFRACTION\n")
    assert count_assigned_residues(path, published=True, predicted=True) == 125
    (tmp_path / "a.fa").write_text(">a\nMKVLAW\n")
    with pytest.raises(dctgpu.UsageError, match="only to structure files"):
        dctgpu.domains(tmp_path / "a.fa", predicted=True)


def test_an_unusable_file_among_several_is_skipped(cli, tmp_path):
    (tmp_path / "a_empty.pdb").touch()
    (tmp_path / "b_cut.pdb.gz").write_bytes(gzip.compress(format_globule().encode())[:-30])
    (tmp_path / "c_wide.pdb").write_text(format_globule(), encoding="utf-16")
    assert cli("domains", tmp_path)[0] == 1
    (tmp_path / "d.pdb").write_text(format_globule())
    code, output, message = cli("domains", tmp_path)
    assert code == 0
    assert [row["id"] for row in parse_tsv(output)] == ["d_A"]
    reasons = ["a_empty.pdb: the file is empty", "truncated", "UTF-16", "skipped: 3 of 4"]
    assert all(reason in line for reason, line in zip(reasons, message.splitlines(), strict=True))
    assert cli("domains", tmp_path / "d.pdb", tmp_path / "mistyped.pdb")[:2] == (1, "")


@needs_data
@pytest.mark.parametrize(("name", "expected"), [("1bia", [63, 270]), ("1lbu", [83])])
def test_boundaries_agree_with_scope(name, expected):
    (row,) = dctgpu.domains(DATA / "structures" / f"{name}.pdb.gz").to_pylist()
    boundaries = [int(residue) for residue in row["boundaries"].split(";")]
    assert boundaries == pytest.approx(expected, abs=4)


@needs_data
def test_a_file_and_its_ca_trace_give_the_same_domains(tmp_path):
    path = DATA / "structures" / "1bia.pdb.gz"
    lines = gzip.decompress(path.read_bytes()).decode().splitlines(keepends=True)
    trace = [line for line in lines if not line.startswith("ATOM") or line[12:16] == " CA "]
    (tmp_path / "1bia.pdb").write_text("".join(trace))
    assert dctgpu.domains(tmp_path / "1bia.pdb") == dctgpu.domains(path)


def test_a_chain_has_the_same_domains_alone_and_in_a_batch(tmp_path):
    chains = [
        create_chain(append_tail(create_globule(), 30), PLDDT),
        create_chain(create_globule(), np.full(len(GLOBULE_DEPTH), 20)),  # all excluded
        create_chain(TWO_GLOBULES, np.full(len(TWO_GLOBULES), 90)),
    ]
    paths = [tmp_path / f"{index}.pdb" for index in range(len(chains))]
    for path, chain in zip(paths, chains, strict=True):
        path.write_text(format_pdb({"A": chain}))
    expected = [dctgpu.domains(path, predicted=True).to_pylist()[0] for path in paths]
    assert [row["n_domains"] for row in expected] == [1, 0, 2]
    assert dctgpu.domains(paths, predicted=True).to_pylist() == expected
