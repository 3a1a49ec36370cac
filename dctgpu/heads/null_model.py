"""The null model: the p-values and E-values of scores between unrelated segments.

Short, disordered and repetitive segments resemble each other without being related. A vector's
score bias is subtracted from its similarities, so that one null distribution fits all vectors:

    statistic = log(1 - query bias - target bias) - log(1 - similarity)
    p-value   = P(an unrelated pair has at least this statistic)
    E-value   = protein count x min(1, p-value x Bonferroni factors)
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.mlp import MLP
from dctgpu.core.weights import Tensors


@dataclass(frozen=True)
class NullModelParameters:
    """The fixed parameters that stored null models were trained with."""

    # The score bias's features. Sizes are in residues, and enter as log(size / reference_size).
    reference_size: int = 100
    max_size: int = 1000
    size_gain: float = 4
    direction_gain: float = 0.5
    # Floors that keep the test statistic's two logarithms finite.
    min_bias_complement: float = 0.05
    min_similarity_complement: float = 0.002


NULL_MODEL = NullModelParameters()


class ScoreBiasNetwork(nn.Module):
    """Predicts a vector's score bias from its direction and its segment's size."""

    SIZE_FEATURE_COUNT = 2

    def __init__(self, mean: Tensor, mlp: MLP) -> None:
        """`mean` is the mean training vector; `mlp` maps `compute_features` to one value."""
        super().__init__()
        self.mean = nn.Buffer(mean)
        self.mlp = mlp

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "ScoreBiasNetwork":
        return cls(tensors["centre"], MLP.from_tensors(tensors))

    def to_tensors(self) -> Tensors:
        return {"centre": self.mean, **self.mlp.to_tensors()}

    def compute_features(self, vectors: Tensor, sizes: Tensor) -> Tensor:
        """Return the MLP's input, (segments, dim + SIZE_FEATURE_COUNT)."""
        direction = normalize(vectors.float() - self.mean) * math.sqrt(vectors.shape[1])
        sizes = sizes.float().clamp(max=NULL_MODEL.max_size)[:, None]
        log_size = sizes.log() - math.log(NULL_MODEL.reference_size)
        short_segment_term = log_size.clamp(max=0) ** 2
        columns = [
            NULL_MODEL.direction_gain * direction,
            NULL_MODEL.size_gain * log_size,
            NULL_MODEL.size_gain * short_segment_term,
        ]
        return torch.cat(columns, 1)

    def forward(self, vectors: Tensor, sizes: Tensor) -> Tensor:
        """Return (segments,) in units of similarity; 0 for a typical folded domain.

        `vectors` is (segments, dim) int8, and `sizes` is (segments,) residue counts.
        """
        return self.mlp(self.compute_features(vectors, sizes))[:, 0].clamp(min=0)


class NullDistribution(nn.Module):
    """The log survival function of a statistic: linear between knots, and extrapolated beyond."""

    def __init__(self, knots: Tensor, log_p_values: Tensor) -> None:
        """`knots` are strictly increasing statistics, and `log_p_values` the values at them."""
        super().__init__()
        self.knots = nn.Buffer(knots)
        self.log_p_values = nn.Buffer(log_p_values)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "NullDistribution":
        return cls(tensors["knots"], tensors["log_chance"])

    def to_tensors(self) -> Tensors:
        return {"knots": self.knots, "log_chance": self.log_p_values}

    def forward(self, statistic: Tensor) -> Tensor:
        """Return the natural log of each `statistic`'s p-value, as float64."""
        knots = self.knots.double()
        log_p_values = self.log_p_values.double()
        right = torch.searchsorted(knots, statistic).clamp(1, len(knots) - 1)
        slope = (log_p_values[right] - log_p_values[right - 1]) / (knots[right] - knots[right - 1])
        return (log_p_values[right] + slope * (statistic - knots[right])).clamp(max=0)


class NullModel(nn.Module):
    """The score bias and the null distribution of one kind of vector."""

    def __init__(self, score_bias: ScoreBiasNetwork, distribution: NullDistribution) -> None:
        super().__init__()
        self.score_bias = score_bias
        self.distribution = distribution

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "NullModel":
        return cls(ScoreBiasNetwork.from_tensors(tensors), NullDistribution.from_tensors(tensors))

    def to_tensors(self) -> Tensors:
        return self.score_bias.to_tensors() | self.distribution.to_tensors()

    def forward(self, similarity: Tensor, pair_bias: Tensor) -> Tensor:
        """Return each pair's log p-value. The arguments are those of `compute_test_statistic`."""
        return self.distribution(compute_test_statistic(similarity, pair_bias))


def compute_test_statistic(similarity: Tensor, pair_bias: Tensor) -> Tensor:
    """Return a statistic that diverges toward identity, where the null distribution must end.

    `similarity` is uncorrected, and 1 for equal vectors. `pair_bias` is the two score biases' sum.
    """
    bias_term = (1 - pair_bias).clamp(min=NULL_MODEL.min_bias_complement).log()
    return bias_term - (1 - similarity).clamp(min=NULL_MODEL.min_similarity_complement).log()


def compute_evalues(log_p_values: Tensor, protein_count: int) -> Tensor:
    """Return how many of `protein_count` unrelated proteins should score as high as each hit."""
    return protein_count * log_p_values.exp().clamp_(max=1)


def quantize_score_bias(score_bias: Tensor) -> Tensor:
    """Convert from units of cosine to the int32 that a database stores, in COSINE_SCALE."""
    return (score_bias * COSINE_SCALE).round().int()


def compute_all_pair_scores(vectors: Tensor, score_bias: Tensor) -> Tensor:
    """Return the bias-corrected cosines `v[i] . v[j] - bias[i] - bias[j]`, times COSINE_SCALE.

    `vectors` is (..., count, dim) and `score_bias` is (..., count), both as a database stores them.
    The result, (..., count, count), is float32. It holds these integers exactly on every device.
    """
    vectors = vectors.float()
    return (vectors @ vectors.mT).sub_(score_bias[..., None, :]).sub_(score_bias[..., :, None])
