"""Pairwise alignments as arrays: what the aligner returns and the formatters read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.config import PRIOR_BITS
from dctgpu.core.ragged import Floats, Ints, compute_offsets, gather_ragged


@dataclass(frozen=True)
class Alignments:
    """The match columns of some pairs of sequences, end to end. Each pair has at least one.

    Pair `n` has the columns `offsets[n]:offsets[n + 1]`, in which both positions ascend.
    """

    offsets: Ints  # (pairs + 1,)
    query_positions: Ints  # (columns,) zero-based
    target_positions: Ints  # (columns,) zero-based
    confidence: NDArray[np.float32]  # (columns,) the probability that the column is correct
    bits: Floats  # (pairs,) log2 odds that the two sequences are related

    def __len__(self) -> int:
        return len(self.bits)

    @property
    def pair_indices(self) -> Ints:
        """The pair of each column, (columns,)."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def take(self, pair_indices: Ints) -> "Alignments":
        """Return the alignments of the pairs `pair_indices`, in that order."""
        columns, offsets = gather_ragged(self.offsets, pair_indices)
        return Alignments(
            offsets,
            self.query_positions[columns],
            self.target_positions[columns],
            self.confidence[columns],
            self.bits[pair_indices],
        )

    def replace_pairs(self, pair_indices: Ints, replacements: "Alignments") -> "Alignments":
        """Return a copy in which the pair `pair_indices[n]` has alignment `n` of `replacements`."""
        dtype = self.query_positions.dtype  # so that 32-bit positions are not widened
        replacements = replace(
            replacements,
            query_positions=replacements.query_positions.astype(dtype),
            target_positions=replacements.target_positions.astype(dtype),
        )
        order = np.arange(len(self))
        order[pair_indices] = len(self) + np.arange(len(replacements))
        return Alignments.concatenate([self, replacements]).take(order)

    def replace_bits(self, bits: Floats) -> "Alignments":
        """Return a copy with these `bits`, and the confidences that follow from them."""
        ratios = compute_related_probabilities(bits) / compute_related_probabilities(self.bits)
        confidence = (self.confidence * ratios[self.pair_indices]).clip(max=1)
        return replace(self, confidence=confidence.astype(np.float32), bits=bits)

    def shift_positions(self, query_starts: Ints, target_starts: Ints) -> "Alignments":
        """Convert positions in regions to positions in whole sequences.

        `query_starts` and `target_starts`, (pairs,), are the zero-based starts of the regions.
        """
        pair_indices = self.pair_indices
        return Alignments(
            self.offsets,
            self.query_positions + query_starts[pair_indices],
            self.target_positions + target_starts[pair_indices],
            self.confidence,
            self.bits,
        )

    @classmethod
    def concatenate(cls, batches: Sequence["Alignments"]) -> "Alignments":
        """Join the pairs of all `batches`, of which there may be none."""
        if not batches:
            no_columns = np.zeros(0, np.int64)
            offsets = np.zeros(1, np.int64)
            return cls(offsets, no_columns, no_columns, np.zeros(0, np.float32), np.zeros(0))
        return cls(
            compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches])),
            np.concatenate([batch.query_positions for batch in batches]),
            np.concatenate([batch.target_positions for batch in batches]),
            np.concatenate([batch.confidence for batch in batches]),
            np.concatenate([batch.bits for batch in batches]),
        )


def compute_related_probabilities(bits: Any) -> Any:
    """Return the probability that each pair is related. `bits` is a numpy array or a tensor."""
    return 1 / (1 + 2 ** (PRIOR_BITS - bits))


# What a table shows of an alignment, from its first match to its last. Positions count from 1.
SUMMARY_DTYPE = np.dtype(
    [
        ("bits", np.float64),
        ("identity", np.float64),
        ("alignment_length", np.int32),
        ("mismatches", np.int32),
        ("gap_openings", np.int32),
        ("query_start", np.int32),
        ("query_end", np.int32),
        ("target_start", np.int32),
        ("target_end", np.int32),
    ]
)
Summaries = NDArray[np.void]


def get_aligned_spans(summaries: Summaries, role: str) -> tuple[Ints, Ints]:
    """Return the zero-based starts and stops of the alignments. `role` is query or target."""
    starts = summaries[f"{role}_start"].astype(np.int64) - 1
    return starts, summaries[f"{role}_end"].astype(np.int64)


def summarize_alignments(
    alignments: Alignments,
    query_letters: NDArray[np.uint8],
    query_starts: Ints,
    target_letters: NDArray[np.uint8],
    target_starts: Ints,
) -> Summaries:
    """Return a SUMMARY_DTYPE record for each pair. `X` is never an identity.

    The letters are ASCII sequences, end to end; the starts are where each pair's begin in them.
    """
    first_matches = alignments.offsets[:-1]
    last_matches = alignments.offsets[1:] - 1
    match_counts = np.diff(alignments.offsets)
    query_residues = query_letters[
        np.repeat(query_starts, match_counts) + alignments.query_positions
    ]
    target_residues = target_letters[
        np.repeat(target_starts, match_counts) + alignments.target_positions
    ]
    is_identical = (query_residues == target_residues) & (query_residues != ord("X"))
    identical_counts = np.add.reduceat(is_identical, first_matches, dtype=np.int64)

    summaries = np.zeros(len(alignments), SUMMARY_DTYPE)
    summaries["bits"] = alignments.bits
    summaries["mismatches"] = match_counts - identical_counts
    summaries["alignment_length"] = match_counts
    for role, positions in (
        ("query", alignments.query_positions),
        ("target", alignments.target_positions),
    ):
        summaries[f"{role}_start"] = positions[first_matches] + 1
        summaries[f"{role}_end"] = positions[last_matches] + 1
        span_lengths = positions[last_matches] - positions[first_matches] + 1
        summaries["alignment_length"] += span_lengths - match_counts
        follows_gap = np.diff(positions, prepend=0) > 1
        follows_gap[first_matches] = False
        summaries["gap_openings"] += np.add.reduceat(follows_gap, first_matches, dtype=np.int32)
    summaries["identity"] = identical_counts / summaries["alignment_length"]
    return summaries
