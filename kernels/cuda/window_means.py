"""Each operation reads its input once, and adds it to the protein's rows atomically."""

import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.packed_layout import LENGTH_MULTIPLE, PackedLayout
from dctgpu.kernels.window_means import ContactTerms, WindowRows

BAND_BLOCK = LENGTH_MULTIPLE  # divides `padded_length`, so that loads need no mask


def add_hidden_states(out: Tensor, hidden_states: Tensor, rows: WindowRows) -> None:
    width = out.shape[1]
    _add_hidden_states_kernel[(len(rows.token_index),)](
        out,
        hidden_states,
        rows.token_index,
        rows.residue_index,
        rows.overlap_count,
        WIDTH=width,
        BLOCK=triton.next_power_of_2(width),
    )


def add_contact_band(
    contact_band: Tensor, terms: ContactTerms, rows: WindowRows, layout: PackedLayout
) -> None:
    # The kernel adds the transpose, which holds the other half of the correction.
    half_logits = terms.maps.baddbmm_(terms.weighted_marginals.mT, terms.marginals, alpha=-0.5)
    tile_count = triton.cdiv(layout.padded_length, BAND_BLOCK)
    _add_contact_band_kernel[(len(half_logits) * tile_count,)](
        contact_band,
        half_logits,
        layout.cu_seqlens,
        rows.residue_index,
        rows.overlap_count,
        terms.bias,
        contact_band.stride(0),
        layout.padded_length,
        BLOCK=BAND_BLOCK,
    )


@triton.jit(do_not_specialize=["token_index_ptr", "residue_index_ptr", "overlap_count_ptr"])
def _add_hidden_states_kernel(
    out_ptr: tl.tensor,
    hidden_states_ptr: tl.tensor,
    token_index_ptr: tl.tensor,
    residue_index_ptr: tl.tensor,
    overlap_count_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program takes one row: out[residue] += hidden_states[token], halved in an overlap."""
    row = tl.program_id(0)
    channels = tl.arange(0, BLOCK)
    mask = channels < WIDTH
    token = tl.load(token_index_ptr + row).to(tl.int64)
    values = tl.load(hidden_states_ptr + token * WIDTH + channels, mask=mask)
    out_ptr += tl.load(residue_index_ptr + row).to(tl.int64) * WIDTH + channels
    if tl.load(overlap_count_ptr + row) > 0:
        tl.atomic_add(out_ptr, 0.5 * values, mask=mask, sem="relaxed")
    else:
        tl.store(out_ptr, values, mask=mask)


@triton.jit(do_not_specialize=["residue_index_ptr", "overlap_count_ptr", "band_stride"])
def _add_contact_band_kernel(
    band_ptr: tl.tensor,
    half_logits_ptr: tl.tensor,
    cu_seqlens_ptr: tl.tensor,
    residue_index_ptr: tl.tensor,
    overlap_count_ptr: tl.tensor,
    bias: tl.tensor,
    band_stride: tl.tensor,
    padded_length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """band[i, j - i] += sigmoid(half_logits[i, j] + half_logits[j, i] + bias), halved in an overlap.

    A program takes BLOCK tokens i of a window, and iterates over the tokens j >= i.
    """
    window = tl.program_id(0) // tl.cdiv(padded_length, BLOCK)
    first_i = tl.program_id(0) % tl.cdiv(padded_length, BLOCK) * BLOCK
    start = tl.load(cu_seqlens_ptr + window)
    last_token = tl.load(cu_seqlens_ptr + window + 1) - start - 1
    i = first_i + tl.arange(0, BLOCK)[:, None]
    is_residue = (i > 0) & (i < last_token)
    rows = start - 2 * window + i - 1  # each window's first and last token have no row
    residue_index = tl.load(residue_index_ptr + rows, mask=is_residue, other=0)
    band_ptr += residue_index.to(tl.int64) * band_stride
    overlap_count = tl.load(overlap_count_ptr + rows, mask=is_residue, other=0)
    half_logits_ptr += window.to(tl.int64) * padded_length * padded_length
    for first_j in range(first_i, last_token, BLOCK):
        j = first_j + tl.arange(0, BLOCK)[None, :]
        logits = tl.load(half_logits_ptr + i * padded_length + j)
        logits += tl.load(half_logits_ptr + j * padded_length + i)
        weight = tl.where(j - i < overlap_count, 0.5, 1.0)
        mask = is_residue & (j >= i) & (j < last_token)
        probabilities = tl.sigmoid(logits + bias) * weight
        tl.atomic_add(band_ptr + (j - i), probabilities, mask=mask, sem="relaxed")
