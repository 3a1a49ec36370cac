"""The residual sum and the layer norm that follows it, in one pass."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from dctgpu.kernels.dispatch import kernel

LAYER_NORM_EPSILON = 1e-5
MOMENT_BLOCK = 128  # channels that share one row of `Residual.moments`


@dataclass(frozen=True)
class LayerNorm:
    weight: Tensor  # (width,) float32
    bias: Tensor  # (width,) float32


@dataclass(frozen=True)
class Residual:
    """A transformer's residual stream, and its latest layer norm.

    A layer norm needs a whole row, but a tile of a matrix product holds only some columns. So the
    CUDA backend defers it: `normalized` is `values * norm.weight`, and the projection that reads it
    applies the mean and the variance from `moments`. The other backends leave `moments` unset.
    """

    values: Tensor  # (tokens, width) float32
    normalized: Tensor  # (tokens, width) in the working precision
    moments: Tensor  # (blocks, 2, tokens) float32: each block's sum and sum of squares

    @staticmethod
    def from_values(values: Tensor, dtype: torch.dtype) -> "Residual":
        """Wrap `values`. `dtype` is the working precision. `add_norm` fills the other fields."""
        token_count, width = values.shape
        moments = values.new_empty(math.ceil(width / MOMENT_BLOCK), 2, token_count)
        return Residual(values, torch.empty_like(values, dtype=dtype), moments)

    @property
    def device(self) -> torch.device:
        return self.values.device


@kernel
def add_norm(residual: Residual, update: Tensor, norm: LayerNorm) -> None:
    """residual.values += update; residual.normalized = norm(residual.values).

    update: (tokens, width) in the working precision.
    """
    values = residual.values.add_(update)
    normalized = layer_norm(values, norm.bias.shape, norm.weight, norm.bias, LAYER_NORM_EPSILON)
    residual.normalized.copy_(normalized)
