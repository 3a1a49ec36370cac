import numpy as np
import pyarrow as pa
import pytest

from dctgpu.annotation.best_hits import find_distinct_rows
from dctgpu.annotation.probability import MIN_RUNNER_UP_SCORE, CandidateHits, compute_margins


def test_only_a_hit_of_the_same_query_with_another_label_lowers_the_margin():
    query = np.array([0, 0, 0, 0, 1, 2, 2])
    scores = np.array([0.9, 0.8, 0.7, 0.6, 2, 0.9, 0.5])
    labels = pa.array(["a", "a", None, "b", "c", "b", "b"])
    margins = compute_margins(CandidateHits(query, scores, scores), np.array([0, 5]), labels)
    assert margins == pytest.approx([0.3, 0.9 - MIN_RUNNER_UP_SCORE])


def test_distinct_rows_skip_repeated_labels_and_weak_hits():
    query = np.array([0, 0, 0, 0, 0, 0, 2, 2, 2])
    evalues = np.array([0, 0, 1, 0, 0, 0, 0, 0, 0])
    labels = pa.array(["a", "a", "b", "c", "d", "e", "a", None, None])
    rows = find_distinct_rows(CandidateHits(query, evalues, evalues), labels, 0.01)
    assert rows.tolist() == [0, 3, 4, 6, 7, 8]
