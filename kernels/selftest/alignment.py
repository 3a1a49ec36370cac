"""Self-tests of the alignment kernels. `lengths` lists (query_length, target_length) pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dctgpu.kernels.forward_backward import AlignmentScores, forward_backward
from dctgpu.kernels.mea_align import (
    MeaParameters,
    PairBatch,
    ResidueFeatures,
    ResidueScores,
    ScoringScheme,
    mea_align,
)
from dctgpu.kernels.selftest.comparison import TOLERANCE, compare_with_reference
from dctgpu.kernels.shared_contacts import shared_contacts
from dctgpu.kernels.traceback import traceback

PairLengths = Sequence[tuple[int, int]]

SHORT_PAIR_LENGTHS = ((35, 6), (1, 9), (7, 1), (9, 40))
MULTI_STRIP_PAIR_LENGTHS = (*SHORT_PAIR_LENGTHS, (21, 300))

SINGLE_PASS_PARAMETERS = MeaParameters(
    relative_threshold=0.25,
    max_threshold=0.35,
    posterior_floor=0.03,
    contact_weight=0.0,
    kmer_match_bonus=6.0,
)
# Each value differs from the one above by enough to change the result, so that a backend fails if
# it hard-codes any of them.
TWO_PASS_PARAMETERS = MeaParameters(
    relative_threshold=0.9,
    max_threshold=0.15,
    posterior_floor=0.1,
    contact_weight=8.0,
    kmer_match_bonus=3.0,
)


class MeaInputs(NamedTuple):
    """The tensor arguments of `mea_align`."""

    batch: PairBatch
    scoring: ScoringScheme
    bit_score_model: ScoringScheme


def check_forward_backward(
    device: torch.device, _: torch.dtype, lengths: PairLengths = MULTI_STRIP_PAIR_LENGTHS
) -> None:
    scores = create_random_scores(lengths)
    for backward, return_matrix in ((False, True), (True, True), (False, False)):
        inputs = (scores, backward, return_matrix)
        compare_with_reference(forward_backward, inputs, device, TOLERANCE[torch.float32])


def check_traceback(
    device: torch.device, _: torch.dtype, lengths: PairLengths = MULTI_STRIP_PAIR_LENGTHS
) -> None:
    scores = create_random_scores(lengths)
    gain = scores.match.round()  # integers produce ties
    compare_with_reference(traceback, (gain, scores.lengths), device)


def check_mea_align(
    device: torch.device, dtype: torch.dtype, lengths: PairLengths = SHORT_PAIR_LENGTHS
) -> None:
    """Check `mea_align`, and `shared_contacts` on its alignments."""
    inputs = create_random_mea_inputs(lengths, dtype)
    # The match scores of the first pass are exact in every dtype.
    float32_tolerance = TOLERANCE[torch.float32]
    compare_with_reference(mea_align, (*inputs, SINGLE_PASS_PARAMETERS), device, float32_tolerance)
    result = compare_with_reference(
        mea_align, (*inputs, TWO_PASS_PARAMETERS), device, TOLERANCE[dtype]
    )
    batch = inputs.batch
    contact_inputs = (
        batch.query.contacts,
        batch.target.contacts,
        batch.starts,
        result.target_index,
    )
    compare_with_reference(shared_contacts, contact_inputs, device, float32_tolerance)


def create_random_scores(lengths: PairLengths, seed: int = 0) -> AlignmentScores:
    """Return normally distributed scores with a mean of -1 bit."""
    generator = torch.Generator().manual_seed(seed)
    pair_lengths = torch.tensor(lengths, dtype=torch.int32)
    pair_count = len(lengths)
    max_query_length, max_target_length = pair_lengths.amax(0).tolist()
    match = torch.randn(pair_count, max_query_length, max_target_length, generator=generator)
    query_gaps = torch.randn(pair_count, 2, max_query_length, generator=generator)
    target_gaps = torch.randn(pair_count, 2, max_target_length, generator=generator)
    return AlignmentScores(2 * match - 1, query_gaps - 1, target_gaps - 1, pair_lengths)


def create_random_mea_inputs(lengths: PairLengths, dtype: torch.dtype) -> MeaInputs:
    """Return seeded inputs whose feature dimensions are not multiples of any block size."""
    generator = torch.Generator().manual_seed(0)
    pair_lengths = torch.tensor(lengths, dtype=torch.int32)
    query_residue_count, target_residue_count = pair_lengths.sum(0).tolist()

    def create_features(residue_count: int, dim: int) -> Tensor:
        """Multiples of 0.5, which every dtype represents exactly."""
        return torch.randint(-2, 3, (residue_count, dim), generator=generator).to(dtype) / 2

    def create_residues(residue_count: int) -> ResidueFeatures:
        residue = torch.arange(residue_count)[:, None]
        separations = torch.tensor([2, 5]) + residue % 3
        probabilities = residue % torch.tensor([2, 3]) / 3
        return ResidueFeatures(
            features=create_features(residue_count, dim=6),
            contacts=torch.cat([separations, probabilities], 1),
            kmers=torch.randint(60, (residue_count, 1), generator=generator).int(),
        )

    def create_scores(residue_count: int, extra_dim: int) -> ResidueScores:
        return ResidueScores(
            extra_features=create_features(residue_count, extra_dim),
            gaps=-2 * torch.rand(residue_count, 3, generator=generator),
        )

    def create_scoring(logit_scale: float, extra_dim: int) -> ScoringScheme:
        return ScoringScheme(
            logit_scale=torch.tensor(logit_scale),
            query=create_scores(query_residue_count, extra_dim),
            target=create_scores(target_residue_count, extra_dim),
        )

    batch = PairBatch(
        query=create_residues(query_residue_count),
        target=create_residues(target_residue_count),
        starts=pair_lengths.cumsum(0) - pair_lengths,
        lengths=pair_lengths,
    )
    return MeaInputs(batch, create_scoring(0.5, extra_dim=18), create_scoring(1.5, extra_dim=2))
