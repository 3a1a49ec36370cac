"""A query job whose result needs the rows of all input chunks, as clusters need the whole graph."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.execution.devices import select_first_device
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.query_job import DatabaseChunk, QueryJob
from dctgpu.execution.workers import Shard


@dataclass(frozen=True, kw_only=True)
class ReducingJob(QueryJob):
    """Devices, shards and resuming apply to the input chunks, as in any `QueryJob`.

    Attributes:
        read_chunks: Yields the input chunks, in place of the blocks of `source`.
        reduce_rows: Turns the rows of all input chunks into the result, on one device.
        chunk_identity: The part of `identity` that determines the rows of the input chunks.
    """

    read_chunks: Callable[[], Iterable[DatabaseChunk]]
    reduce_rows: Callable[[Iterable[pa.Table], Runtime], pa.Table]
    chunk_identity: str

    def run(
        self,
        shard: Shard = Shard(),
        resume_directory: Path | None = None,
        loader: ModelLoader | None = None,
    ) -> Iterator[pa.Table]:
        """Yield the result. One shard of several has none, and only fills `resume_directory`."""
        if shard.count > 1 and resume_directory is None:
            raise UsageError(
                "with --shard, the output (-o) must be a file, the same for all shards"
            )
        chunk_rows = self.compute_chunk_rows(shard, resume_directory, loader)
        if shard.count == 1:
            yield self.reduce_rows(chunk_rows, select_first_device(self.spec.runtime))
        else:
            for _ in chunk_rows:
                pass

    def _open_input_chunks(self, shard: Shard) -> Iterable[DatabaseChunk]:
        return self.read_chunks()

    def _get_chunk_identity(self) -> str:
        return self.chunk_identity
