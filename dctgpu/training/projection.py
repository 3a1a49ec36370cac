"""Fits the structure head's projection: PCA and LDA in closed form, then a Siamese network.

Trained freely, a projection this wide memorizes the folds of ten thousand domains. So it is initialized
from second moments alone, and training adds a correction under input noise and weight decay.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad, softplus

from dctgpu.heads.structure import POOLED_FREQUENCIES, STRUCTURE_DIM, StructureProjection
from dctgpu.training.examples import SegmentExamples
from dctgpu.training.optimization import optimize, scale_steps
from dctgpu.training.residues import CODEBOOK_SIZE
from dctgpu.training.tm_network import (
    TM_TRAINING,
    TmPairs,
    create_tm_network,
    predict_batch_scores,
)
from dctgpu.training.views import ViewExamples

# For each DCT frequency, the principal components kept of the residue encoder's two kinds of
# feature: its PCA, and its codebook.
BLOCK_COMPONENT_COUNTS = ((300, 400), (160, 200), (100, 130), (64, 80))
MASKED_LOGIT = -1e4


@dataclass(frozen=True)
class ProjectionTraining:
    # The closed-form initialization.
    frequency_weights: tuple[float, ...] = (1.0, 0.6, 0.5, 0.4)
    covariance_shrinkage: float = 2.0  # times the mean within-group variance
    discriminant_count: int = 1024  # the Siamese network's input dimension
    # An anchor's sampling weight is a product of powers of its groups' sizes, plus a floor.
    superfamily_size_exponent: float = -0.5
    fold_size_exponent: float = -0.15
    min_sampling_weight: float = 0.03
    # The Siamese network. The counts are for each step.
    steps: int = 200
    anchor_count: int = 512
    decoy_count: int = 128
    tm_pair_count: int = 256
    input_noise: float = 0.5  # a standard deviation
    temperature: float = 0.07
    tm_loss_weight: float = 40.0
    learning_rate: float = 4e-4
    weight_decay: float = 1.0


PROJECTION_TRAINING = ProjectionTraining()


def fit_projection(
    examples: SegmentExamples,
    views: Sequence[ViewExamples],
    decoys: SegmentExamples,
    folds: Tensor,
    superfamilies: Tensor,
    pairs: TmPairs,
    step_scale: float,
) -> StructureProjection:
    """Fit a projection that ranks pairs of one fold first, and whose vectors predict TM-scores.

    It is fitted to the whole chains of `examples`. `folds` and `superfamilies` hold a group index
    for each of those, and `pairs` and `views` index them too.
    """
    features = examples.features[examples.chain_rows].float()
    mean = features.mean(0)
    features -= mean
    basis = _fit_blockwise_pca(features)
    basis = basis @ _fit_lda(features @ basis, folds, superfamilies)
    basis *= STRUCTURE_DIM**0.5 / (features @ basis[:, :STRUCTURE_DIM]).norm(dim=1).mean()
    inputs = [features @ basis, *((view.features.float() - mean) @ basis for view in views)]
    domain_index = torch.cat([torch.arange(len(features)), *(view.domain_index for view in views)])
    siamese_weight = _fit_siamese_network(
        inputs=torch.cat(inputs),
        sizes=examples.size[examples.chain_rows],
        decoy_inputs=(decoys.features.float() - mean) @ basis,
        sampler=_PositiveSampler(folds[domain_index], superfamilies[domain_index]),
        pairs=pairs,
        steps=scale_steps(PROJECTION_TRAINING.steps, step_scale),
    )
    # A random rotation gives all dimensions the same range, which suits int8.
    rotation = torch.linalg.qr(torch.randn(STRUCTURE_DIM, STRUCTURE_DIM)).Q
    return StructureProjection.from_matrix(basis @ (siamese_weight @ rotation), mean)


def _fit_blockwise_pca(features: Tensor) -> Tensor:
    """Return a block-diagonal basis, with a PCA for each frequency and each kind of feature."""
    blocks = []
    for frequency, coefficients in enumerate(features.chunk(POOLED_FREQUENCIES, 1)):
        weight = PROJECTION_TRAINING.frequency_weights[frequency]
        feature_blocks = coefficients.tensor_split([-CODEBOOK_SIZE], 1)
        for block, component_count in zip(
            feature_blocks, BLOCK_COMPONENT_COUNTS[frequency], strict=True
        ):
            scale = block.std(0).clamp(min=1e-6) * block.shape[1] ** 0.5
            standardized = block / scale
            eigenvectors = torch.linalg.eigh(standardized.T @ standardized).eigenvectors
            blocks.append(eigenvectors[:, -component_count:] * weight / scale[:, None])
    return torch.block_diag(*blocks)


def _fit_lda(x: Tensor, folds: Tensor, superfamilies: Tensor) -> Tensor:
    """Return the axes of a regularized linear discriminant analysis of `x`, best first.

    It whitens the within-group covariance, then sorts the axes by the remaining variance. In both
    steps a row's weight is its group's size to the power -0.5, so that no large group dominates.
    """
    within = _compute_within_covariance(x, folds) + _compute_within_covariance(x, superfamilies)
    mean_variance = within.diagonal().mean().clamp(min=1e-3)
    within += PROJECTION_TRAINING.covariance_shrinkage * mean_variance * torch.eye(len(within))
    whitening = torch.linalg.inv(torch.linalg.cholesky(within)).T
    root_weight = folds.bincount()[folds, None] ** -0.25
    whitened = x @ whitening * root_weight
    eigenvectors = torch.linalg.eigh(whitened.T @ whitened).eigenvectors.flip(1)
    return whitening @ eigenvectors[:, : PROJECTION_TRAINING.discriminant_count]


def _compute_within_covariance(x: Tensor, group_index: Tensor) -> Tensor:
    group_sizes = group_index.bincount().clamp(min=1).float()
    group_sums = x.new_zeros(len(group_sizes), x.shape[1]).index_add_(0, group_index, x)
    residual = x - (group_sums / group_sizes[:, None])[group_index]
    weight = group_sizes[group_index, None] ** -0.5
    degrees_of_freedom = (weight * (1 - weight**2)).sum().clamp(min=1)
    return (residual * weight).T @ residual / degrees_of_freedom


class _PositiveSampler:
    """Draws anchor sequences, and for each a positive: a random sequence of the same fold."""

    def __init__(self, folds: Tensor, superfamilies: Tensor) -> None:
        settings = PROJECTION_TRAINING
        self.folds = folds
        self.fold_size = folds.bincount()[folds]
        self.order_by_fold = folds.argsort(stable=True)
        self.fold_start = torch.searchsorted(folds[self.order_by_fold], folds)
        superfamily_size = superfamilies.bincount()[superfamilies]
        weight = superfamily_size**settings.superfamily_size_exponent
        weight *= self.fold_size**settings.fold_size_exponent
        self.sampling_weight = weight.where(self.fold_size > 1, 0) + settings.min_sampling_weight

    def sample_indices(self, anchor_count: int) -> Tensor:
        """Return the distinct indices of `anchor_count` anchors and their positives."""
        anchors = torch.multinomial(self.sampling_weight, anchor_count, replacement=True)
        index_in_fold = (torch.rand(anchor_count) * self.fold_size[anchors]).long()
        positives = self.order_by_fold[self.fold_start[anchors] + index_in_fold]
        return torch.cat([anchors, positives]).unique()


def _fit_siamese_network(
    inputs: Tensor,
    sizes: Tensor,
    decoy_inputs: Tensor,
    sampler: _PositiveSampler,
    pairs: TmPairs,
    steps: int,
) -> Tensor:
    """Return a (input dim, STRUCTURE_DIM) matrix: the truncated identity plus a learned correction."""
    settings = PROJECTION_TRAINING
    identity = torch.eye(inputs.shape[1], STRUCTURE_DIM)
    correction = torch.zeros_like(identity, requires_grad=True)
    tm_network = create_tm_network(normalize(inputs @ identity))  # only for the auxiliary loss

    def project_with_noise(x: Tensor) -> Tensor:
        return normalize((x + settings.input_noise * torch.randn_like(x)) @ (identity + correction))

    def compute_loss() -> Tensor:
        rows = sampler.sample_indices(settings.anchor_count)
        decoy_rows = torch.randint(len(decoy_inputs), (settings.decoy_count,))
        vectors = project_with_noise(torch.cat([inputs[rows], decoy_inputs[decoy_rows]]))
        contrastive_loss = _compute_contrastive_loss(vectors, sampler.folds[rows])

        batch = pairs.sample_batch(settings.tm_pair_count)
        query_vectors = project_with_noise(inputs[batch.query_index])
        target_vectors = project_with_noise(inputs[batch.target_index])
        predicted = predict_batch_scores(tm_network, batch, query_vectors, target_vectors, sizes)
        return (
            contrastive_loss + settings.tm_loss_weight * (predicted - batch.tm_score).abs().mean()
        )

    optimize(
        compute_loss,
        steps,
        {
            "params": [correction],
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
        },
        {"params": tm_network.parameters(), "lr": TM_TRAINING.learning_rate},
    )
    return identity + correction


def _compute_contrastive_loss(vectors: Tensor, folds: Tensor) -> Tensor:
    """Return the InfoNCE loss of each pair of one fold against the first one's negatives.

    The unit `vectors` have a row for each of `folds`, followed by the decoys' rows.
    """
    logits = vectors[: len(folds)] @ vectors.T / PROJECTION_TRAINING.temperature
    is_same_fold = pad(folds[:, None] == folds, (0, len(vectors) - len(folds)))
    negative_logits = logits.masked_fill(is_same_fold, MASKED_LOGIT).logsumexp(1, keepdim=True)
    positives = is_same_fold.float().fill_diagonal_(0)
    pair_losses = softplus(negative_logits - logits) * positives
    return (pair_losses.sum(1) / positives.sum(1).clamp(min=1)).mean()
