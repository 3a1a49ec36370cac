"""The probabilities of `annotate`: their fit on SCOPe40 `train`, and their calibration on `val`.

python -m bench.label_probability [fit calibration]

The families are divided into groups. A group's domains are annotated against all of SCOPe40 without
that group, so no query has its own family in the reference.
"""

import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.optimize import minimize

import dctgpu
from bench.annotation_references import build_scope_reference, read_all_scope_labels
from bench.datasets import read_scope_labels
from bench.metrics import truncate_label
from bench.reporting import print_figures, run_requested
from dctgpu import Database, Runtime
from dctgpu.annotation.best_hits import CANDIDATE_COUNT, find_best_rows
from dctgpu.annotation.probability import (
    MAX_RUNNER_UP_EVALUE,
    CandidateHits,
    compute_margins,
    compute_significance,
)
from dctgpu.core.device import download
from dctgpu.core.ragged import Floats
from dctgpu.database.subset import write_subset
from dctgpu.retrieval.domain_vectors import extract_learned_domains
from dctgpu.retrieval.hits import OutputRequest
from dctgpu.retrieval.searcher import HitSearcher

FAMILY_GROUP_COUNT = 10
MAX_FIT_EVALUE = 1
LEVEL_DEPTHS = {"superfamily": 3, "fold": 2}
PROBABILITY_BINS = ((0, 0.5), (0.5, 0.9), (0.9, 0.99), (0.99, 1), (0.9, 1))

Examples = tuple[Floats, NDArray[np.bool_]]  # the feature, and whether the label is right


def iterate_family_groups(split: str) -> Iterator[tuple[Database, Database]]:
    """Yield each group's domains of `split`, with the reference that lacks the group."""
    database = Database(build_scope_reference())
    ids = database.read(["id"], ()).table["id"].to_pylist()
    labels = read_all_scope_labels()
    groups = np.array([zlib.crc32(labels[name].encode()) % FAMILY_GROUP_COUNT for name in ids])
    is_query = np.isin(ids, list(read_scope_labels(split)))
    for group in range(FAMILY_GROUP_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            query_path = Path(directory) / "queries.dctdb"
            reference_path = Path(directory) / "reference.dctdb"
            write_subset(database, np.flatnonzero(is_query & (groups == group)), query_path)
            write_subset(database, np.flatnonzero(groups != group), reference_path)
            yield Database(query_path), Database(reference_path)


def collect_examples(queries: Database, reference: Database) -> dict[str, Examples]:
    domains = extract_learned_domains(queries.read())
    searcher = HitSearcher.from_options(
        reference, queries, CANDIDATE_COUNT, None, MAX_RUNNER_UP_EVALUE, "auto"
    )
    hits, _ = searcher.search(domains, Runtime(device="cpu"), OutputRequest(), rerank=False)
    candidates = CandidateHits(*map(download, (hits.query, hits.direct_score, hits.evalue)))
    best_rows = find_best_rows(candidates, MAX_FIT_EVALUE)
    labels = read_all_scope_labels()
    query_ids = domains.table["id"].take(candidates.query[best_rows]).to_pylist()
    target_labels = reference.take_labels(download(hits.target)).to_pylist()
    examples = {}
    for level, depth in LEVEL_DEPTHS.items():
        predicted = np.array([truncate_label(label, depth) for label in target_labels])
        expected = np.array([truncate_label(labels[name], depth) for name in query_ids])
        margins = compute_margins(candidates, best_rows, pa.array(predicted))
        examples[level] = margins, predicted[best_rows] == expected
    significance = compute_significance(candidates.evalue[best_rows])
    examples["homology"] = significance, examples["superfamily"][1]
    return examples


def fit_logistic_model(feature: Floats, is_right: NDArray[np.bool_]) -> Floats:
    """Return the slope and the intercept."""
    signed_inputs = np.column_stack([feature, np.ones(len(feature))])
    signed_inputs *= np.where(is_right, 1, -1)[:, None]
    return minimize(lambda weights: np.logaddexp(0, -signed_inputs @ weights).mean(), np.zeros(2)).x


def fit_models() -> None:
    groups = [collect_examples(*databases) for databases in iterate_family_groups("train")]
    for name in groups[0]:
        feature = np.concatenate([group[name][0] for group in groups])
        is_right = np.concatenate([group[name][1] for group in groups])
        title = f"{name}, {len(feature):,} hits: slope / intercept"
        print_figures(title, *fit_logistic_model(feature, is_right))


def measure_calibration() -> None:
    labels = read_all_scope_labels()
    rows = [
        row
        for databases in iterate_family_groups("val")
        for row in dctgpu.annotate(*databases).to_pylist()
        if row["probability"] is not None
    ]
    probabilities = np.array([row["probability"] for row in rows])
    is_right = np.array([f"{labels[row['query']]}.".startswith(f"{row['label']}.") for row in rows])
    depths = np.array([row["label"].count(".") + 1 for row in rows])
    for level, depth in LEVEL_DEPTHS.items():
        for low, high in PROBABILITY_BINS:
            mask = (depths == depth) & (low <= probabilities) & (probabilities <= high)
            if mask.any():
                title = f"{mask.sum():,} {level} labels at {low} to {high}: stated / right"
                print_figures(title, probabilities[mask].mean(), is_right[mask].mean())
    is_certain = probabilities >= 0.9
    print_figures(
        f"all {is_certain.sum():,} labels at 0.9 or more: right", is_right[is_certain].mean()
    )


if __name__ == "__main__":
    run_requested({"fit": fit_models, "calibration": measure_calibration})
