import math

import numpy as np
import pytest

import dctgpu
from tests.helpers.support import read_ids


def test_similarities_follow_their_definition(example_db):
    proteins = dctgpu.Database(example_db).read()
    arrays = np.split(proteins.arrays["dct"].astype(int), proteins.offsets[1:-1])
    fingerprints = dict(zip(read_ids(example_db), arrays, strict=True))
    rows = dctgpu.compare(example_db).to_pylist()
    distinct_pairs = {(row["query"], row["target"]) for row in rows}
    assert len(distinct_pairs) == len(rows) == math.comb(len(fingerprints), 2)
    for row in rows:
        distances = abs(fingerprints[row["query"]][:, None] - fingerprints[row["target"]]).sum(2)
        similarities = np.maximum(1 - distances / 17000, 0)
        assert row["similarity"] == similarities.max()
        assert row["global_similarity"] == similarities[-1, -1]


def test_tm_scores_are_symmetric_and_separate_folds(example_db):
    thioredoxin = "sp|Q7X8R5|TRXM2_ORYSJ"
    globin = "sp|P02135|HBB_LITCT"
    other_globin = "tr|P91600|P91600_CHITU"
    pairs = [(globin, other_globin), (other_globin, globin), (thioredoxin, globin)]
    forward, backward, unrelated = dctgpu.compare(example_db, pairs)["tm_score"].to_pylist()
    assert forward == pytest.approx(backward, abs=1e-6)
    assert forward > 0.6 > 0.4 > unrelated
