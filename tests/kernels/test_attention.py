"""`attention` and the contact sums that it updates."""

from itertools import cycle

import pytest
import torch

from dctgpu.kernels.attention import attention
from dctgpu.kernels.contact_sums import create_contact_sums, finish_contact_sums
from dctgpu.kernels.selftest import check_attention
from tests.helpers.backends import CPU_DEVICE, expect_backend, needs_bf16
from tests.helpers.support import needs_triton, use_cuda_backend

CUDA_KERNELS = (attention, create_contact_sums, finish_contact_sums)
PARAMETER_NAMES = ("dtype", "head_dim", "head_count", "contact_head_count")


@pytest.mark.parametrize(
    PARAMETER_NAMES,
    [
        (torch.float32, 32, 3, 2),
        pytest.param(torch.bfloat16, 32, 3, 3, marks=needs_bf16),
        (torch.float32, 24, 2, 0),
        (torch.float32, 16, 1, 1),
        (torch.float32, 64, 1, 1),
    ],
)
def test_cpu_backend(dtype, head_dim, head_count, contact_head_count):
    lengths = (130, 65, 64, 7)
    with expect_backend("cpu", attention):
        check_attention(CPU_DEVICE, dtype, lengths, head_count, head_dim, contact_head_count)


# The interpreter's bfloat16 is wrong. It is also slow, so only the first case spans three tiles.
@needs_triton
@pytest.mark.parametrize(
    (*PARAMETER_NAMES, "lengths"),
    [
        (torch.float32, 32, 3, 2, (130, 64, 7)),
        (torch.float16, 32, 3, 3, (65, 7)),
        (torch.float32, 24, 2, 0, (65, 7)),
        (torch.float32, 16, 1, 1, (65, 7)),
        (torch.float32, 64, 1, 1, (65, 7)),
    ],
)
def test_cuda_backend(dtype, head_dim, head_count, contact_head_count, lengths):
    with use_cuda_backend("128x128x32", "64x64"), expect_backend("cuda", *CUDA_KERNELS):
        check_attention(CPU_DEVICE, dtype, lengths, head_count, head_dim, contact_head_count)


@needs_triton
def test_cuda_backend_with_every_config():
    from dctgpu.kernels.cuda.configs import ATTENTION_CONFIGS, MATMUL_CONFIGS

    assert len(MATMUL_CONFIGS) >= len(ATTENTION_CONFIGS)
    for configs in zip(MATMUL_CONFIGS, cycle(ATTENTION_CONFIGS)):
        with use_cuda_backend(*configs), expect_backend("cuda", *CUDA_KERNELS):
            check_attention(CPU_DEVICE, torch.float16, (67,), head_count=1, contact_head_count=1)
