"""The CPU and CUDA backends of the alignment kernels against their reference implementations."""

from dataclasses import fields, replace

import pytest
import torch
from torch.testing import assert_close

from dctgpu.kernels.forward_backward import forward_backward
from dctgpu.kernels.mea_align import MeaParameters, mea_align
from dctgpu.kernels.selftest.alignment import (
    SHORT_PAIR_LENGTHS,
    SINGLE_PASS_PARAMETERS,
    TWO_PASS_PARAMETERS,
    check_forward_backward,
    check_mea_align,
    check_traceback,
    create_random_mea_inputs,
)
from dctgpu.kernels.selftest.comparison import TOLERANCE
from dctgpu.kernels.shared_contacts import shared_contacts
from dctgpu.kernels.traceback import traceback
from tests.helpers.backends import expect_backend
from tests.helpers.support import needs_triton

CPU = torch.device("cpu")
CPU_PAIR_LENGTHS = [(70, 97), (64, 33), (1, 1), (3, 97)]
INTERPRETER_PAIR_LENGTHS = [(7, 10), (2, 1), (1, 17)]


@pytest.mark.parametrize(
    ("check", "kernels"),
    [
        (check_forward_backward, [forward_backward]),
        (check_traceback, [traceback]),
        (check_mea_align, [mea_align, shared_contacts]),
    ],
)
def test_cpu_backend_matches_reference(check, kernels):
    with expect_backend("cpu", *kernels):
        check(CPU, torch.float32, CPU_PAIR_LENGTHS)


@needs_triton
@pytest.mark.parametrize(
    ("check", "kernel"),
    [
        (check_forward_backward, forward_backward),
        (check_traceback, traceback),
        (check_mea_align, mea_align),
    ],
)
def test_cuda_backend_matches_reference(check, kernel, monkeypatch):
    from triton.language import constexpr

    # The interpreter is slow, so strips and tiles shrink until short pairs span several of them.
    monkeypatch.setattr("dctgpu.kernels.cuda.strips._WARP_SIZE", 2)
    monkeypatch.setattr("dctgpu.kernels.cuda.match_scores.TILE_SIZE", constexpr(4))
    with expect_backend("cuda", kernel):
        check(CPU, torch.float32, INTERPRETER_PAIR_LENGTHS)


@pytest.mark.parametrize(
    "lengths", [SHORT_PAIR_LENGTHS, CPU_PAIR_LENGTHS, INTERPRETER_PAIR_LENGTHS]
)
def test_check_mea_align_is_sensitive_to_every_parameter(lengths):
    """A backend that used any value of the first case in the second case would fail."""
    inputs = create_random_mea_inputs(lengths, torch.float32)
    tolerance = TOLERANCE[torch.float32]
    with expect_backend("reference", mea_align):
        expected = mea_align(*inputs, TWO_PASS_PARAMETERS)
        for field in fields(MeaParameters):
            wrong_value = {field.name: getattr(SINGLE_PASS_PARAMETERS, field.name)}
            actual = mea_align(*inputs, replace(TWO_PASS_PARAMETERS, **wrong_value))
            with pytest.raises(AssertionError, match="not close"):
                assert_close(actual, expected, rtol=tolerance, atol=tolerance)
