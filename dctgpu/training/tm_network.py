"""Fits the networks that predict a TM-score from two structure vectors and their sizes."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from dctgpu.core.mlp import MLP
from dctgpu.heads.tm_score import ENSEMBLE_SIZE, TM_CHANNELS, TmNetwork, TmScorePredictor
from dctgpu.training.optimization import optimize, scale_steps


@dataclass(frozen=True)
class TmTraining:
    hidden_widths: tuple[int, ...] = (64, 64)
    steps: int = 2500
    batch_size: int = 256
    learning_rate: float = 1e-2
    channel_noise: float = 1.2  # a standard deviation; the channels start with one of 1
    huber_beta: float = 0.05
    # Tables of alignments list mostly high scores, which are rare in a search.
    high_score_threshold: float = 0.6
    max_high_score_fraction: float = 0.2  # of the sampled pairs


TM_TRAINING = TmTraining()


@dataclass(frozen=True)
class TmPairs:
    """Pairs of training sequences, and their reference TM-scores. Each field is (pairs,)."""

    query_index: Tensor
    target_index: Tensor
    tm_score: Tensor

    @cached_property
    def _cumulative_weight(self) -> Tensor:
        is_high = self.tm_score >= TM_TRAINING.high_score_threshold
        high_count = int(is_high.count_nonzero())
        low_count = len(is_high) - high_count
        max_odds = TM_TRAINING.max_high_score_fraction / (1 - TM_TRAINING.max_high_score_fraction)
        high_weight = min(max_odds * max(low_count, 1) / max(high_count, 1), 1)
        return torch.where(is_high, high_weight, 1.0).double().cumsum(0)

    def sample_batch(self, count: int) -> "TmPairs":
        """Draw `count` pairs with replacement, with high scores downweighted."""
        weight = self._cumulative_weight
        rows = torch.searchsorted(weight, torch.rand(count).double() * weight[-1])
        return TmPairs(self.query_index[rows], self.target_index[rows], self.tm_score[rows])


def create_tm_network(vectors: Tensor) -> TmNetwork:
    """Return an untrained network, which projects to the principal axes of the unit `vectors`."""
    components = torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -TM_CHANNELS:]
    projection = components / (vectors @ components).std(0).clamp(min=0.01)
    mlp = MLP.from_widths(TmNetwork.INPUT_DIM, *TM_TRAINING.hidden_widths, 1)
    return TmNetwork(projection, mlp)


def predict_batch_scores(
    network: TmNetwork,
    batch: TmPairs,
    query_vectors: Tensor,
    target_vectors: Tensor,
    sizes: Tensor,
    channel_noise: float = 0,
) -> Tensor:
    """Return the TM-scores that `network` predicts for `batch`.

    The unit vectors have a row for each pair, and `sizes` has one for each sequence.
    `channel_noise` is the standard deviation of Gaussian noise on the projected vectors.
    """
    query_channels = query_vectors @ network.projection
    target_channels = target_vectors @ network.projection
    if channel_noise:
        query_channels = query_channels + channel_noise * torch.randn_like(query_channels)
        target_channels = target_channels + channel_noise * torch.randn_like(target_channels)
    dots = (query_vectors * target_vectors).sum(1)
    query_sizes = sizes[batch.query_index]
    target_sizes = sizes[batch.target_index]
    return network(query_channels, target_channels, dots, query_sizes, target_sizes)


def fit_tm_predictor(
    vectors: Tensor, sizes: Tensor, pairs: TmPairs, step_scale: float
) -> TmScorePredictor:
    """Fit the ensemble to `pairs`. The unit `vectors` and `sizes` have a row for each sequence."""

    def fit_network() -> TmNetwork:
        network = create_tm_network(vectors)

        def compute_loss() -> Tensor:
            batch = pairs.sample_batch(TM_TRAINING.batch_size)
            query_vectors = vectors[batch.query_index]
            target_vectors = vectors[batch.target_index]
            predicted = predict_batch_scores(
                network, batch, query_vectors, target_vectors, sizes, TM_TRAINING.channel_noise
            )
            return smooth_l1_loss(predicted, batch.tm_score, beta=TM_TRAINING.huber_beta)

        optimize(
            compute_loss,
            scale_steps(TM_TRAINING.steps, step_scale),
            {"params": network.parameters(), "lr": TM_TRAINING.learning_rate},
        )
        return network

    return TmScorePredictor([fit_network() for _ in range(ENSEMBLE_SIZE)])
