"""Which domains of two proteins match each other."""

import numpy as np
import torch

from dctgpu.core.alignments import Alignments
from dctgpu.core.intervals import UNASSIGNED_LABEL
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.kernels.scan import compute_distances
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.vector_space import VectorSpace

MIN_DOMAIN_MATCH_SCORE = 0.25


def match_domains(query: Proteins, target: Proteins, space: VectorSpace) -> list[tuple[int, int]]:
    """Return each domain with its best match, as (query domain, target domain), best pair first.

    `query` and `target` hold one protein each. Two domains have the best score of their segments.
    """
    device = torch.device("cpu")
    query_vectors = space.get_vectors(DeviceProteins.from_host(query, device))
    target_vectors = space.get_vectors(DeviceProteins.from_host(target, device))
    distances = compute_distances(query_vectors, target_vectors, space.metric)
    segment_scores = space.compute_scores(distances).numpy()
    query_segment, query_domain = _pair_segments_with_domains(query)
    target_segment, target_domain = _pair_segments_with_domains(target)
    if len(query_domain) == 0 or len(target_domain) == 0:
        return []
    scores = np.full((query_domain.max() + 1, target_domain.max() + 1), -np.inf)
    np.maximum.at(
        scores,
        (query_domain[:, None], target_domain),
        segment_scores[query_segment[:, None], target_segment],
    )
    is_best = (scores == scores.max(0)) | (scores == scores.max(1, keepdims=True))
    query_domain, target_domain = (is_best & (scores >= MIN_DOMAIN_MATCH_SCORE)).nonzero()
    order = np.argsort(-scores[query_domain, target_domain], kind="stable")
    return list(zip(query_domain[order].tolist(), target_domain[order].tolist(), strict=True))


def match_aligned_domains(
    alignments: Alignments, query_labels: Ints, target_labels: Ints
) -> list[tuple[int, int]]:
    """Return the pairs of domains that one of `alignments` joins, most columns first.

    The labels are each residue's domain, or -1. The columns are half of a domain, or of their
    alignment.
    """
    query_domains = query_labels[alignments.query_positions]
    target_domains = target_labels[alignments.target_positions]
    columns = np.stack([alignments.pair_indices, query_domains, target_domains])
    is_assigned = np.minimum(query_domains, target_domains) != UNASSIGNED_LABEL
    groups, counts = np.unique(columns[:, is_assigned], axis=1, return_counts=True)
    pair_index, query_domain, target_domain = groups
    sizes = np.minimum(
        np.bincount(query_labels + 1)[query_domain + 1],
        np.bincount(target_labels + 1)[target_domain + 1],
    )
    (rows,) = (2 * counts >= np.minimum(sizes, np.diff(alignments.offsets)[pair_index])).nonzero()
    rows = rows[np.argsort(-counts[rows], kind="stable")]
    return list(zip(query_domain[rows].tolist(), target_domain[rows].tolist(), strict=True))


def _pair_segments_with_domains(protein: Proteins) -> tuple[Ints, Ints]:
    """Return the segments and the domains that they stand for, as two arrays of pairs.

    A RecCut domain stands for a domain that has most of its residues, and for one that has most of
    its own in it. The whole chain stands for a protein's only domain.
    """
    labels = protein.label_residues()
    raw_labels = protein.label_residues(raw=True)
    is_assigned = labels != UNASSIGNED_LABEL
    overlaps = np.zeros((protein.offsets[-1], labels.max() + 1), np.int64)
    np.add.at(overlaps, (raw_labels[is_assigned], labels[is_assigned]), 1)
    raw_sizes = np.bincount(raw_labels, minlength=len(overlaps))
    is_paired = 2 * overlaps > np.minimum(raw_sizes[:, None], overlaps.sum(0))
    is_paired[-1] |= labels.max() == 0
    segment_index, domain_index = is_paired.nonzero()
    return segment_index, domain_index
