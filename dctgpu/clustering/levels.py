"""The linkage score of two clusters, and its threshold at each level.

    linkage score = mean vector score + weight * sum of clipped sequence scores / (pairs + prior)

The mean is over all pairs of their members, and the sum over a sample of them. No term depends on
the size of the input. `python -m bench.clustering calibrate` shows how the thresholds were chosen.
"""

from dataclasses import dataclass
from typing import Literal

from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Floats, Ints

LevelName = Literal["family", "superfamily", "fold"]


@dataclass(frozen=True, kw_only=True)
class Level:
    threshold: float  # of the linkage score
    vector_threshold: float  # a mean vector score that needs no alignment
    sequence_weight: float  # for each bit
    max_sequence_bits: float  # so that a few close pairs do not decide for a whole cluster
    prior_pair_count: float  # discounts a small sample, whose mean is noisy

    @property
    def max_sequence_term(self) -> float:
        return self.sequence_weight * self.max_sequence_bits

    def clip_bits(self, bits: Ints) -> Floats:
        return bits.clip(0, self.max_sequence_bits).astype(float)

    def compute_sequence_terms(self, bit_sums: Floats, pair_counts: Ints) -> Floats:
        return self.sequence_weight * bit_sums / (pair_counts + self.prior_pair_count)


LEVELS: dict[LevelName, Level] = {
    "family": Level(
        threshold=1.8,
        vector_threshold=0.98,
        sequence_weight=0.05,
        max_sequence_bits=60,
        prior_pair_count=1,
    ),
    "superfamily": Level(
        threshold=0.9,
        vector_threshold=0.85,
        sequence_weight=0.2,
        max_sequence_bits=30,
        prior_pair_count=8,
    ),
    "fold": Level(
        threshold=0.5,
        vector_threshold=0.6,
        sequence_weight=0.04,
        max_sequence_bits=20,
        prior_pair_count=4,
    ),
}


def get_level(name: LevelName) -> Level:
    if name not in LEVELS:
        raise UsageError(f"level must be family, superfamily or fold, not {name!r}")
    return LEVELS[name]
