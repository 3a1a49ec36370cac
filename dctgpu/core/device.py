"""Resolves a `Runtime` to a device, a precision and a batch size, and transfers arrays."""

import re
import warnings
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.core.config import Runtime
from dctgpu.core.cuda_setup import diagnose_triton, diagnose_unavailable_cuda
from dctgpu.core.errors import DctgpuError, UsageError

# The activations' type. `int16` applies only to the operands of the language model's dense layers.
DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int16": torch.float32,
}
CPU_TOKENS_PER_THREAD = 1024
MIN_CPU_TOKENS = 2 * CPU_TOKENS_PER_THREAD
MAX_CPU_TOKENS = 1 << 15
MIN_GPU_TOKENS = 1024
# Larger batches gain nothing, and RecCut's running sums of weights must fit 32 bits.
MAX_BATCH_TOKENS = 1 << 18
MIN_COMPUTE_CAPABILITY = (8, 0)


def set_thread_count(runtime: Runtime) -> None:
    """Apply `runtime.threads` to torch, if it is set."""
    if runtime.threads:
        torch.set_num_threads(runtime.threads)


def choose_device(runtime: Runtime) -> torch.device:
    """Return the single device that `runtime` names, or raise if it is unusable.

    This also applies `runtime.threads`, and makes a GPU the current one, as Triton requires.
    """
    set_thread_count(runtime)
    name = runtime.device
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda|(?:cuda:)?(\d+)", name)
    if not match:
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    with warnings.catch_warnings(action="ignore"):  # the diagnosis below replaces them
        is_available = torch.cuda.is_available()
    if not is_available:
        _raise_if_diagnosed(diagnose_unavailable_cuda())
        if name == "auto":
            return torch.device("cpu")
    index = int(match[1] or 0)
    count = torch.cuda.device_count()
    if index >= count:
        raise UsageError(f"no device {name!r}: torch {torch.__version__} sees {count} CUDA devices")
    if torch.cuda.get_device_capability(index) < MIN_COMPUTE_CAPABILITY:
        gpu = torch.cuda.get_device_name(index)
        raise UsageError(f"{gpu} is older than Ampere (compute capability 8.0); use --device cpu")
    _raise_if_diagnosed(diagnose_triton())
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _raise_if_diagnosed(diagnosis: str | None) -> None:
    if diagnosis:
        raise DctgpuError(f"cannot use the GPU: {diagnosis}, or pass --device cpu")


def choose_precision(runtime: Runtime, device: torch.device) -> str:
    """Return a key of `DTYPES`, or raise if `device` does not support `runtime.precision`."""
    if device.type == "cuda":
        if runtime.precision == "int16":
            raise UsageError("int16 needs a CPU; on a GPU use fp16, bf16 or fp32")
        return "fp16" if runtime.precision == "auto" else runtime.precision
    if runtime.precision == "fp16":
        raise UsageError("fp16 needs a GPU; on a CPU use bf16, int16 or fp32")
    from dctgpu.kernels.cpu.simd.floats import CPU_FEATURES

    has_bf16 = "+avx512bf16" in CPU_FEATURES
    if runtime.precision == "auto":
        # The int16 kernel has 256-bit registers, so it gains nothing over AVX-512's float32.
        prefers_int16 = "+avx2" in CPU_FEATURES and "+avx512f" not in CPU_FEATURES
        return "bf16" if has_bf16 else "int16" if prefers_int16 else "fp32"
    if runtime.precision == "bf16" and not has_bf16:
        raise UsageError("this CPU has no bf16 instructions; use int16 or fp32")
    return runtime.precision


def choose_batch_tokens(runtime: Runtime, device: torch.device, bytes_per_token: int) -> int:
    """Return the maximum token count of a batch: `runtime.batch_tokens`, or a default.

    On a CPU the default keeps the activations in cache. On a GPU it is the largest power of two
    that fits in half the free memory, at `bytes_per_token`.
    """
    if runtime.batch_tokens:
        return min(runtime.batch_tokens, MAX_BATCH_TOKENS)
    if device.type == "cpu":
        token_count = CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        return min(max(token_count, MIN_CPU_TOKENS), MAX_CPU_TOKENS)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    token_count = max(free_bytes // 2 // bytes_per_token, MIN_GPU_TOKENS)
    power_of_two = 1 << (token_count.bit_length() - 1)
    return min(power_of_two, MAX_BATCH_TOKENS)


def get_device_name(device: torch.device) -> str:
    """Return the GPU's product name, or `cpu`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    """Copy `values` to `device` asynchronously. On a CPU the tensor shares their memory."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def download(values: Tensor) -> NDArray[Any]:
    """Return `values` on the host. From a GPU they go to pinned memory, which is much faster."""
    if values.is_cuda:
        values = torch.empty_like(values, device="cpu", pin_memory=True).copy_(values)
    return values.numpy()
