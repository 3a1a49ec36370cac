"""Each residue's features from the contact map, for the aligner and the profile encoder.

Unlike embeddings, these mean the same in every fold, including folds absent from the training set.
A contact band is (residues, width): entry [i, s] is the contact probability of residues i and i + s.
"""

import torch
from torch import Tensor

MIN_FEATURE_SEPARATION = 3
MIN_FEATURE_PROBABILITY = 0.02
# The centers of triangular bins on a logarithmic scale, and their radius in octaves.
SEPARATION_BINS = (3, 4, 5.7, 8, 11, 16, 23, 32, 45, 64, 104, 180)
SEPARATION_BIN_RADIUS = 0.55
# Steps (along i, along j) from a contact (i, j) to an adjacent one; each is also taken backward.
PARALLEL_STEPS = ((1, 1), (2, 2))
ANTIPARALLEL_STEPS = ((1, -1), (2, -2))
SINGLE_RESIDUE_STEPS = ((0, 1), (1, 0))
ADJACENCY_STEPS = (*PARALLEL_STEPS, *ANTIPARALLEL_STEPS, *SINGLE_RESIDUE_STEPS)
MIN_ADJACENCY_SEPARATION = 5
FEATURE_FIXED_POINT_SCALE = 4096  # sums of integers are the same on every device


def compute_contact_features(contact_band: Tensor) -> Tensor:
    """Return (residues, 48): soft counts of each residue's contacts, by separation and direction.

    The first half counts contacts with later residues, and the second half those with earlier ones.
    """
    is_contact = contact_band[:, MIN_FEATURE_SEPARATION:] > MIN_FEATURE_PROBABILITY
    lower_residues, separations = is_contact.nonzero(as_tuple=True)
    separations += MIN_FEATURE_SEPARATION
    probabilities = contact_band[lower_residues, separations][:, None]

    octaves = (separations[:, None] / contact_band.new_tensor(SEPARATION_BINS)).log2()
    bin_weights = (1 - octaves.abs() / SEPARATION_BIN_RADIUS).clamp(min=0)
    adjacent = _gather_adjacent_contacts(contact_band, lower_residues, separations)
    terms = torch.cat([bin_weights * probabilities, (adjacent * probabilities).sqrt()], 1)
    fixed_point_terms = (terms * FEATURE_FIXED_POINT_SCALE).long()

    sums = []
    for residues in (lower_residues, lower_residues + separations):
        zeros = fixed_point_terms.new_zeros(len(contact_band), terms.shape[1])
        sums.append(zeros.index_add_(0, residues, fixed_point_terms))
    return (torch.cat(sums, 1) / FEATURE_FIXED_POINT_SCALE).sqrt()


def _gather_adjacent_contacts(
    contact_band: Tensor, lower_residues: Tensor, separations: Tensor
) -> Tensor:
    """Return (contacts, 2 x steps): the probability at each step from each contact, or 0."""
    steps = separations.new_tensor(ADJACENCY_STEPS)
    lower_steps, upper_steps = torch.cat([steps, -steps]).T
    rows = lower_residues[:, None] + lower_steps
    columns = separations[:, None] + upper_steps - lower_steps
    is_valid = (separations[:, None] >= MIN_ADJACENCY_SEPARATION) & (rows >= 0)
    is_valid &= (columns >= MIN_FEATURE_SEPARATION) & (columns < contact_band.shape[1])
    adjacent = contact_band[rows.clamp(0, len(contact_band) - 1), columns.where(is_valid, 0)]
    return adjacent.where(is_valid, 0)
