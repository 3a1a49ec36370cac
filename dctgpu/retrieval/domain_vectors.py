"""Vectors for any regions of proteins, from those of the stored segments. No model runs.

A region that is nearly a stored segment takes its vector. Any other gets the weighted mean direction
of the RecCut domains that it overlaps.
"""

from typing import NamedTuple

import numpy as np

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.intervals import Intervals
from dctgpu.core.proteins import SCORE_BIAS_ARRAY, Proteins
from dctgpu.core.ragged import Floats, Ints, compute_list_indices, compute_offsets, expand_ragged
from dctgpu.heads.structure import INT8_MAX

MIN_SEGMENT_IOU = 0.75  # of a stored segment that stands for a region
# With a lower mean purity, the vectors describe mostly other residues, and the region gets none.
MIN_PURITY = 0.5


class _Overlaps(NamedTuple):
    """The pairs of a region and a segment that share residues, by region. The chain is one."""

    region_index: Ints
    segment_index: Ints
    residue_counts: Ints

    @property
    def region_starts(self) -> Ints:
        return compute_offsets(np.bincount(self.region_index))[:-1]


def extract_learned_domains(proteins: Proteins) -> Proteins:
    """Return each domain of `Proteins.parse_domains` as a protein of its own, in that order."""
    domains, domain_offsets = proteins.parse_domains()
    protein_index = compute_list_indices(np.diff(domain_offsets))
    return extract_regions(proteins, domains.sort_intervals(), protein_index)


def extract_regions(proteins: Proteins, regions: Intervals, protein_index: Ints) -> Proteins:
    """Return each of `regions` as a protein of one segment. It has its protein's `id`.

    `proteins` needs the columns `id`, `length` and `segments`, and the array `size`.
    """
    overlaps = _count_overlaps(proteins, regions, protein_index)
    region_sizes = regions.count_residues()
    segment_sizes = proteins.arrays["size"][overlaps.segment_index]
    union_sizes = region_sizes[overlaps.region_index] + segment_sizes - overlaps.residue_counts
    iou = overlaps.residue_counts / union_sizes
    best_rows = np.lexsort((-iou, overlaps.region_index))[overlaps.region_starts]
    extracted = proteins.extract_domains(regions, overlaps.segment_index[best_rows])
    arrays = {**extracted.arrays, "size": region_sizes.astype(segment_sizes.dtype)}
    if "structure" in arrays and len(best_rows):
        purity = overlaps.residue_counts / segment_sizes
        weights = overlaps.residue_counts * purity * proteins.is_domain()[overlaps.segment_index]
        has_segment = iou[best_rows] >= MIN_SEGMENT_IOU
        weights[has_segment[overlaps.region_index]] = 0
        weights[best_rows[has_segment]] = 1
        arrays |= _average_vectors(proteins, overlaps, weights, purity)
    return Proteins(extracted.table, extracted.offsets, arrays)


def _count_overlaps(proteins: Proteins, regions: Intervals, protein_index: Ints) -> _Overlaps:
    residue_offsets = compute_offsets(proteins.table["length"])
    (raw_indices,) = proteins.is_domain().nonzero()
    raw_protein_index = compute_list_indices(np.diff(proteins.offsets))[raw_indices]
    raw_domains = proteins.parse_segments(raw_indices).shift(residue_offsets[raw_protein_index])
    residue_segments = raw_indices[raw_domains.label_residues(residue_offsets[-1])]

    shifted = regions.shift(residue_offsets[protein_index])
    interval_index, positions = expand_ragged(shifted.lengths)
    segment_count = proteins.offsets[-1]
    keys = shifted.domain_index[interval_index] * segment_count
    keys += residue_segments[shifted.first[interval_index] - 1 + positions]
    raw_keys, raw_counts = np.unique(keys, return_counts=True)
    chain_keys = np.arange(len(protein_index)) * segment_count
    chain_keys += proteins.offsets[protein_index + 1] - 1
    # A protein's only domain is its chain.
    all_keys, rows = np.unique(np.append(raw_keys, chain_keys), return_index=True)
    counts = np.append(raw_counts, regions.count_residues())[rows]
    return _Overlaps(*np.divmod(all_keys, segment_count), counts)


def _average_vectors(
    proteins: Proteins, overlaps: _Overlaps, weights: Floats, purity: Floats
) -> dict[str, np.ndarray]:
    """Return each region's structure vector and score bias. `weights` has one for each overlap."""
    (rows,) = weights.nonzero()
    overlaps = _Overlaps(*(values[rows] for values in overlaps))
    starts = overlaps.region_starts
    weights = weights[rows] / np.add.reduceat(weights[rows], starts)[overlaps.region_index]
    stored = proteins.arrays["structure"][overlaps.segment_index]
    vectors = stored[starts]
    is_mixed = np.bincount(overlaps.region_index) > 1
    (mixed_rows,) = is_mixed[overlaps.region_index].nonzero()
    if len(mixed_rows):
        mixed_starts = np.searchsorted(mixed_rows, starts[is_mixed])
        terms = stored[mixed_rows] * weights[mixed_rows, None].astype(np.float32)
        sums = np.add.reduceat(terms, mixed_starts)
        sums *= VECTOR_NORM / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1)
        vectors[is_mixed] = sums.round().clip(-INT8_MAX, INT8_MAX)
    vectors[np.add.reduceat(weights * purity[rows], starts) < MIN_PURITY] = 0
    score_bias = proteins.arrays[SCORE_BIAS_ARRAY][overlaps.segment_index]
    mean_bias = np.add.reduceat(weights * score_bias, starts).round().astype(score_bias.dtype)
    return {"structure": vectors, SCORE_BIAS_ARRAY: mean_bias}
