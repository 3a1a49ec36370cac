"""`save`: writes the result of a `stream_` function to a file or to standard output."""

import os
from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from dctgpu.commands.side_outputs import add_side_outputs, check_outputs
from dctgpu.core.errors import UsageError
from dctgpu.execution.a3m_output import A3mDirectory, find_a3m_directory, require_single_query
from dctgpu.execution.query_job import QueryJob
from dctgpu.execution.reducing_job import ReducingJob
from dctgpu.execution.resumable_save import (
    TableOutput,
    compute_shard_rows,
    get_resume_directory,
    save_on_slurm,
    save_resumably,
)
from dctgpu.execution.slurm import Slurm
from dctgpu.execution.stream_inputs import get_declared_inputs
from dctgpu.execution.workers import Shard
from dctgpu.formats.a3m import write_a3m
from dctgpu.formats.arguments import create_type_error, validate_argument_types
from dctgpu.formats.memory_tables import extract_columns, is_collection
from dctgpu.formats.output import is_stream, lock_output
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.suffixes import infer_format, resolve_format
from dctgpu.formats.text import PathLike
from dctgpu.formats.writers import TABLE_FORMATS, TableWriter, select_writer, write_tables

_ROW_TYPES = "an Arrow table, Arrow tables, or the result of a stream_ function"


@validate_argument_types
def save(
    rows: Iterable[pa.Table] | pa.Table,
    output: PathLike | None,
    *,
    format: str | None = None,
    write: TableWriter | None = None,
    html: PathLike | None = None,
    architectures: PathLike | None = None,
    shard: Shard = Shard(),
    slurm: Slurm | None = None,
    force: bool = False,
) -> None:
    """Write tables of rows.

    The unmodified result of `stream_search`, `stream_annotate`, `stream_cluster`, or
    `stream_domains` of sequences resumes when it is saved to the same file again. Only those take
    `shard` and `slurm`.

    Args:
        rows: The result of a `stream_` function, a table, or any tables with one schema.
        output: The file; None for standard output. For the format `a3m`, also a directory.
        format: By default that of the suffix of `output`, else `tsv`.
        write: A custom writer in place of `format`. It receives the tables and a binary file.
        html: A file for an HTML report of the rows of `annotate`, `search` or `domains`.
        architectures: A file for a table of each protein's domains, from the rows of `annotate`.
        shard: Compute only this shard of the queries.
        slurm: Compute all shards as Slurm jobs, and merge them.
        force: Replace a file that is not an unmodified result of dctgpu.
    """
    if isinstance(rows, pa.Table):
        rows = [rows]
    if not is_collection(rows) or extract_columns(rows) is not None:
        raise create_type_error("rows", _ROW_TYPES, rows)
    writer = _resolve_writer(rows, output, format, write)
    _validate_sharding(rows, shard, slurm)
    inputs = _list_inputs(rows)
    directory = find_a3m_directory(output, format)
    output_file = os.devnull if directory else output
    check_outputs(output_file, force, inputs, html=html, architectures=architectures)
    if writer is write_a3m and not directory:
        require_single_query(rows)
    allows_lists = html is None and (
        write is not None or "parquet" in (format, infer_format(output))
    )
    if isinstance(rows, QueryJob):
        _validate_table(rows.empty_table, allows_lists)

    rows, side_outputs = add_side_outputs(rows, html, architectures)
    table_output = TableOutput(output, writer, force, side_outputs)
    if directory:
        table_output = A3mDirectory(directory, writer, force, side_outputs, inputs)
    if isinstance(rows, QueryJob):
        _save_job(rows, table_output, shard, slurm)
    else:
        table_output.write_all_outputs(_validate_table(table, allows_lists) for table in rows)


def _save_job(job: QueryJob, output: TableOutput, shard: Shard, slurm: Slurm | None) -> None:
    if slurm and any(is_stream(side_output.path) for side_output in output.side_outputs):
        raise UsageError("with --slurm, --html and --architectures must name files")
    if output.path is None or (is_stream(output.path) and not isinstance(output, A3mDirectory)):
        if slurm:
            raise UsageError("with --slurm, the output (-o) must be a file")
        output.write_all_outputs(job.run(shard))
    elif _is_partial_run(job, shard):
        compute_shard_rows(job, get_resume_directory(output.path), shard)
    else:
        # Not the lock of `open_output`, which the merge job takes while this process waits for it.
        with lock_output(output.path, "job"):
            if slurm:
                save_on_slurm(job, output, slurm)
            else:
                save_resumably(job, output, shard)


def _is_partial_run(job: QueryJob, shard: Shard) -> bool:
    """Whether `shard` only fills the resume directory, from which a last run writes the output."""
    return isinstance(job, ReducingJob) and shard.count > 1


def _validate_sharding(rows: Iterable[pa.Table], shard: Shard, slurm: Slurm | None) -> None:
    if slurm and shard.count > 1:
        raise UsageError("--shard cannot be used with --slurm, which runs every shard")
    if not isinstance(rows, QueryJob):
        if slurm or shard.count > 1:
            raise UsageError(
                "shard and slurm need the unmodified result of stream_search, stream_annotate, "
                "stream_cluster, or stream_domains of sequences"
            )
    elif rows.uses_temporary_files and (slurm or _is_partial_run(rows, shard)):
        option = "--slurm" if slurm else "--shard"
        raise UsageError(
            f"with {option}, first run build-db on the FASTA target, reciprocal query, "
            "or input of cluster"
        )


def _validate_table(table: object, allows_lists: bool) -> pa.Table:
    if not isinstance(table, pa.Table):
        raise create_type_error("each item of rows", "an Arrow table", table)
    list_names = [field.name for field in table.schema if pa.types.is_nested(field.type)]
    if list_names and not allows_lists:
        raise UsageError(
            f"the list column {list_names[0]} fits only Parquet, and no other format or html"
        )
    return table


def _resolve_writer(
    rows: Iterable[pa.Table], output: PathLike | None, format: str | None, write: TableWriter | None
) -> TableWriter:
    if write:
        if format or infer_format(output) == "parquet":
            raise UsageError("write cannot be used with format, or with a .parquet output")
        return write
    output_format = resolve_format(output, format, TABLE_FORMATS)
    if isinstance(rows, QueryJob):  # its columns are known before anything is computed
        return select_writer(output_format, rows.empty_table.column_names)
    return partial(write_tables, output_format)


def _list_inputs(rows: Iterable[pa.Table]) -> list[PathLike]:
    if isinstance(rows, QueryJob) and isinstance(rows.source, RecordReader):
        return [*rows.source.paths, *get_declared_inputs(rows)]
    return get_declared_inputs(rows)
