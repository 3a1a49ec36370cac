"""`add_norm` and the projections, which share the deferred layer norm."""

import pytest
import torch

from dctgpu.kernels.add_norm import add_norm
from dctgpu.kernels.linear import linear
from dctgpu.kernels.projections import linear_add_norm, linear_gelu, pack_projection
from dctgpu.kernels.selftest import check_feed_forward
from tests.helpers.backends import CPU_DEVICE, expect_backend, needs_bf16
from tests.helpers.support import needs_triton, use_cuda_backend

CUDA_KERNELS = (add_norm, pack_projection, linear_gelu, linear_add_norm)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=needs_bf16)])
def test_cpu_backend(dtype):
    with expect_backend("cpu", add_norm, linear):
        check_feed_forward(CPU_DEVICE, dtype, width=320)


@needs_triton
def test_cuda_backend_with_every_matmul_config():
    from dctgpu.kernels.cuda.configs import MATMUL_CONFIGS

    for matmul_config in MATMUL_CONFIGS:
        with use_cuda_backend(matmul_config), expect_backend("cuda", *CUDA_KERNELS):
            # The width is more than one tile of outputs, and not a multiple of any tile size.
            check_feed_forward(CPU_DEVICE, torch.float16, width=144, token_count=9)


@needs_triton
def test_cuda_backend_in_float32():
    with use_cuda_backend(), expect_backend("cuda", *CUDA_KERNELS):
        check_feed_forward(CPU_DEVICE, torch.float32, width=32, token_count=17)
