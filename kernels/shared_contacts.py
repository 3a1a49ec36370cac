"""The contact map overlap of two aligned sequences, from sparse contact lists.

overlap = sum over aligned query residues i < k of
          query_map[i, k] * target_map[target_index[i], target_index[k]]
"""

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.traceback import UNALIGNED


@kernel
def shared_contacts(
    query_contacts: Tensor, target_contacts: Tensor, starts: Tensor, target_index: Tensor
) -> Tensor:
    """Return the contact map overlap of each pair, (pair_count,).

    Args:
        query_contacts: The `ResidueFeatures.contacts` of all query residues.
        target_contacts: The same for all target residues.
        starts: (pair_count, 2): each pair's first row in those two tensors.
        target_index: (pair_count, max_query_length): each query residue's target index, or UNALIGNED.
    """
    max_query_length = target_index.shape[1]
    pair, i = (target_index != UNALIGNED).nonzero(as_tuple=True)
    j = target_index[pair, i]
    query_separations, query_probabilities = _gather_contacts(query_contacts, starts[pair, 0] + i)
    target_separations, target_probabilities = _gather_contacts(
        target_contacts, starts[pair, 1] + j
    )

    # Map each query contact onto the target. An unaligned neighbor gives a negative separation.
    neighbors = (i + query_separations.long()).clamp_(max=max_query_length - 1)
    mapped_separations = (target_index.take(pair * max_query_length + neighbors) - j).float()
    mapped_probabilities = torch.zeros_like(mapped_separations)
    for separation, probability in zip(target_separations, target_probabilities, strict=True):
        mapped_probabilities += torch.where(mapped_separations == separation, probability, 0.0)

    residue_overlap = query_contacts.new_zeros(target_index.shape)
    residue_overlap[pair, i] = (mapped_probabilities * query_probabilities).sum(0)
    return residue_overlap.sum(1)


def _gather_contacts(contacts: Tensor, residues: Tensor) -> tuple[Tensor, ...]:
    """Return the separations and the probabilities, each (neighbor_count, len(residues))."""
    return contacts.index_select(0, residues).T.contiguous().chunk(2)
