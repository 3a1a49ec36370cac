"""`search --align`, and the m8 format."""

import math
import re
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
from Bio import SearchIO

import dctgpu
from dctgpu.pipeline import Pipeline
from dctgpu.retrieval import hit_alignment, hit_domains, sequence_fallback
from tests.helpers.support import CPU, PROTEINS

GLOBIN = PROTEINS["HBB_LITCT"]
OTHER_GLOBIN = PROTEINS["P91600_CHITU"]
ISOMERASE = PROTEINS["TPIS_MYCHR"]
KINASE = PROTEINS["KAD_TREPA"]
CYTOCHROME = PROTEINS["CYC23_RHOCR"]


def build_database(path, **sequences):
    fasta = path.with_suffix(".fa")
    fasta.write_text("".join(f">{name}\n{text}\n" for name, text in sequences.items()))
    return dctgpu.build_db(fasta, path, runtime=CPU).path


@pytest.fixture(scope="module")
def fusion_databases(tmp_path_factory):
    """A query and a target of two domains each, of which only the globins are homologous."""
    directory = tmp_path_factory.mktemp("fusions")
    query = build_database(directory / "query", query=ISOMERASE + GLOBIN)
    return query, build_database(directory / "target", target=OTHER_GLOBIN + KINASE)


@pytest.mark.parametrize("window_length", [3000, 330])
def test_a_shared_domain_is_aligned_in_whole_protein_coordinates(
    fusion_databases, monkeypatch, window_length
):
    monkeypatch.setattr(hit_domains, "MAX_WINDOW_LENGTH", window_length)
    (hit,) = dctgpu.search(*fusion_databases, align=True, runtime=CPU).to_pylist()
    assert abs(hit["query_start"] - len(ISOMERASE)) < 30
    assert hit["query_end"] > len(ISOMERASE) + 110
    assert hit["target_start"] < 40
    assert abs(hit["target_end"] - len(OTHER_GLOBIN)) < 30


def test_a_hit_scores_as_the_better_of_its_domains_and_its_chains(fusion_databases, monkeypatch):
    def search(align):
        options = {"columns": ["query_domain", "score"], "evalue": math.inf, "runtime": CPU}
        (hit,) = dctgpu.search(*fusion_databases, align=align, **options).to_pylist()
        return hit

    plain_hit = search(align=False)
    domain_hit = search(align=True)
    monkeypatch.setattr(hit_alignment, "ALIGNED_SCORE", hit_alignment.AlignedScore(10))
    chain_hit = search(align=True)
    assert chain_hit["query_domain"] == f"1-{len(ISOMERASE + GLOBIN)}"
    assert plain_hit["query_domain"] == domain_hit["query_domain"] != chain_hit["query_domain"]
    assert domain_hit["score"] > chain_hit["score"] > -1


@pytest.mark.parametrize("min_significant_bits", [15, math.inf], ids=["close", "as_if_remote"])
def test_the_alignment_covers_the_matched_domains_when_two_are_swapped(
    tmp_path, monkeypatch, min_significant_bits
):
    for module in (hit_alignment, sequence_fallback):
        monkeypatch.setattr(module, "MIN_SIGNIFICANT_BITS", min_significant_bits)
    database = build_database(tmp_path / "db", a=KINASE + CYTOCHROME, b=CYTOCHROME + KINASE)
    narrow = hit_domains.HitDomains.narrow
    with patch.object(hit_domains.HitDomains, "narrow", autospec=True, side_effect=narrow) as spy:
        hits = dctgpu.search(database, database, align=True, runtime=CPU).to_pylist()
    if min_significant_bits == math.inf:
        assert spy.called  # some alignment missed its domains at first
    else:
        assert min(hit["query_end"] - hit["query_start"] + 1 for hit in hits) >= len(KINASE)
    assert len(hits) == 4
    for hit, role in product(hits, ("query", "target")):
        first, *_, last = map(int, re.findall(r"\d+", hit[f"{role}_domain"]))
        assert min(last, hit[f"{role}_end"]) - max(first, hit[f"{role}_start"]) > 15


def test_aligned_hits_are_ranked_and_each_sequence_is_embedded_once(
    query_db, tmp_path, monkeypatch
):
    globin_db = build_database(tmp_path / "globins", a=GLOBIN, b=OTHER_GLOBIN)
    database = tmp_path / "db"
    dctgpu.merge([globin_db, query_db], database)
    embedded_sequences = []
    embed = Pipeline.embed

    def record_embed(pipeline, batch):
        embedded_sequences.extend(batch.sequences)
        return embed(pipeline, batch)

    monkeypatch.setattr(Pipeline, "embed", record_embed)
    monkeypatch.setattr(hit_alignment, "HIT_BATCH_SIZE", 4)
    monkeypatch.setattr("dctgpu.retrieval.hit_table.ALIGNMENT_TEXT_BATCH_SIZE", 4)
    options = {"evalue": math.inf, "columns": "+target_aln", "runtime": CPU}
    hits = dctgpu.search(query_db, database, align=True, **options)
    records = dctgpu.Database(database).read().table.to_pydict()
    assert sorted(embedded_sequences) == sorted(records["sequence"])
    assert (np.diff(np.reshape(hits["score"], (3, 5))) <= 0).all()
    assert (np.reshape(hits["evalue"], (3, 5))[:, [0, -1]] < 0.1).tolist() == [[True, False]] * 3
    # Each row has its own alignment, although the batches go by target.
    sequences = dict(zip(records["id"], records["sequence"], strict=True))
    for hit in hits.to_pylist():
        assert hit["target_aln"].replace("-", "") == sequences[hit["target"]]
        if hit["query"] == hit["target"]:
            assert hit["identity"] == 1


def test_the_evalue_of_a_hit_does_not_depend_on_the_other_hits(example_db, query_db):
    def search_evalues(k):
        options = {"evalue": math.inf, "columns": ["query", "target", "evalue"], "runtime": CPU}
        hits = dctgpu.search(query_db, example_db, k=k, align=True, **options).to_pylist()
        return {(hit["query"], hit["target"]): hit["evalue"] for hit in hits}

    evalues = search_evalues(k=2)
    expected = search_evalues(k=4)
    assert max(list(evalues.values())[::2]) < 0.1  # each query has a remote homolog
    for pair, evalue in evalues.items():
        assert evalue == pytest.approx(expected[pair], rel=0.2, abs=0)


def test_without_a_significant_hit_the_table_is_empty(tmp_path):
    query = build_database(tmp_path / "query", query=GLOBIN[:30])
    hits = dctgpu.search(query, query, align=True, evalue=0, runtime=CPU)
    assert len(hits) == 0 and "cigar" in hits.column_names


def test_aligning_by_dct_is_a_usage_error(cli, example_db):
    exit_code, _, message = cli("search", example_db, example_db, "--rank", "dct", "--align")
    assert exit_code == 2 and "omit --rank dct" in message


def test_biopython_reads_m8(cli, example_db, query_db, tmp_path):
    output = tmp_path / "hits"
    options = "-k", 2, "-e", "inf", "--format", "m8", "-o", output
    assert cli("search", query_db, example_db, *options)[0] == 0
    results = list(SearchIO.parse(str(output), "blast-tab"))
    assert [len(result) for result in results] == [2, 2, 2]
    best = results[1][0][0]
    assert best.evalue < 0.01 and best.bitscore > 20 and best.aln_span >= best.query_span > 100
