"""Fits the ensemble of residue networks of a domain model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, mse_loss

from dctgpu.segmentation.contact_batch import CONTACT_FEATURE_COUNT
from dctgpu.segmentation.residue_network import PATCH_LENGTH, PatchGraph, ResidueNetwork, Signal
from dctgpu.training.domain_examples import DomainExamples, concatenate_examples
from dctgpu.training.optimization import optimize, scale_steps

LOSS_WEIGHTS = {
    Signal.BOUNDARY: 4,
    Signal.DISORDER: 1,
    Signal.DOMAIN_SIZE: 0.2,
    Signal.INTERFACE: 1,
}


@dataclass(frozen=True)
class NetworkTraining:
    steps: int
    # Of the source features, with one mask for a whole protein. Hidden states need it, or the
    # network memorizes the boundaries of each family.
    source_dropout: float
    batch_size: int = 12  # proteins
    mixed_weight: float = 4.0  # in the sampling, of a protein with several labels; another has 1
    learning_rate: float = 6e-3
    weight_decay: float = 0.1


def fit_networks(
    splits: Sequence[Sequence[DomainExamples]],
    feature_mean: Tensor,
    feature_std: Tensor,
    settings: NetworkTraining,
    step_scale: float,
) -> list[ResidueNetwork]:
    """Return for each of `splits` a network that is trained on all the others."""
    networks = [ResidueNetwork(len(feature_mean)) for _ in splits]
    sampling_weights = [
        torch.tensor(
            [settings.mixed_weight if protein.labels.diff().any() else 1.0 for protein in split]
        )
        for split in splits
    ]
    loss_weights = torch.tensor([LOSS_WEIGHTS[signal] for signal in Signal])

    def compute_loss() -> Tensor:
        split_index = int(torch.randint(len(splits), ()))
        indices = sampling_weights[split_index].multinomial(settings.batch_size, replacement=True)
        examples = concatenate_examples([splits[split_index][index] for index in indices.tolist()])
        batch = examples.batch
        masks = dropout(torch.ones(settings.batch_size, len(feature_mean)), settings.source_dropout)
        masks[:, -CONTACT_FEATURE_COUNT:] = 1
        scales = (masks / feature_std).index_select(0, batch.protein_index)
        features = batch.features.sub_(feature_mean).mul_(scales)
        patches = PatchGraph.from_batch(batch, phase=int(torch.randint(PATCH_LENGTH, ())))
        losses = [
            compute_signal_losses(network(features, patches), examples.targets) @ loss_weights
            for index, network in enumerate(networks)
            if index != split_index
        ]
        return torch.stack(losses).sum()

    optimize(
        compute_loss,
        scale_steps(settings.steps, step_scale),
        {
            "params": [parameter for network in networks for parameter in network.parameters()],
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
        },
    )
    return networks


def compute_signal_losses(signals: Tensor, targets: Tensor) -> Tensor:
    """Return the mean loss of each signal. A target of NaN has a loss of 0."""
    is_known = ~targets.isnan()
    targets = targets.nan_to_num()
    losses = torch.where(
        torch.arange(len(Signal)) == Signal.DOMAIN_SIZE,
        mse_loss(signals, targets, reduction="none"),
        binary_cross_entropy_with_logits(signals, targets, reduction="none"),
    )
    return (losses * is_known).mean(0)
