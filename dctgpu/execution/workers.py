"""Distributes a job's input chunks: between shards, and between one process for each device."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from threading import Thread
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from dctgpu.core.callbacks import ResidueCallback
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DctgpuError, UsageError
from dctgpu.core.iterators import pair_results
from dctgpu.core.proteins import Proteins
from dctgpu.execution.devices import count_available_cpus, list_devices, select_first_device
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec

PENDING_CHUNKS_PER_WORKER = 2  # one running and one queued


class WorkItem(Protocol):
    """What `map_chunks` requires of an input chunk."""

    @property
    def residue_count(self) -> int: ...

    @property
    def records(self) -> pa.Table:
        """The records to embed; empty if the task needs none."""


W = TypeVar("W", bound=WorkItem)
R = TypeVar("R")
ChunkTask = Callable[[ModelLoader, W, Proteins], R]  # gets an input chunk and its embedded records

# Set in each worker process. They last for the whole job, with what they cache on the device.
_worker_loader: ModelLoader
_worker_task: ChunkTask[Any, Any]


@dataclass(frozen=True)
class Shard:
    """One of several independent runs of a job. They take the input chunks round-robin.

    Attributes:
        index: Which shard, from 1 to `count`.
        count: The number of shards.
    """

    index: int = 1
    count: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise UsageError(f"shard {self.index}/{self.count}: I must be between 1 and N")

    @property
    def label(self) -> str:
        """The shard's spelling in file names, such as `1of4`."""
        return f"{self.index}of{self.count}"

    def includes_chunk(self, chunk_index: int) -> bool:
        """Return whether this shard processes the input chunk with this zero-based index."""
        return chunk_index % self.count == self.index - 1


def map_chunks(
    task: ChunkTask[W, R],
    input_chunks: Iterable[W],
    spec: ModelSpec,
    on_progress: ResidueCallback,
    loader: ModelLoader | None = None,
) -> Iterator[tuple[W, R]]:
    """Embed each input chunk, and yield it with the result of `task`, in input order.

    Args:
        task: Runs in the process that embedded the chunk, so it must be picklable.
        input_chunks: They are read ahead of the results.
        spec: The models. If its runtime names several devices, each gets a worker process.
        on_progress: Receives the residue count of each batch or, with workers, of each chunk.
        loader: Holds the models of `spec` already. With it, all chunks run in this process.
    """
    if loader is not None:
        loader.on_progress = on_progress
        return _map_on_one_device(task, input_chunks, loader)
    devices = list_devices(spec.runtime)
    if len(devices) == 1:
        loader = ModelLoader(replace(spec, runtime=select_first_device(spec.runtime)), on_progress)
        return _map_on_one_device(task, input_chunks, loader)
    return _map_in_processes(task, input_chunks, spec, on_progress, devices)


def _map_on_one_device(
    task: ChunkTask[W, R], input_chunks: Iterable[W], loader: ModelLoader
) -> Iterator[tuple[W, R]]:
    def embed_chunks(input_chunks: Iterable[W]) -> Iterator[Proteins]:
        return loader.embed_tables(input_chunk.records for input_chunk in input_chunks)

    for input_chunk, proteins in pair_results(embed_chunks, input_chunks):
        yield input_chunk, task(loader, input_chunk, proteins)


def _map_in_processes(
    task: ChunkTask[W, R],
    input_chunks: Iterable[W],
    spec: ModelSpec,
    on_progress: ResidueCallback,
    devices: Sequence[str],
) -> Iterator[tuple[W, R]]:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    thread_count = max((spec.runtime.threads or count_available_cpus()) // len(devices), 1)
    runtimes: SimpleQueue[Runtime] = context.SimpleQueue()  # each worker takes one
    for device in devices:
        runtimes.put(replace(spec.runtime, device=device, threads=thread_count))
    child_pipe, parent_pipe = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(
        max_workers=len(devices),
        mp_context=context,
        initializer=_initialize_worker,
        initargs=(replace(spec, keep_resident=False), task, runtimes, child_pipe),
    )
    pending: deque[tuple[W, Future[R]]] = deque()

    def wait_for_next_result() -> tuple[W, R]:
        input_chunk, future = pending.popleft()
        result = future.result()
        on_progress(input_chunk.residue_count)
        return input_chunk, result

    try:
        for input_chunk in input_chunks:
            on_progress(0)
            pending.append((input_chunk, pool.submit(_run_in_worker, input_chunk)))
            if len(pending) >= PENDING_CHUNKS_PER_WORKER * len(devices):
                yield wait_for_next_result()
        while pending:
            yield wait_for_next_result()
    except BrokenProcessPool:
        raise DctgpuError(
            "a worker process terminated, possibly out of memory; run again to resume"
        ) from None
    finally:
        parent_pipe.close()
        pool.shutdown(cancel_futures=True)


def _initialize_worker(
    spec: ModelSpec,
    task: ChunkTask[Any, Any],
    runtimes: "SimpleQueue[Runtime]",
    child_pipe: Connection,
) -> None:
    def exit_with_parent() -> None:
        child_pipe.poll(None)  # returns when `parent_pipe` closes, even after a SIGKILL
        os._exit(0)

    global _worker_loader, _worker_task
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_with_parent, daemon=True).start()
    _worker_loader = ModelLoader(replace(spec, runtime=runtimes.get()))
    _worker_task = task


def _run_in_worker(input_chunk: WorkItem) -> Any:
    return _worker_task(
        _worker_loader, input_chunk, _worker_loader.embed_records(input_chunk.records)
    )
