"""Fits the score bias and the null distribution to negative pairs, which are known to be unrelated.

Those are labeled domains of different classes, and decoys with anything.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import dropout, softplus

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.mlp import MLP
from dctgpu.heads.fingerprint import MAX_L1_DISTANCE
from dctgpu.heads.null_model import (
    NullDistribution,
    NullModel,
    ScoreBiasNetwork,
    compute_test_statistic,
)
from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.scan import Metric, Vectors
from dctgpu.training.optimization import optimize, scale_steps

# A label is a class index from 0 up, or one of these.
NO_LABEL = -1
DECOY_LABEL = -2

HELD_OUT_FRACTION = 0.4  # of the sequences: they fit the distribution, and the rest the score bias
MAX_CALIBRATION_SEGMENTS = 14_000  # in each of the two sets, whose similarity matrix is in memory


@dataclass(frozen=True)
class ScoreBiasTraining:
    hidden_width: int = 128
    steps: int = 700
    batch_size: int = 1024  # segments; the loss is over their pairs
    learning_rate: float = 5e-3
    weight_decay: float = 0.1
    input_dropout: float = 0.2
    output_divisor: float = 10  # of the MLP's output in training; folded into its last layer after
    # Similarities are shifted by this quantile of those among the first segments.
    baseline_quantile: float = 0.98
    baseline_segments: int = 1000
    exceedance: float = 4e-4  # the bias equalizes the score that this fraction of pairs exceeds
    hinge_width: float = 0.01  # of the softplus that smooths the quantile loss
    zero_bias_fraction: float = 0.7  # of the labeled segments
    bias_gain: float = 1.25  # decoys have the wider tail, so they get more than equalizes them


@dataclass(frozen=True)
class NullDistributionFit:
    knot_count: int = 8  # evenly spaced in the log p-value, from the median on
    min_tail_pairs: int = 30  # beyond the last knot
    min_inverse_p_value: int = 100  # of the last knot, even if fewer pairs lie beyond it
    tie_spacing: float = 1e-4  # keeps the knots strictly increasing
    slope_intervals: int = 3  # the last ones, whose mean slope the tail is extrapolated with


SCORE_BIAS_TRAINING = ScoreBiasTraining()
NULL_DISTRIBUTION_FIT = NullDistributionFit()


@dataclass(frozen=True)
class VectorKind:
    """For these vectors, similarity = `similarity_offset` - distance / `distance_scale`."""

    metric: Metric
    distance_scale: int
    similarity_offset: int
    p_value_factor: float  # a safety margin on every p-value


STRUCTURE_VECTORS = VectorKind("dot", COSINE_SCALE, similarity_offset=0, p_value_factor=1)
# On new decoys, the far tail of fingerprints is heavier than on those that it was fitted to.
FINGERPRINT_VECTORS = VectorKind("l1", MAX_L1_DISTANCE, similarity_offset=1, p_value_factor=8)


@dataclass(frozen=True)
class CalibrationSet:
    """A row for each segment."""

    vectors: Tensor  # int8
    sizes: Tensor  # in residues
    labels: Tensor
    sequence_index: Tensor  # ascending

    def select_sequences(self, indices: Tensor) -> "CalibrationSet":
        """Return the segments of as many of the first `indices` as MAX_CALIBRATION_SEGMENTS allows."""
        segment_totals = self.sequence_index.bincount()[indices].cumsum(0)
        mask = torch.isin(self.sequence_index, indices[segment_totals <= MAX_CALIBRATION_SEGMENTS])
        return CalibrationSet(
            self.vectors[mask], self.sizes[mask], self.labels[mask], self.sequence_index[mask]
        )


def fit_null_model(segments: CalibrationSet, kind: VectorKind, step_scale: float) -> NullModel:
    """Fit the score bias to some of the `segments`' sequences, and the distribution to the others."""
    order = torch.randperm(int(segments.sequence_index[-1]) + 1)
    held_out_count = int(HELD_OUT_FRACTION * len(order))
    held_out = segments.select_sequences(order[:held_out_count])
    network = _fit_score_bias(segments.select_sequences(order[held_out_count:]), kind, step_scale)
    score_bias = network(held_out.vectors, held_out.sizes)
    statistics = compute_test_statistic(
        _compute_similarities(held_out.vectors, kind), score_bias[:, None] + score_bias
    )
    distribution = fit_null_distribution(held_out.labels, statistics, kind.p_value_factor)
    return NullModel(network, distribution)


def find_negative_pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return masks of the pairs of different classes, and of a decoy with a real sequence.

    Each is (segments, segments), and has a pair in one order only.
    """
    return _find_different_classes(labels).triu(), (labels[:, None] == DECOY_LABEL) & (
        labels != DECOY_LABEL
    )


def fit_null_distribution(
    labels: Tensor, statistics: Tensor, p_value_factor: float = 1
) -> NullDistribution:
    """Fit to the upper quantiles of whichever kind of negative pair has the higher ones.

    `labels` is (segments,), and `statistics` is (segments, segments). Every p-value is multiplied by
    `p_value_factor`.
    """
    settings = NULL_DISTRIBUTION_FIT
    masks = [mask for mask in find_negative_pairs(labels) if mask.any()]
    strata = [statistics[mask].sort(descending=True).values for mask in masks]
    pair_count = min(map(len, strata))
    inverse_p_value = max(pair_count / settings.min_tail_pairs, settings.min_inverse_p_value)
    log_p_values = -torch.linspace(math.log(2), math.log(inverse_p_value), settings.knot_count)
    quantiles = [values[(log_p_values.exp() * len(values)).long()] for values in strata]
    knots = torch.stack(quantiles).amax(0) + settings.tie_spacing * torch.arange(
        settings.knot_count
    )
    return NullDistribution(
        _append_extrapolated_knot(knots),
        _append_extrapolated_knot(log_p_values) + math.log(p_value_factor),
    )


def _append_extrapolated_knot(values: Tensor) -> Tensor:
    previous = values[-1 - NULL_DISTRIBUTION_FIT.slope_intervals]
    return torch.cat([values, 2 * values[-1:] - previous])


def _find_different_classes(labels: Tensor) -> Tensor:
    has_class = labels >= 0
    return (labels[:, None] != labels) & has_class[:, None] & has_class


def _compute_similarities(values: Tensor, kind: VectorKind) -> Tensor:
    """Return the (segments, segments) similarities of the int8 vectors `values`."""
    count = len(values)
    vectors = Vectors(values, torch.zeros(count, dtype=torch.int32))
    row_ranges = torch.arange(count)[:, None] + torch.tensor([0, 1])
    distances = torch.empty(count, count)
    for row, query_range in enumerate(row_ranges):
        ranges = torch.cat([query_range.expand(count, 2), row_ranges], 1)
        _, _, row_distances = best_pairs(vectors, vectors, ranges, kind.metric).T
        distances[row] = row_distances
    return distances.div_(-kind.distance_scale).add_(kind.similarity_offset)


def _fit_score_bias(
    segments: CalibrationSet, kind: VectorKind, step_scale: float
) -> ScoreBiasNetwork:
    """Quantile regression of each negative pair's similarity on the sum of its two score biases."""
    settings = SCORE_BIAS_TRAINING
    similarities = _compute_similarities(segments.vectors, kind)
    baseline = similarities[: settings.baseline_segments, : settings.baseline_segments]
    similarities -= baseline.flatten().quantile(settings.baseline_quantile)
    input_width = segments.vectors.shape[1] + ScoreBiasNetwork.SIZE_FEATURE_COUNT
    mlp = MLP.from_widths(input_width, settings.hidden_width, 1)
    network = ScoreBiasNetwork(segments.vectors.float().mean(0), mlp)
    features = network.compute_features(segments.vectors, segments.sizes)

    def compute_loss() -> Tensor:
        rows = torch.randperm(len(features))[: settings.batch_size].sort().values
        labels = segments.labels[rows]
        sequence_index = segments.sequence_index[rows]
        has_decoy = (labels[:, None] == DECOY_LABEL) | (labels == DECOY_LABEL)
        is_decoy_pair = has_decoy & (sequence_index[:, None] != sequence_index)
        is_negative = _find_different_classes(labels) | is_decoy_pair
        inputs = dropout(features[rows], settings.input_dropout)
        score_bias = mlp(inputs)[:, 0] / settings.output_divisor
        pair_bias = score_bias[:, None] + score_bias
        residual = similarities[rows][:, rows] - pair_bias
        excess = settings.hinge_width * softplus(residual / settings.hinge_width)
        return (excess / settings.exceedance + pair_bias).where(is_negative, 0).mean()

    optimize(
        compute_loss,
        scale_steps(settings.steps, step_scale),
        {
            "params": mlp.parameters(),
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
        },
    )
    mlp.shift_output(-mlp(features[segments.labels >= 0]).quantile(settings.zero_bias_fraction))
    mlp.scale_output(settings.bias_gain / settings.output_divisor)
    return network
