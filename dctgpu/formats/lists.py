"""Reads pair lists."""

import re
from dataclasses import dataclass
from itertools import chain, islice

from dctgpu.formats.columns import ALL_COLUMNS
from dctgpu.formats.rows import HEADER_SEARCH_ROWS, Row, read_rows
from dctgpu.formats.text import PathLike

_ID_HEADING = re.compile(
    r"(query|target|prot|protein|gene|accession|id|seq|sequence|name|pair|first|a|v"
    r"|representative|rep|cluster)[\W_]*(id)?\d?$",
    re.IGNORECASE,
)


@dataclass
class PairRows:
    """The rows of a pair list, before their ids are looked up."""

    line_numbers: list[int]
    query_ids: list[str]
    target_ids: list[str]  # empty where a row has only one id
    # These rows are pairs only if their ids exist, since an id may be `#12` or `seq1`.
    comment_indices: list[int]
    header_indices: list[int]  # with any title rows above it


def find_id_columns(header: Row) -> tuple[int, int] | None:
    """Return the columns headed `query` and `target`, unless they are the first two.

    Those headed `representative` and `member` are returned wherever they are.
    """
    headings = [field.lower() for field in header.fields]
    if {"representative", "member"} <= set(headings):
        return headings.index("representative"), headings.index("member")
    first_two = {field.lower() for field in header.trimmed_fields[:2]}
    if first_two == {"query", "target"} or not {"query", "target"} <= set(headings):
        return None
    return headings.index("query"), headings.index("target")


def get_pair_ids(row: Row, id_columns: tuple[int, int] | None) -> tuple[str, str]:
    """Return the ids in `id_columns`, or else the first two. A missing one is empty."""
    fields = row.fields if id_columns else row.trimmed_fields
    query_column, target_column = id_columns or (0, 1)
    padded = fields + [""] * (max(query_column, target_column) + 1 - len(fields))
    return padded[query_column], padded[target_column].partition(" ")[0]


def read_pairs(path: PathLike) -> PairRows:
    """Read a pair list. Comments and headers are included, and marked as such."""
    rows = read_rows(path, keep_comments=True)
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    header = next(filter(_is_pair_header, first_rows), None)
    id_columns = find_id_columns(header) if header else None
    pairs = PairRows(
        line_numbers=[], query_ids=[], target_ids=[], comment_indices=[], header_indices=[]
    )
    is_dctgpu_table = header and len(header.fields) > 2 and set(header.fields) <= ALL_COLUMNS
    for row in chain(first_rows, rows):
        if row.is_comment:
            pairs.comment_indices.append(len(pairs.line_numbers))
        elif header and (row.line_number < header.line_number or row.fields == header.fields):
            if is_dctgpu_table and row.fields == header.fields:
                continue
            pairs.header_indices.append(len(pairs.line_numbers))
        query_id, target_id = get_pair_ids(row, id_columns)
        pairs.line_numbers.append(row.line_number)
        pairs.query_ids.append(query_id)
        pairs.target_ids.append(target_id)
    return pairs


def _is_pair_header(row: Row) -> bool:
    if row.is_comment or len(row.trimmed_fields) < 2:
        return False
    return bool(_ID_HEADING.match(row.trimmed_fields[0]) or find_id_columns(row))
