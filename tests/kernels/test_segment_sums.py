import torch

from dctgpu.kernels.segment_sums import segment_sums
from dctgpu.kernels.selftest import check_segment_sums
from tests.helpers.backends import CPU_DEVICE, expect_backend
from tests.helpers.support import needs_triton


@needs_triton
def test_cuda_backend():
    with expect_backend("cuda", segment_sums):
        check_segment_sums(CPU_DEVICE, torch.float32)
