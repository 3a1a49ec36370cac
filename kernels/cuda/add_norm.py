"""The epilogue of `linear_add_norm` alone, with `update` as the matrix product."""

from torch import Tensor

from dctgpu.kernels.add_norm import LayerNorm, Residual
from dctgpu.kernels.cuda.configs import CUBLAS
from dctgpu.kernels.cuda.matmul import launch_matmul_kernel


def add_norm(residual: Residual, update: Tensor, norm: LayerNorm) -> None:
    launch_matmul_kernel(
        "add_norm",
        update,
        residual,
        CUBLAS,
        weight=None,
        bias=norm.bias.new_zeros(len(norm.bias)),
        out=residual.normalized,
        channel_values=norm.weight,
    )
