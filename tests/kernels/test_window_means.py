import torch

from dctgpu.kernels.selftest import check_window_means
from dctgpu.kernels.window_means import add_contact_band, add_hidden_states
from tests.helpers.backends import CPU_DEVICE, expect_backend
from tests.helpers.support import needs_triton


@needs_triton
def test_cuda_backend():
    with expect_backend("cuda", add_hidden_states, add_contact_band):
        check_window_means(CPU_DEVICE, torch.float32)
