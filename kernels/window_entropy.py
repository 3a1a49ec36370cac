"""Finds the residues in windows of low Shannon entropy, like the first stage of SEG."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from dctgpu.kernels.dispatch import kernel

FIXED_POINT_SCALE = 1 << 16  # units per bit


@dataclass(frozen=True)
class EntropyParameters:
    """A window of `window_length` residues has low entropy at up to `max_entropy` bits."""

    window_length: int
    max_entropy: float

    @property
    def count_terms(self) -> list[int]:
        """c * log2(c) in fixed point, for each count c from 0 to `window_length`."""
        return [
            count * round(math.log2(max(count, 1)) * FIXED_POINT_SCALE)
            for count in range(self.window_length + 1)
        ]

    @property
    def min_term_sum(self) -> int:
        """The sum of `count_terms` over the letters of a window whose entropy is `max_entropy`."""
        max_entropy = round(self.max_entropy * FIXED_POINT_SCALE)
        return self.count_terms[-1] - self.window_length * max_entropy


@kernel
def find_low_entropy(letters: Tensor, offsets: Tensor, parameters: EntropyParameters) -> Tensor:
    """Return (residues,) bool: whether a low-entropy window within its sequence covers a residue.

    `letters` is (residues,) uint8, and `offsets` (sequences + 1,) int64, from 0 to `residues`.
    A window of length w with the letter counts c has the entropy (w log2 w - sum of c log2 c) / w
    (Wootton and Federhen, 1993). Fixed-point arithmetic makes the result machine-independent.
    """
    window_length = parameters.window_length
    if len(letters) < window_length:
        return torch.zeros_like(letters, dtype=torch.bool)
    counts = one_hot(letters.long()).unfold(0, window_length, 1).sum(2)
    term_sums = offsets.new_tensor(parameters.count_terms)[counts].sum(1)
    sequence_indices = torch.repeat_interleave(offsets.diff()).unfold(0, window_length, 1)
    is_in_one_sequence = sequence_indices[:, 0] == sequence_indices[:, -1]
    is_low_entropy = is_in_one_sequence & (term_sums >= parameters.min_term_sum)
    padding = window_length - 1
    return pad(is_low_entropy, (padding, padding)).unfold(0, window_length, 1).any(1)
