"""What the stored sequences add to a search: seeds, alignments, filters and other inputs."""

import math
import random
import shutil

import pytest
import torch

import dctgpu
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.sequence_scoring import SequenceScorer
from tests.helpers.support import CPU, EXAMPLES, PROTEINS, ROOT, parse_tsv, read_contents
from tests.helpers.synthetic_databases import write_synthetic_database

CSPA = "MSGKMTGIVKWFNADKGFGFITPDDGSKDVFVHFSAIQNDGYKSLDEGQKVSFTIESGAKGPAAGNVTSL"
DNAK_ID = "sp|Q68XI2|DNAK_RICTY"
UNIREF50_PROTEIN_COUNT = 60e6
DNAK = PROTEINS["DNAK_RICTY"]
GLOBIN = PROTEINS["HBB_LITCT"]
QUERIES = {
    "fragment30": DNAK[400:430],
    "fragment60": DNAK[150:210],
    "repeats": GLOBIN[10:70] * 3,
    "unknown": "X" * 60 + CSPA[:30],
}


def write_fasta(path, records):
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in records.items()))
    return path


@pytest.fixture(scope="module")
def fragment_db(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fragments")
    fasta = write_fasta(directory / "in.fa", QUERIES)
    return dctgpu.build_db(fasta, directory / "db", runtime=CPU).path


def test_an_exact_fragment_finds_its_protein_with_its_coordinates(fragment_db, example_db):
    rows = {row["query"]: row for row in dctgpu.search(fragment_db, example_db, k=1).to_pylist()}
    for name, start in (("fragment30", 401), ("fragment60", 151)):
        row = rows[name]
        length = len(QUERIES[name])
        assert (row["target"], row["identity"], row["query_coverage"]) == (DNAK_ID, 1, 1)
        assert (row["target_start"], row["target_end"]) == (start, start + length - 1)
        assert row["target_coverage"] == length / len(DNAK)
        assert row["evalue"] < 1e-6
        intervals = [map(int, text.split("-")) for text in row["target_domain"].split(",")]
        assert any(first < start + length and start <= last for first, last in intervals)
    assert rows["fragment60"]["evalue"] * UNIREF50_PROTEIN_COUNT / 25 < 1e-3
    assert "HBB" in rows["repeats"]["target"] and rows["repeats"]["evalue"] < 1e-9
    assert "unknown" not in dctgpu.search(fragment_db, example_db, evalue=0.01)["query"].to_pylist()


def test_seeds_find_what_the_vectors_miss(fragment_db, example_db, monkeypatch):
    no_indices = torch.empty(0, dtype=torch.int64)
    no_hits = Hits(no_indices, no_indices, no_indices)
    monkeypatch.setattr("dctgpu.retrieval.candidates.retrieve_by_vectors", lambda *_: no_hits)
    rows = dctgpu.search(fragment_db, example_db, evalue=1e-3).to_pylist()
    assert [row["query"] for row in rows if row["target"] == DNAK_ID] == list(QUERIES)[:2]


def test_search_and_compare_give_a_pair_one_score_in_either_order(example_db):
    columns = "query,target,direct_score,evalue,bits,identity,query_start,target_end"
    hits = dctgpu.search(example_db, example_db, k=3, evalue=math.inf, columns=columns)
    pairs = list(zip(hits["query"].to_pylist(), hits["target"].to_pylist(), strict=True))
    assert dctgpu.compare(example_db, pairs, columns=columns) == hits
    swapped = dctgpu.compare(example_db, [pair[::-1] for pair in pairs], columns=columns)
    assert swapped["evalue"].to_pylist() == pytest.approx(hits["evalue"].to_pylist(), abs=0)


def test_filters_apply_before_k(example_db):
    every_hit = dctgpu.search(example_db, example_db, columns="+direct_score").to_pylist()
    filtered = dctgpu.search(
        example_db, example_db, k=1, no_self=True, min_identity=0.15, min_coverage=0.5
    )
    expected = {}
    for row in sorted(every_hit, key=lambda row: row["direct_score"]):
        coverage = min(row["query_coverage"], row["target_coverage"])
        if row["query"] != row["target"] and row["identity"] >= 0.15 and coverage >= 0.5:
            expected[row["query"]] = row["target"]
    assert 3 < len(expected) < 25
    assert {row["query"]: row["target"] for row in filtered.to_pylist()} == expected
    with pytest.raises(dctgpu.UsageError, match="min-identity is 30, but must be a fraction"):
        dctgpu.search(example_db, example_db, min_identity=30)


def test_reciprocal_best_hits_are_best_in_both_directions(fragment_db, example_db):
    hits = dctgpu.search(fragment_db, example_db, reciprocal_best=True, evalue=1e-3)
    assert hits["query"].to_pylist() == ["fragment60", "repeats"]


def test_a_fasta_target_gives_the_rows_of_its_database(cli, query_db, example_db, tmp_path):
    fasta = shutil.copy(EXAMPLES / "query.fa", tmp_path)
    expected = cli("search", example_db, query_db)[1]
    assert cli("search", example_db, fasta, "--device", "cpu")[1] == expected
    assert len(parse_tsv(expected)) > 3
    code, _, message = cli("search", example_db, fasta, "-o", fasta, "--format", "tsv", "--force")
    assert code != 0 and "input" in message


def test_m8_needs_no_model(cli, fragment_db, example_db, monkeypatch):
    monkeypatch.setattr("dctgpu.execution.model_loader.load_pipeline", None)
    line = cli("search", fragment_db, example_db, "-k", 1, "--format", "m8")[1].splitlines()[0]
    assert line.startswith("fragment30\tQ68XI2\t1.000\t30\t0\t0\t1\t30\t401\t430\t")


def test_an_older_database_is_searched_by_blosum62_and_can_be_rebuilt(cli, query_db, tmp_path):
    old = ROOT / "tests" / "data" / "format2"
    hits = dctgpu.search(query_db, old, k=1, rank="structure")
    assert hits["query"] == hits["target"] and hits["identity"].to_pylist() == [1, 1, 1]
    assert hits["bits"] != dctgpu.search(query_db, query_db, k=1)["bits"]
    assert "aligning by BLOSUM62 alone" in cli("search", query_db, old)[2]
    assert cli("build-db", old, "-o", tmp_path / "new", "--device", "cpu")[0] == 0
    assert read_contents(tmp_path / "new") == read_contents(query_db)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
    assert "name the rebuilt one with -o" in cli("build-db", old)[2]


def test_a_rebuilt_database_keeps_its_renamed_ids(tiny, tmp_path):
    (tmp_path / "in.fa").write_text(f">a one\n{CSPA}\n>a two\n{GLOBIN}\n>b~c\n{CSPA}\n")
    dctgpu.build_db(tmp_path / "in.fa", tmp_path / "old", runtime=tiny)
    dctgpu.build_db(tmp_path / "old", tmp_path / "new", runtime=tiny)
    assert read_contents(tmp_path / "new") == read_contents(tmp_path / "old")


def test_among_its_point_mutants_a_protein_finds_itself_first(tmp_path):
    mutants = {f"m{index}": f"{CSPA[:index]}E{CSPA[index + 1 :]}" for index in range(0, 70, 7)}
    fasta = write_fasta(tmp_path / "in.fa", mutants)
    hits = dctgpu.search(fasta, fasta, k=1, runtime=CPU)
    assert hits["target"].to_pylist() == list(mutants)


def test_unrelated_coiled_coils_find_only_themselves(tmp_path):
    rng = random.Random(0)
    heptad = ["LLLIVA" if position in "ad" else "EEEKKKQQRDNSA" for position in "abcdefg"]
    coils = {name: "".join(map(rng.choice, heptad * 16)) for name in "abc"}
    fasta = write_fasta(tmp_path / "in.fa", coils)
    hits = dctgpu.search(fasta, fasta, evalue=0.01, runtime=CPU)
    assert hits["query"].to_pylist() == hits["target"].to_pylist() == list(coils)


def test_random_neighbors_are_aligned_only_in_a_sensitive_search(
    query_db, example_db, tmp_path, monkeypatch
):
    targets = write_synthetic_database(tmp_path / "db", example_db, 3000, 1, 0)
    scored_counts = []
    add_scores = SequenceScorer.add_sequence_scores

    def count_hits(scorer, hits, *arguments):
        if scorer.stage == "forward":
            scored_counts.append(len(hits))
        return add_scores(scorer, hits, *arguments)

    monkeypatch.setattr(SequenceScorer, "add_sequence_scores", count_hits)
    options = {"k": 3000, "evalue": 1, "columns": "query,target,evalue"}
    hits = dctgpu.search(query_db, targets, **options)
    assert len(hits) > 0
    assert dctgpu.search(query_db, targets, sensitive=True, **options) == hits
    assert scored_counts[0] < scored_counts[1] / 2


def test_an_empty_result_names_the_filters(cli, query_db):
    message = cli("search", query_db, query_db, "--no-self", "--min-identity", 0.99)[2]
    assert "10 or less and passes --min-identity and --no-self" in message


@pytest.mark.parametrize("options", [{"columns": "qstart"}, {"engine": "faiss"}])
def test_bad_options_are_rejected_before_fasta_targets_are_embedded(query_db, monkeypatch, options):
    monkeypatch.setattr("dctgpu.commands.search.build_temporary_database", None)
    with pytest.raises(dctgpu.UsageError):
        dctgpu.search(query_db, EXAMPLES / "query.fa", **options)


def test_a_table_is_saved_like_a_stream(query_db, tmp_path):
    dctgpu.save(dctgpu.search(query_db, query_db), tmp_path / "table.tsv")
    dctgpu.save(dctgpu.stream_search(query_db, query_db), tmp_path / "stream.tsv")
    assert (tmp_path / "table.tsv").read_text() == (tmp_path / "stream.tsv").read_text()


@pytest.mark.parametrize(
    ("options", "column", "minimum"),
    [({"align": True}, "coverage", 0.8), ({"all_alignments": True}, "identity", 0.95)],
)
def test_filters_test_the_alignments_that_are_printed(tmp_path, options, column, minimum):
    mutant = "".join(
        "A" if index % 6 == 0 else residue for index, residue in enumerate(GLOBIN[:90])
    )
    if "align" in options:  # remote homologs, whose Smith-Waterman alignment is short
        records = {"a": GLOBIN, "b": PROTEINS["P91600_CHITU"]}
    else:  # the best alignment is the mutated one
        records = {"a": CSPA[:30] + GLOBIN[:90], "b": mutant + CSPA[:30]}
    fasta = write_fasta(tmp_path / "in.fa", records)
    database = dctgpu.build_db(fasta, tmp_path / "db", runtime=CPU).path
    options = {**options, "no_self": True, "runtime": CPU}
    rows = dctgpu.search(database, database, **options).to_pylist()
    expected = [
        row for row in rows if all(row[name] >= minimum for name in row if name.endswith(column))
    ]
    filters = {f"min_{column}": minimum}
    assert len(dctgpu.search(database, database, no_self=True, **filters)) == 0
    assert len(expected) == 2
    assert dctgpu.search(database, database, **options, **filters).to_pylist() == expected
