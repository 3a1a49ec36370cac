"""Selects the writer for a format and a kind of table."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import IO

import pyarrow as pa

from dctgpu.core.errors import UsageError
from dctgpu.formats.a3m import write_a3m
from dctgpu.formats.alignments import write_aligned_fasta, write_blocks
from dctgpu.formats.annotation_columns import PUBLISHED_ANNOTATION_COLUMNS
from dctgpu.formats.columns import ALIGNMENT_COLUMNS, M8_COLUMNS
from dctgpu.formats.domains import write_chopping, write_domain_fasta
from dctgpu.formats.gff import (
    GFF_ANNOTATION_COLUMNS,
    write_annotations,
    write_domains,
    write_published_annotations,
)
from dctgpu.formats.m8 import write_m8
from dctgpu.formats.tables import write_parquet, write_tsv

TableWriter = Callable[[Iterable[pa.Table], IO[bytes]], None]

_DOMAIN_COLUMNS = ("id", "length", "n_domains", "domains")
_ALIGNED_PAIR_COLUMNS = ("query", "target", "query_aln", "target_aln")
# For each format, its writers and the columns that each one requires.
_WRITERS: dict[str, dict[TableWriter, Iterable[str]]] = {
    "tsv": {write_tsv: ()},
    "parquet": {write_parquet: ()},
    "m8": {write_m8: M8_COLUMNS},
    "a3m": {write_a3m: ("query", "a3m")},
    "gff3": {
        write_annotations: GFF_ANNOTATION_COLUMNS,
        write_published_annotations: PUBLISHED_ANNOTATION_COLUMNS,
        write_domains: _DOMAIN_COLUMNS,
    },
    "chopping": {write_chopping: _DOMAIN_COLUMNS},
    "fasta": {
        write_aligned_fasta: _ALIGNED_PAIR_COLUMNS,
        write_domain_fasta: (*_DOMAIN_COLUMNS, "domain_sequences"),
    },
    "blocks": {write_blocks: (*_ALIGNED_PAIR_COLUMNS, *ALIGNMENT_COLUMNS)},
}
TABLE_FORMATS = tuple(_WRITERS)


def select_writer(format: str, column_names: Sequence[str]) -> TableWriter:
    """Return the writer of `format` that suits these columns, or name the ones that are missing."""
    missing_columns = {
        writer: [name for name in required if name not in column_names]
        for writer, required in _WRITERS[format].items()
    }
    writer = min(missing_columns, key=lambda candidate: len(missing_columns[candidate]))
    if missing := missing_columns[writer]:
        if format == "a3m":
            raise UsageError("format a3m needs the rows of a search with a3m=True")
        raise UsageError(f"format {format} needs columns that the rows lack: {', '.join(missing)}")
    return writer


def write_tables(format: str, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write `tables` in `format`. The columns of the first table select the writer."""
    remaining = iter(tables)
    if (first := next(remaining, None)) is not None:
        select_writer(format, first.column_names)(chain([first], remaining), file)
