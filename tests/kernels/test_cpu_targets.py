"""The SIMD kernels, compiled for processors with fewer instruction sets than this one."""

import pytest

from tests.helpers.support import run_concurrently

SCRIPT = """
import sys
import torch
from dctgpu.kernels.selftest import CHECKS

for name in ("attention", "scan", "mea_align"):
    CHECKS[name](torch.device("cpu"), torch.float32)
    assert f"dctgpu.kernels.cpu.{name}" in sys.modules, f"the cpu backend did not run {name}"
"""


def test_cpu_backend_on_older_processors():
    from dctgpu.kernels.cpu.simd.floats import CPU_FEATURES

    if "+avx2" not in CPU_FEATURES:
        pytest.skip("this processor cannot run the x86 variants")
    # Without AVX-512, the other tests run the AVX2 variants.
    feature_sets = ["+avx2,+fma", ""] if "+avx512f" in CPU_FEATURES else [""]
    run_concurrently(
        (["-c", SCRIPT], {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features})
        for features in feature_sets
    )
