"""Dynamic scheduling of tasks of unequal cost, which `prange` alone would divide statically.

    kernel(arrays, create_work_queue(task_count))

    @jit_parallel
    def kernel(arrays, queue):
        for _ in prange(queue.worker_count):
            run_worker(arrays, queue)

    @jit_serial
    def run_worker(arrays, queue):
        scratch = ...  # allocated once per worker
        while True:
            task_index = claim_task(queue)
            if task_index == NO_TASK:
                return
            ...

Each kernel has its own `prange`, because numba's disk cache never serves a function that takes the
worker as an argument or a closure variable. `claim_task` is not a generator, because numba leaks a
generator's arguments.
"""

from typing import NamedTuple

import numpy as np

from dctgpu.kernels.cpu.runtime import Array, atomic_fetch_add, jit_inline, sync_thread_count

NO_TASK = -1


class WorkQueue(NamedTuple):
    """The task indices 0 to `task_count - 1`, shared by `worker_count` threads. Single use."""

    next_task: Array  # int64, shape (1,); incremented atomically
    task_count: int
    worker_count: int


def create_work_queue(task_count: int) -> WorkQueue:
    """Return a queue with one worker per torch thread, and at most one per task."""
    return WorkQueue(np.zeros(1, np.int64), task_count, min(sync_thread_count(), task_count))


@jit_inline
def claim_task(queue: WorkQueue) -> int:
    """Return a task index that no other worker gets, or NO_TASK if all have been claimed."""
    task_index = atomic_fetch_add(queue.next_task)
    return task_index if task_index < queue.task_count else NO_TASK
