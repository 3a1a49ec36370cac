"""Averages the model's outputs for overlapping windows into outputs for whole proteins.

At most two windows add to an entry, so the order of CUDA's atomic additions does not matter.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.packed_layout import PackedLayout


@dataclass(frozen=True)
class WindowRows:
    """A row is one residue in one window. Rows are in token order. All tensors are (rows,) int32."""

    token_index: Tensor  # in the forward pass
    residue_index: Tensor  # in the batch
    window_index: Tensor  # in the forward pass
    position: Tensor  # in the window, from 0
    remaining_count: Tensor  # residues from this one to the window's end, inclusive
    overlap_count: Tensor  # how many of those are, together with this one, in a second window


@dataclass(frozen=True)
class ContactTerms:
    """The terms of each window's contact logits, as defined in `contact_sums.py`:

        logits = bias + maps + maps^T - weighted_marginals^T marginals

    The product is the average product correction of all heads, and is symmetric.
    """

    maps: Tensor  # (windows, padded_length, padded_length) float32; a backend may overwrite it
    weighted_marginals: Tensor  # (windows, heads, padded_length): weight * m / sum(m)
    marginals: Tensor  # (windows, heads, padded_length): m
    bias: float


@kernel
def add_hidden_states(out: Tensor, hidden_states: Tensor, rows: WindowRows) -> None:
    """Add each row's hidden state to its residue, halved if the residue is in two windows.

    out: (residues, width) float32, zero before the first window.
    hidden_states: (tokens, width) float32.
    """
    weight = torch.where(rows.overlap_count > 0, 0.5, 1.0)[:, None]
    weighted_states = hidden_states.index_select(0, rows.token_index) * weight
    out.index_add_(0, rows.residue_index.long(), weighted_states)


@kernel
def add_contact_band(
    contact_band: Tensor, terms: ContactTerms, rows: WindowRows, layout: PackedLayout
) -> None:
    """Add P(residues i and i + d are in contact) to [i, d], halved if both are in two windows.

    contact_band: (residues, at least padded_length - 2) float32, zero before the first window.
    """
    logits = terms.maps + terms.maps.mT
    logits.baddbmm_(terms.weighted_marginals.mT, terms.marginals, alpha=-1)
    probabilities = logits.add_(terms.bias).sigmoid_()

    # Each row of this view starts on the diagonal. Entries past a window's end are zeroed below.
    band_width = layout.padded_length - 2  # without the first and the last token
    diagonal_stride = layout.padded_length + 1
    skewed = probabilities.as_strided(
        size=(len(probabilities), band_width, band_width),
        stride=(layout.padded_length**2, diagonal_stride, 1),
        storage_offset=diagonal_stride,
    )
    values = skewed[rows.window_index, rows.position]
    separation = torch.arange(band_width, dtype=torch.int32, device=contact_band.device)
    values.masked_fill_(separation >= rows.remaining_count[:, None], 0)
    values = torch.where(separation < rows.overlap_count[:, None], values / 2, values)
    contact_band[:, :band_width].index_add_(0, rows.residue_index.long(), values)
