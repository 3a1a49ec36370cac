"""numba's decorators, disk cache and threads, and the conversion of tensors to its arrays."""

import os
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.kernels.cache_directory import get_fallback_directory
from dctgpu.kernels.cpu.simd.codegen import unpack_array

Array = NDArray[Any]


def _ensure_writable_cache() -> None:
    """Point numba to the fallback directory if it finds no writable cache directory itself."""

    def probe() -> None: ...

    try:
        numba.njit(cache=True)(probe)
    except RuntimeError:
        cache_directory = str(get_fallback_directory() / "numba")
        numba.config.CACHE_DIR = cache_directory
        os.environ["NUMBA_CACHE_DIR"] = cache_directory


_ensure_writable_cache()


class _LazyFunctionCache(FunctionCache):
    """Loads compiled code without numba's compiler registries, which take 0.7 s to import.

    On a cache miss, the compiler imports them itself.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _create_cached_decorator(**options: Any) -> Any:
    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = _LazyFunctionCache(function)
        return dispatcher

    return decorate


# The numpy error model omits the checks for division by zero, which prevent vectorization.
jit_serial = _create_cached_decorator(nogil=True, error_model="numpy")
jit_inline = numba.njit(error_model="numpy", inline="always")
# For callees that allocate nothing. numba would otherwise update the reference count of every array
# in their tuples, atomically, within their loops.
jit_without_refcounts = numba.njit(
    nogil=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True
)
jit_parallel = _create_cached_decorator(nogil=True, error_model="numpy", parallel=True)


def to_array(tensor: Tensor) -> Array:
    """Return a view of a CPU tensor. bfloat16, which numpy lacks, is viewed as uint16."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def sync_thread_count() -> int:
    """Set numba's thread count to torch's, up to the size of numba's pool, and return it."""
    torch_thread_count = torch.get_num_threads()
    thread_count = min(torch_thread_count, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(thread_count)
    # Starting numba's pool resets the thread count of the OpenMP runtime that both use.
    if torch.get_num_threads() != torch_thread_count:
        torch.set_num_threads(torch_thread_count)
    return thread_count


@intrinsic
def atomic_fetch_add(_: Any, counter: Any) -> Any:
    """Add 1 to the int64 `counter[0]` atomically, and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = unpack_array(context, builder, signature, args, 0).data
        return builder.atomic_rmw("add", data, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit
