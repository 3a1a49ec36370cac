import pytest
import torch

from dctgpu.kernels.selftest import check_feed_forward
from tests.helpers.backends import CPU_DEVICE


def test_a_mismatch_with_the_reference_fails_the_check(monkeypatch):
    monkeypatch.setattr("dctgpu.kernels.add_norm.layer_norm", lambda values, *_: values)
    with pytest.raises(AssertionError, match="not close"):
        check_feed_forward(CPU_DEVICE, torch.float32, width=32)
