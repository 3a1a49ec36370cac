"""Self-tests of the kernels of the forward pass and of pooling.

Each takes the device to test and the working precision, and raises AssertionError on a mismatch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from dctgpu.kernels.add_norm import LayerNorm, Residual, add_norm
from dctgpu.kernels.attention import Rotary, attention
from dctgpu.kernels.autotune import choose_configs
from dctgpu.kernels.contact_sums import create_contact_sums, finish_contact_sums
from dctgpu.kernels.int16_linear import Int16Layer, int16_linear
from dctgpu.kernels.linear import linear, pack_weight
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import KernelConfigs, linear_add_norm, linear_gelu, pack_projection
from dctgpu.kernels.segment_sums import segment_sums
from dctgpu.kernels.selftest.comparison import TOLERANCE, compare_with_reference
from dctgpu.kernels.window_means import (
    ContactTerms,
    WindowRows,
    add_contact_band,
    add_hidden_states,
)

# The shape of ESM-2 t30.
_T30_WIDTH = 640
_T30_HEAD_DIM = 32
_T30_HEAD_COUNT = 20


@dataclass(frozen=True)
class _LayerInputs:
    """The arguments of `add_norm`, and of a projection of its result."""

    residual_values: Tensor  # with a non-zero mean, which a deferred layer norm must subtract
    update: Tensor
    norm: LayerNorm
    weight: Tensor
    bias: Tensor


def check_linear(device: torch.device, dtype: torch.dtype) -> None:
    def compute(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        return [linear(x, pack_weight(weight), bias, gelu) for gelu in (False, True)]

    randn = _create_seeded_randn()
    x = randn(37, 96).to(dtype)
    weight = (randn(96, 96) / 8).to(dtype)
    bias = randn(96).to(dtype)
    compare_with_reference(compute, (x, weight, bias), device, TOLERANCE[dtype])


def check_int16_linear(device: torch.device, dtype: torch.dtype) -> None:
    """Its input is float32 in every working precision."""

    def compute(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        layer = Int16Layer.from_float(weight, bias)
        return [int16_linear(x, layer, gelu) for gelu in (False, True)]

    randn = _create_seeded_randn()
    inputs = randn(37, 96), randn(72, 96) / 8, randn(72)
    # The backends sum a row's norm in different orders, so a few values round differently.
    compare_with_reference(compute, inputs, device, tolerance=1e-3)


def check_feed_forward(
    device: torch.device, dtype: torch.dtype, width: int = _T30_WIDTH, token_count: int = 141
) -> None:
    """Covers `add_norm` and the projections. A backend may defer a norm, so `fc1` reads it."""
    configs = _choose_t30_configs(device, dtype)

    def compute(inputs: _LayerInputs) -> list[Tensor]:
        fc1 = pack_projection(inputs.weight, inputs.bias, inputs.norm)
        out_proj = pack_projection(inputs.weight[:width], inputs.bias[:width])
        fc2 = pack_projection(inputs.weight.T / 2, inputs.bias[:width])
        residual = Residual.from_values(inputs.residual_values, dtype)
        add_norm(residual, inputs.update, inputs.norm)
        activations = linear_gelu(residual, fc1, configs)
        linear_add_norm(residual, inputs.update, out_proj, inputs.norm, configs)
        linear_add_norm(residual, activations, fc2, inputs.norm, configs)
        return [activations, residual.values, linear_gelu(residual, fc1, configs)]

    inputs = _create_layer_inputs(token_count, width, 4 * width, dtype)
    compare_with_reference(compute, [inputs], device, TOLERANCE[dtype])


def check_attention(
    device: torch.device,
    dtype: torch.dtype,
    lengths: Sequence[int] = (131, 64, 7, 33),
    head_count: int = _T30_HEAD_COUNT,
    head_dim: int = _T30_HEAD_DIM,
    contact_head_count: int = 3,
) -> None:
    """Covers `attention` and the contact sums. `lengths` is each sequence's token count."""
    configs = _choose_t30_configs(device, dtype)

    def compute(
        inputs: _LayerInputs, rotary: Rotary, layout: PackedLayout, contact_weight: Tensor
    ) -> list[Tensor]:
        residual = Residual.from_values(inputs.residual_values, dtype)
        add_norm(residual, inputs.update, inputs.norm)
        # Larger weights make the softmax less uniform.
        qkv = pack_projection(1.5 * inputs.weight, inputs.bias, inputs.norm, head_dim)
        sums = create_contact_sums(contact_weight, layout, head_dim, dtype)
        out = inputs.update.view(-1, head_count, head_dim)
        # As two layers would: one contact head, and then the others.
        for heads in (slice(0, 1), slice(1, None)):
            attention(residual, qkv, rotary, layout, sums[heads], out, configs)
        return [out, *finish_contact_sums(sums, layout)]

    generator = torch.Generator().manual_seed(0)
    width = head_count * head_dim
    layout = PackedLayout.from_lengths(lengths)
    inputs = _create_layer_inputs(layout.token_count, width, 3 * width, dtype)
    frequencies = torch.rand(head_dim // 2, generator=generator)
    rotary = Rotary.from_frequencies(frequencies, layout.padded_length)
    contact_weight = torch.randn(contact_head_count, generator=generator)
    tolerance = 2 * TOLERANCE[dtype]
    compare_with_reference(compute, (inputs, rotary, layout, contact_weight), device, tolerance)


def check_window_means(device: torch.device, _: torch.dtype) -> None:
    """Windows 0 and 1 are one protein of 55 residues, and window 2 is a second protein."""
    overlap = 10
    lengths = torch.tensor([40, 25, 5])
    starts = torch.tensor([0, 30, 55])
    residue_count = 60
    head_count = 4

    def compute(
        hidden_states: Tensor, terms: ContactTerms, rows: WindowRows, layout: PackedLayout
    ) -> list[Tensor]:
        means = hidden_states.new_zeros(residue_count, hidden_states.shape[1])
        contact_band = hidden_states.new_zeros(residue_count, layout.padded_length + 1)
        add_hidden_states(means, hidden_states, rows)
        add_contact_band(contact_band, terms, rows, layout)
        return [means, contact_band]

    layout = PackedLayout.from_lengths(lengths.numpy() + 2)  # with BOS and EOS
    window_index = torch.repeat_interleave(lengths)
    position = torch.cat([torch.arange(length) for length in lengths.tolist()])
    remaining_count = lengths[window_index] - position
    is_in_next = (window_index == 0) & (remaining_count <= overlap)
    is_in_previous = (window_index == 1) & (position < overlap)
    overlap_count = torch.where(is_in_next, remaining_count, 0)
    overlap_count += torch.where(is_in_previous, overlap - position, 0)
    rows = WindowRows(
        token_index=(layout.cu_seqlens[window_index] + position + 1).int(),
        residue_index=(starts[window_index] + position).int(),
        window_index=window_index.int(),
        position=position.int(),
        remaining_count=remaining_count.int(),
        overlap_count=overlap_count.int(),
    )
    randn = _create_seeded_randn()
    marginals = randn(len(lengths), head_count, layout.padded_length)
    maps = randn(len(lengths), layout.padded_length, layout.padded_length)
    terms = ContactTerms(maps, marginals * randn(head_count, 1), marginals, bias=-0.5)
    inputs = (randn(layout.token_count, _T30_WIDTH), terms, rows, layout)
    compare_with_reference(compute, inputs, device, TOLERANCE[torch.float32])


def check_segment_sums(device: torch.device, _: torch.dtype) -> None:
    generator = torch.Generator().manual_seed(0)
    entry_count = 70
    offsets = torch.tensor([0, 1, 17, entry_count])
    values = torch.randn(50, 96, generator=generator)
    rows = torch.randint(len(values), (entry_count,), generator=generator)
    weights = torch.randn(3, entry_count, generator=generator)
    inputs = (values, rows, offsets, weights)
    compare_with_reference(segment_sums, inputs, device, TOLERANCE[torch.float32])


def _create_seeded_randn() -> Callable[..., Tensor]:
    return partial(torch.randn, generator=torch.Generator().manual_seed(0))


def _create_layer_inputs(
    token_count: int, width: int, output_count: int, dtype: torch.dtype
) -> _LayerInputs:
    randn = _create_seeded_randn()
    return _LayerInputs(
        residual_values=3 * randn(token_count, width) + 1,
        update=randn(token_count, width).to(dtype),
        norm=LayerNorm(weight=1 + randn(width) / 4, bias=randn(width) / 4),
        weight=(randn(output_count, width) * width**-0.5).to(dtype),
        bias=(randn(output_count) / 4).to(dtype),
    )


def _choose_t30_configs(device: torch.device, dtype: torch.dtype) -> KernelConfigs:
    """Return the configurations that ESM-2 t30 runs with on `device`."""
    frequencies = torch.ones(_T30_HEAD_DIM // 2, device=device)
    return choose_configs(Rotary.from_frequencies(frequencies, 1), _T30_WIDTH, dtype, {})
