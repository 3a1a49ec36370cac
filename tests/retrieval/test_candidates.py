"""Which candidates a search scores: `quotas.py`, and its use in `candidates.py` and `searcher.py`."""

import math

import torch

import dctgpu
from dctgpu.retrieval import candidates, quotas, searcher
from dctgpu.retrieval.hits import Hits

TARGET_COUNT = 1000


def create_hits(part, targets, first_distance):
    targets = torch.tensor(targets)
    distances = torch.arange(len(targets)) + first_distance
    return Hits(torch.full_like(targets, part), targets, distances)


def test_a_query_keeps_its_best_k_and_the_quota_of_each_part(monkeypatch):
    monkeypatch.setattr(quotas, "QUOTA_FACTOR", 1)
    # Query 0 has three parts with a quota of 2 each, and query 1 has one.
    selector = quotas.CandidateQuotas(torch.tensor([0, 0, 0, 1]), k=4)
    selector.add_hits(create_hits(0, [10, 11, 12, 13], 2))
    later_hits = [
        create_hits(1, [10, 21, 22, 23], 0),
        create_hits(2, [30, 31, 32, 33], 50),
        create_hits(3, [40, 41, 42, 43], 90),
    ]
    selector.add_hits(Hits.concatenate(later_hits))
    expected = [10, 11, 21, 22, 30, 31, 1040, 1041, 1042, 1043]
    assert selector.collect_pair_keys(TARGET_COUNT).tolist() == expected


def test_batches_of_segments_give_the_same_hits(example_db, monkeypatch):
    def search():
        return dctgpu.search(example_db, example_db, k=4, evalue=math.inf, columns="query,target")

    monkeypatch.setattr(searcher, "MIN_SCORED_CANDIDATES", 1)
    unlimited = search()
    monkeypatch.setattr(quotas, "QUOTA_FACTOR", 1)
    expected = search()
    assert len(expected) == len(unlimited) and expected != unlimited
    monkeypatch.setattr(candidates, "SEGMENT_BATCH_HITS", 12)
    assert search() == expected


def test_the_evalue_threshold_only_drops_rows(example_db):
    """With a finite threshold, the reversed alignments are a stage of their own."""
    options = {"columns": "query,target,direct_score,evalue", "k": 25}
    rows = dctgpu.search(example_db, example_db, evalue=math.inf, **options).to_pylist()
    actual = dctgpu.search(example_db, example_db, evalue=5, **options).to_pylist()
    expected = [row for row in rows if row["evalue"] <= 5]
    assert len(expected) < len(rows)
    assert sorted(actual, key=str) == sorted(expected, key=str)
