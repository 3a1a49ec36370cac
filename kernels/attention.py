"""Rotary self-attention over packed sequences."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from dctgpu.kernels.add_norm import Residual
from dctgpu.kernels.contact_sums import ContactSums
from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import DenseLayer, KernelConfigs, apply_layer


@dataclass(frozen=True)
class Rotary:
    """Rotary position embedding (Su et al., 2021).

    Channels c and c + head_dim / 2 are the real and the imaginary part of a complex number, which is
    rotated by the angle position * frequencies[c].
    """

    frequencies: Tensor  # (head_dim / 2,) float32
    table: Tensor  # (positions, head_dim) float32: the cosines, then the sines

    @staticmethod
    def from_frequencies(frequencies: Tensor, position_count: int) -> "Rotary":
        """Tabulate the rotations of positions 0 to `position_count - 1`."""
        positions = torch.arange(position_count, device=frequencies.device)
        angles = torch.outer(positions.float(), frequencies)
        return Rotary(frequencies, torch.cat([angles.cos(), angles.sin()], 1))

    @property
    def device(self) -> torch.device:
        return self.table.device

    @property
    def head_dim(self) -> int:
        return self.table.shape[1]


@kernel
def attention(
    residual: Residual,
    projection: DenseLayer,
    rotary: Rotary,
    layout: PackedLayout,
    sums: ContactSums,
    out: Tensor,
    configs: KernelConfigs,
) -> None:
    """softmax(rotate(Q) rotate(K)^T / sqrt(head_dim)) V within each sequence.

    projection: maps the layer norm of `residual` to the concatenation of Q, K and V.
    sums: updated for the contact heads, which are the first `len(sums.weight)` heads.
    out: (tokens, heads, head_dim) in the working precision.
    configs: from `choose_configs`.
    """
    qkv = apply_layer(residual.normalized, projection)
    qkv = qkv.view(len(out), 3, -1, rotary.head_dim).float()
    cos, sin = rotary.table[layout.position, None, None].chunk(2, -1)
    real, imaginary = qkv[:, :2].chunk(2, -1)
    rotated_qk = torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)
    for sequence, (start, stop) in enumerate(pairwise(layout.cu_seqlens.tolist())):
        q, k = rotated_qk[start:stop].permute(1, 2, 0, 3)
        v = qkv[start:stop, 2].transpose(0, 1)
        weights = (q @ k.mT * rotary.head_dim**-0.5).softmax(-1)
        out[start:stop] = (weights @ v).transpose(0, 1)

        residues = slice(1, stop - start - 1)  # without the first and the last token
        head_maps = weights[: len(sums.weight), residues, residues]
        sums.maps[sequence, residues, residues] += torch.einsum("h,hij->ji", sums.weight, head_maps)
        sums.marginals[:, sequence, residues] = head_maps.sum(1) + head_maps.sum(2)
