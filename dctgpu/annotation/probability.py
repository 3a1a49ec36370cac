"""The probability that a best hit's label is right, by logistic regression on one feature.

That is the hit's margin over the best hit with another superfamily, or fold. Where labels do not say
which hits disagree, it is the hit's significance. `python -m bench.label_probability fit` fits them.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.ragged import Floats, Ints

MAX_RUNNER_UP_EVALUE = 10  # a weaker hit is not listed
MIN_RUNNER_UP_SCORE = 0.3  # about that of the weakest listed hits
MIN_EVALUE = 1e-300


class CandidateHits(NamedTuple):
    """All hits of some queries, on the host, by query and then by descending score."""

    query: Ints
    score: Floats
    evalue: Floats


class LogisticModel(NamedTuple):
    slope: float
    intercept: float

    def predict_probabilities(self, feature: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -self.slope * feature - self.intercept))


SUPERFAMILY_MODEL = LogisticModel(slope=8.11, intercept=-0.96)
FOLD_MODEL = LogisticModel(slope=7.51, intercept=-0.44)
HOMOLOGY_MODEL = LogisticModel(slope=1.86, intercept=-1.59)


def compute_significance(evalues: Floats) -> Floats:
    """Return 0 at MAX_RUNNER_UP_EVALUE, and more for lower E-values."""
    return np.log1p(np.log10(MAX_RUNNER_UP_EVALUE / evalues.clip(MIN_EVALUE, MAX_RUNNER_UP_EVALUE)))


def compute_margins(hits: CandidateHits, best_rows: Ints, labels: pa.Array) -> Floats:
    """Return by how much each of `best_rows` outscores its query's hits with other `labels`.

    A query has at most one of `best_rows`. A hit without a label does not disagree.
    """
    best_index = pc.index_in(hits.query, pa.array(hits.query[best_rows]))
    disagrees = pc.not_equal(labels, labels.take(best_rows).take(best_index)).fill_null(False)
    runner_up_scores = np.full(len(best_rows), MIN_RUNNER_UP_SCORE)
    np.maximum.at(runner_up_scores, best_index.filter(disagrees), hits.score[np.asarray(disagrees)])
    return hits.score[best_rows] - runner_up_scores
