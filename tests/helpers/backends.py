"""Asserts which backend ran: dispatch silently uses the reference where a module is missing."""

from contextlib import contextmanager

import pytest
import torch

from dctgpu.core.config import Runtime
from dctgpu.core.device import choose_precision
from dctgpu.kernels import dispatch

CPU_DEVICE = torch.device("cpu")

needs_bf16 = pytest.mark.skipif(
    choose_precision(Runtime(), CPU_DEVICE) != "bf16", reason="this CPU has no bf16 instructions"
)


def get_backend_name(implementation):
    """Return "cpu", "cuda" or "reference", from the module that defines `implementation`."""
    package = implementation.__module__.split(".")[-2]
    return package if package in dispatch.DEVICE_BACKENDS else "reference"


@contextmanager
def expect_backend(backend, *kernels):
    """Like `use_backend`, and fails unless `backend` itself implemented a call of each kernel.

    with expect_backend("cuda", segment_sums):
        check_segment_sums(device, dtype)
    """
    assert kernels, "name at least one @kernel function"
    find_implementation = dispatch.find_implementation
    calls = set()

    def record_call(reference, requested_backend):
        implementation = find_implementation(reference, requested_backend)
        calls.add((reference, get_backend_name(implementation)))
        return implementation

    with dispatch.use_backend(backend), pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "find_implementation", record_call)
        yield
    missing = [kernel.__name__ for kernel in kernels if (kernel.__wrapped__, backend) not in calls]
    assert not missing, f"the {backend} backend did not run {missing}"
