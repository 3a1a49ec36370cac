"""Aligns and scores many pairs of regions, in batches of similar length."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dctgpu.alignment.blosum import get_substitution_scores
from dctgpu.alignment.network import AlignerNetwork
from dctgpu.alignment.parameters import ALIGNMENT_SCORE_WEIGHTS, PRINTED_MEA, RANKING_MEA
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.alignment.pssm import blend_pssm_scores
from dctgpu.core.alignments import Alignments, compute_related_probabilities
from dctgpu.core.device import download, upload
from dctgpu.core.ragged import Floats, Ints, compute_offsets
from dctgpu.kernels.mea_align import (
    MeaParameters,
    PairBatch,
    ScoringScheme,
    mea_align,
    refine_posteriors,
)
from dctgpu.kernels.shared_contacts import shared_contacts
from dctgpu.kernels.traceback import UNALIGNED

# The size of a batch, in cells of its dynamic programming matrices.
CPU_BATCH_CELLS = 1 << 25
BATCHES_PER_GPU_MEMORY = 8
BYTES_PER_CELL = 12
MIN_BUDGETED_LENGTH = 128  # a shorter pair counts as this long


class _BatchAlignments(NamedTuple):
    """The alignments of one `PairBatch`, with a column for each query residue."""

    target_positions: Tensor  # (pairs, max query length) int32, or UNALIGNED
    posteriors: Tensor  # (pairs, max query length); 0 where UNALIGNED
    bits: Tensor  # (pairs,) log2 odds that the pair is related


@dataclass(frozen=True)
class PairwiseAligner:
    """Pair `n` is region `query_indices[n]` of `queries` with `target_indices[n]` of `targets`.

    Match scores are multiplied in `dtype`. `ProfileStore.create_aligner` creates one.
    """

    network: AlignerNetwork
    dtype: torch.dtype
    queries: PackedProfiles
    targets: PackedProfiles
    query_indices: Ints
    target_indices: Ints

    @property
    def device(self) -> torch.device:
        return self.queries.device

    @cached_property
    def lengths(self) -> Ints:
        """The query length and the target length of each pair, (pairs, 2)."""
        query_lengths = np.diff(self.queries.offsets)[self.query_indices]
        target_lengths = np.diff(self.targets.offsets)[self.target_indices]
        return np.stack([query_lengths, target_lengths], 1)

    def align(self, is_local: bool) -> Alignments:
        """Return the maximum expected accuracy alignments, by the local or the semiglobal model.

        Positions are relative to the regions.
        """
        # The buffers have a slot for each query residue of each pair.
        slot_offsets = upload(compute_offsets(self.lengths[:, 0]), self.device)
        slot_count = int(self.lengths[:, 0].sum())
        query_positions = slot_offsets.new_full((slot_count,), UNALIGNED, dtype=torch.int32)
        target_positions = torch.empty_like(query_positions)
        confidence = torch.empty(slot_count, device=self.device)
        bits = torch.empty(len(self.lengths), device=self.device)

        scoring = self._create_printed_scoring(is_local)
        bit_score_model = self._create_bit_score_model()
        for pair_indices, batch in self._iterate_batches():
            result = _align_batch(batch, scoring, bit_score_model, PRINTED_MEA)
            related_probabilities = compute_related_probabilities(result.bits)
            rows, positions = (result.target_positions != UNALIGNED).nonzero(as_tuple=True)
            slots = slot_offsets[pair_indices][rows] + positions
            query_positions[slots] = positions.int()
            target_positions[slots] = result.target_positions[rows, positions]
            confidence[slots] = result.posteriors[rows, positions] * related_probabilities[rows]
            bits[pair_indices] = result.bits

        (aligned_slots,) = (query_positions != UNALIGNED).nonzero(as_tuple=True)
        return Alignments(
            offsets=download(torch.searchsorted(aligned_slots, slot_offsets)),
            query_positions=download(query_positions[aligned_slots]),
            target_positions=download(target_positions[aligned_slots]),
            confidence=download(confidence[aligned_slots]),
            bits=download(bits.double()),
        )

    def compute_posteriors(self, is_local: bool) -> Tensor:
        """Return the posterior match probabilities of the only pair, (query length, target length)."""
        ((_, batch),) = self._iterate_batches()
        return refine_posteriors(batch, self._create_printed_scoring(is_local), PRINTED_MEA)[0]

    def compute_alignment_score(self) -> Floats:
        """Return the term that each pair's semiglobal alignment adds to its structure score.

        `AlignmentScoreWeights` has the formula.
        """
        weights = ALIGNMENT_SCORE_WEIGHTS
        sequence_sums = torch.empty(len(self.lengths), device=self.device)
        contact_sums = torch.empty_like(sequence_sums)
        # Residue types do not help to recognize a fold, so this does not use the PSSM.
        scoring = self._create_scoring(is_local=False)
        bit_score_model = self._create_bit_score_model()
        for pair_indices, batch in self._iterate_batches():
            result = _align_batch(batch, scoring, bit_score_model, RANKING_MEA)
            query_types, target_types = self._gather_aligned_types(batch, result)
            column_scores = 1 + weights.blosum * get_substitution_scores(query_types, target_types)
            expected_scores = (result.posteriors * column_scores).sum(1)
            sequence_sums[pair_indices] = weights.bits * result.bits + expected_scores
            contact_sums[pair_indices] = shared_contacts(
                self.queries.contact_neighbors,
                self.targets.contact_neighbors,
                batch.starts,
                result.target_positions,
            )

        sums = torch.stack([sequence_sums, contact_sums])  # one download
        sequence_scores, contact_products = sums.double().cpu().numpy()
        sequence_scores /= np.sqrt(self.lengths.prod(1)) + weights.length_offset
        query_norms = self.queries.contact_map_norms[self.query_indices]
        target_norms = self.targets.contact_map_norms[self.target_indices]
        contact_cosines = contact_products / query_norms / target_norms
        return sequence_scores + weights.contact_overlap * contact_cosines

    def _create_scoring(self, is_local: bool) -> ScoringScheme:
        query = self.queries.get_scoring_inputs(is_local)
        target = self.targets.get_scoring_inputs(is_local)
        return self.network.create_scoring(query, target, is_local, self.dtype)

    def _create_printed_scoring(self, is_local: bool) -> ScoringScheme:
        return blend_pssm_scores(
            self._create_scoring(is_local),
            self.queries.pssm,
            self.queries.residue_types,
            self.targets.pssm,
            self.targets.residue_types,
        )

    def _create_bit_score_model(self) -> ScoringScheme:
        query = self.queries.compute_bit_score_inputs()
        target = self.targets.compute_bit_score_inputs()
        return self.network.create_scoring(query, target, is_local=True, dtype=self.dtype)

    def _iterate_batches(self) -> Iterator[tuple[Tensor, PairBatch]]:
        """Yield the pair indices and the inputs of each batch, by descending length."""
        query_features = self.queries.to_residue_features(self.dtype)
        target_features = self.targets.to_residue_features(self.dtype)
        query_starts = self.queries.offsets[self.query_indices]
        target_starts = self.targets.offsets[self.target_indices]
        starts = upload(np.stack([query_starts, target_starts], 1), self.device)
        lengths = upload(self.lengths, self.device)
        max_lengths, order = lengths.amax(1).sort(descending=True, stable=True)
        # A pair needs memory for the contact map of its longer region.
        cell_counts = max_lengths.clamp(min=MIN_BUDGETED_LENGTH).square()
        batch_indices = (cell_counts.cumsum(0) - cell_counts) // _get_batch_cell_count(self.device)
        _, batch_sizes = batch_indices.unique_consecutive(return_counts=True)
        for pair_indices in order.split(batch_sizes.tolist()):
            batch = PairBatch(
                query_features, target_features, starts[pair_indices], lengths[pair_indices].int()
            )
            yield pair_indices, batch

    def _gather_aligned_types(
        self, batch: PairBatch, result: _BatchAlignments
    ) -> tuple[Tensor, Tensor]:
        """Return the type of each query residue, and of its target residue (arbitrary if none)."""
        query_types = batch.pad_query_rows(self.queries.residue_types[:, None])[..., 0]
        target_rows = batch.starts[:, 1:] + result.target_positions.clamp(min=0)
        return query_types, self.targets.residue_types[target_rows]


def compute_bit_scores(log_partition: Tensor, lengths: Tensor) -> Tensor:
    """Return the log2 odds that each pair is related, from a local model's `log_partition`.

    An alignment can start in any cell, so this subtracts log2 of the product of `lengths`, (pairs, 2).
    """
    return log_partition - lengths.prod(1).log2()


def _align_batch(
    batch: PairBatch,
    scoring: ScoringScheme,
    bit_score_model: ScoringScheme,
    parameters: MeaParameters,
) -> _BatchAlignments:
    positions, posteriors, log_partition = mea_align(batch, scoring, bit_score_model, parameters)
    return _BatchAlignments(positions, posteriors, compute_bit_scores(log_partition, batch.lengths))


def _get_batch_cell_count(device: torch.device) -> int:
    if device.type == "cpu":
        return CPU_BATCH_CELLS
    total_memory = torch.cuda.get_device_properties(device).total_memory
    return total_memory // BATCHES_PER_GPU_MEMORY // BYTES_PER_CELL
