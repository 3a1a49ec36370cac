import pytest
import torch

from dctgpu.kernels.linear import linear, pack_weight
from dctgpu.kernels.selftest import check_linear
from tests.helpers.backends import CPU_DEVICE, expect_backend


@pytest.mark.parametrize("has_onednn", [True, False])
def test_cpu_backend(has_onednn, monkeypatch):
    """There is no CUDA backend: on a GPU the reference implementation runs."""
    if has_onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: has_onednn)
    with expect_backend("cpu", linear, pack_weight):
        assert pack_weight(torch.ones(4, 4)).is_mkldnn == has_onednn
        check_linear(CPU_DEVICE, torch.float32)
