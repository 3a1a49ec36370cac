"""The side outputs of `save`: which there are, and how a job computes their details."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

import pyarrow as pa

from dctgpu.commands.architecture_output import (
    create_architecture_output,
    resolve_architecture_format,
)
from dctgpu.core.errors import UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.query_job import ProcessChunk, QueryJob
from dctgpu.execution.side_outputs import DetailRequest, SideOutput, add_details
from dctgpu.execution.stream_inputs import get_declared_inputs
from dctgpu.formats.output import Inputs, check_output
from dctgpu.formats.suffixes import infer_format
from dctgpu.formats.text import PathLike
from dctgpu.reports.collector import ReportCollector
from dctgpu.reports.columns import REPORT_COLUMNS, infer_command
from dctgpu.reports.provenance import describe_inputs


@runtime_checkable
class DetailedChunk(Protocol):
    """The `process_chunk` of a job that can compute more than its rows show."""

    @property
    def command(self) -> str:
        """`annotate` or `search`."""

    @property
    def target_database(self) -> Database: ...

    def compute_details(
        self, proteins: Proteins, loader: ModelLoader, request: DetailRequest
    ) -> tuple[pa.Table, pa.Table]:
        """Return the same rows as a call, and their details."""


def check_outputs(
    output: PathLike | None,
    force: bool,
    inputs: Inputs = (),
    *,
    html: PathLike | None = None,
    architectures: PathLike | None = None,
) -> None:
    """Apply `check_output` to all outputs of a command, which must be different files."""
    if html is not None and infer_format(html):
        raise UsageError(f"{html}: the suffix implies {infer_format(html)}, but --html writes HTML")
    if architectures is not None:
        resolve_architecture_format(architectures)
    inputs = list(inputs)
    paths = {"-o": output or "-", "--html": html, "--architectures": architectures}
    options_by_file: dict[str, str] = {}
    for option, path in paths.items():
        if path is None:
            continue
        check_output(path, force, inputs)
        file = os.path.realpath("/dev/stdout" if path == "-" else path)
        if file in options_by_file and file != os.devnull:
            name = "standard output" if path == "-" else path
            raise UsageError(f"{options_by_file[file]} and {option} cannot both write to {name}")
        options_by_file[file] = option


def add_side_outputs(
    rows: Iterable[pa.Table],
    html: PathLike | None,
    architectures: PathLike | None,
) -> tuple[Iterable[pa.Table], list[SideOutput]]:
    """Return `rows`, with details if they are a job, and the side outputs that have a path."""
    if html is None and architectures is None:
        return rows, []
    job = rows if isinstance(rows, QueryJob) else None
    chunk = job.process_chunk if job and isinstance(job.process_chunk, DetailedChunk) else None
    command = None  # of other tables than a job's, the first one decides
    if job:
        command = chunk.command if chunk else infer_command(job.empty_table.column_names)
    side_outputs = []
    if html is not None:
        provenance = describe_inputs(
            _list_query_paths(rows), chunk.target_database if chunk else None
        )
        column_names = REPORT_COLUMNS[command] if command else ()
        side_outputs.append(
            SideOutput(html, column_names, partial(ReportCollector, command, provenance))
        )
    if architectures is not None:
        if command not in (None, "annotate"):
            raise UsageError("architectures needs the rows of annotate")
        side_outputs.append(create_architecture_output(architectures))
    if job and chunk:
        rows = add_details(job, chunk.compute_details, side_outputs)
    elif job and command == "domains":
        rows = add_details(job, partial(_add_descriptions, job.process_chunk), side_outputs)
    return rows, side_outputs


def _list_query_paths(rows: Iterable[pa.Table]) -> Sequence[PathLike]:
    if not isinstance(rows, QueryJob):
        return get_declared_inputs(rows)
    return [rows.source.path] if isinstance(rows.source, Database) else rows.source.given_paths


def _add_descriptions(
    process_chunk: ProcessChunk, proteins: Proteins, loader: ModelLoader, _request: DetailRequest
) -> tuple[pa.Table, pa.Table]:
    """`process_chunk` returns a row for each protein."""
    rows = process_chunk(proteins, loader)
    return rows, rows.append_column("description", proteins.table["description"])
