"""Each residue's most probable contacts, by which the aligner compares two contact maps."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.alignment.layout import CONTACT_NEIGHBOR_COUNT

MIN_NEIGHBOR_SEPARATION = 8


def find_contact_neighbors(contact_band: Tensor) -> Tensor:
    """Return each residue's most probable contacts with later residues.

    The result is (residues, 2 x CONTACT_NEIGHBOR_COUNT): the separations, then the probabilities.
    """
    # The padding gives `topk` enough columns in a narrow band.
    candidates = pad(contact_band[:, MIN_NEIGHBOR_SEPARATION:], (0, CONTACT_NEIGHBOR_COUNT))
    probabilities, columns = candidates.topk(CONTACT_NEIGHBOR_COUNT, 1)
    return torch.cat([columns + MIN_NEIGHBOR_SEPARATION, probabilities], 1)


def reindex_contact_neighbors(contact_neighbors: Tensor, positions: Tensor) -> Tensor:
    """Return `contact_neighbors`, the rows of a subset of residues, with separations in that subset.

    `positions`, (residues,), is each row's original position, ascending. A contact with a residue
    outside the subset gets probability 0.
    """
    separations, probabilities = contact_neighbors.chunk(2, 1)
    neighbor_positions = positions[:, None] + separations.long()
    neighbor_rows = torch.searchsorted(positions, neighbor_positions).clamp_(max=len(positions) - 1)
    is_in_subset = positions[neighbor_rows] == neighbor_positions
    rows = torch.arange(len(positions), device=positions.device)
    new_separations = (neighbor_rows - rows[:, None]).to(contact_neighbors.dtype)
    return torch.cat([new_separations, probabilities.where(is_in_subset, 0)], 1)


def compute_contact_map_norms(
    contact_neighbors: Tensor, offsets: Tensor, pseudocount: float
) -> Tensor:
    """Return sqrt(`pseudocount` + sum of squared probabilities) of each region, in float64.

    Region `n` has the rows `offsets[n]:offsets[n + 1]` of `contact_neighbors`.
    """
    squares = contact_neighbors[:, CONTACT_NEIGHBOR_COUNT:].square().sum(1)
    prefix_sums = pad(squares.double().cumsum(0), (1, 0))
    return (prefix_sums[offsets].diff() + pseudocount).sqrt()
