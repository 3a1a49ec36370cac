"""Selects a kernel's backend from the device of its first argument.

A function with the `@kernel` decorator in `kernels/MODULE.py` is the reference implementation. Its
backends are the functions of the same name in `kernels/cpu/MODULE.py` and `kernels/cuda/MODULE.py`.
Where that file does not exist, the reference implementation runs.

To add a backend to an existing kernel:

1. Create `kernels/cpu/MODULE.py` or `kernels/cuda/MODULE.py`. For each `@kernel` function of
   `kernels/MODULE.py`, define an undecorated function with the same name and parameters.
2. Add the backend to MODULE's row of `EXPECTED_BACKENDS` in `tests/kernels/test_dispatch.py`.

There is no registration. That test file compares every CPU backend with its reference. For a CUDA
backend, run the kernel's self-test under `expect_backend` there, or in `tests/kernels/test_MODULE.py`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, ParamSpec, TypeVar, get_args

Backend = Literal["reference", "cpu", "cuda"]
DEVICE_BACKENDS = ("cpu", "cuda")  # each is a subpackage and a torch device type

P = ParamSpec("P")
R = TypeVar("R")

_forced_backend: ContextVar[Backend | None] = ContextVar("forced_backend", default=None)


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Run kernels on `backend` whatever their device, in order to compare implementations."""
    if backend not in get_args(Backend):
        raise ValueError(f"unknown backend {backend!r}: expected one of {get_args(Backend)}")
    token = _forced_backend.set(backend)
    try:
        yield
    finally:
        _forced_backend.reset(token)


def get_forced_backend() -> Backend | None:
    """Return the backend of the enclosing `use_backend` block, if any."""
    return _forced_backend.get()


@cache
def find_implementation(reference: Callable[P, R], backend: str) -> Callable[P, R]:
    """Return the implementation of a kernel in `backend`, or `reference` if it has no module."""
    package, _, module = reference.__module__.rpartition(".")
    backend_module = f"{package}.{backend}.{module}"
    if backend not in DEVICE_BACKENDS or find_spec(backend_module) is None:
        return reference
    return getattr(import_module(backend_module), reference.__name__)


def kernel(reference: Callable[P, R]) -> Callable[P, R]:
    """Declare a kernel. The first parameter of `reference` must have a `device` attribute."""

    @wraps(reference)
    def dispatch_call(*args: P.args, **kwargs: P.kwargs) -> R:
        first_argument: Any = args[0]
        backend = _forced_backend.get() or first_argument.device.type
        return find_implementation(reference, backend)(*args, **kwargs)

    return dispatch_call
