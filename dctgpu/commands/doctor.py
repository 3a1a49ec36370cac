"""`doctor`: describes the software and the hardware, and tests the kernels and optional libraries."""

import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.testing import assert_close

from dctgpu import __version__
from dctgpu.core.config import Runtime
from dctgpu.core.cuda_setup import query_driver_version
from dctgpu.core.device import DTYPES, choose_device, choose_precision
from dctgpu.database.index_checksums import write_shard_checksums
from dctgpu.database.index_shards import IndexShard
from dctgpu.kernels.selftest import CHECKS
from dctgpu.retrieval.ivf import LIST_SIZE, build_index_shard, has_gpu_faiss, search_index_shard

PACKAGES = (
    "torch",
    "triton",
    "numba",
    "numpy",
    "pyarrow",
    "faiss-cpu",
    "faiss-gpu",
    "faiss-gpu-cu12",
    "cupy-cuda12x",
    "cupy-cuda13x",
)
MAX_CHECK_MESSAGE_CHARACTERS = 300
BYTES_PER_GIB = 1 << 30
_TEST_VECTOR_DIM = 512
_TEST_LIST_COUNT = 4


def describe_software() -> dict[str, str]:
    """Return the installed versions by name. This works without a usable device."""
    summary = {"dctgpu": __version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            summary[package] = version(package)
    if driver := query_driver_version():
        summary["nvidia driver"] = driver
    return summary


def describe_hardware(runtime: Runtime) -> dict[str, str]:
    """Return the CPU, the GPUs, and the device and the precision that `runtime` selects."""
    from llvmlite.binding import get_host_cpu_name

    device = choose_device(runtime)
    summary = {
        "cpu": f"{platform.machine()} {get_host_cpu_name()}, {torch.get_num_threads()} threads"
    }
    gpu_count = torch.cuda.device_count() if device.type == "cuda" else 0
    for index in range(gpu_count):
        gpu = torch.cuda.get_device_properties(index)
        memory_gib = gpu.total_memory // BYTES_PER_GIB
        summary[f"cuda:{index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory_gib} GiB"
    return {**summary, "device": str(device), "precision": choose_precision(runtime, device)}


def describe_machine(runtime: Runtime) -> dict[str, str]:
    """Return `describe_software` and `describe_hardware` together."""
    return describe_software() | describe_hardware(runtime)


def check_kernels(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Test each kernel on `runtime`. Yield its name with `ok`, or with `FAILED` and the error."""
    device = choose_device(runtime)
    dtype = DTYPES[choose_precision(runtime, device)]
    for name, check in CHECKS.items():
        yield name, _run_check(partial(check, device, dtype))


def check_libraries(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Like `check_kernels`, for the optional libraries. A result may also be `not installed`."""
    device = choose_device(runtime)
    for name, check in (("faiss", _check_faiss), ("cupy", _check_cupy)):
        is_installed = find_spec(name) is not None
        yield name, _run_check(partial(check, device)) if is_installed else "not installed"


def _run_check(check: Callable[[], str | None]) -> str:
    try:
        return check() or "ok"
    except Exception as error:  # including a compiler's errors
        message = " ".join(str(error).split())[:MAX_CHECK_MESSAGE_CHARACTERS]
        return f"FAILED: {type(error).__name__}: {message}"


def _check_faiss(device: torch.device) -> str:
    """Build an index shard, and check that each of its vectors is its own nearest neighbor."""
    generator = torch.Generator().manual_seed(0)
    shape = (_TEST_LIST_COUNT * LIST_SIZE, _TEST_VECTOR_DIM)
    vectors = torch.randint(-127, 128, shape, dtype=torch.int8, generator=generator)
    ids = torch.arange(len(vectors))
    with tempfile.TemporaryDirectory() as directory:
        index_shard = IndexShard(Path(directory) / "test.faiss", start=0, stop=1)
        build_index_shard(lambda: iter([vectors]), ids, index_shard.path, device)
        write_shard_checksums(index_shard.path, index_shard.checksum_path)
        _, nearest = search_index_shard(
            index_shard, vectors.to(device), k=1, probes=_TEST_LIST_COUNT
        )
    assert_close(nearest[:, 0].cpu(), ids)
    return f"ok, on the {'GPU' if has_gpu_faiss(device) else 'CPU'}"


def _check_cupy(device: torch.device) -> str:
    """Check that a tensor goes to CuPy and back through DLPack without a copy."""
    if device.type != "cuda":
        return "not tested without a GPU"
    import cupy

    tensor = torch.zeros(4, _TEST_VECTOR_DIM, dtype=torch.int8, device=device)
    array = cupy.from_dlpack(tensor)
    array += 7
    assert_close(tensor, torch.full_like(tensor, 7))
    assert_close(torch.from_dlpack(array).data_ptr(), tensor.data_ptr(), rtol=0, atol=0)
    return "ok, without a copy"
