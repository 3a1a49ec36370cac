"""Expands `Runtime.device`, which may name several devices, and counts the CPUs of a job."""

import os
from dataclasses import replace

from dctgpu.core.config import Runtime


def list_devices(runtime: Runtime) -> list[str]:
    """Return the device names in `runtime.device`: one name, a comma-separated list, or `all`."""
    if runtime.device != "all":
        return [name.strip() for name in runtime.device.split(",")]
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["auto"]


def select_first_device(runtime: Runtime) -> Runtime:
    """Return `runtime` with only the first of its devices."""
    return replace(runtime, device=list_devices(runtime)[0])


def count_available_cpus() -> int:
    """Return this process's CPU count, which Slurm and containers restrict."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
