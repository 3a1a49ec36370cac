"""A sliding window that updates its letter counts and their term sum in constant time."""

import numpy as np
import torch
from torch import Tensor

from dctgpu.kernels.cpu.runtime import Array, jit_serial, to_array
from dctgpu.kernels.window_entropy import EntropyParameters

BYTE_VALUE_COUNT = 256


def find_low_entropy(letters: Tensor, offsets: Tensor, parameters: EntropyParameters) -> Tensor:
    is_covered = np.zeros(len(letters), np.bool_)
    _mark_windows(
        to_array(letters),
        to_array(offsets),
        np.diff(parameters.count_terms),
        parameters.min_term_sum,
        is_covered,
    )
    return torch.from_numpy(is_covered)


@jit_serial
def _mark_windows(
    letters: Array, offsets: Array, term_increments: Array, min_term_sum: int, is_covered: Array
) -> None:
    """`term_increments[c]` is the change of the term sum when a count rises from c to c + 1."""
    window_length = len(term_increments)
    counts = np.zeros(BYTE_VALUE_COUNT, np.uint32)
    for sequence_index in range(len(offsets) - 1):
        start = offsets[sequence_index]
        counts[:] = 0
        term_sum = 0
        marked_stop = start
        for position in range(start, offsets[sequence_index + 1]):
            added_letter = letters[position]
            term_sum += term_increments[counts[added_letter]]
            counts[added_letter] += 1
            window_start = position + 1 - window_length
            if window_start < start:
                continue
            if term_sum >= min_term_sum:
                for covered_position in range(max(window_start, marked_stop), position + 1):
                    is_covered[covered_position] = True
                marked_stop = position + 1
            removed_letter = letters[window_start]
            counts[removed_letter] -= 1
            term_sum -= term_increments[counts[removed_letter]]
