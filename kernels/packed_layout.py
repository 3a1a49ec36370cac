"""The layout of a batch of variable-length sequences that are concatenated without padding."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

LENGTH_MULTIPLE = 32  # a multiple of the CPU's SIMD lane count and of the CUDA contact band tile


def compute_padded_length(token_count: int) -> int:
    """Round `token_count` up to a multiple of LENGTH_MULTIPLE."""
    return (token_count + LENGTH_MULTIPLE - 1) // LENGTH_MULTIPLE * LENGTH_MULTIPLE


@dataclass(frozen=True)
class PackedLayout:
    """Sequence s is the tokens cu_seqlens[s] to cu_seqlens[s + 1] - 1, as in FlashAttention."""

    cu_seqlens: Tensor  # (sequences + 1,) int32 cumulative sequence lengths, from 0
    position: Tensor  # (tokens,) int32, within the token's sequence
    padded_length: int  # of the longest sequence; the size of each attention map

    @staticmethod
    def from_lengths(lengths: ArrayLike) -> "PackedLayout":
        """`lengths` is each sequence's token count. The tensors are on the CPU."""
        token_counts = np.asarray(lengths)
        cu_seqlens = np.concatenate([[0], token_counts.cumsum()]).astype(np.int32)
        position = np.arange(cu_seqlens[-1], dtype=np.int32) - cu_seqlens[:-1].repeat(token_counts)
        return PackedLayout(
            cu_seqlens=torch.from_numpy(cu_seqlens),
            position=torch.from_numpy(position),
            padded_length=compute_padded_length(int(token_counts.max())),
        )

    @property
    def sequence_count(self) -> int:
        return len(self.cu_seqlens) - 1

    @property
    def token_count(self) -> int:
        return len(self.position)
