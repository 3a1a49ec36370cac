"""The side output `architectures`: a row for each protein of `annotate`."""

import tempfile
from functools import partial
from itertools import chain
from typing import IO

import pyarrow as pa

from dctgpu.core.errors import UsageError
from dctgpu.execution.side_outputs import SideOutput
from dctgpu.formats.architectures import ARCHITECTURE_SCHEMA, INPUT_SCHEMA, summarize_architectures
from dctgpu.formats.suffixes import resolve_format
from dctgpu.formats.text import PathLike
from dctgpu.formats.writers import write_tables


def resolve_architecture_format(path: PathLike) -> str:
    return resolve_format(path, None, ("tsv", "parquet"))


def create_architecture_output(path: PathLike) -> SideOutput:
    create_collector = partial(_ArchitectureCollector, resolve_architecture_format(path))
    return SideOutput(path, INPUT_SCHEMA.names, create_collector)


class _ArchitectureCollector:
    """Spools the table to a temporary file, so that memory does not grow with the input."""

    def __init__(self, output_format: str) -> None:
        self._output_format = output_format
        self._spool = tempfile.TemporaryFile(prefix="dctgpu-")  # noqa: SIM115
        self._writer = pa.ipc.new_stream(self._spool, ARCHITECTURE_SCHEMA)

    def add_table(self, details: pa.Table) -> None:
        if len(details) == 0:
            return
        if missing := [name for name in INPUT_SCHEMA.names if name not in details.column_names]:
            raise UsageError(
                f"architectures needs columns that the rows lack: {', '.join(missing)}"
            )
        self._writer.write_table(summarize_architectures(details))

    def write(self, file: IO[bytes]) -> None:
        self._writer.close()
        with self._spool:
            self._spool.seek(0)
            tables = map(pa.table, pa.ipc.open_stream(self._spool))
            header = ARCHITECTURE_SCHEMA.empty_table()
            write_tables(self._output_format, chain([header], tables), file)
