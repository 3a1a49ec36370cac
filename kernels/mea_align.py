"""Maximum expected accuracy (MEA) alignment of batches of sequence pairs.

1. Score each query residue i against each target residue j, in bits (`ScoringScheme`).
2. Compute the posterior probability that i aligns with j, by the forward-backward algorithm:

       posteriors[i, j] = alpha[i, j] * beta[i, j] / 2 ** match[i, j] / partition

3. Add bonuses for shared contacts and identical k-mers to the match scores, and repeat step 2. With
   Q and T the upper triangular contact maps of query and target, and P the posteriors, each reduced
   by `posterior_floor` and clamped at 0:

       match += contact_weight * (Q @ P @ T' + Q' @ P @ T)
       match[i, j] += kmer_match_bonus, if i and j are the centers of the same k-mer

4. Trace back the path that maximizes the sum of posteriors[i, j] - threshold, where

       mean_posterior = sum(posteriors ** 2) / sum(posteriors)
       threshold      = min(relative_threshold * mean_posterior, max_threshold)

   `mean_posterior` is the expected posterior of an aligned cell. Scaling the threshold by it keeps
   the most probable cells of an uncertain pair, so that no alignment is empty.

Holmes and Durbin (1998), Dynamic programming alignment accuracy, J. Comput. Biol. 5:493.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.forward_backward import AlignmentScores, forward_backward
from dctgpu.kernels.traceback import UNALIGNED, traceback

MIN_LOG2_POSTERIOR = -40.0  # products of smaller posteriors would be denormal, which is slow
NO_KMER = 0  # the k-mer code that matches nothing, not even itself


@dataclass(frozen=True)
class MeaParameters:
    """The thresholds and bonuses of `mea_align`."""

    relative_threshold: float  # fraction of a pair's mean aligned posterior that a cell needs
    max_threshold: float  # a cell with a higher posterior is always eligible
    posterior_floor: float  # subtracted from posteriors and contact probabilities, for sparsity
    contact_weight: float  # bits for a shared contact; 0 disables the second pass
    kmer_match_bonus: float  # bits for two residues at the center of the same k-mer


@dataclass(frozen=True)
class ResidueFeatures:
    """The inputs that all scoring schemes share, for the residues of concatenated sequences."""

    features: Tensor  # (residue_count, feature_dim); feature_dim is even
    # (residue_count, 2 * neighbor_count) float32: the sequence separations of a residue's contacts
    # with later residues, then the probabilities of those contacts.
    contacts: Tensor
    kmers: Tensor  # (residue_count, 1) int32: the positive code of the centered k-mer, or NO_KMER


@dataclass(frozen=True)
class ResidueScores:
    """The per-residue inputs that belong to one scoring scheme."""

    extra_features: Tensor  # (..., extra_dim) in the dtype of the features; extra_dim is even
    gaps: Tensor  # (..., 3) float32 bits: gap open after, gap close before, gap extend over it


@dataclass(frozen=True)
class ScoringScheme:
    """Position-specific gap scores, and match scores that are dot products:

    match[i, j] = logit_scale * dot(features[i], features[j])
                  + dot(extra_features[i], extra_features[j])
    """

    logit_scale: Tensor  # () float32
    query: ResidueScores
    target: ResidueScores

    def compute_scores(self, feature_products: Tensor, lengths: Tensor) -> AlignmentScores:
        """Score a batch. `query` and `target` must be padded to (pair_count, max_length, ...).

        Args:
            feature_products: (pair_count, max_query_length, max_target_length) dot products.
            lengths: (pair_count, 2) int32: query length, target length.
        """
        match = (self.query.extra_features @ self.target.extra_features.mT).float()
        match.addcmul_(feature_products, self.logit_scale)
        query_gaps = accumulate_gap_scores(self.query.gaps)
        target_gaps = accumulate_gap_scores(self.target.gaps)
        return AlignmentScores(match, query_gaps, target_gaps, lengths)


@dataclass(frozen=True)
class PairBatch:
    """The pairs to align: each is an interval of the rows of `query` and one of those of `target`."""

    query: ResidueFeatures
    target: ResidueFeatures
    starts: Tensor  # (pair_count, 2) int64: first query row, first target row
    lengths: Tensor  # (pair_count, 2) int32: query length, target length

    @property
    def device(self) -> torch.device:
        return self.starts.device

    def pad_query_rows(self, values: Tensor) -> Tensor:
        """Gather (query_residue_count, dim) values into (pair_count, max_query_length, dim)."""
        return pad_rows(values, self.starts[:, 0], self.lengths[:, 0])

    def pad_target_rows(self, values: Tensor) -> Tensor:
        """Gather (target_residue_count, dim) values into (pair_count, max_target_length, dim)."""
        return pad_rows(values, self.starts[:, 1], self.lengths[:, 1])

    def compute_scores(self, scoring: ScoringScheme) -> AlignmentScores:
        """Score the batch. `scoring` has one row for each row of `query` and of `target`."""
        query_scores = ResidueScores(
            self.pad_query_rows(scoring.query.extra_features),
            self.pad_query_rows(scoring.query.gaps),
        )
        target_scores = ResidueScores(
            self.pad_target_rows(scoring.target.extra_features),
            self.pad_target_rows(scoring.target.gaps),
        )
        feature_products = (
            self.pad_query_rows(self.query.features) @ self.pad_target_rows(self.target.features).mT
        )
        padded_scoring = ScoringScheme(scoring.logit_scale, query_scores, target_scores)
        return padded_scoring.compute_scores(feature_products, self.lengths)


class MeaResult(NamedTuple):
    """The alignments of a batch."""

    target_index: Tensor  # (pair_count, max_query_length) int32, or UNALIGNED
    posteriors: Tensor  # (pair_count, max_query_length) of each aligned cell; 0 if unaligned
    log_partition: Tensor  # (pair_count,) log2 of the partition function of `bit_score_model`


@kernel
def mea_align(
    batch: PairBatch,
    scoring: ScoringScheme,
    bit_score_model: ScoringScheme,
    parameters: MeaParameters,
) -> MeaResult:
    """Align each pair of `batch`.

    Args:
        batch: The pairs, and the features of their residues.
        scoring: The scheme that determines the posteriors and the alignment.
        bit_score_model: The scheme that determines `log_partition`, and nothing else.
        parameters: The thresholds and bonuses.
    """
    _, log_partition = forward_backward(
        batch.compute_scores(bit_score_model), backward=False, return_matrix=False
    )
    posteriors = refine_posteriors(batch, scoring, parameters)
    mean_posterior = posteriors.square().sum((1, 2)) / posteriors.sum((1, 2))
    threshold = compute_posterior_threshold(mean_posterior, parameters)
    target_index = traceback(posteriors - threshold[:, None, None], batch.lengths)
    path_posteriors = posteriors.gather(2, target_index.clamp(min=0).long()[..., None])[..., 0]
    path_posteriors.masked_fill_(target_index == UNALIGNED, 0)
    return MeaResult(target_index, path_posteriors, log_partition)


def compute_posterior_threshold(mean_posterior: Tensor, parameters: MeaParameters) -> Tensor:
    """Return the posterior that a cell must exceed to be aligned, (pair_count,)."""
    return (parameters.relative_threshold * mean_posterior).clamp_(max=parameters.max_threshold)


def compute_posteriors(scores: AlignmentScores) -> tuple[Tensor, Tensor]:
    """Return the posteriors, shaped like `scores.match`, and log2 of the partition function."""
    alpha, log_partition = forward_backward(scores, backward=False)
    beta, _ = forward_backward(scores, backward=True)
    log_posteriors = alpha.add_(beta).sub_(scores.match).sub_(log_partition[:, None, None])
    return exp2_clamped(log_posteriors), log_partition


def refine_posteriors(
    batch: PairBatch, scoring: ScoringScheme, parameters: MeaParameters
) -> Tensor:
    """Return the posteriors after the contact and k-mer bonuses (steps 1 to 3).

    The shape is (pair_count, max_query_length, max_target_length).
    """
    scores = batch.compute_scores(scoring)
    posteriors, _ = compute_posteriors(scores)
    if parameters.contact_weight == 0:
        return posteriors
    floor = parameters.posterior_floor
    contact_support = _compute_contact_support(batch, posteriors.sub_(floor).relu_(), floor)
    scores.match.add_(contact_support, alpha=parameters.contact_weight)
    del contact_support
    query_kmers = batch.pad_query_rows(batch.query.kmers)
    target_kmers = batch.pad_target_rows(batch.target.kmers)
    is_same_kmer = (query_kmers == target_kmers.mT) & (query_kmers != NO_KMER)
    scores.match.add_(torch.where(is_same_kmer, parameters.kmer_match_bonus, 0.0))
    posteriors, _ = compute_posteriors(scores)
    return posteriors


def _compute_contact_support(
    batch: PairBatch, thresholded_posteriors: Tensor, floor: float
) -> Tensor:
    """Return Q @ P @ T' + Q' @ P @ T: how probably the contacts of each cell are aligned."""
    dtype = batch.query.features.dtype
    query_contacts = batch.pad_query_rows(batch.query.contacts)
    target_contacts = batch.pad_target_rows(batch.target.contacts)
    query_map = _build_contact_maps(query_contacts, batch.lengths[:, 0], floor).to(dtype)
    target_map = _build_contact_maps(target_contacts, batch.lengths[:, 1], floor).to(dtype)
    posteriors = thresholded_posteriors.to(dtype)
    return query_map @ posteriors @ target_map.mT + query_map.mT @ posteriors @ target_map


def _build_contact_maps(contacts: Tensor, lengths: Tensor, floor: float) -> Tensor:
    """Expand padded contact lists into upper triangular (pair_count, max_length, max_length) maps."""
    pair_count, max_length, _ = contacts.shape
    separations, probabilities = contacts.chunk(2, 2)
    neighbors = torch.arange(max_length, device=contacts.device)[:, None] + separations.long()
    weights = torch.where(neighbors < lengths[:, None, None], (probabilities - floor).relu(), 0.0)
    maps = contacts.new_zeros(pair_count, max_length, max_length)
    return maps.scatter_add_(2, neighbors.clamp(0, max_length - 1), weights)


def pad_rows(values: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """Gather intervals of the rows of `values` into (interval_count, max_length, dim).

    The padding is not zero: it holds the rows that follow the interval.
    """
    rows = starts[:, None] + torch.arange(int(lengths.max()), device=starts.device)
    return embedding(rows.clamp_(max=len(values) - 1), values)


def accumulate_gap_scores(gaps: Tensor) -> Tensor:
    """Fold the gap extend scores into the gap open and gap close scores.

    With `extend_sum` the prefix sum of gap extend, open[k] - extend_sum[k] and
    close[i] + extend_sum[i - 1] add up to the score of a gap over the residues between k and i.

    Args:
        gaps: (pair_count, max_length, 3), as in a padded `ResidueScores`.

    Returns:
        (pair_count, 2, max_length), as in `AlignmentScores`.
    """
    gap_open, gap_close, gap_extend = gaps.unbind(2)
    extend_sum = gap_extend.cumsum(1)
    return torch.stack([gap_open - extend_sum, gap_close + pad(extend_sum, (1, -1))], 1)


def exp2_clamped(log_probabilities: Tensor) -> Tensor:
    """Convert log2 probabilities, in place, to probabilities from 2 ** MIN_LOG2_POSTERIOR to 1."""
    return log_probabilities.clamp_(MIN_LOG2_POSTERIOR, 0).exp2_()
