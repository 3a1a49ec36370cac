"""Compares a backend with the reference implementation."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from dctgpu.kernels.dispatch import use_backend

# Working precision -> relative and absolute tolerance.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def compare_with_reference(
    compute: Callable[..., Any], inputs: Sequence[Any], device: torch.device, tolerance: float = 0
) -> Any:
    """Assert that `compute(*inputs)` on `device` matches the reference implementation on the CPU.

    compute: calls kernels, and returns tensors. It may modify its arguments, which are copies.
    inputs: tensors and dataclasses of tensors, which are moved to the device, or any other values.
    tolerance: both relative and absolute.
    Returns the reference result.
    """
    actual = compute(*[_copy_to_device(value, device) for value in inputs])
    with use_backend("reference"):
        expected = compute(*[_copy_to_device(value, torch.device("cpu")) for value in inputs])
    assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)
    return expected


def _copy_to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.to(device, copy=True)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        copies = {name: _copy_to_device(getattr(value, name), device) for name in names}
        return replace(value, **copies)
    return value
