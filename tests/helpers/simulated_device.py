"""A CUDA device simulated on the CPU. It rejects what CUDA rejects, and counts what is slow there.

Storages are tagged as being on the device. Kernels with a CUDA backend run their CPU one.
"""

import threading
from contextlib import contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from importlib.util import find_spec
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch.overrides import TorchFunctionMode

from dctgpu import Runtime
from dctgpu.core import device, streams
from dctgpu.kernels import dispatch

CUDA = torch.device("cuda", 0)
GPU_FP32 = Runtime(device="cuda", precision="fp32")
CPU_FP32 = Runtime(device="cpu", precision="fp32")
MEMORY_BYTES = 1 << 32
SYNCHRONIZING_OPERATIONS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__"),
    *("nonzero", "unique", "unique_consecutive", "bincount", "equal"),
}


class Upload(NamedTuple):
    shape: tuple[int, ...]
    byte_count: int


def list_tensors(value):
    """Return the tensors in `value`, searching nested sequences, dictionaries and dataclasses."""
    tensors = []
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, torch.Tensor):
            tensors.append(item)
        elif isinstance(item, (list, tuple)):
            pending.extend(item)
        elif isinstance(item, dict):
            pending.extend(item.values())
        elif is_dataclass(type(item)):
            pending.extend(getattr(item, field.name) for field in fields(item))
    return tensors


def get_tagged_object(tensor):
    """Return the storage, which views have in common. A oneDNN tensor has none."""
    with torch._C.DisableTorchFunction():
        return tensor if tensor.is_mkldnn else tensor.untyped_storage()


def is_on_device(tensor):
    return hasattr(get_tagged_object(tensor), "is_simulated")


def tag_tensors(value):
    for tensor in list_tensors(value):
        get_tagged_object(tensor).is_simulated = True
    return value


class SimulatedDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.free_bytes = MEMORY_BYTES
        self.synchronizations = []  # the name of each operation that would wait for the device
        self.uploads = []  # an `Upload` for each copy to the device
        self.kernel_calls = []  # the name of each kernel that has a CUDA backend

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        tensors = list_tensors([args, kwargs])
        has_device_input = any(map(is_on_device, tensors))
        if name in ("device", "is_cuda") and has_device_input:
            return CUDA if name == "device" else True
        if name in ("numpy", "__array__", "pin_memory") and has_device_input:
            raise TypeError(f"{name} needs a tensor on the host")
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu"):
            return self._transfer(name, args, kwargs)
        if name == "copy_":
            self._count_copy(args[1], is_on_device(args[0]), kwargs.get("non_blocking"))
            return function(*args, **kwargs)
        if has_device_input:
            self._check_operands(name, args, kwargs, tensors)
        kwargs.pop("pin_memory", None)
        is_device_result = has_device_input
        if kwargs.get("device") is not None:
            is_device_result = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if name in ("tensor", "as_tensor", "new_tensor") and is_device_result:
            self._count_copy(result, to_device=True, is_asynchronous=False)
        return tag_tensors(result) if is_device_result else result

    def _check_operands(self, name, args, kwargs, tensors):
        is_indexing = name in ("__getitem__", "__setitem__")
        # CUDA takes host tensors as indices and as scalars.
        operands = list_tensors([args[0], args[2:]]) if is_indexing else tensors
        if any(tensor.dim() and not is_on_device(tensor) for tensor in operands):
            raise RuntimeError(f"{name} got tensors on both the host and the device")
        has_mask = is_indexing and any(index.dtype == torch.bool for index in list_tensors(args[1]))
        has_unknown_size = (
            name == "repeat_interleave"
            and "output_size" not in kwargs
            and isinstance(args[-1], torch.Tensor)
        )
        if name in SYNCHRONIZING_OPERATIONS or has_mask or has_unknown_size:
            self.synchronizations.append(name)

    def _transfer(self, name, args, kwargs):
        source, *options = args
        is_copied = kwargs.pop("copy", False)
        destination, dtype, is_asynchronous, _ = torch._C._nn._parse_to(
            *(["cpu"] if name == "cpu" else options), **kwargs
        )
        to_device = destination.type == "cuda" if destination else is_on_device(source)
        if options and isinstance(options[0], torch.Tensor):
            to_device = is_on_device(options[0])
        self._count_copy(source, to_device, is_asynchronous)
        result = source.to(
            dtype or source.dtype, copy=is_copied or to_device != is_on_device(source)
        )
        return tag_tensors(result) if to_device else result

    def _count_copy(self, source, to_device, is_asynchronous):
        if to_device != is_on_device(source):
            if to_device:
                self.uploads.append(Upload(tuple(source.shape), source.nbytes))
            if not is_asynchronous:
                self.synchronizations.append("upload" if to_device else "download")


@contextmanager
def simulate_device():
    """Make `cuda` a `SimulatedDevice` in this thread and in new ones, and yield it."""
    mode = SimulatedDevice()
    find_implementation = dispatch.find_implementation
    run_thread = threading.Thread.run

    def find_simulated_implementation(reference, backend):
        cuda_module = reference.__module__.replace("kernels.", "kernels.cuda.")
        if backend != "cuda" or find_spec(cuda_module) is None:
            return find_implementation(reference, backend)

        def run_kernel(*args, **kwargs):
            assert all(map(is_on_device, list_tensors([args, kwargs]))), reference.__name__
            mode.kernel_calls.append(reference.__name__)
            with torch._C.DisableTorchFunction():
                return tag_tensors(find_implementation(reference, "cpu")(*args, **kwargs))

        return run_kernel

    def run_in_mode(thread):
        with mode:
            run_thread(thread)

    stream = SimpleNamespace(
        device=CUDA, record_event=object, wait_event=lambda _: None, synchronize=lambda: None
    )
    properties = SimpleNamespace(name="Simulated", major=8, minor=6, total_memory=MEMORY_BYTES)
    cuda_functions = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda _: (properties.major, properties.minor),
        "get_device_name": lambda _: properties.name,
        "get_device_properties": lambda _: properties,
        "mem_get_info": lambda _: (mode.free_bytes, properties.total_memory),
        "set_device": lambda _: None,
        "Stream": lambda *_, **__: stream,
        "current_stream": lambda _: stream,
        "stream": nullcontext,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, function in cuda_functions.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        patch.setitem(device.DTYPES, "fp16", torch.float32)  # the CPU kernels have no float16
        patch.setattr(device, "diagnose_triton", lambda: None)
        patch.setattr(dispatch, "find_implementation", find_simulated_implementation)
        patch.setattr(threading.Thread, "run", run_in_mode)
        try:
            with mode:
                yield mode
        finally:
            streams.get_side_stream.cache_clear()
