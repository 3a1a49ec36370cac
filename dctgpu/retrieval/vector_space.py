"""The two vector spaces that a search can rank in, and how their distances become scores."""

import logging
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.heads.fingerprint import MAX_L1_DISTANCE
from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.scan import Metric, Vectors
from dctgpu.retrieval.device_proteins import DeviceProteins, SegmentSelection
from dctgpu.retrieval.top_k import GroupedVectors, create_unbiased_vectors

log = logging.getLogger(__name__)

Rank = Literal["structure", "dct"]


@dataclass(frozen=True)
class DomainCountPenalty:
    """What one of a protein's n RecCut domains loses from its cosine: base + log_weight * ln(n).

    Each domain is one more opportunity for a false match. A whole chain has no penalty.
    """

    base: float
    log_weight: float

    def compute_penalties(self, domain_counts: Tensor) -> Tensor:
        """`domain_counts` holds each segment's n, or 0 for a whole chain."""
        counts = domain_counts.double()
        return torch.where(counts > 0, self.base + self.log_weight * counts.log(), 0)


DOMAIN_COUNT_PENALTY = DomainCountPenalty(base=0.08, log_weight=0.02)


@dataclass(frozen=True)
class VectorSpace:
    """A kind of stored vector with its integer distance; a lower distance is a better match.

    `l1` is the L1 distance. `dot` is both vectors' biases minus their dot product, in units of
    1 / COSINE_SCALE.
    """

    name: str  # also the name of the vectors' array
    metric: Metric
    array_names: tuple[str, ...]  # the stored arrays that `get_vectors` reads

    def get_vectors(self, proteins: DeviceProteins) -> Vectors:
        """A structure vector's bias is its score bias plus the domain count penalty."""
        values = proteins.arrays[self.name]
        if self.name != "structure":
            return create_unbiased_vectors(values)
        penalties = DOMAIN_COUNT_PENALTY.compute_penalties(proteins.domain_counts)
        return Vectors(values, proteins.arrays[SCORE_BIAS_ARRAY] + (COSINE_SCALE * penalties).int())

    def group_vectors(self, proteins: DeviceProteins) -> GroupedVectors:
        offsets = proteins.offsets.cpu().numpy()
        return GroupedVectors(self.get_vectors(proteins), offsets, proteins.protein_index)

    def compute_scores(self, distance: Tensor) -> Tensor:
        """Convert distances to float64 scores, of which 1 is a perfect match."""
        if self.metric == "l1":
            return (1 - distance.double() / MAX_L1_DISTANCE).clamp_(min=0)
        return distance.neg().double() / COSINE_SCALE


DCT = VectorSpace("dct", "l1", ("dct",))
STRUCTURE = VectorSpace("structure", "dot", ("structure", SCORE_BIAS_ARRAY))


def compute_dot_products(query: SegmentSelection, target: SegmentSelection) -> Tensor:
    """Return the cosines of the structure vectors, row by row, up to their rounding to int8."""
    query_vectors = create_unbiased_vectors(query.proteins.arrays["structure"])
    target_vectors = create_unbiased_vectors(target.proteins.arrays["structure"])
    ranges = torch.stack([query.rows, query.rows + 1, target.rows, target.rows + 1], 1)
    _, _, distance = best_pairs(query_vectors, target_vectors, ranges, "dot").unbind(1)
    return STRUCTURE.compute_scores(distance)


def choose_vector_space(rank: Rank | None, fallback_reason: str | None) -> VectorSpace:
    """Return the space named `rank`; by default STRUCTURE, or else DCT.

    `fallback_reason` says why structure vectors cannot be compared, and is None if they can.
    """
    if rank not in (None, "structure", "dct"):
        raise UsageError("rank must be structure or dct")
    if fallback_reason and rank == "structure":
        raise DatabaseError(f"cannot rank by structure: {fallback_reason}")
    if fallback_reason and rank is None:
        log.warning("ranking by DCT fingerprints: %s", fallback_reason)
    return DCT if fallback_reason or rank == "dct" else STRUCTURE
