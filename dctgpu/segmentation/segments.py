"""Segments, which each get a vector: every RecCut domain, then the whole chain if it has several."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.kernels.segment_sums import segment_sums
from dctgpu.segmentation.reccut import RawDomains


@dataclass(frozen=True)
class Segments:
    """A ragged array of residue indices, with one list for each segment of a batch."""

    residue: Tensor  # (elements,) the residues of each segment in turn, in the segment's order
    segment: Tensor  # (elements,) each element's segment
    offsets: Tensor  # (segments + 1,) into the elements
    protein: Tensor  # (segments,) each segment's protein; ascending


def list_segments(raw_domains: RawDomains, offsets: Tensor, protein_index: Tensor) -> Segments:
    """Return the segments of a batch.

    Args:
        raw_domains: the result of `reccut`.
        offsets: (proteins + 1,) each protein's first residue.
        protein_index: (residues,) each residue's protein.
    """
    residue_count = len(protein_index)
    device = protein_index.device
    domain_starts = raw_domains.offsets[:-1]
    domain_counts = torch.searchsorted(raw_domains.offsets, offsets).diff()
    (multidomain_proteins,) = (domain_counts > 1).nonzero(as_tuple=True)

    # Every segment is a range of `source`: the domains' residues, then all in sequence order.
    source = torch.cat([raw_domains.residue, torch.arange(residue_count, device=device)])
    proteins = torch.cat([protein_index[domain_starts], multidomain_proteins])
    proteins, order = proteins.sort(stable=True)
    starts = torch.cat([domain_starts, offsets[multidomain_proteins] + residue_count])[order]
    lengths = torch.cat([raw_domains.offsets.diff(), offsets.diff()[multidomain_proteins]])[order]

    segment_offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    segment = torch.repeat_interleave(lengths)
    position = torch.arange(len(segment), device=device) - segment_offsets[segment]
    return Segments(source[starts[segment] + position], segment, segment_offsets, proteins)


def compute_cosine_means(
    embeddings: Tensor, segments: Segments, frequencies: range, weights: Tensor | None = None
) -> Tensor:
    """Return the DCT-II along each segment, divided by its length: (segments, frequencies, width).

        result[k] = sum_i cos(k * pi * (i + 1/2) / length) * embeddings[i] / length

    Args:
        embeddings: (residues, width).
        segments: the residues i of each sum.
        frequencies: the values of k.
        weights: (residues,) positive integers, by default 1. A residue occupies that many
            positions, and takes the cosine at their center.
    """
    weight = torch.ones_like(segments.residue) if weights is None else weights[segments.residue]
    cumulative_weight = pad(weight.cumsum(0), (1, 0))
    weighted_offsets = cumulative_weight[segments.offsets]
    length = weighted_offsets.diff()[segments.segment]
    center = cumulative_weight[:-1] - weighted_offsets[segments.segment] + weight / 2
    phase = center * math.pi / length
    basis = [(frequency * phase).cos() * weight / length for frequency in frequencies]
    return segment_sums(embeddings, segments.residue, segments.offsets, torch.stack(basis))


def list_intervals(segments: Segments, offsets: Tensor) -> Tensor:
    """Return the intervals of consecutive residues, as rows of (segment, first, last).

    `first` and `last` are 1-based, inclusive positions in the protein. `offsets`, (proteins + 1,),
    gives each protein's first residue.
    """
    residue = segments.residue
    segment = segments.segment
    is_first = (residue != residue.roll(1) + 1) | (segment != segment.roll(1))
    (first_elements,) = is_first.nonzero(as_tuple=True)
    last_elements = first_elements.roll(-1) - 1  # ends with -1, which indexes the last element
    interval_segments = segment[first_elements]
    base_offsets = offsets[segments.protein[interval_segments]] - 1
    first = residue[first_elements] - base_offsets
    last = residue[last_elements] - base_offsets
    return torch.stack([interval_segments, first, last], 1)
