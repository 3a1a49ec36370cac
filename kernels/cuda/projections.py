"""Each projection is one launch: the elementwise operations are in the product's epilogue."""

import torch
from torch import Tensor

from dctgpu.kernels.add_norm import LayerNorm, Residual
from dctgpu.kernels.cuda.configs import MATMUL_CONFIGS
from dctgpu.kernels.cuda.matmul import launch_matmul
from dctgpu.kernels.projections import KernelConfigs, Projection


def pack_projection(
    weight: Tensor,
    bias: Tensor,
    input_norm: LayerNorm | None = None,
    rotary_dim: int | None = None,
) -> Projection:
    if rotary_dim:
        # Make the two channels of each rotary pair adjacent. Q K^T does not depend on the order.
        channels = torch.arange(len(weight), device=weight.device).view(3, -1)
        interleaved = channels[:2].view(-1, 2, rotary_dim // 2).mT.flatten()
        order = torch.cat([interleaved, channels[2]])
        weight = weight[order]
        bias = bias[order]
    if input_norm is None:
        return Projection(weight.contiguous(), bias.float())
    return Projection(
        weight.contiguous(),
        bias.float() + (weight * input_norm.bias).sum(1),
        (weight * input_norm.weight).sum(1),
    )


def linear_gelu(residual: Residual, projection: Projection, configs: KernelConfigs) -> Tensor:
    config = MATMUL_CONFIGS[configs["fc1"]]
    return launch_matmul("gelu", residual.normalized, projection, residual, config)


def linear_add_norm(
    residual: Residual, x: Tensor, projection: Projection, norm: LayerNorm, configs: KernelConfigs
) -> None:
    is_square = x.shape == residual.values.shape
    config = MATMUL_CONFIGS[configs["out_proj" if is_square else "fc2"]]
    out = residual.normalized
    launch_matmul("add_norm", x, projection, residual, config, out=out, channel_values=norm.weight)
