"""A transformer layer's dense products, each with the elementwise operations around it."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from dctgpu.kernels.add_norm import LayerNorm, Residual, add_norm
from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.int16_linear import Int16Layer, int16_linear
from dctgpu.kernels.linear import linear, pack_weight

KernelConfigs = Mapping[str, str]  # operation -> the name of its configuration, from the autotuner


@dataclass(frozen=True)
class Projection:
    """A dense layer in the layout of the backend that packed it."""

    weight: Tensor  # (outputs, inputs)
    bias: Tensor  # (outputs,)
    mean_weight: Tensor | None = None  # (outputs,) the coefficient of a deferred layer norm's mean


DenseLayer = Projection | Int16Layer  # the CUDA backend takes only the first


def apply_layer(x: Tensor, layer: DenseLayer, gelu: bool = False) -> Tensor:
    """Return the output of `layer` for x, (tokens, inputs), or its GELU if `gelu`."""
    if isinstance(layer, Int16Layer):
        return int16_linear(x, layer, gelu)
    return linear(x, layer.weight, layer.bias, gelu)


@kernel
def pack_projection(
    weight: Tensor,
    bias: Tensor,
    input_norm: LayerNorm | None = None,
    rotary_dim: int | None = None,
) -> Projection:
    """Convert a dense layer to the layout of its device's backend.

    weight: (outputs, inputs). bias: (outputs,). Both are in the working precision.
    input_norm: the layer norm whose output the projection reads, if any.
    rotary_dim: the head dimension, if the outputs are the Q, K and V of `attention`.
    """
    return Projection(pack_weight(weight), bias)


@kernel
def linear_gelu(residual: Residual, projection: DenseLayer, configs: KernelConfigs) -> Tensor:
    """Return GELU(projection(layer norm of `residual`)), of shape (tokens, outputs)."""
    return apply_layer(residual.normalized, projection, gelu=True)


@kernel
def linear_add_norm(
    residual: Residual, x: Tensor, projection: DenseLayer, norm: LayerNorm, configs: KernelConfigs
) -> None:
    """`add_norm(residual, projection(x), norm)`. x: (tokens, inputs) in the working precision."""
    add_norm(residual, apply_layer(x, projection), norm)
