"""Fits the structure head's `ResidueModel` to a sample of sequences, without gradient descent."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dctgpu.heads.residue_features import PackedLinear, ResidueEncoder, ResidueModel
from dctgpu.training.alignments import AlignedPair
from dctgpu.training.pca import fit_pca

CODEBOOK_SIZE = 1024


@dataclass(frozen=True)
class ResidueTraining:
    sample_sequences: int = 700
    core_coverage: float = 0.75  # the PCA and the codebook see the residues with at least this
    k_means_residues: int = 40_000  # at most
    k_means_iterations: int = 5
    activation_threshold: float = 2.0  # standard deviations of similarity to a codebook entry
    ridge_penalty: float = 0.05  # of the core probe, for each residue


RESIDUE_TRAINING = ResidueTraining()


def sample_coverage(
    sequences: list[str], alignments: Sequence[AlignedPair], folds: Tensor, seed: int
) -> dict[str, Tensor]:
    """Return a sample of the aligned `sequences`, each with its residues' coverage.

    A residue's coverage is the fraction of its sequence's `alignments` that align it; without any
    alignments it is 1. `folds` has each sequence's fold index: large folds are downsampled.
    """
    coverage = _compute_coverage(alignments, sequences)
    if not coverage:
        coverage = {index: torch.ones(len(sequence)) for index, sequence in enumerate(sequences)}
    rng = random.Random(seed)
    fold_penalty = (folds.bincount()[folds] ** 0.5).tolist()
    order = sorted(coverage, key=lambda index: rng.random() * fold_penalty[index])
    return {
        sequences[index]: coverage[index] for index in order[: RESIDUE_TRAINING.sample_sequences]
    }


def _compute_coverage(alignments: Sequence[AlignedPair], sequences: list[str]) -> dict[int, Tensor]:
    aligned_positions: dict[int, list[Tensor]] = {}
    for pair in alignments:
        query_positions, target_positions = pair.positions
        aligned_positions.setdefault(pair.query_index, []).append(query_positions)
        aligned_positions.setdefault(pair.target_index, []).append(target_positions)
    return {
        index: torch.cat(positions).bincount(minlength=len(sequences[index])) / len(positions)
        for index, positions in aligned_positions.items()
    }


def fit_residue_model(hidden_states: Tensor, coverage: Tensor) -> ResidueModel:
    """Fit to `hidden_states`, (residues, layers x channels), and each residue's `coverage`."""
    is_core = coverage >= min(RESIDUE_TRAINING.core_coverage, float(coverage.median()))
    encoder = _fit_encoder(hidden_states[is_core])

    # The core probe is a ridge regression of the coverage on the standardized features.
    features = encoder([hidden_states])
    mean = features.mean(0)
    std = features.std(0).clamp(min=1e-3)
    features.sub_(mean).div_(std)
    penalty = RESIDUE_TRAINING.ridge_penalty * len(features) * torch.eye(features.shape[1])
    gram = features.T @ features + penalty
    weight = torch.linalg.solve(gram, features.T @ (coverage - coverage.mean())) / std
    return ResidueModel(encoder, weight, coverage.mean() - mean @ weight)


def _fit_encoder(hidden_states: Tensor) -> ResidueEncoder:
    pca = fit_pca(hidden_states)
    components = pca.components.float()
    stride = len(hidden_states) // RESIDUE_TRAINING.k_means_residues + 1
    projected = (hidden_states[::stride].float() - pca.mean) @ components
    codebook = _fit_spherical_k_means(normalize(projected))
    codebook /= (projected @ codebook.T).std(0)[:, None]
    codebook_bias = torch.full((CODEBOOK_SIZE,), -RESIDUE_TRAINING.activation_threshold)
    return ResidueEncoder(
        pca=PackedLinear(components.T.half(), -pca.mean @ components, torch.float32),
        codebook=PackedLinear(codebook.half(), codebook_bias, torch.float32),
    )


def _fit_spherical_k_means(directions: Tensor) -> Tensor:
    """Return CODEBOOK_SIZE unit centroids of the unit `directions`."""
    initial_rows = torch.randperm(len(directions))[torch.arange(CODEBOOK_SIZE) % len(directions)]
    centroids = directions[initial_rows]
    for _ in range(RESIDUE_TRAINING.k_means_iterations):
        nearest = (directions @ centroids.T).argmax(1)
        # The sum starts at a negligible multiple of the centroid, so an empty cluster keeps its own.
        centroids = normalize((centroids / 1000).index_add_(0, nearest, directions))
    return centroids
