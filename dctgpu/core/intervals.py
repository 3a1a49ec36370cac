"""Domains as intervals of residues, and their text form, such as `178-350,1-56`.

Residues are numbered from 1, and an interval includes both of its ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.ragged import (
    Ints,
    compute_list_indices,
    compute_offsets,
    expand_ragged,
    gather_ragged,
)

# Columns of a table of proteins.
DOMAINS_COLUMN = "domains"
CONFIDENCE_COLUMN = "boundary_confidence"
DISORDERED_COLUMN = "disordered"  # derived from the domains, and not stored

CONFIDENCE_DECIMALS = 2
UNASSIGNED_LABEL = -1  # of a residue that is in no domain


@dataclass(frozen=True)
class Intervals:
    """A list of domains (or segments), each of one or more intervals."""

    offsets: Ints  # (domain_count + 1,) domain `d` has the intervals `offsets[d]:offsets[d + 1]`
    first: Ints  # (interval_count,)
    last: Ints  # (interval_count,)

    @staticmethod
    def from_text(domains: pa.Array) -> "Intervals":
        """Parse a string array with one domain in each entry."""
        intervals = pc.split_pattern(domains, ",")
        ends = pc.list_flatten(pc.split_pattern(pc.list_flatten(intervals), "-"))
        first, last = np.asarray(ends.cast(pa.int64())).reshape(-1, 2).T
        return Intervals(compute_offsets(pc.list_value_length(intervals)), first, last)

    @staticmethod
    def from_labels(labels: Ints, has_break_after: NDArray[np.bool_]) -> "Intervals":
        """Return the domains of one protein, given each residue's domain index, or -1 for none.

        `has_break_after` has an entry for each residue but the last. An interval ends there too.
        """
        ends = np.flatnonzero((np.diff(labels) != 0) | has_break_after) + 1
        first = np.append(0, ends) + 1
        last = np.append(ends, len(labels))
        interval_labels = labels[first - 1]
        order = np.argsort(interval_labels, kind="stable")
        order = order[interval_labels[order] >= 0]
        offsets = compute_offsets(np.bincount(interval_labels[order]))
        return Intervals(offsets, first[order], last[order])

    @staticmethod
    def concatenate(batches: Sequence["Intervals"]) -> "Intervals":
        return Intervals(
            compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches])),
            np.concatenate([batch.first for batch in batches]),
            np.concatenate([batch.last for batch in batches]),
        )

    def to_text(self, residue_names: pa.Array | None = None) -> pa.Array:
        """Format each domain as one string. `residue_names` is as in `format_residues`."""
        first = format_residues(self.first, residue_names)
        last = format_residues(self.last, residue_names)
        intervals = pc.binary_join_element_wise(first, last, "-")
        return pc.binary_join(create_list_array(self.offsets, intervals), ",")

    @property
    def domain_index(self) -> Ints:
        """The domain of each interval."""
        return compute_list_indices(np.diff(self.offsets))

    @property
    def lengths(self) -> Ints:
        """The residue count of each interval."""
        return self.last - self.first + 1

    def take(self, domain_indices: Ints) -> "Intervals":
        """Select domains by index, in the order given."""
        rows, offsets = gather_ragged(self.offsets, domain_indices)
        return Intervals(offsets, self.first[rows], self.last[rows])

    def shift(self, shifts: Ints) -> "Intervals":
        """Add one of `shifts` to the residue numbers of each domain."""
        interval_shifts = np.repeat(shifts, np.diff(self.offsets))
        return Intervals(self.offsets, self.first + interval_shifts, self.last + interval_shifts)

    def count_residues(self) -> Ints:
        """Return the residue count of each domain."""
        return np.diff(compute_offsets(self.lengths)[self.offsets])

    def get_spans(self) -> tuple[Ints, Ints]:
        """Return each domain's 0-based start and exclusive stop. Requires sorted intervals."""
        return self.first[self.offsets[:-1]] - 1, self.last[self.offsets[1:] - 1]

    def label_residues(self, length: int) -> Ints:
        """Return each residue's domain index, or -1. The domains are of one protein of `length`."""
        labels = np.full(length, UNASSIGNED_LABEL)
        interval_index, positions = expand_ragged(self.lengths)
        labels[self.first[interval_index] - 1 + positions] = self.domain_index[interval_index]
        return labels

    def split_domains(self) -> "Intervals":
        """Return each interval as a domain of its own."""
        return Intervals(np.arange(len(self.first) + 1), self.first, self.last)

    def sort_intervals(self) -> "Intervals":
        """Sort each domain's intervals by position, and merge adjacent ones, as tables show them."""
        domain_index = self.domain_index
        order = np.lexsort((self.first, domain_index))
        first = self.first[order]
        last = self.last[order]
        is_start = (first != np.roll(last, 1) + 1) | (domain_index != np.roll(domain_index, 1))
        is_end = np.roll(is_start, -1)
        return Intervals(compute_offsets(is_start)[self.offsets], first[is_start], last[is_end])


def format_residues(residues: Ints, residue_names: pa.Array | None = None) -> pa.Array:
    """Return the numbers `residues` as text, or their entries in one protein's `residue_names`."""
    if residue_names is None:
        return pa.array(residues).cast(pa.string())
    return residue_names.take(residues - 1)


def renumber_labels(labels: Ints) -> Ints:
    """Return domain indices in order of their first residue. UNASSIGNED_LABEL stays."""
    is_assigned = labels != UNASSIGNED_LABEL
    _, first_residues, inverse_index = np.unique(
        labels[is_assigned], return_index=True, return_inverse=True
    )
    renumbered = labels.copy()
    renumbered[is_assigned] = first_residues.argsort().argsort()[inverse_index]
    return renumbered


def format_domain_columns(
    offsets: Ints, labels: Ints, confidence: NDArray[np.float32]
) -> dict[str, pa.Array]:
    """Return the list columns of each protein's domains, by first residue, and of its confidences.

    Protein `p` has the residues `offsets[p]:offsets[p + 1]`. `labels` and `confidence` have an
    entry for each residue, as in `DomainAssignment`.
    """
    protein_index = compute_list_indices(np.diff(offsets))
    domains = Intervals.from_labels(renumber_labels(labels), np.diff(protein_index) != 0)
    shifts = offsets[protein_index[domains.first - 1]]
    domain_text = Intervals(
        domains.offsets, domains.first - shifts, domains.last - shifts
    ).to_text()
    domain_starts, _ = domains.get_spans()

    assigned = np.flatnonzero(labels != UNASSIGNED_LABEL)
    is_boundary = (np.diff(labels[assigned]) != 0) & (np.diff(protein_index[assigned]) == 0)
    boundaries = assigned[:-1][is_boundary]
    confidences = pa.array(confidence[boundaries].round(CONFIDENCE_DECIMALS))
    return {
        DOMAINS_COLUMN: create_list_array(np.searchsorted(domain_starts, offsets), domain_text),
        CONFIDENCE_COLUMN: create_list_array(np.searchsorted(boundaries, offsets), confidences),
    }


def format_unassigned_intervals(
    domains: Intervals, domain_offsets: Ints, lengths: Ints
) -> pa.ListArray:
    """Return the text of each protein's intervals that are in no domain.

    Protein `p` has `lengths[p]` residues, and the domains `domain_offsets[p]:domain_offsets[p + 1]`.
    """
    offsets = compute_offsets(lengths)
    shifts = np.repeat(offsets[:-1], np.diff(domains.offsets[domain_offsets]))
    # In all proteins end to end, a gap runs from a protein's start or an interval's stop to the
    # next interval's start or protein's stop.
    starts = np.sort(np.append(offsets[:-1], domains.last + shifts))
    stops = np.sort(np.append(offsets[1:], domains.first - 1 + shifts))
    is_gap = starts < stops
    gap_offsets = np.searchsorted(starts[is_gap], offsets)
    gap_shifts = np.repeat(offsets[:-1], np.diff(gap_offsets))
    first = starts[is_gap] + 1 - gap_shifts
    gaps = Intervals(np.arange(len(first) + 1), first, stops[is_gap] - gap_shifts)
    return create_list_array(gap_offsets, gaps.to_text())


def create_list_array(offsets: Ints, values: pa.Array) -> pa.ListArray:
    """Return the Arrow lists `values[offsets[i] : offsets[i + 1]]`."""
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)


def sort_domain_text(domains: pa.Array) -> pa.Array:
    """Apply `Intervals.sort_intervals` to domain text, parsing only discontinuous domains."""
    is_discontinuous = pc.match_substring(domains, ",")
    sorted_domains = Intervals.from_text(domains.filter(is_discontinuous)).sort_intervals()
    return pc.replace_with_mask(domains, is_discontinuous, sorted_domains.to_text())
