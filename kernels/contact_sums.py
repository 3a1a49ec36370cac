"""The sums over attention heads from which ESM-2's contact head is computed.

The contact head (Rao et al., 2021) is a logistic regression on each head's symmetrized attention
map A + A^T, after the average product correction (APC; Dunn et al., 2008):

    logit = bias + sum over heads of weight * (A + A^T - m m^T / sum(m)),  m = (A + A^T) 1

So it needs only the weighted sum of the maps and each head's marginals m, and no map is stored.
A "contact head" is an attention head whose regression weight is not zero.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.packed_layout import PackedLayout


@dataclass(frozen=True)
class ContactSums:
    """Accumulators that `attention` updates for each contact head.

    With A a head's attention, zeroed in the rows and columns of a sequence's first and last token,
    weight * A^T is added to `maps`, and `marginals` is set to A's row sums plus its column sums.

    Updating `maps` in each layer would cost a GPU more memory traffic than the rest of attention.
    So the CUDA backend saves what defines each A, and `finish_contact_sums` adds them all at once.
    In the other backends `saved_qk` and `saved_lse` are empty.
    """

    weight: Tensor  # (heads,) float32
    maps: Tensor  # (sequences, padded_length, padded_length) float32
    marginals: Tensor  # (heads, sequences, padded_length) float32
    saved_qk: Tensor  # (heads, 2, tokens, head_dim) rotated queries and keys
    saved_lse: Tensor  # (heads, tokens) float32, the log2 of each softmax denominator

    @property
    def device(self) -> torch.device:
        return self.maps.device

    def __getitem__(self, heads: slice) -> "ContactSums":
        """Return a view of the accumulators of these heads. All heads share `maps`."""
        return ContactSums(
            self.weight[heads],
            self.maps,
            self.marginals[heads],
            self.saved_qk[heads],
            self.saved_lse[heads],
        )


@kernel
def create_contact_sums(
    weight: Tensor, layout: PackedLayout, head_dim: int, dtype: torch.dtype
) -> ContactSums:
    """Return the accumulators for one forward pass.

    weight: (heads,) float32 regression weights of the contact heads of all layers.
    dtype: the working precision.
    """
    return ContactSums(
        weight,
        maps=weight.new_zeros(layout.sequence_count, layout.padded_length, layout.padded_length),
        marginals=weight.new_zeros(len(weight), layout.sequence_count, layout.padded_length),
        saved_qk=weight[:0],
        saved_lse=weight[:0],
    )


@kernel
def finish_contact_sums(sums: ContactSums, layout: PackedLayout) -> tuple[Tensor, Tensor]:
    """Return the final `maps` and `marginals`, after `attention` has run for every head."""
    return sums.maps, sums.marginals
