"""A second CUDA stream, so that work which waits for the device does not leave it idle."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


class SideStream:
    """A high-priority stream, whose kernels overtake the current stream's. A no-op on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def record_dependency(self) -> torch.cuda.Event | None:
        """Return an event for all that the current stream has queued so far."""
        if self._stream is None:
            return None
        return torch.cuda.current_stream(self._stream.device).record_event()

    @contextmanager
    def activate(self, dependency: torch.cuda.Event | None = None) -> Iterator[None]:
        """Run the block after `dependency`, and wait for it, so that its inputs can be freed."""
        if self._stream is None:
            yield
            return
        if dependency is not None:
            self._stream.wait_event(dependency)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._stream.synchronize()


@cache
def get_side_stream(device: torch.device) -> SideStream:
    """Return the single side stream of `device`: the allocator keeps a memory pool for each stream."""
    return SideStream(device)


def record_current_stream(tensors: Iterable[Tensor]) -> None:
    """Keep the allocator from reusing a side stream's tensors while the current stream reads them."""
    for tensor in tensors:
        if tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
