"""Profiles a device: its kernels by time, its idle fraction and its uploads."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch.profiler import ProfilerActivity, profile

from bench.gpu.setup import Figures, Setup

Event = dict[str, object]
MAX_LISTED_KERNELS = 25


def record_events(setup: Setup, function: Callable[[], object]) -> list[Event]:
    """Kernels and copies on a GPU; torch's operators on a CPU. Times are in microseconds."""
    activity = ProfilerActivity.CUDA if setup.is_gpu else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiler:
        function()
    path = Path(setup.directory / "trace.json")
    profiler.export_chrome_trace(str(path))
    events = json.loads(path.read_bytes())["traceEvents"]
    path.unlink()
    categories = ("kernel", "gpu_memcpy", "gpu_memset") if setup.is_gpu else ("cpu_op",)
    return [event for event in events if event.get("cat") in categories]


def compute_idle_fraction(events: list[Event]) -> float:
    """Return the idle fraction of the time that `events` span. They may overlap."""
    starts, durations = np.array(sorted((event["ts"], event["dur"]) for event in events)).T
    busy_until = np.maximum.accumulate(starts + durations)
    return (starts[1:] - busy_until[:-1]).clip(min=0).sum() / (busy_until[-1] - starts[0])


def list_kernel_fractions(events: list[Event]) -> Figures:
    durations: Counter[str] = Counter()
    for event in events:
        name = event["name"].replace("void ", "").replace("at::native::", "")
        durations[name.replace("(anonymous namespace)::", "")[:90]] += event["dur"]
    total = durations.total()
    return {name: duration / total for name, duration in durations.most_common(MAX_LISTED_KERNELS)}


def count_uploaded_bytes(events: list[Event]) -> int:
    return sum(event["args"]["bytes"] for event in events if "HtoD" in event["name"])
