"""The contact graph, from predicted contact probabilities or from coordinates."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MIN_SEPARATION = 5  # of two residues in contact, along the sequence
MAX_BACKBONE_SEPARATION = 3  # of two residues joined by a backbone edge
CONTACT_WEIGHT_SCALE = 100  # of a backbone edge, or of a contact with probability 1
CONTACT_DISTANCE = 8.0  # angstroms

_MIN_PROBABILITY = 0.004  # any lower probability rounds to a weight of 0
_GROUPS_PER_CONTACT = 3  # more groups tighten the thresholds, but have more maxima to sort
_PROBABILITY_BITS = 32  # the low bits of a sort key, which hold a float32
_DISTANCE_BATCH_SIZE = 1024  # rows of the distance matrix


@dataclass(frozen=True)
class Graph:
    """Weighted edges between the residues of a batch. If the weight is positive, low < high."""

    low: Tensor  # (edges,) int64 residue index
    high: Tensor  # (edges,) int64 residue index
    weight: Tensor  # (edges,) int64, from 0 to CONTACT_WEIGHT_SCALE


def select_top_contacts(
    contact_band: Tensor, offsets: Tensor, protein_index: Tensor, contacts_per_residue: float
) -> Graph:
    """Return each protein's most probable contacts. Ties are resolved in row-major order.

    Args:
        contact_band: (residues, band width) float32; [i, s] is the probability of contact (i, i + s).
        offsets: (proteins + 1,) each protein's first residue.
        protein_index: (residues,) each residue's protein.
        contacts_per_residue: a protein keeps at most int(contacts_per_residue * length) contacts.
    """
    quotas = (offsets.diff().double() * contacts_per_residue).long()
    contact_band = contact_band[:, MIN_SEPARATION:]
    group_count = math.ceil(_GROUPS_PER_CONTACT * contacts_per_residue) + 1
    thresholds = _compute_thresholds(contact_band, offsets, protein_index, quotas, group_count)
    low, column = (contact_band >= thresholds[protein_index, None]).nonzero(as_tuple=True)
    contact_protein = protein_index[low]
    probability = contact_band[low, column]

    # `contact_protein` is ascending, so it describes the sorted contacts too.
    order = _argsort_within_proteins(contact_protein, probability)
    protein_start = torch.searchsorted(contact_protein, contact_protein)
    rank = torch.arange(len(order), device=order.device) - protein_start
    selected = order[rank < quotas[contact_protein]]
    weight = (probability[selected].double() * CONTACT_WEIGHT_SCALE + 0.5).long()
    return Graph(low[selected], low[selected] + column[selected] + MIN_SEPARATION, weight)


def compute_contacts(coordinates: Tensor, max_distance: float = CONTACT_DISTANCE) -> Graph:
    """Return the contacts of one chain, given its coordinates, (residues, 3) in angstroms."""
    pairs = []
    for start in range(0, len(coordinates), _DISTANCE_BATCH_SIZE):
        rows = coordinates[start : start + _DISTANCE_BATCH_SIZE]
        distances = torch.cdist(rows.double(), coordinates[start:].double())
        pairs.append((distances < max_distance).triu(MIN_SEPARATION).nonzero() + start)
    low, high = torch.cat(pairs).T
    return Graph(low, high, torch.full_like(low, CONTACT_WEIGHT_SCALE))


def add_backbone_edges(graph: Graph, offsets: Tensor, protein_index: Tensor) -> Graph:
    """Return `graph` plus an edge from each residue to the next MAX_BACKBONE_SEPARATION.

    `offsets` and `protein_index` are as in `select_top_contacts`.
    """
    residue = torch.arange(len(protein_index), device=protein_index.device)
    separations = torch.arange(1, MAX_BACKBONE_SEPARATION + 1, device=residue.device)
    low = residue.repeat_interleave(MAX_BACKBONE_SEPARATION)
    high = (residue[:, None] + separations).flatten()
    is_inside = high < offsets[protein_index[low] + 1]
    # Edges past a protein's end become loops of weight 0: removing them would need a device sync.
    return Graph(
        torch.cat([graph.low, low]),
        torch.cat([graph.high, high.where(is_inside, low)]),
        torch.cat([graph.weight, is_inside.long() * CONTACT_WEIGHT_SCALE]),
    )


def _compute_thresholds(
    contact_band: Tensor, offsets: Tensor, protein_index: Tensor, quotas: Tensor, group_count: int
) -> Tensor:
    """Return a lower bound on the probability of each protein's top contacts, to shorten the sort.

    Each row's columns are divided into `group_count` interleaved groups. The bound is the group
    maximum that has `quota` others above it, so at least that many cells reach it.
    """
    column_count = contact_band.shape[1] // group_count * group_count
    if column_count == 0:
        return contact_band.new_full(quotas.shape, _MIN_PROBABILITY)
    maxima = contact_band[:, :column_count].unflatten(1, (-1, group_count)).amax(1).flatten()
    order = _argsort_within_proteins(protein_index.repeat_interleave(group_count), maxima)
    return maxima[order[offsets[:-1] * group_count + quotas]].clamp(min=_MIN_PROBABILITY)


def _argsort_within_proteins(protein_index: Tensor, probability: Tensor) -> Tensor:
    """Return the stable order by ascending `protein_index`, then descending `probability`."""
    # Non-negative floats have the same order as their bit patterns.
    keys = (protein_index << _PROBABILITY_BITS) - probability.view(torch.int32)
    return keys.argsort(stable=True)
