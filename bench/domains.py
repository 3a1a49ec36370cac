"""Domain accuracy from sequences and from coordinates, on proteins that nothing was tuned on.

python -m bench.domains [chains domcut disorder coordinates]
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

import dctgpu
from bench.datasets import write_fasta
from bench.domain_sets import (
    KNOWN_DISORDER,
    Reference,
    label_residues,
    read_chain_traces,
    read_chains,
    read_disordered_proteins,
    read_domcut,
)
from bench.model_outputs import build_from_outputs
from bench.reporting import print_figures, run_requested
from dctgpu.core.intervals import renumber_labels
from dctgpu.core.ragged import Ints
from dctgpu.formats.domain_text import split_list
from dctgpu.segmentation.coordinates import create_trace_batch, load_coordinate_model

BOUNDARY_TOLERANCE = 20  # residues
CONFIDENCE_BIN_EDGES = (0.7, 0.9)


class Prediction(NamedTuple):
    expected: Ints  # each residue's domain index, or -1
    predicted: Ints


def count_shared_residues(expected: Ints, predicted: Ints) -> np.ndarray:
    """Return the residue count of each expected domain in each predicted one."""
    counts = np.zeros((expected.max() + 2, predicted.max() + 2))
    np.add.at(counts, (expected + 1, predicted + 1), 1)
    return counts[1:, 1:]


def compute_overlap(expected: Ints, predicted: Ints) -> float:
    """Return the fraction of labeled residues in the right domain, under the best matching."""
    shared = count_shared_residues(expected, predicted)
    return shared[linear_sum_assignment(-shared)].sum() / np.count_nonzero(expected >= 0)


def compute_iou(expected: Ints, predicted: Ints) -> float:
    """Return the mean IoU of the expected domains, weighted by size, under the best matching."""
    shared = count_shared_residues(expected, predicted)
    sizes = np.bincount(expected[expected >= 0], minlength=len(shared))[:, None]
    weighted = sizes * shared / (sizes + np.bincount(predicted[predicted >= 0]) - shared)
    return weighted[linear_sum_assignment(-weighted)].sum() / sizes.sum()


def build_database(stem: str, references: dict[str, Reference]) -> Path:
    records = ((name, reference.sequence) for name, reference in references.items())
    return build_from_outputs(write_fasta(stem, records))


def predict_domains(
    database: Path, references: dict[str, Reference], published: bool = False
) -> list[Prediction]:
    return [
        Prediction(references[row["id"]].labels, label_residues(row["domains"], row["length"]))
        for row in dctgpu.domains(database, published=published).to_pylist()
    ]


def report_iou(title: str, predictions: list[Prediction]) -> None:
    is_multidomain = np.array([expected.max() > 0 for expected, _ in predictions])
    ious = np.array([compute_iou(*prediction) for prediction in predictions])
    is_assigned = np.concatenate(
        [predicted[expected >= 0] >= 0 for expected, predicted in predictions]
    )
    print_figures(
        f"{title}, {len(ious)} chains: IoU single / multi / residues in a domain",
        ious[~is_multidomain].mean(),
        ious[is_multidomain].mean(),
        is_assigned.mean(),
    )


def report_overlap(title: str, predictions: list[Prediction]) -> None:
    is_multidomain = np.array([expected.max() > 0 for expected, _ in predictions])
    is_split = np.array([predicted.max() > 0 for _, predicted in predictions])
    overlaps = np.array([compute_overlap(*prediction) for prediction in predictions])
    print_figures(
        f"{title}: MCC / overlap / multi-domain",
        np.corrcoef(is_multidomain, is_split)[0, 1],
        overlaps.mean(),
        overlaps[is_multidomain].mean(),
    )


def report_confidence(database: Path, references: dict[str, Reference]) -> None:
    confidences = []
    is_correct = []
    for row in dctgpu.domains(database).to_pylist():
        true_boundaries = np.flatnonzero(np.diff(references[row["id"]].labels)) + 1
        confidences += map(float, split_list(row["boundary_confidence"]))
        for boundary in map(int, split_list(row["boundaries"])):
            is_correct.append((abs(true_boundaries - boundary) <= BOUNDARY_TOLERANCE).any())
    bin_indices = np.digitize(confidences, CONFIDENCE_BIN_EDGES)
    print_figures(
        f"  boundaries within {BOUNDARY_TOLERANCE} of a true one: under 0.7 / 0.9 / above",
        *(np.bincount(bin_indices, is_correct) / np.bincount(bin_indices)),
    )


def measure_chains() -> None:
    """A chain with one listed domain counts only if that covers it, since it may have others."""
    references = {
        name: chain
        for name, chain in read_chains("val").items()
        if chain.is_multidomain or chain.is_complete
    }
    database = build_database("labeled_val_chains", references)
    report_iou("sequences", predict_domains(database, references))
    report_iou("--published", predict_domains(database, references, published=True))


def measure_domcut() -> None:
    references = read_domcut("test")
    database = build_database("domcut_even", references)
    report_overlap("default", predict_domains(database, references))
    report_confidence(database, references)
    report_overlap("--published", predict_domains(database, references, published=True))


def measure_disorder() -> None:
    fasta = write_fasta("known_disorder", read_disordered_proteins().items())
    is_assigned: dict[str, list[bool]] = {"disordered": [], "folded": []}
    for row in dctgpu.domains(build_from_outputs(fasta)).to_pylist():
        known = KNOWN_DISORDER[row["id"]]
        labels = label_residues(row["domains"], row["length"])
        for kind, interval in (("disordered", known.disordered), ("folded", known.folded)):
            if interval:
                flags = labels[label_residues(interval, row["length"]) >= 0] >= 0
                is_assigned[kind] += flags.tolist()
                print_figures(f"{known.name} {interval}, {kind}: in a domain", flags.mean())
    for kind, all_flags in is_assigned.items():
        print_figures(f"all {len(all_flags)} {kind} residues", float(np.mean(all_flags)))


def measure_coordinates() -> None:
    traces = read_chain_traces()
    predictions = []
    for name, reference in read_chains("val").items():
        if not reference.is_complete:
            continue
        assignment = load_coordinate_model()(create_trace_batch(torch.from_numpy(traces[name])))
        predictions.append(Prediction(reference.labels, renumber_labels(assignment.labels.numpy())))
    report_iou("coordinates", predictions)


if __name__ == "__main__":
    run_requested(
        {
            "chains": measure_chains,
            "domcut": measure_domcut,
            "disorder": measure_disorder,
            "coordinates": measure_coordinates,
        }
    )
