"""Where the alignments of `search --format a3m` go: one file, or a directory with a file for each."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from dctgpu.core.errors import UsageError
from dctgpu.database.reader import Database
from dctgpu.execution.query_job import QueryJob
from dctgpu.execution.resumable_save import TableOutput
from dctgpu.formats.a3m import SEVERAL_QUERIES_MESSAGE, choose_file_name, iterate_alignments
from dctgpu.formats.output import check_output_directory, is_stream, write_output_directory
from dctgpu.formats.suffixes import infer_compression, infer_format
from dctgpu.formats.text import PathLike


@dataclass(frozen=True)
class A3mDirectory(TableOutput):
    """`path` is a directory, and `inputs` are the files that must not be replaced."""

    inputs: Sequence[PathLike] = ()

    def write_rows(self, rows: Iterable[pa.Table]) -> None:
        assert self.path is not None
        stem_counts: Counter[str] = Counter()
        files = (
            (choose_file_name(query, stem_counts), text) for query, text in iterate_alignments(rows)
        )
        write_output_directory(Path(self.path), files, self.force, self.inputs)


def find_a3m_directory(output: PathLike | None, format: str | None) -> Path | None:
    """Return the checked directory that `output` names for A3M files; None for any other output."""
    if output is None or output == "-" or (format or infer_format(output)) != "a3m":
        return None
    is_directory = os.path.isdir(output) or os.fspath(output).endswith(os.sep)
    is_file = is_stream(output) or infer_format(output) or infer_compression(output)
    if is_file and not is_directory:
        return None
    check_output_directory(Path(output))
    return Path(output).resolve()  # the resume directory is named after it, even if it is `.`


def require_single_query(rows: Iterable[pa.Table]) -> None:
    """Reject a job with several queries before it runs. The writer rejects all other rows."""
    if not isinstance(rows, QueryJob):
        return
    if isinstance(rows.source, Database):
        query_count = len(rows.source)
    else:
        query_count = len(list(islice(rows.source, 2))) if rows.source.is_rereadable else 0
    if query_count > 1:
        raise UsageError(SEVERAL_QUERIES_MESSAGE)
