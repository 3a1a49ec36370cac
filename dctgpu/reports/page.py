"""Writes a report's page: the files in `assets/`, and its data as compressed JSON.

Users' text is only ever in that data, and the scripts insert it only as text nodes.
"""

import hashlib
import json
from base64 import b64encode
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from string import Template
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from dctgpu import __version__
from dctgpu.reports.alignment_text import ALIGNMENT_COLUMN

# They form one module. Each uses only the earlier ones.
SCRIPT_FILES = (
    "dom.js",
    "format.js",
    "data.js",
    "diagram.js",
    "alignment.js",
    "table.js",
    "columns.js",
    "details.js",
    "filter.js",
    "summary.js",
    "main.js",
)
ALIGNMENT_BLOCK_SIZE = 1024  # rows; the page decompresses a block when it shows one of them
COMPRESSION_LEVEL = 2  # higher levels save little on sequences, and are several times slower
DECIMALS = 4


@dataclass(frozen=True)
class ReportContents:
    """What a page shows.

    Attributes:
        command: `annotate`, `search` or `domains`.
        provenance: From `describe_inputs`.
        proteins: A row for each protein, with the column names of `domains`.
        rows: The domains or hits, sorted by their column `protein`, an index into `proteins`.
        is_truncated: Whether the input had further proteins.
    """

    command: str
    provenance: dict[str, str]
    proteins: pa.Table
    rows: pa.Table
    is_truncated: bool


def write_page(contents: ReportContents, file: IO[bytes]) -> None:
    """Write one HTML document. Its security policy allows only its own script and style sheet."""
    rows = contents.rows
    alignment_blocks = []
    if ALIGNMENT_COLUMN in rows.column_names:
        alignment_blocks = _encode_alignments(rows[ALIGNMENT_COLUMN])
        rows = rows.drop_columns(ALIGNMENT_COLUMN)
    data = {
        "command": contents.command,
        "version": __version__,
        "provenance": contents.provenance,
        "isTruncated": contents.is_truncated,
        "proteins": _list_columns(contents.proteins),
        "rows": _list_columns(rows),
        "alignmentBlockSize": ALIGNMENT_BLOCK_SIZE,
        "similarPairs": _list_similar_pairs() if alignment_blocks else [],
    }
    style = _read_asset("report.css")
    script = "\n".join(map(_read_asset, SCRIPT_FILES))
    page = Template(_read_asset("report.html")).substitute(
        style=style,
        style_hash=_compute_hash(style),
        script=script,
        script_hash=_compute_hash(script),
        data=_encode_bytes(json.dumps(data, separators=(",", ":"), allow_nan=False).encode()),
        alignments="\n".join(alignment_blocks),
    )
    file.write(page.encode())


def _list_columns(table: pa.Table) -> dict[str, Any]:
    """A column of text becomes its distinct values and their indices. Null columns are omitted."""
    columns: dict[str, Any] = {}
    for name in table.column_names:
        column = table[name].combine_chunks()
        if column.null_count == len(column):
            continue
        if pa.types.is_integer(column.type):
            columns[name] = column.to_pylist()
        elif pa.types.is_floating(column.type):
            values = np.asarray(column, np.float64)
            values = values if name == "evalue" else values.round(DECIMALS)
            columns[name] = pa.array(values, mask=~np.isfinite(values)).to_pylist()
        else:
            encoded = pc.dictionary_encode(column.cast(pa.string()), null_encoding="encode")
            columns[name] = {
                "values": encoded.dictionary.to_pylist(),
                "indices": np.asarray(encoded.indices).tolist(),
            }
    return columns


def _encode_alignments(alignments: pa.ChunkedArray) -> list[str]:
    """Return an encoded block, with a line for each row, for each ALIGNMENT_BLOCK_SIZE rows."""
    offsets = [*range(0, len(alignments), ALIGNMENT_BLOCK_SIZE), len(alignments)]
    blocks = pc.binary_join(pa.ListArray.from_arrays(offsets, alignments.combine_chunks()), "\n")
    return [_encode_bytes(block.as_buffer()) for block in blocks]


def _list_similar_pairs() -> list[str]:
    """Return the pairs of residues with a positive BLOSUM62 score, as in `IV`."""
    from Bio.Align import substitution_matrices

    matrix = substitution_matrices.load("BLOSUM62")
    return ["".join(pair) for pair in product(matrix.alphabet, repeat=2) if matrix[pair] > 0]


def _encode_bytes(content: bytes) -> str:
    return b64encode(zlib_ng.compress(content, COMPRESSION_LEVEL)).decode()


def _compute_hash(source: str) -> str:
    return f"sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _read_asset(name: str) -> str:
    return files("dctgpu.reports").joinpath("assets", name).read_text(encoding="utf-8")
