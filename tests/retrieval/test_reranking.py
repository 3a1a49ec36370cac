import math
from dataclasses import replace
from itertools import pairwise, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dctgpu
from dctgpu.core.config import COSINE_SCALE
from dctgpu.retrieval import reranking
from dctgpu.retrieval.reranking import ALIGNED_RERANKER, STRUCTURE_RERANKER

COLUMNS = ["query", "target", "score", "direct_score", "evalue"]


@given(
    hit_count=st.integers(1, 6),
    seed=st.integers(0, 99),
    reranker=st.sampled_from([STRUCTURE_RERANKER, ALIGNED_RERANKER]),
)
def test_the_best_path_has_the_highest_bottleneck_score(hit_count, seed, reranker):
    rng = np.random.default_rng(seed)
    vectors = rng.integers(0, 128, (hit_count, 64))
    biases = rng.integers(0, 9000, hit_count)
    direct_scores = rng.integers(-COSINE_SCALE // 4, COSINE_SCALE, hit_count)
    penalties = biases[:, None] + biases + round(reranker.edge_penalty * COSINE_SCALE)
    edges = np.minimum(
        reranker.edge_slope * (vectors @ vectors.T - penalties),
        round(reranker.max_edge_score * COSINE_SCALE),
    )
    expected = direct_scores.copy()
    for intermediate_count in range(1, reranker.max_intermediate_hits + 1):
        for path in permutations(range(hit_count), intermediate_count + 1):
            bottleneck = min(direct_scores[path[0]], *(edges[edge] for edge in pairwise(path)))
            expected[path[-1]] = max(expected[path[-1]], bottleneck)
    actual = reranking.compute_bottleneck_scores(
        reranker.compute_edge_scores(torch.tensor(vectors)[None], torch.tensor(biases)[None]),
        torch.tensor(direct_scores).float()[None],
        reranker.max_intermediate_hits,
    )
    assert actual[0].tolist() == expected.tolist()


def test_a_homolog_of_a_better_hit_rises_and_keeps_its_evalue(example_db, query_db):
    hits = dctgpu.search(query_db, example_db, evalue=math.inf, columns=COLUMNS)
    score = np.reshape(hits["score"], (3, -1))
    direct_score = np.reshape(hits["direct_score"], (3, -1))
    assert (np.diff(score) <= 0).all() and (np.diff(direct_score) > 0).any()
    assert (score >= direct_score).all() and (score[:, 0] == direct_score.max(1)).all()
    hits_by_pair = {(hit["query"], hit["target"]): hit for hit in hits.to_pylist()}
    top_hits = dctgpu.search(query_db, example_db, k=3, evalue=math.inf, columns=COLUMNS)
    for hit in top_hits.to_pylist():
        expected = hits_by_pair[hit["query"], hit["target"]]
        assert hit["direct_score"] == expected["direct_score"]
        assert hit["evalue"] == pytest.approx(expected["evalue"], abs=0)


def test_batching_queries_with_unequal_hit_counts_changes_nothing(example_db, monkeypatch):
    expected = dctgpu.search(example_db, example_db, columns=COLUMNS)
    assert len(set(expected["query"].value_counts().field("counts").to_pylist())) > 3
    monkeypatch.setattr(reranking, "MAX_GATHERED_HITS", 25)
    assert dctgpu.search(example_db, example_db, columns=COLUMNS) == expected


def test_hits_past_the_limit_keep_their_scores(example_db, monkeypatch):
    reranker = replace(STRUCTURE_RERANKER, max_hits_per_query=12)
    monkeypatch.setattr("dctgpu.retrieval.searcher.STRUCTURE_RERANKER", reranker)
    hits = dctgpu.search(example_db, example_db, evalue=math.inf, columns=COLUMNS)
    gain = np.subtract(hits["score"], hits["direct_score"]).reshape(25, 25)
    assert gain[:, :12].any() and not gain[:, 12:].any()


def test_no_path_raises_a_score_above_the_edge_limit(example_db):
    hits = dctgpu.search(example_db, example_db, evalue=math.inf, columns=COLUMNS)
    score = np.asarray(hits["score"])
    direct_score = np.asarray(hits["direct_score"])
    is_high = score >= STRUCTURE_RERANKER.max_edge_score
    is_high &= np.not_equal(hits["query"], hits["target"])
    assert is_high.sum() > 15 and (score == direct_score)[is_high].all()
