"""A database whose vectors come from a projection that has not seen its folds.

A projection memorizes its training folds, so among those a cosine means more than it does among a
user's proteins. Here the bundled head is fitted again to one half of the `train` folds, and the
database holds the other half.
"""

from collections import Counter
from pathlib import Path

import torch

from bench.datasets import (
    ALIGNED_TM_PAIRS,
    SAMPLED_TM_PAIRS,
    SCOPE40_FASTA,
    SCOPE40_LABELS,
    WORK_DIRECTORY,
    read_scope_labels,
    write_fasta,
)
from bench.metrics import truncate_label
from bench.model_outputs import build_from_outputs, load_cached_pipeline
from bench.null_pairs import create_null_set
from dctgpu.commands.training_job import read_training_set
from dctgpu.core.callbacks import ignore_progress
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.heads.head_file import export_search_models
from dctgpu.heads.structure import StructureHead
from dctgpu.training.examples import compute_segment_examples
from dctgpu.training.structure import fit_structure_models
from tests.helpers.datasets import read_sequences

MAX_DOMAIN_LENGTH = 400  # the few longer domains are too slow to superpose


def split_training_folds() -> list[dict[str, str]]:
    """Return two sets of sequences by id, which get the folds alternately by size."""
    sequences = read_sequences(SCOPE40_FASTA)
    folds = {name: truncate_label(label, 2) for name, label in read_scope_labels("train").items()}
    ranks = {fold: rank for rank, (fold, _) in enumerate(Counter(folds.values()).most_common())}
    halves: list[dict[str, str]] = [{}, {}]
    for name, fold in folds.items():
        if len(sequences[name]) <= MAX_DOMAIN_LENGTH:
            halves[ranks[fold] % 2][name] = sequences[name]
    return halves


def refit_head(domains: dict[str, str]) -> Path:
    """Write the bundled head with a projection, a TM-score predictor and null models of `domains`."""
    weights = Weights.read(get_bundled_weights_path("structure"), "structure")
    head = StructureHead.from_tensors(weights.tensors, torch.float32)
    fasta = write_fasta("fitted_half", domains.items())
    data = read_training_set(fasta, [SAMPLED_TM_PAIRS, ALIGNED_TM_PAIRS], SCOPE40_LABELS)
    assert head.residue_model and data.tm_pairs
    decoy_sequences = [
        sequence
        for name, sequence in create_null_set("train").items()
        if ":" in name and not name.startswith("fragment:")
    ]
    pipeline = load_cached_pipeline(head.layers)
    labeled, decoys = (
        compute_segment_examples(
            pipeline, sequences, head.layers, head.residue_model, ignore_progress
        )
        for sequences in (data.sequences, decoy_sequences)
    )
    models = fit_structure_models(labeled, [], data.levels, data.tm_pairs, decoys, [], 1)
    head.projection = models.projection
    head.null_model = models.null_model
    tensors = weights.tensors | head.to_tensors()
    tensors |= export_search_models(
        models.tm_predictor, models.fingerprint_null_model, pipeline.method.layers or ()
    )
    path = WORK_DIRECTORY / "refitted_head.safetensors"
    path.write_bytes(Weights.from_tensors(tensors, weights.kind, weights.model_digest).data)
    return path


def build_held_out_database() -> Path:
    held_out, fitted = split_training_folds()
    return build_from_outputs(write_fasta("held_out_half", held_out.items()), refit_head(fitted))
