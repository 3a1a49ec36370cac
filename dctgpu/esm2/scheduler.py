"""Splits chunks of sequences into batches, and starts each batch before the previous one finishes."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

import numpy as np
import torch

from dctgpu.core.errors import ModelError
from dctgpu.core.ragged import Ints
from dctgpu.esm2.batching import plan_batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SequenceChunk:
    """Sequences that may share a batch. Callers subclass it to attach their own data."""

    sequences: Sequence[str]


ChunkT = TypeVar("ChunkT", bound=SequenceChunk)
StateT = TypeVar("StateT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class BatchPlan(Generic[ChunkT]):
    """The sequences of one batch."""

    chunk: ChunkT
    indices: Ints  # into `chunk.sequences`
    is_last: bool  # of its chunk


@dataclass
class Scheduler:
    """Runs batches in order, and plans smaller ones if the device runs out of memory."""

    window: int  # the maximum number of residues in a window
    batch_tokens: int  # halves whenever the device runs out of memory

    def map_batches(
        self,
        chunks: Iterable[ChunkT],
        start: Callable[[list[str]], StateT],
        finish: Callable[[BatchPlan[ChunkT], StateT], ResultT],
        lookahead: int,
    ) -> Iterator[ResultT]:
        """Yield `finish(plan, start(sequences))` for each batch, in order.

        chunks: none may be empty.
        start: receives a batch's sequences. After an out-of-memory error it may receive them again.
        lookahead: how many batches `start` may be ahead of `finish`, also across chunks.
        """
        remaining_chunks = iter(chunks)
        plans: deque[BatchPlan[ChunkT]] = deque()
        started: deque[StateT] = deque()  # the results of `start` for the first plans
        while True:
            try:
                while len(started) <= lookahead:
                    if len(started) == len(plans):
                        chunk = next(remaining_chunks, None)
                        if chunk is None:
                            break
                        plans += self._plan_batches(chunk, np.arange(len(chunk.sequences)))
                    plan = plans[len(started)]
                    started.append(start([plan.chunk.sequences[index] for index in plan.indices]))
                if not plans:
                    return
                result = finish(plans[0], started.popleft())
            except torch.OutOfMemoryError:
                started.clear()
                plans = self._halve_batches(plans)
            else:
                plans.popleft()
                yield result

    def _plan_batches(self, chunk: ChunkT, indices: Ints) -> list[BatchPlan[ChunkT]]:
        lengths = np.fromiter(map(len, chunk.sequences), np.int64)[indices]
        batches = list(plan_batches(lengths, self.window, self.batch_tokens))
        return [BatchPlan(chunk, indices[rows], rows is batches[-1]) for rows in batches]

    def _halve_batches(self, plans: Iterable[BatchPlan[ChunkT]]) -> deque[BatchPlan[ChunkT]]:
        if self.batch_tokens <= self.window:
            raise ModelError("the GPU has too little free memory for a single window") from None
        self.batch_tokens //= 2
        log.warning("out of memory; continuing with batches of %d tokens", self.batch_tokens)
        smaller_plans: deque[BatchPlan[ChunkT]] = deque()
        for _, group in groupby(plans, lambda plan: id(plan.chunk)):
            chunk_plans = list(group)
            indices = np.sort(np.concatenate([plan.indices for plan in chunk_plans]))
            smaller_plans += self._plan_batches(chunk_plans[0].chunk, indices)
        return smaller_plans
