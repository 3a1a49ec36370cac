import random
from itertools import combinations

import numpy as np
import pytest

import dctgpu
from dctgpu.commands.training_job import read_training_set
from dctgpu.formats.domain_text import parse_intervals
from dctgpu.training import projection
from tests.helpers.datasets import read_sequences
from tests.helpers.synthetic import create_random_sequences


def get_reference_tm_score(query_id, target_id):
    """An id is FAMILY_MUTANT."""
    return 0.8 if query_id.split("_")[0] == target_id.split("_")[0] else 0.25


@pytest.fixture
def training_files(tmp_path, monkeypatch):
    """A FASTA file of eight families of five mutants, and a table of all their pairs."""
    monkeypatch.setattr(projection, "BLOCK_COMPONENT_COUNTS", ((40, 100),) * 4)
    rng = random.Random(0)
    sequences = {}
    for family, ancestor in enumerate(create_random_sequences([60] * 8)):
        for mutant in range(5):
            residues = [rng.choice("ADKLS") if rng.random() < 0.1 else code for code in ancestor]
            sequences[f"{family}_{mutant}"] = "".join(residues)
    fasta = tmp_path / "in.fa"
    fasta.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()))
    rows = [
        f"{query}\t{target}\t{get_reference_tm_score(query, target)}\t60M\n"
        for query, target in combinations(sequences, 2)
    ]
    pairs = tmp_path / "tm.tsv"
    pairs.write_text("id1\tid2\ttm\tcigar\n" + "".join(rows))
    return fasta, pairs


def test_training_for_another_model_is_seeded_and_learns(training_files, tiny, tmp_path):
    fasta, pairs = training_files
    head = tmp_path / "head"
    cache = tmp_path / "cache"
    domains = list(read_sequences(fasta).values())
    chains = tmp_path / "chains.fa"
    chains.write_text(f">a\n{domains[0]}GS{domains[7]}\n>b\nMK{domains[20]}\n")
    decoys = tmp_path / "decoys.fa"
    decoys.write_text(f">a\n{domains[0][::-1]}\n")
    options = {"chains": chains, "decoys": decoys, "effort": 0.04, "cache": cache, "runtime": tiny}
    for output in (head, tmp_path / "repeated"):
        dctgpu.train(fasta, pairs, output, **options)
    assert head.read_bytes() == (tmp_path / "repeated").read_bytes()

    database = dctgpu.build_db(fasta, tmp_path / "db", head=head, runtime=tiny).path
    rows = dctgpu.compare(database).to_pylist()
    errors = [row["tm_score"] - get_reference_tm_score(row["query"], row["target"]) for row in rows]
    assert np.abs(errors).mean() < 0.05
    assert all(np.isfinite(row["evalue"]) for row in rows)

    aligner = tmp_path / "aligner"
    dctgpu.train_aligner(fasta, pairs, aligner, head=head, effort=0.02, cache=cache, runtime=tiny)
    hits = dctgpu.search(database, database, k=3, align=True, aligner=aligner, runtime=tiny)
    assert len(hits) == 120
    assert np.median(hits["identity"]) > 0.7
    with pytest.raises(dctgpu.ModelError, match="another model"):
        dctgpu.build_db(fasta, tmp_path / "other", head=head)


def test_a_domain_model_for_another_model_is_seeded_and_learns(training_files, tiny, tmp_path):
    """The tiny model's hidden states tell amino acids apart, so each domain has an alphabet."""
    head = tmp_path / "head"
    dctgpu.train(*training_files, head, effort=0.005, runtime=tiny)
    rng = random.Random(0)
    junctions = [rng.randint(25, 45) for _ in range(40)]
    records = []
    rows = ["id\tdomains\tdisordered\n"]
    for index, junction in enumerate(junctions):
        runs = [("AVL", junction), ("FWY", 70 - junction), ("PSE", 25)]
        sequence = "".join(rng.choice(codes) for codes, length in runs for _ in range(length))
        records.append(f">p{index}\n{sequence}\n")
        rows.append(f"p{index}\t1-{junction};{junction + 1}-70\t71-95\n")
    fasta = tmp_path / "chains.fa"
    fasta.write_text("".join(records))
    table = tmp_path / "domains.tsv"
    table.write_text("".join(rows[:-10]))  # the last ten are held out
    for name in ("trained", "repeated"):
        dctgpu.train_domains(fasta, table, tmp_path / name, head=head, effort=0.06, runtime=tiny)
    assert (tmp_path / "trained").read_bytes() == (tmp_path / "repeated").read_bytes()
    actual = dctgpu.domains(fasta, head=tmp_path / "trained", runtime=tiny).to_pylist()
    for row, junction in zip(actual[-10:], junctions[-10:], strict=True):
        assert int(row["boundaries"]) == pytest.approx(junction, abs=4)
        assert parse_intervals(row["disordered"]) == [(pytest.approx(71, abs=4), 95)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id1 id2 rmsd\n0_0 0_1 2.5\n", "needs a header"),
        ("id1 id2 tm\n0_0 0_1 2.5\n", "line 2: needs scores"),
        ("id1,id2,tm\n0_0,0_1,0,8\n", "line 2: has more fields"),
        ("id1 id2 cigar\n0_0 0_1 60M\n", "a structure head needs"),
        ("id1 id2 tm cigar\n0_0 0_1 0.8 59M\n", "line 2: needs a cigar that spans"),
        ("id1 id2 tm cigar\n0_0 0_1 0.8 5S60M\n", "line 2: '5S60M' is not a cigar"),
    ],
)
def test_a_bad_pair_table_is_rejected(cli, training_files, tmp_path, text, expected_message):
    fasta, pairs = training_files
    pairs.write_text(text)
    exit_code, _, message = cli("train", fasta, "--pairs", pairs, "-o", tmp_path / "head")
    assert exit_code == 1
    assert expected_message in message


def test_chains_without_a_training_domain_are_rejected(cli, training_files, tmp_path):
    fasta, pairs = training_files
    options = ["--pairs", pairs, "--chains", fasta, "-o", tmp_path / "head"]
    exit_code, _, message = cli("train", fasta, *options)
    assert exit_code == 1
    assert "no chain contains a sequence of" in message


def test_aligned_pairs_define_the_folds_if_there_are_no_scores(training_files):
    fasta, pairs = training_files
    pairs.write_text("id1 id2 cigar\n0_0 0_1 60M\n")
    _, folds, _, _ = read_training_set(fasta, pairs, None).levels
    assert folds[0] == folds[1] != folds[2]
