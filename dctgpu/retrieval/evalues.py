"""The E-value of a hit: how many unrelated proteins of the database should score at least as high.

    E-value = protein count x min(1, p-value)

The vectors' p-value comes from a learned null model (`heads/null_model.py`), times both segments'
Bonferroni factors. `CombinedScore` joins it with the sequence score. It depends on the pair alone, so
re-ranking does not change an E-value.
"""

import math

import torch
from torch import Tensor

from dctgpu.core.config import COSINE_SCALE
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.heads.null_model import NullDistribution, NullModel, compute_evalues
from dctgpu.retrieval.combined_score import CombinedScore, VectorEvidence
from dctgpu.retrieval.device_proteins import SegmentSelection
from dctgpu.retrieval.hit_vectors import HitBatch
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.vector_space import DCT, STRUCTURE, VectorSpace

# A whole chain takes two thirds of its protein's error rate, and the domains divide one third.
CHAIN_BONFERRONI_FACTOR = 1.5
BONFERRONI_FACTOR_PER_DOMAIN = 3.0


def compute_bonferroni_factors(segments: SegmentSelection) -> Tensor:
    """Return the reciprocal of each segment's fraction of its protein's error rate."""
    proteins = segments.proteins
    factors = BONFERRONI_FACTOR_PER_DOMAIN * proteins.domain_counts.double()
    factors.masked_fill_(proteins.domain_counts == 0, CHAIN_BONFERRONI_FACTOR)
    is_only_segment = (proteins.offsets.diff() == 1)[proteins.protein_index]
    return factors.masked_fill_(is_only_segment, 1)[segments.rows]


def multiply_bonferroni_factors(batch: HitBatch) -> Tensor:
    """Return the number of segment pairs that each hit's matched segments count as the best of."""
    query, target = batch.select_matched_segments()
    return compute_bonferroni_factors(query) * compute_bonferroni_factors(target)


def compute_hit_evalues(
    batch: HitBatch,
    space: VectorSpace,
    null_model: NullModel | None,
    combined_score: CombinedScore | None,
    protein_count: int,
) -> Tensor:
    """Return the E-values of the matched segments' `distance` in `space`; NaN without a model.

    With a `combined_score`, the hits' `sequence_score` counts too.
    """
    if null_model is None:
        return torch.full_like(batch.hits.distance, torch.nan, dtype=torch.float64)
    if combined_score is None:
        return compute_evalues(_compute_log_p_values(batch, space, null_model), protein_count)
    hits = batch.hits
    evidence = compute_vector_evidence(batch, null_model)
    statistics = combined_score.compute_statistics(
        evidence, hits.sequence_score, hits.reversed_bits
    )
    return compute_evalues(combined_score.compute_log_p_values(statistics), protein_count)


def compute_vector_evidence(batch: HitBatch, null_model: NullModel) -> VectorEvidence:
    """The hits of `batch` were matched by their structure vectors."""
    query, target = batch.select_matched_segments()
    bits = _compute_log_p_values(batch, STRUCTURE, null_model) / -math.log(2)
    return VectorEvidence(bits, torch.minimum(get_score_bias(query), get_score_bias(target)))


def _compute_log_p_values(batch: HitBatch, space: VectorSpace, null_model: NullModel) -> Tensor:
    """Return log(p-value x Bonferroni factors) of the matched segments, which may exceed 0."""
    query, target = batch.select_matched_segments()
    similarity = space.compute_scores(batch.hits.distance)
    if space == DCT:
        pair_bias = _predict_score_bias(query, null_model) + _predict_score_bias(target, null_model)
    else:
        pair_bias = get_score_bias(query) + get_score_bias(target)
        for segments in (query, target):  # the null model takes the uncorrected cosine
            similarity += space.get_vectors(segments.proteins).bias[segments.rows] / COSINE_SCALE
    return null_model(similarity, pair_bias) + multiply_bonferroni_factors(batch).log()


def compute_aligned_evalues(
    hits: Hits, aligned_score: Tensor, null_distribution: NullDistribution, protein_count: int
) -> Tensor:
    """Return the E-values of the `aligned_score` of `hits`. `null_distribution` is on the host."""
    log_p_values = null_distribution(aligned_score.cpu()).to(aligned_score.device)
    return compute_evalues(log_p_values + hits.bonferroni_factor.log(), protein_count)


def filter_by_evalue(hits: Hits, max_evalue: float) -> Hits:
    """Hits whose E-value is NaN pass."""
    return hits.filter(~(hits.evalue > max_evalue))


def get_score_bias(segments: SegmentSelection) -> Tensor:
    return segments.take_array(SCORE_BIAS_ARRAY).double() / COSINE_SCALE


def _predict_score_bias(segments: SegmentSelection, null_model: NullModel) -> Tensor:
    """A database stores no score bias for its fingerprints."""
    distinct, inverse_index = segments.deduplicate()
    score_bias = null_model.score_bias(distinct.take_array("dct"), distinct.take_array("size"))
    return score_bias.double()[inverse_index]
