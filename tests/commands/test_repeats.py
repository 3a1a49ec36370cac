"""Repeats, unknown residues and coiled coils in `search` and `annotate`, with the real model."""

import math
import random

import pytest

import dctgpu
from tests.helpers.simulated_device import simulate_device
from tests.helpers.support import CPU, PROTEINS, list_residues, parse_tsv

UNIT = PROTEINS["KAD_TREPA"][110:150]
FIRST = PROTEINS["HBB_LITCT"][20:60]
SECOND = PROTEINS["TPIS_MYCHR"][60:105]
COLD_SHOCK = "MSGKMTGIVKWFNADKGFGFITPDDGSKDVFVHFSAIQNDGYKSLDEGQKVSFTIESGAKGPAAGNVTSL"
ACYL_CARRIER = "MSTIEERVKKIIGEQLGVKQEEVTNNASFVEDLGADSLDTVELVMALEEEFDTEIPDEEAEKITTVQAAIDYINGHQA"
COPY_SPANS = [(1, 40), (41, 80), (81, 120)]


def create_coil(seed):
    rng = random.Random(seed)
    heptad_alphabets = ["LIL", "EKQA", "EKQA", "L", "EK", "EKRS", "EKQ"]
    return "".join(rng.choice(alphabet) for alphabet in heptad_alphabets * 14)


QUERIES = {
    "copies": UNIT * 3,
    "swapped": FIRST + SECOND,
    "x_tail": COLD_SHOCK + "X" * 50,
    "poly_x": "X" * 35,
    "coil": create_coil(0),
}
TARGETS = {
    "unit": UNIT,
    "swapped": SECOND + FIRST,
    "x_tail": ACYL_CARRIER + "X" * 50,
    "poly_x": "X" * 30,
    "coil": create_coil(1),
}


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    """Those of QUERIES and of TARGETS."""
    paths = []
    for records in (QUERIES, TARGETS):
        fasta = tmp_path_factory.mktemp("repeats") / "in.fa"
        fasta.write_text("".join(f">{name}\n{text}\n" for name, text in records.items()))
        paths.append(dctgpu.build_db(fasta, fasta.with_suffix(".dctdb"), runtime=CPU).path)
    return paths


def list_spans(rows, query, role):
    selected = [row for row in rows if row["query"] == query]
    return [(int(row[f"{role}_start"]), int(row[f"{role}_end"])) for row in selected]


@pytest.mark.parametrize("align", [False, True])
def test_each_copy_has_a_row_and_junk_has_none(databases, align):
    options = {"evalue": 0.01, "align": align, "columns": "+cigar", "runtime": CPU}
    best_rows = dctgpu.search(*databases, **options).to_pylist()
    assert [row["query"] for row in best_rows] == ["copies", "swapped"]
    rows = dctgpu.search(*databases, all_alignments=True, **options).to_pylist()
    assert [rows[0], rows[3]] == best_rows
    assert sorted(list_spans(rows, "copies", "query")) == COPY_SPANS
    assert sorted(list_spans(rows, "swapped", "query")) == [(1, 40), (41, 85)]
    for row in rows[:3]:
        assert (row["cigar"], row["identity"], row["evalue"]) == ("40M", 1, rows[0]["evalue"])
        assert row["bits"] == pytest.approx(rows[0]["bits"], rel=0.15)
        assert row.get("confidence", 1) > 0.9


def test_copies_in_the_target_have_a_row_each(cli, databases):
    arguments = "search", *reversed(databases), "--all-alignments", "-k", 1, "-e", 0.01
    assert sorted(list_spans(parse_tsv(cli(*arguments)[1]), "unit", "target")) == COPY_SPANS
    assert cli(*arguments, "--format", "m8")[1].count("unit\tcopies\t1.000\t40\t") == 3


def test_filters_apply_to_each_alignment(databases):
    rows = dctgpu.search(*databases, all_alignments=True, min_coverage=0.5, evalue=0.01).to_pylist()
    assert list_spans(rows, "swapped", "query") == [(41, 85)]


@pytest.mark.parametrize("options", [("--rank", "dct"), ("--format", "dctdomain")])
def test_all_alignments_need_the_ranking_by_structure(cli, databases, options):
    exit_code, _, message = cli("search", *databases, "--all-alignments", *options)
    assert exit_code == 2
    assert "--all-alignments" in message


def test_unknown_residues_are_never_identical(databases):
    rows = dctgpu.search(*databases, evalue=math.inf).to_pylist()
    assert {row["identity"] for row in rows if row["query"] == "poly_x"} == {0}


def test_annotate_labels_each_copy_and_no_junk(databases):
    labels = {name: f"a.{index}.1.1" for index, name in enumerate(TARGETS)}
    rows = dctgpu.annotate(*databases, labels=labels).to_pylist()
    assert [(row["query"], row["query_domain"], row["label"]) for row in rows if row["target"]] == [
        *(("copies", f"{first}-{last}", "a.0.1") for first, last in COPY_SPANS),
        ("swapped", "1-85", "a.1.1"),
    ]


def test_published_annotation_labels_each_copy_and_no_junk(databases):
    expected_domains = [f"{first}-{last}" for first, last in COPY_SPANS]
    reccut_domains = dctgpu.Database(databases[0]).read().get_raw_domains()[0].as_py()
    assert len(reccut_domains) != len(expected_domains)
    rows = dctgpu.annotate(*databases, published=True).to_pylist()
    assert [row["query_domain"] for row in rows if row["label"] == "unit"] == expected_domains
    assert [row["query_coverage"] for row in rows[:3]] == [1 / 3] * 3
    assert {row["query"] for row in rows if row["target"]} == {"copies", "swapped"}
    for name, sequence in QUERIES.items():
        domains = ",".join(row["query_domain"] for row in rows if row["query"] == name)
        assert sorted(list_residues(domains)) == list(range(len(sequence)))


@pytest.mark.parametrize(
    "command",
    [
        ("annotate",),
        ("annotate", "--align", "--columns", "domain_id,target,cigar"),
        ("search", "--all-alignments"),
    ],
)
def test_a_simulated_gpu_finds_the_same_copies(cli, databases, command):
    with simulate_device() as device:
        exit_code, output, _ = cli(*command, *databases, "--device", "cuda")
    assert exit_code == 0 and "smith_waterman_align" in device.kernel_calls
    assert output == cli(*command, *databases, "--device", "cpu")[1]
