import torch

from dctgpu.kernels.selftest import check_window_entropy
from dctgpu.kernels.window_entropy import find_low_entropy
from tests.helpers.backends import CPU_DEVICE, expect_backend


def test_the_cpu_backend_matches_the_reference():
    with expect_backend("cpu", find_low_entropy):
        check_window_entropy(CPU_DEVICE, torch.float32)
