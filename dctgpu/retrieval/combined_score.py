"""How a pair's Smith-Waterman score and its vector score give one score and one p-value.

For proteins of m and n residues, with S the optimal local score and S' that of the reversed query:

    null bits      = null_slope * log2(m * n) + null_intercept
    X              = max(S - null bits, 0)
    R              = max(S' - null bits, 0), or 0 where X is 0
    sequence score = X - R - reversal_margin * sqrt(R)
    score          = vector score + rank_weight * max(sequence score - rank_threshold, 0)

and, with V = -log2(the vectors' p-value * Bonferroni factors):

    joint bits     = V + sequence score
    vector bits    = min(V - bias_weight * the lower score bias, max_vector_bits) + vector_offset
    statistic      = max(joint bits, vector bits), or joint bits where R > max_reversed_bits

Reversal keeps composition and periodicity but not homology, so R is what those alone would score.
The sequence score of very remote homologs is only noise, so `vector bits` leaves it out. V is too high
where both segments are short, disordered or repetitive, which is where both have a score bias.
The `null_` fields below are the bundled head's. Another head's file can store its own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dctgpu.alignment.local import LocalScoring
from dctgpu.core.weights import Tensors, Weights, select_by_prefix
from dctgpu.heads.head_file import COMBINED_SCORE_PREFIX
from dctgpu.heads.null_model import NullDistribution

# The p-values at which `null_quantiles` are given. The last segment is extrapolated.
QUANTILE_P_VALUES = (1, 0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-7, 1e-10)


class VectorEvidence(NamedTuple):
    """What the matched segments of each pair contribute to its statistic."""

    bits: Tensor  # V
    min_score_bias: Tensor  # the lower of the two, in units of cosine


@dataclass(frozen=True, kw_only=True)
class CombinedScore:
    """All values are in bits, except two weights that convert between bits and units of cosine."""

    scoring: LocalScoring
    null_slope: float
    null_intercept: float
    null_quantiles: tuple[float, ...]  # of the statistic
    reversal_margin: float = 3
    rank_threshold: float = 10  # below it, a sequence score ranks remote homologs worse
    rank_weight: float = 0.02
    bias_weight: float = 100
    max_vector_bits: float = 16  # the vectors alone have a heavy tail beyond this
    vector_offset: float = 6
    # Above this a pair shares a periodic pattern, such as a coiled coil, which vectors match too.
    max_reversed_bits: float = 20

    def load_null_fit(self, tensors: Tensors) -> "CombinedScore":
        """Return a copy with the `null_` fields in `tensors`, which are from `export_null_fit`."""
        slope, intercept = tensors["line"].tolist()
        quantiles = tuple(tensors["quantiles"].tolist())
        return replace(self, null_slope=slope, null_intercept=intercept, null_quantiles=quantiles)

    def export_null_fit(self) -> Tensors:
        return {
            "line": torch.tensor([self.null_slope, self.null_intercept], dtype=torch.float64),
            "quantiles": torch.tensor(self.null_quantiles, dtype=torch.float64),
        }

    def compute_null_bits(self, cell_counts: Tensor) -> Tensor:
        return self.null_slope * cell_counts.double().log2() + self.null_intercept

    def compute_reversal_penalty(self, reversed_bits: Tensor) -> Tensor:
        return reversed_bits + self.reversal_margin * reversed_bits.sqrt()

    def compute_scores(self, vector_score: Tensor, sequence_score: Tensor) -> Tensor:
        return vector_score + self.rank_weight * (sequence_score - self.rank_threshold).relu_()

    def compute_statistics(
        self, evidence: VectorEvidence, sequence_score: Tensor, reversed_bits: Tensor
    ) -> Tensor:
        vector_bits = evidence.bits - self.bias_weight * evidence.min_score_bias
        vector_bits = vector_bits.clamp_(max=self.max_vector_bits) + self.vector_offset
        vector_bits.masked_fill_(reversed_bits > self.max_reversed_bits, -torch.inf)
        return torch.maximum(evidence.bits + sequence_score, vector_bits)

    def compute_log_p_values(self, statistic: Tensor) -> Tensor:
        """Return natural logarithms. `statistic` is from `compute_statistics`."""
        knots = statistic.new_tensor(self.null_quantiles)
        log_p_values = torch.log(statistic.new_tensor(QUANTILE_P_VALUES))
        return NullDistribution(knots, log_p_values)(statistic)


# The null fits are for the heads that store none.
PROFILE_SCORE = CombinedScore(
    scoring=LocalScoring(blosum_weight=0.35, profile_weight=0.4, gap_open=6, gap_extend=0.5),
    null_slope=1.2,
    null_intercept=-4.82,
    null_quantiles=(-260.1, 6, 8.8, 12.4, 16.7, 21.2, 31.3, 45.5),
)
BLOSUM_SCORE = CombinedScore(
    scoring=LocalScoring(blosum_weight=0.5, profile_weight=0, gap_open=5.5, gap_extend=0.5),
    null_slope=1.26,
    null_intercept=-5.43,
    null_quantiles=(-288.6, 6, 8.8, 12.5, 16.8, 21.4, 32.1, 46.6),
)


def get_null_fit_prefix(has_profile_codes: bool) -> str:
    return f"{COMBINED_SCORE_PREFIX}.{'profile' if has_profile_codes else 'blosum'}"


def load_combined_score(head: Weights | None, has_profile_codes: bool) -> CombinedScore:
    """Return the parameters, with the null fit that `head` stores, if any."""
    parameters = PROFILE_SCORE if has_profile_codes else BLOSUM_SCORE
    tensors = select_by_prefix(head.tensors, get_null_fit_prefix(has_profile_codes)) if head else {}
    return parameters.load_null_fit(tensors) if tensors else parameters
