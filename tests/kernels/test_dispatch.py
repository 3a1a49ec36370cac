import inspect
import pkgutil
from importlib import import_module

import pytest
import torch

from dctgpu import kernels
from dctgpu.kernels.dispatch import find_implementation, use_backend
from dctgpu.kernels.linear import linear, pack_weight
from dctgpu.kernels.selftest import CHECKS
from tests.helpers.backends import CPU_DEVICE, expect_backend, get_backend_name
from tests.helpers.support import FAST_BACKENDS, needs_triton

# Module of `kernels/` -> its backends beside the reference implementation.
EXPECTED_BACKENDS = {
    "add_norm": {"cpu", "cuda"},
    "attention": {"cpu", "cuda"},
    "autotune": {"cuda"},
    "best_pairs": {"cpu", "cuda"},
    "contact_sums": {"cuda"},
    "cut_scores": {"cpu", "cuda"},
    "forward_backward": {"cpu", "cuda"},
    "int16_linear": {"cpu"},
    "linear": {"cpu"},
    "mea_align": {"cpu", "cuda"},
    "projections": {"cuda"},
    "scan": {"cpu", "cuda"},
    "seed_matches": {"cpu"},
    "segment_sums": {"cuda"},
    "shared_contacts": {"cpu"},
    "smith_waterman": {"cpu", "cuda"},
    "traceback": {"cpu", "cuda"},
    "window_entropy": {"cpu"},
    "window_means": {"cuda"},
}


def list_references():
    """Yield (module name, reference implementation) for each `@kernel` function."""
    for module_info in pkgutil.iter_modules(kernels.__path__):
        if module_info.ispkg:
            continue
        module = import_module(f"dctgpu.kernels.{module_info.name}")
        for _, function in inspect.getmembers(module, inspect.isfunction):
            is_kernel = function.__code__ is linear.__code__  # the decorator's wrapper
            if is_kernel and function.__module__ == module.__name__:
                yield module_info.name, function.__wrapped__


def test_every_kernel_module_is_listed():
    assert {module for module, _ in list_references()} == set(EXPECTED_BACKENDS)


@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_kernels_have_the_expected_backends(backend):
    for module, reference in list_references():
        expected = backend if backend in EXPECTED_BACKENDS[module] else "reference"
        implementation = find_implementation(reference, backend)
        assert get_backend_name(implementation) == expected, reference.__name__


def test_the_self_tests_compare_every_cpu_backend_with_its_reference():
    cpu_kernels = [
        getattr(import_module(reference.__module__), reference.__name__)
        for module, reference in list_references()
        if "cpu" in EXPECTED_BACKENDS[module]
    ]
    with expect_backend("cpu", *cpu_kernels):
        for check in CHECKS.values():
            check(CPU_DEVICE, torch.float32)


def test_the_device_selects_the_backend_unless_one_is_forced(monkeypatch):
    monkeypatch.setattr("dctgpu.kernels.cpu.linear.pack_weight", lambda _: "cpu backend")
    monkeypatch.setattr(
        "dctgpu.kernels.dispatch.find_implementation", find_implementation.__wrapped__
    )
    weight = torch.ones(2, 2)
    assert pack_weight(weight) == "cpu backend"
    assert pack_weight(weight.to("meta")).is_meta
    with expect_backend("reference", pack_weight):
        assert pack_weight(weight) is weight
    assert pack_weight(weight) == "cpu backend"


def test_an_unknown_backend_is_an_error():
    with pytest.raises(ValueError, match="unknown backend 'triton'"), use_backend("triton"):
        pass


@needs_triton
def test_expect_backend_detects_a_fallback_to_the_reference():
    with pytest.raises(AssertionError, match="pack_weight"), expect_backend("cuda", pack_weight):
        pack_weight(torch.ones(2, 2))
