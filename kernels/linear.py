"""A dense layer, with an optional exact GELU. On CUDA the reference implementation is cuBLAS."""

from torch import Tensor
from torch.nn import functional

from dctgpu.kernels.dispatch import kernel


@kernel
def pack_weight(weight: Tensor) -> Tensor:
    """Convert an (outputs, inputs) matrix to the layout that `linear` expects on its device."""
    return weight.contiguous()


@kernel
def linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: bool = False) -> Tensor:
    """Return x weight^T + bias, or its GELU if `gelu`.

    x: (tokens, inputs). weight: from `pack_weight`. bias: (outputs,).
    """
    y = functional.linear(x, weight, bias)
    return functional.gelu(y) if gelu else y
