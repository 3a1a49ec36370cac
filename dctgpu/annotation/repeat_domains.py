"""Cuts a query at the copies of a repeated reference, where RecCut's domains do not match them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.alignments import get_aligned_spans
from dctgpu.core.intervals import Intervals, renumber_labels
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.retrieval.further_alignments import iterate_disjoint_alignments
from dctgpu.retrieval.sequence_pairs import SequencePairs
from dctgpu.segmentation.reccut import MIN_RAW_DOMAIN_LENGTH

MIN_COPY_COVERAGE = 0.5  # of the reference's matched segment
MIN_MATCHED_FRACTION = 0.75  # of a copy, in a RecCut domain that stands for it

Span = tuple[int, int]  # zero-based start and stop


class QueryDomains(NamedTuple):
    """Regions of proteins to search with. Each lies mostly in one RecCut domain."""

    intervals: Intervals
    segment_indices: Ints  # of that RecCut domain
    has_vectors: NDArray[np.bool_]  # whether that domain's vectors describe the region

    @staticmethod
    def from_reccut(proteins: Proteins) -> "QueryDomains":
        (segment_indices,) = proteins.is_domain().nonzero()
        intervals = proteins.parse_segments(segment_indices).sort_intervals()
        return QueryDomains(intervals, segment_indices, np.ones(len(segment_indices), bool))

    def extract_proteins(self, proteins: Proteins) -> Proteins:
        """Return each region as a protein. One without vectors can match by sequence alone."""
        domains = proteins.extract_domains(self.intervals, self.segment_indices)
        return domains.clear_structure_vectors(~self.has_vectors)


def find_repeats(pairs: SequencePairs, reference_spans: Ints) -> dict[int, list[list[Span]]]:
    """Return, by query index, the copies of each target that it has several times, best first.

    `reference_spans`, (pairs, 2), are the targets' matched segments.
    """
    copies: dict[int, list[Span]] = {}
    total_bits = np.zeros(len(pairs))
    for found in iterate_disjoint_alignments(pairs, "query"):
        starts, stops = get_aligned_spans(found.summaries, "target")
        reference_starts, reference_stops = reference_spans[found.pair_index].T
        overlaps = np.minimum(stops, reference_stops) - np.maximum(starts, reference_starts)
        is_copy = overlaps > MIN_COPY_COVERAGE * (reference_stops - reference_starts)
        pair_indices = found.pair_index[is_copy]
        summaries = found.summaries[is_copy]
        np.add.at(total_bits, pair_indices, summaries["bits"])
        for index, start, stop in zip(
            pair_indices.tolist(), *get_aligned_spans(summaries, "query"), strict=True
        ):
            copies.setdefault(index, []).append((start, stop))
    repeats: dict[int, list[list[Span]]] = {}
    for index in sorted(copies, key=lambda index: (-total_bits[index], index)):
        if len(copies[index]) > 1:
            repeats.setdefault(int(pairs.query.protein_index[index]), []).append(copies[index])
    return repeats


def cut_at_copies(proteins: Proteins, repeats: dict[int, list[list[Span]]]) -> QueryDomains | None:
    """Return all new domains of those proteins whose RecCut domains must change, if any."""
    batches = []
    for protein_index, protein_repeats in repeats.items():
        reccut_labels = proteins.take(np.array([protein_index])).label_residues(raw=True)
        domains = cut_protein(reccut_labels, protein_repeats)
        if domains:
            segment_indices = domains.segment_indices + proteins.offsets[protein_index]
            batches.append(domains._replace(segment_indices=segment_indices))
    if not batches:
        return None
    intervals, segment_index_batches, has_vectors = zip(*batches, strict=True)
    return QueryDomains(
        Intervals.concatenate(intervals),
        np.concatenate(segment_index_batches),
        np.concatenate(has_vectors),
    )


def cut_protein(reccut_labels: Ints, repeats: Sequence[Sequence[Span]]) -> QueryDomains | None:
    """Return domains that cover one protein, by position; None if RecCut's match the copies.

    `reccut_labels` has each residue's RecCut domain. What a domain has besides copies stays a domain.
    """
    domain_sizes = np.bincount(reccut_labels)
    labels = reccut_labels.copy()
    is_claimed = np.zeros(len(labels), bool)
    for spans in repeats:
        copies = [slice(*span) for span in spans if not is_claimed[slice(*span)].any()]
        for copy in copies:
            is_claimed[copy] = True
        if not _has_domain_per_copy(reccut_labels, copies):
            for copy in copies:
                labels[copy] = len(domain_sizes) + copy.start
    if (labels == reccut_labels).all():
        return None
    _attach_linkers(labels, labels >= len(domain_sizes))

    is_copy = labels >= len(domain_sizes)
    is_mostly_copies = 2 * np.bincount(reccut_labels, is_copy) >= domain_sizes
    labels = renumber_labels(labels)
    _, first_residues = np.unique(labels, return_index=True)
    overlaps = np.zeros((len(first_residues), len(domain_sizes)), np.int64)
    np.add.at(overlaps, (labels, reccut_labels), 1)
    parents = overlaps.argmax(1)
    intervals = Intervals.from_labels(labels, np.zeros(len(labels) - 1, bool))
    return QueryDomains(intervals, parents, is_copy[first_residues] == is_mostly_copies[parents])


def _has_domain_per_copy(reccut_labels: Ints, copies: Sequence[slice]) -> bool:
    overlaps = [np.bincount(reccut_labels[copy]) for copy in copies]
    is_distinct = len({counts.argmax() for counts in overlaps}) == len(copies)
    return is_distinct and all(
        counts.max() >= MIN_MATCHED_FRACTION * counts.sum() for counts in overlaps
    )


def _attach_linkers(labels: Ints, is_copy: NDArray[np.bool_]) -> None:
    """Give each run of `labels` that is too short for a domain to an adjacent copy, in place."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    for start, stop in zip(starts, [*starts[1:], len(labels)], strict=True):
        neighbors = [
            index for index in (start - 1, stop) if 0 <= index < len(labels) and is_copy[index]
        ]
        if neighbors and not is_copy[start] and stop - start < MIN_RAW_DOMAIN_LENGTH:
            labels[start:stop] = labels[neighbors[0]]
            is_copy[start:stop] = True
