"""Predicts the TM-score of two segments from their structure vectors and their sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dctgpu.core.mlp import MLP
from dctgpu.core.weights import Tensors, add_prefix, select_by_prefix

TM_CHANNELS = 16  # the dimension that each network projects a vector to
ENSEMBLE_SIZE = 3


@dataclass(frozen=True)
class TmScoreParameters:
    """The fixed parameters that stored TM-score networks were trained with."""

    # Sizes are in residues, and enter as log(size / reference_size).
    reference_size: int = 150
    min_size: int = 20
    max_size: int = 800
    cosine_gain: float = 4
    channel_gain: float = 0.3
    # Training has no pairs above this cosine, so there the prediction moves to an identical pair's.
    blend_start_cosine: float = 0.85
    blend_exponent: int = 3


TM_SCORE = TmScoreParameters()


class TmFeatures(NamedTuple):
    """The ensemble's input for each segment, computed once however many pairs it is in."""

    channels: Tensor  # (segments, ENSEMBLE_SIZE x TM_CHANNELS)
    norm: Tensor  # (segments,) 1, up to int8 rounding
    size: Tensor  # (segments,) residue counts

    def take(self, rows: Tensor) -> "TmFeatures":
        """Return the features of the segments at the indices `rows`."""
        return TmFeatures(
            channels=self.channels.index_select(0, rows),
            norm=self.norm.index_select(0, rows),
            size=self.size.index_select(0, rows),
        )


class TmNetwork(nn.Module):
    """One member of the ensemble: a linear projection of each vector, then an MLP on the pair."""

    INPUT_DIM = 4 + 2 * TM_CHANNELS  # four scalars, and the channels' sum and product

    def __init__(self, projection: Tensor, mlp: MLP) -> None:
        """`projection` is (vector dim, TM_CHANNELS); `mlp` maps INPUT_DIM values to one logit."""
        super().__init__()
        self.projection = nn.Parameter(projection)
        self.mlp = mlp

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "TmNetwork":
        return cls(tensors["channels"], MLP.from_tensors(tensors)).requires_grad_(False)

    def to_tensors(self) -> Tensors:
        return {"channels": self.projection, **self.mlp.to_tensors()}

    def forward(
        self,
        query_channels: Tensor,
        target_channels: Tensor,
        dots: Tensor,
        query_sizes: Tensor,
        target_sizes: Tensor,
    ) -> Tensor:
        """Return each pair's TM-score. It is symmetric in the query and the target.

        The channels, (pairs, TM_CHANNELS), are unit vectors times `projection`. `dots`, (pairs,), are
        those vectors' dot products.
        """
        sizes = torch.stack([query_sizes, target_sizes]).float()
        log_sizes = sizes.clamp(TM_SCORE.min_size, TM_SCORE.max_size).log()
        shorter, longer = (log_sizes - math.log(TM_SCORE.reference_size)).aminmax(dim=0)
        columns = [
            torch.stack([TM_SCORE.cosine_gain * dots, shorter, longer, longer - shorter], 1),
            TM_SCORE.channel_gain * (query_channels + target_channels),
            TM_SCORE.channel_gain * query_channels * target_channels,
        ]
        return self.mlp(torch.cat(columns, 1))[:, 0].sigmoid()


class TmScorePredictor(nn.Module):
    """An ensemble of `TmNetwork`s that predicts the mean of TM-align's two scores."""

    def __init__(self, networks: Sequence[TmNetwork]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.projection = nn.Buffer(torch.cat([network.projection for network in networks], 1))

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "TmScorePredictor":
        prefixes = map(str, range(ENSEMBLE_SIZE))
        return cls([TmNetwork.from_tensors(select_by_prefix(tensors, key)) for key in prefixes])

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {}
        for index, network in enumerate(self.networks):
            assert isinstance(network, TmNetwork)
            tensors |= add_prefix(network.to_tensors(), str(index))
        return tensors

    def compute_features(self, vectors: Tensor, sizes: Tensor) -> TmFeatures:
        """`vectors` are structure vectors over VECTOR_NORM, and `sizes` are residue counts."""
        return TmFeatures(vectors @ self.projection, vectors.norm(dim=1), sizes)

    def forward(self, query: TmFeatures, target: TmFeatures, dots: Tensor) -> Tensor:
        """Return each pair's TM-score. All arguments have a row for each pair.

        `dots` are the dot products of the vectors that `compute_features` was given.
        """
        query_channels = query.channels.split(TM_CHANNELS, 1)
        target_channels = target.channels.split(TM_CHANNELS, 1)
        predictions = [
            network(query_channels[index], target_channels[index], dots, query.size, target.size)
            for index, network in enumerate(self.networks)
        ]
        max_score = compute_max_tm_scores(query.size, target.size)
        cosine = dots / (query.norm * target.norm).clamp(min=1e-8)
        return torch.stack(predictions).mean(0).lerp(max_score, compute_identity_weights(cosine))


def compute_identity_weights(cosine: Tensor) -> Tensor:
    """Return how far each prediction moves toward the score of a perfect superposition."""
    start = TM_SCORE.blend_start_cosine
    return ((cosine - start) / (1 - start)).clamp(0, 1) ** TM_SCORE.blend_exponent


def compute_max_tm_scores(query_sizes: Tensor, target_sizes: Tensor) -> Tensor:
    """Return the score of a perfect superposition, which only the two sizes limit."""
    return (1 + query_sizes.minimum(target_sizes) / query_sizes.maximum(target_sizes)) / 2
