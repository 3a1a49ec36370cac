"""Wall-clock timing in this process."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def measure_seconds(function: Callable[[], object], device: "torch.device | None" = None) -> float:
    """Time one call of `function`, with all the work that it queues on `device`."""
    synchronize_device(device)
    start = time.perf_counter()
    function()
    synchronize_device(device)
    return time.perf_counter() - start


def synchronize_device(device: "torch.device | None") -> None:
    if device is not None and device.type == "cuda":
        import torch

        torch.cuda.synchronize(device)
