"""ESM-2 (Lin et al., 2023): a pre-norm transformer encoder with rotary position embeddings.

    x = embedding[tokens]
    for each layer:
        x += out_proj(attention(qkv(attention_norm(x))))
        x += fc2(gelu(fc1(ffn_norm(x))))

Each residual sum is fused with the layer norm that follows it. The contact head stores no attention
map; see `kernels/contact_sums.py`. The weights are in the packed layout of the device's backend, so
the classes are dataclasses and not `nn.Module`s.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.core.config import MAX_WINDOW
from dctgpu.core.device import DTYPES
from dctgpu.esm2.checkpoint import (
    CONTACT_BIAS_KEY,
    CONTACT_WEIGHT_KEY,
    EMBEDDING_KEY,
    ROTARY_FREQUENCIES_KEY,
    Checkpoint,
)
from dctgpu.esm2.tokenizer import MASK_TOKEN, SPECIAL_TOKEN_COUNT
from dctgpu.kernels.add_norm import LayerNorm, Residual, add_norm
from dctgpu.kernels.attention import Rotary, attention
from dctgpu.kernels.autotune import choose_configs
from dctgpu.kernels.contact_sums import ContactSums, create_contact_sums, finish_contact_sums
from dctgpu.kernels.int16_linear import Int16Layer
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import (
    DenseLayer,
    KernelConfigs,
    linear_add_norm,
    linear_gelu,
    pack_projection,
)
from dctgpu.kernels.window_means import ContactTerms

TOKEN_DROPOUT_SCALE = 0.88  # the fraction of tokens that training left unmasked: 1 - 0.15 * 0.8
_MIN_MARGINAL_SUM = 1e-30  # for a head that attends only to BOS and EOS


@dataclass(frozen=True)
class TransformerLayer:
    """The attention heads are reordered so that the contact heads come first."""

    attention_norm: LayerNorm
    qkv: DenseLayer
    out_proj: DenseLayer
    ffn_norm: LayerNorm
    fc1: DenseLayer
    fc2: DenseLayer
    head_count: int  # only the contact heads, if nothing reads the layer's output
    contact_weight: Tensor  # (contact heads,) float32


@dataclass(frozen=True)
class Esm2:
    """The weights of ESM-2 on one device. `load_esm2` creates it."""

    embedding: Tensor  # (vocabulary, width) float32, multiplied by TOKEN_DROPOUT_SCALE
    rotary: Rotary
    layers: list[TransformerLayer]
    contact_weight: Tensor  # (contact heads of all layers,) float32
    contact_bias: float
    dtype: torch.dtype  # the working precision; the residual stream is always float32
    repr_layers: frozenset[int]  # the layers whose output is requested, counted from 1
    kernel_configs: KernelConfigs

    def forward(
        self, tokens: Tensor, layout: PackedLayout, on_hidden_state: Callable[[int, Tensor], None]
    ) -> ContactTerms:
        """Run the model, and return the terms of the contact logits.

        tokens: (tokens,) the concatenated sequences of `layout`, each with BOS and EOS.
        on_hidden_state: called with the number and the (tokens, width) float32 output of each layer
            in `repr_layers`. The next layer overwrites that tensor.
        """
        configs = self.kernel_configs
        head_dim = self.rotary.head_dim
        depth = len(self.layers)
        embeddings = self.embedding[tokens].mul_(_compute_dropout_scales(tokens, layout)[:, None])
        residual = Residual.from_values(embeddings, self.dtype)
        attention_output = torch.zeros_like(residual.normalized)
        add_norm(residual, attention_output, self.layers[0].attention_norm)  # adds zeros
        contact_sums = create_contact_sums(self.contact_weight, layout, head_dim, self.dtype)

        head_start = 0
        for layer_number, layer in enumerate(self.layers, 1):
            head_stop = head_start + len(layer.contact_weight)
            layer_sums = contact_sums[head_start:head_stop]
            head_start = head_stop
            heads_shape = (len(tokens), layer.head_count, head_dim)
            heads = attention_output.view(-1)[: math.prod(heads_shape)].view(heads_shape)
            attention(residual, layer.qkv, self.rotary, layout, layer_sums, heads, configs)
            if layer_number == depth and depth not in self.repr_layers:
                break  # only this layer's attention is needed, for the contacts
            linear_add_norm(residual, attention_output, layer.out_proj, layer.ffn_norm, configs)

            # After the last layer nothing reads the norm's output, so any norm will do.
            next_norm = self.layers[layer_number % depth].attention_norm
            ffn_activations = linear_gelu(residual, layer.fc1, configs)
            linear_add_norm(residual, ffn_activations, layer.fc2, next_norm, configs)
            del ffn_activations  # lowers the peak memory of the next layer
            if layer_number in self.repr_layers:
                on_hidden_state(layer_number, residual.values)

        return self._compute_contact_terms(contact_sums, layout)

    def _compute_contact_terms(self, sums: ContactSums, layout: PackedLayout) -> ContactTerms:
        maps, marginals = finish_contact_sums(sums, layout)
        marginals = marginals.transpose(0, 1)
        marginal_sums = marginals.sum(2, keepdim=True).clamp(min=_MIN_MARGINAL_SUM)
        weighted_marginals = marginals / marginal_sums * self.contact_weight[:, None]
        return ContactTerms(maps, weighted_marginals, marginals, self.contact_bias)


def _compute_dropout_scales(tokens: Tensor, layout: PackedLayout) -> Tensor:
    """ESM-2's token dropout: 0 for a mask token, else its sequence's length / unmasked length."""
    is_unmasked = tokens != MASK_TOKEN
    sequence_index = (layout.position == 0).cumsum(0, dtype=torch.int64) - 1
    cumulative_unmasked = pad(is_unmasked.cumsum(0, dtype=torch.int64), (1, 0))
    scales = layout.cu_seqlens.diff() / cumulative_unmasked[layout.cu_seqlens].diff()
    return torch.where(is_unmasked, scales[sequence_index], 0.0)


def load_esm2(
    checkpoint: Checkpoint,
    repr_layers: Collection[int],
    device: torch.device,
    precision: str,
    recorded_configs: KernelConfigs,
) -> Esm2:
    """Copy the weights of `checkpoint` to `device`, and pack them for its backend.

    repr_layers: the layers whose hidden states `forward` reports, counted from 1.
    precision: from `choose_precision`.
    recorded_configs: those of a build that is being resumed on the same device, or empty.
    """
    dtype = DTYPES[precision]
    tensors = checkpoint.tensors
    depth = checkpoint.depth
    frequencies = tensors[ROTARY_FREQUENCIES_KEY].to(device, torch.float32)
    rotary = Rotary.from_frequencies(frequencies, MAX_WINDOW + SPECIAL_TOKEN_COUNT)
    layers = []
    for layer_index in range(depth):
        is_output_used = layer_index < depth - 1 or depth in repr_layers
        layers.append(
            _load_layer(checkpoint, layer_index, rotary.head_dim, is_output_used, device, precision)
        )
    embedding = tensors[EMBEDDING_KEY].to(device, torch.float32) * TOKEN_DROPOUT_SCALE
    return Esm2(
        embedding=embedding,
        rotary=rotary,
        layers=layers,
        contact_weight=torch.cat([layer.contact_weight for layer in layers]),
        contact_bias=float(tensors[CONTACT_BIAS_KEY]),
        dtype=dtype,
        repr_layers=frozenset(repr_layers),
        kernel_configs=choose_configs(rotary, embedding.shape[1], dtype, recorded_configs),
    )


def _load_layer(
    checkpoint: Checkpoint,
    layer_index: int,
    head_dim: int,
    is_output_used: bool,
    device: torch.device,
    precision: str,
) -> TransformerLayer:
    def pack_layer(
        weight: Tensor, bias: Tensor, norm: LayerNorm | None = None, rotary_dim: int | None = None
    ) -> DenseLayer:
        if precision == "int16":
            return Int16Layer.from_float(weight, bias)
        return pack_projection(weight, bias, norm, rotary_dim)

    def read_weight_and_bias(
        module: str, dtype: torch.dtype = DTYPES[precision]
    ) -> tuple[Tensor, Tensor]:
        prefix = f"layers.{layer_index}.{module}"
        weight = checkpoint.tensors[f"{prefix}.weight"].to(device, dtype, copy=True)
        bias = checkpoint.tensors[f"{prefix}.bias"].to(device, dtype, copy=True)
        return weight, bias

    contact_weights = checkpoint.tensors[CONTACT_WEIGHT_KEY].float().view(checkpoint.depth, -1)
    contact_weight = contact_weights[layer_index]
    contact_heads = contact_weight.nonzero()[:, 0]
    other_heads = (contact_weight == 0).nonzero()[:, 0]
    head_order = torch.cat([contact_heads, other_heads])
    channel_order = (head_order[:, None] * head_dim + torch.arange(head_dim)).flatten().to(device)
    head_count = len(head_order) if is_output_used else max(len(contact_heads), 1)

    qkv_channels = channel_order[: head_count * head_dim]
    qkv = [read_weight_and_bias(f"self_attn.{name}") for name in ("q_proj", "k_proj", "v_proj")]
    qkv_weight = torch.cat([weight[qkv_channels] for weight, _ in qkv])
    qkv_bias = torch.cat([bias[qkv_channels] for _, bias in qkv])
    del qkv
    out_weight, out_bias = read_weight_and_bias("self_attn.out_proj")
    attention_norm = LayerNorm(*read_weight_and_bias("self_attn_layer_norm", torch.float32))
    ffn_norm = LayerNorm(*read_weight_and_bias("final_layer_norm", torch.float32))
    return TransformerLayer(
        attention_norm=attention_norm,
        qkv=pack_layer(qkv_weight, qkv_bias, attention_norm, head_dim),
        out_proj=pack_layer(out_weight.index_select(1, channel_order), out_bias),
        ffn_norm=ffn_norm,
        fc1=pack_layer(*read_weight_and_bias("fc1"), ffn_norm),
        fc2=pack_layer(*read_weight_and_bias("fc2")),
        head_count=head_count,
        contact_weight=contact_weight[contact_heads].to(device),
    )
