"""The structure head's input: each residue's features, and its weight in pooling.

Loops and tails vary between homologs. With a low weight they contribute little, and occupy little of
the DCT's axis, so that the cores of two homologs stay in phase.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dctgpu.core.weights import Tensors
from dctgpu.kernels.linear import linear, pack_weight

MIN_CORE_PROBABILITY = 0.1
CORE_WEIGHT_EXPONENT = 5  # a residue's weight is its core probability to this power
RESIDUE_WEIGHT_SCALE = 1 << 17  # weights are integers, whose prefix sums are equal on every device


class PackedLinear(nn.Module):
    """A frozen linear layer that computes in `dtype`, with its weight packed for its device."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight)
        self.bias = nn.Buffer(bias)
        self.dtype = dtype
        self._packed_weight = pack_weight(weight.to(dtype))
        self._packed_bias = bias.to(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # oneDNN's packed tensors cannot be pickled.
        return PackedLinear, (self.weight, self.bias, self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self._packed_weight, self._packed_bias)


class ResidueEncoder(nn.Module):
    """Principal components of the hidden states, and their rectified similarities to a codebook."""

    def __init__(self, pca: PackedLinear, codebook: PackedLinear) -> None:
        super().__init__()
        self.pca = pca
        self.codebook = codebook

    def forward(self, hidden_states: list[Tensor]) -> Tensor:
        """Map (residues, channels) of each layer to (residues, components + codebook size) float32."""
        components = self.pca(torch.cat([states.to(self.pca.dtype) for states in hidden_states], 1))
        return torch.cat([components, self.codebook(components).relu_()], 1).float()


class ResidueModel(nn.Module):
    """The encoder, and a linear probe of its features for the probability of being in the core.

    The core is the residues that structural alignments with homologs cover.
    """

    def __init__(self, encoder: ResidueEncoder, core_weight: Tensor, core_bias: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.core_weight = nn.Buffer(core_weight)
        self.core_bias = nn.Buffer(core_bias)

    @classmethod
    def from_tensors(cls, tensors: Tensors, dtype: torch.dtype) -> "ResidueModel":
        """The encoder computes in `dtype`, and the probe in float32."""
        encoder = ResidueEncoder(
            pca=PackedLinear(tensors["axes.weight"], tensors["axes.bias"], dtype),
            codebook=PackedLinear(tensors["motifs.weight"], tensors["motifs.bias"], dtype),
        )
        return cls(encoder, tensors["core.weight"], tensors["core.bias"])

    def to_tensors(self) -> Tensors:
        return {
            "axes.weight": self.encoder.pca.weight,
            "axes.bias": self.encoder.pca.bias,
            "motifs.weight": self.encoder.codebook.weight,
            "motifs.bias": self.encoder.codebook.bias,
            "core.weight": self.core_weight,
            "core.bias": self.core_bias,
        }

    def forward(self, hidden_states: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the encoder's features, and each residue's positive int64 weight."""
        features = self.encoder(hidden_states)
        probability = (features @ self.core_weight + self.core_bias).clamp(MIN_CORE_PROBABILITY, 1)
        return features, (probability**CORE_WEIGHT_EXPONENT * RESIDUE_WEIGHT_SCALE).long()
