"""Further files that are written from the same pass as the main output, such as a report.

A side output reads *details*: a second table for each input chunk, with columns and rows of its
own. The details travel in the metadata of the chunk's rows, so that workers, resuming and Slurm
handle them unchanged, and the main output is the same with and without them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Protocol

import pyarrow as pa

from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.query_job import QueryJob, compute_digest
from dctgpu.formats.output import open_compressed_output
from dctgpu.formats.text import PathLike

_DETAILS_KEY = b"dctgpu.details"


@dataclass(frozen=True)
class DetailRequest:
    """What the side outputs need of an input chunk.

    Attributes:
        column_names: The columns of the details. A job omits those that it cannot compute.
        min_protein_count: The whole input has at least this many proteins.
    """

    column_names: Sequence[str] = ()
    min_protein_count: int = 0


# Returns an input chunk's rows and its details.
ComputeDetails = Callable[[Proteins, ModelLoader, DetailRequest], tuple[pa.Table, pa.Table]]


class Collector(Protocol):
    """Accumulates the contents of one side output."""

    def add_table(self, details: pa.Table) -> None: ...

    def write(self, file: IO[bytes]) -> None: ...


@dataclass(frozen=True)
class SideOutput:
    """A further output file.

    Attributes:
        path: The file.
        column_names: The columns of the details that it reads.
        create_collector: A Slurm job receives it, so it must be picklable.
    """

    path: PathLike
    column_names: Sequence[str]
    create_collector: Callable[[], Collector]


def add_details(
    job: QueryJob, compute_details: ComputeDetails, side_outputs: Sequence[SideOutput]
) -> QueryJob:
    """Return a job whose tables carry the details that `side_outputs` read."""
    names = list(dict.fromkeys(name for output in side_outputs for name in output.column_names))
    request = DetailRequest(names, len(job.source) if isinstance(job.source, Database) else 0)
    return replace(
        job,
        process_chunk=_ProcessChunkWithDetails(compute_details, request),
        identity=compute_digest(job.identity, names),
    )


@contextmanager
def tee_side_outputs(
    tables: Iterable[pa.Table], side_outputs: Sequence[SideOutput], force: bool
) -> Iterator[Iterable[pa.Table]]:
    """Yield `tables` without their details, and write `side_outputs` when the block succeeds.

    The files are locked first. A table without details serves as its own.
    """
    if not side_outputs:
        yield tables
        return
    with ExitStack() as stack:
        files = [
            stack.enter_context(open_compressed_output(output.path, force))
            for output in side_outputs
        ]
        collectors = [output.create_collector() for output in side_outputs]
        rows = _collect_details(tables, collectors)
        yield rows
        for _ in rows:  # a custom writer may have stopped early
            pass
        for collector, file in zip(collectors, files, strict=True):
            collector.write(file)


@dataclass
class _ProcessChunkWithDetails:
    compute_details: ComputeDetails
    request: DetailRequest
    seen_protein_count: int = 0  # by this worker

    def __call__(self, proteins: Proteins, loader: ModelLoader) -> pa.Table:
        self.seen_protein_count += len(proteins)
        protein_count = max(self.request.min_protein_count, self.seen_protein_count)
        request = replace(self.request, min_protein_count=protein_count)
        return _attach_details(*self.compute_details(proteins, loader, request))


def _attach_details(rows: pa.Table, details: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, details.schema) as writer:
        writer.write_table(details)
    metadata = {**(rows.schema.metadata or {}), _DETAILS_KEY: sink.getvalue().to_pybytes()}
    return rows.replace_schema_metadata(metadata)


def _collect_details(
    tables: Iterable[pa.Table], collectors: Sequence[Collector]
) -> Iterator[pa.Table]:
    for rows in tables:
        details = rows
        metadata = dict(rows.schema.metadata or {})
        if _DETAILS_KEY in metadata:
            details = pa.ipc.open_stream(metadata.pop(_DETAILS_KEY)).read_all()
            rows = rows.replace_schema_metadata(metadata or None)
        for collector in collectors:
            collector.add_table(details)
        yield rows
