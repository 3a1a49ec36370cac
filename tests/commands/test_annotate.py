import shutil

import pytest

import dctgpu
from dctgpu.database.labels import store_labels
from tests.helpers.support import CPU, PROTEINS, list_residues, parse_tsv, read_ids

GLUTAREDOXIN_ID = "sp|Q4UKL7|GLRX1_RICFE"
KINASE_ID = "sp|B4S8Z9|AROK_PROA2"


@pytest.fixture
def command(example_db, query_db, tmp_path):
    """The labels have characters that TSV and GFF3 must escape."""
    lines = [f"{name},=fold;{name[-9:]}\n" for name in read_ids(example_db)[:3]]
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(lines))
    return "annotate", query_db, example_db, "--labels", tmp_path / "labels.csv", "--evalue", 0.05


def test_a_domain_takes_its_targets_label_or_else_its_description(cli, command, query_db):
    rows = parse_tsv(cli(*command)[1])
    labels = {row["query"]: row["label"] for row in rows if row["target"]}
    assert labels[GLUTAREDOXIN_ID].startswith("'=fold;")
    assert "kinase" in labels[KINASE_ID]


def test_domains_without_a_significant_hit_are_unannotated(example_db, query_db):
    labels = dctgpu.annotate(query_db, example_db, evalue=0)["label"]
    assert set(labels.to_pylist()) - {"disordered"} == {"unannotated"}


def test_gff3_has_a_feature_for_each_interval(cli, command):
    rows = parse_tsv(cli(*command)[1])
    lines = cli(*command, "--format", "gff3")[1].splitlines()[2:]
    features = [line.split("\t") for line in lines]
    assert {len(fields) for fields in features} == {9}
    expected = [interval for row in rows for interval in row["query_domain"].split(",")]
    assert [f"{fields[3]}-{fields[4]}" for fields in features] == expected
    assert any("Name=%3Dfold%3B" in fields[8] for fields in features)


def test_without_refinement_the_features_are_those_of_domains(cli, example_db, query_db):
    def list_features(*arguments):
        lines = cli(*arguments, "--format", "gff3")[1].splitlines()[2:]
        features = [line.split("\t") for line in lines]
        return [(fields[0], *fields[3:5], fields[8].split(";")[0]) for fields in features]

    expected = list_features("domains", example_db)
    assert len(expected) > 25
    assert list_features("annotate", example_db, query_db) == expected


def test_published_rows_are_reccut_domains(example_db, query_db):
    table = dctgpu.annotate(example_db, query_db, published=True)
    assert "domain_id" not in table.column_names
    expected = dctgpu.domains(example_db, published=True)["domains"].to_pylist()
    assert ";".join(table["query_domain"].to_pylist()) == ";".join(expected)


@pytest.fixture(scope="module")
def reference(example_db, tmp_path_factory):
    """The example proteins as a classification, in which each protein is one domain."""
    path = shutil.copytree(example_db, tmp_path_factory.mktemp("reference") / "reference.dctdb")
    labels = {name: f"d.{index}.1.1" for index, name in enumerate(read_ids(example_db))}
    store_labels(path, labels, {"d.10.1": "Globin-like"})
    return path


def test_an_uncertain_superfamily_gives_way_to_a_certain_fold(tmp_path):
    twins = dict.fromkeys("ab", PROTEINS["ACPH_MYCGE"])
    path = dctgpu.build_db(twins, tmp_path / "twins.dctdb", runtime=CPU).path

    def annotate_first(second_label):
        labels = {"a": "a.28.1.1", "b": second_label}
        rows = dctgpu.annotate(path, path, labels=labels, columns="+target_label").to_pylist()
        row = next(row for row in rows if row["target"])
        assert row["target_label"] == "a.28.1.1"
        return row["label"], row["probability"] >= 0.9

    assert annotate_first("a.28.1.2") == ("a.28.1", True)
    assert annotate_first("a.28.2.1") == ("a.28", True)
    assert annotate_first("b.1.1.1") == ("a.28.1", False)


def test_given_labels_take_precedence_and_accept_accessions(reference, example_db):
    rows = dctgpu.annotate(example_db, reference, labels={"P91600": "my globin"}).to_pylist()
    labels = {row["query"][3:9]: (row["label"], row["label_name"]) for row in rows if row["target"]}
    assert labels["P91600"] == ("my globin", None)
    assert labels["P02135"] == ("d.10.1", "Globin-like")


def test_domains_merge_into_a_classified_reference_but_not_into_a_protein(reference, example_db):
    def list_chaperone_ids(database):
        ids = dctgpu.annotate(example_db, database)["domain_id"].to_pylist()
        return [name.rpartition("RICTY_")[2] for name in ids if "DNAK" in name]

    unmerged_ids = [name for name in list_chaperone_ids(example_db) if name.isdigit()]
    assert len(unmerged_ids) > 1
    assert list_chaperone_ids(reference)[0] == "+".join(unmerged_ids)


def test_a_nested_domain_and_its_host_are_both_labeled(reference):
    host = PROTEINS["TPIS_MYCHR"]
    insert = PROTEINS["HBB_LITCT"]
    query = {"nested": host[:120] + insert + host[120:]}
    columns = "+query_start,query_end,query_sequence"
    outer, inner = dctgpu.annotate(query, reference, columns=columns).to_pylist()
    assert "TPIS" in outer["target"] and "HBB" in inner["target"]
    assert outer["query_domain"].count(",") == 1
    assert len(set(list_residues(inner["query_domain"])) ^ set(range(120, 120 + len(insert)))) < 20
    assert outer["query_start"] < 5 and outer["query_end"] > len(query["nested"]) - 5
    assert outer["query_sequence"].startswith(host[:100])
    assert outer["query_sequence"].endswith(host[-100:])


def test_architectures_list_each_proteins_domains(cli, reference, example_db, tmp_path):
    path = tmp_path / "architectures.tsv"
    arguments = "annotate", example_db, reference, "--columns", "query", "--architectures", path
    assert cli(*arguments)[0] == 0
    rows = {row["query"][3:9]: row for row in parse_tsv(path.read_text())}
    assert len(rows) == 25
    globin = rows["P02135"]
    assert (globin["architecture"], globin["architecture_names"]) == ("d.10.1", "Globin-like")
    assert int(globin["length"]) == len(PROTEINS["HBB_LITCT"])


@pytest.mark.parametrize(
    "options",
    [
        "--published --align",
        "--published --columns query",
        "--published --html report.html",
        "--columns confidence",
        "--columns nothing",
        "--rank dct --align",
        "--rank dct --columns +cigar",
    ],
)
def test_options_that_cannot_apply_are_usage_errors(cli, query_db, options):
    assert cli("annotate", query_db, query_db, *options.split())[0] == 2


def test_fingerprints_give_labels_without_probabilities(reference, example_db):
    table = dctgpu.annotate(example_db, reference, rank="dct")
    assert "d.10.1" in table["label"].to_pylist()
    assert table["probability"].null_count == table["identity"].null_count == len(table)
