"""CPU backend of `shared_contacts`: compares the contact lists of each two aligned residues."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from dctgpu.kernels.cpu.runtime import Array, jit_parallel, sync_thread_count, to_array
from dctgpu.kernels.traceback import UNALIGNED


def shared_contacts(
    query_contacts: Tensor, target_contacts: Tensor, starts: Tensor, target_index: Tensor
) -> Tensor:
    overlaps = torch.empty(len(target_index))
    sync_thread_count()
    _shared_contacts_kernel(
        to_array(query_contacts),
        to_array(target_contacts),
        to_array(starts),
        to_array(target_index),
        to_array(overlaps),
    )
    return overlaps


@jit_parallel
def _shared_contacts_kernel(
    query_contacts: Array,
    target_contacts: Array,
    starts: Array,
    target_index: Array,
    overlaps: Array,
) -> None:
    """overlap = sum over i < k of query_map[i, k] * target_map[target_index[i], target_index[k]]"""
    neighbor_count = query_contacts.shape[1] // 2
    last_row = target_index.shape[1] - 1
    for pair in prange(len(target_index)):
        alignment = target_index[pair]
        overlap = 0.0
        for i, j in enumerate(alignment):
            if j == UNALIGNED:
                continue
            # Each list holds `neighbor_count` separations, and then their probabilities.
            query_list = query_contacts[starts[pair, 0] + i]
            target_list = target_contacts[starts[pair, 1] + j]
            for query_slot in range(neighbor_count):
                neighbor = min(i + int(query_list[query_slot]), last_row)
                mapped_separation = np.float32(alignment[neighbor] - j)  # negative if unaligned
                for target_slot in range(neighbor_count):
                    if mapped_separation == target_list[target_slot]:
                        query_probability = query_list[neighbor_count + query_slot]
                        overlap += query_probability * target_list[neighbor_count + target_slot]
        overlaps[pair] = overlap
