"""Moves, splits and merges a protein's domains where copies of reference domains disagree with them.

Each residue has a label: first its original region's index, and then that of a copy, which follow.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.annotation.domain_copies import DomainCopy
from dctgpu.annotation.regions import Regions
from dctgpu.core.intervals import Intervals, renumber_labels
from dctgpu.core.ragged import Ints

MIN_BOUNDARY_SHIFT = 15  # a copy does not take fewer residues from a neighboring region
# A rest of a domain stays with its copy, up to this many residues more than the reference's
# unaligned ones.
MAX_EXTENSION = 40
MIN_DOMAIN_LENGTH = 20
MAX_CLAIMED_FRACTION = 0.3  # of a copy's residues, that better copies may hold


class RegionRefiner:
    """Collects copies. A protein's regions always follow from its original ones and all its copies."""

    def __init__(self, original: Regions) -> None:
        """`original` is sorted by protein."""
        self._original = original
        self._copies: dict[int, set[DomainCopy]] = defaultdict(set)  # by protein index
        self._refined: dict[int, Regions] = {}

    def add_copies(self, copies: Iterable[tuple[int, DomainCopy]]) -> Regions:
        """Take copies with their protein indices, and return the regions of all proteins."""
        updated_indices = set()
        for protein_index, copy in copies:
            if copy not in self._copies[protein_index]:
                self._copies[protein_index].add(copy)
                updated_indices.add(protein_index)
        for protein_index in updated_indices:
            self._refine_protein(protein_index)
        kept = self._original.filter(~np.isin(self._original.protein_index, list(self._refined)))
        return Regions.concatenate([kept, *self._refined.values()]).sort_by_position()

    def _refine_protein(self, protein_index: int) -> None:
        bounds = np.searchsorted(self._original.protein_index, [protein_index, protein_index + 1])
        regions = self._original.take(np.arange(*bounds))
        original = regions.intervals.label_residues(regions.intervals.last.max())
        labels = refine_labels(original, regions.is_disordered, self._copies[protein_index])
        if labels is None:
            self._refined.pop(protein_index, None)
        else:
            self._refined[protein_index] = _create_regions(regions, original, labels)


def refine_labels(
    original: Ints, is_disordered: NDArray[np.bool_], copies: Iterable[DomainCopy]
) -> Ints | None:
    """Return each residue's new label, or None if the `original` regions agree with the copies."""
    region_count = len(is_disordered)
    labels = original.copy()
    max_extensions: dict[int, int] = {}  # by a copy's label
    for copy in sorted(copies, key=lambda copy: (-copy.bits, copy.spans, copy.unaligned_count)):
        residues = np.concatenate([np.arange(*span) for span in copy.spans])
        is_free = labels[residues] < region_count
        if np.count_nonzero(~is_free) > MAX_CLAIMED_FRACTION * len(residues):
            continue
        residues = residues[is_free]
        overlaps = np.bincount(original[residues])
        is_taken = overlaps >= min(MIN_BOUNDARY_SHIFT, overlaps.max())
        label = region_count + len(max_extensions)
        labels[residues[is_taken[original[residues]]]] = label
        max_extensions[label] = copy.unaligned_count + MAX_EXTENSION
    _extend_copies(labels, original, is_disordered, max_extensions)
    _absorb_short_rests(labels, original, is_disordered)
    is_changed = (renumber_labels(labels) != original).any()
    return labels if is_changed or (is_disordered[original] & (labels != original)).any() else None


def _extend_copies(
    labels: Ints, original: Ints, is_disordered: NDArray[np.bool_], max_extensions: dict[int, int]
) -> None:
    """Give each short rest of a domain to an adjacent copy, in place.

    That copy must lie mostly in the domain, or hold most of it.
    """
    sizes = np.bincount(original)
    overlaps = {
        label: np.bincount(original[labels == label], minlength=len(sizes))
        for label in max_extensions
    }
    bounds = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    neighbors = np.pad(labels, 1, constant_values=-1)
    for start, stop in pairwise(bounds):
        region = labels[start]
        if region in overlaps or is_disordered[region]:
            continue
        candidates = [
            label
            for label in (neighbors[start], neighbors[stop + 1])
            if label in overlaps
            and stop - start <= max_extensions[label]
            and 2 * overlaps[label][region] > min(overlaps[label].sum(), sizes[region])
        ]
        if candidates:
            labels[start:stop] = max(candidates, key=max_extensions.__getitem__)


def _absorb_short_rests(labels: Ints, original: Ints, is_disordered: NDArray[np.bool_]) -> None:
    """Give what is left of a domain to a neighbor, in place, if it is too short for a domain."""
    sizes = np.bincount(original)
    rest_sizes = np.bincount(labels, minlength=len(sizes))[: len(sizes)]
    is_short = ~is_disordered & (rest_sizes < np.minimum(sizes, MIN_DOMAIN_LENGTH))
    is_absorbed = is_short[original] & (labels == original)
    if not is_absorbed.any():
        return
    # Copies have the highest labels, so they are preferred.
    padded = np.pad(labels, 1, constant_values=-1)
    bounds = np.flatnonzero(np.diff(is_absorbed, prepend=False, append=False))
    for start, stop in bounds.reshape(-1, 2):
        labels[start:stop] = max(padded[start], padded[stop + 1])


def _create_regions(regions: Regions, original: Ints, labels: Ints) -> Regions:
    """Return the new regions of one protein, whose `regions` gave the labels `original`."""
    is_disordered = np.isin(labels, np.flatnonzero(regions.is_disordered))
    # Each run of disordered residues is a region of its own.
    run_index = np.cumsum(np.diff(labels, prepend=-1) != 0)
    labels = renumber_labels(np.where(is_disordered, labels.max() + run_index, labels))
    intervals = Intervals.from_labels(labels, np.zeros(len(labels) - 1, bool))
    starts, _ = intervals.get_spans()
    overlaps = np.zeros((len(starts), len(regions)), np.int64)
    np.add.at(overlaps, (labels, original), 1)
    names = _name_regions(regions, overlaps, is_disordered[starts])
    protein_index = np.full(len(starts), regions.protein_index[0])
    return Regions(intervals, protein_index, is_disordered[starts], pa.array(names))


def _name_regions(regions: Regions, overlaps: Ints, is_disordered: NDArray[np.bool_]) -> list[str]:
    """Name each new region by the original ones of its kind. `overlaps` is (new, original)."""
    original_names = regions.names.to_pylist()
    original_sizes = overlaps.sum(0)
    domain_count = np.count_nonzero(~regions.is_disordered)
    names = []
    for counts in overlaps * (is_disordered[:, None] == regions.is_disordered):
        (parents,) = (2 * counts > original_sizes).nonzero()
        if len(parents):
            names.append("+".join(original_names[parent] for parent in parents))
        elif counts.any():
            names.append(original_names[counts.argmax()])
        else:
            domain_count += 1
            names.append(str(domain_count))
    name_counts = Counter(names)
    merged_names = {part for name in names if "+" in name for part in name.split("+")}
    part_counts: Counter[str] = Counter()
    for index, name in enumerate(names):
        if name_counts[name] > 1 or name in merged_names:
            part_counts[name] += 1
            names[index] = f"{name}.{part_counts[name]}"
    return names
