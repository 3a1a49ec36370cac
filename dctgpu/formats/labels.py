"""Reads a user's label table: an id, a label and, under a heading that says so, the label's name."""

import csv
import re
from dataclasses import dataclass, field
from itertools import chain, islice

from dctgpu.core.errors import InputError
from dctgpu.formats.id_headings import is_id_heading
from dctgpu.formats.rows import HEADER_SEARCH_ROWS, Row, read_rows
from dctgpu.formats.tables import unescape_id
from dctgpu.formats.text import PathLike

_NAME_HEADING = re.compile(r"(label[ _.-]?)?name", re.IGNORECASE)
_MISSING_VALUES = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL")  # of R, Excel, pandas and SQL
_QUOTED_CHARACTERS = 60  # of a user's text in a message


@dataclass
class LabelTable:
    labels: dict[str, str] = field(default_factory=dict)  # by protein id
    names: dict[str, str] = field(default_factory=dict)  # by label, also by one of a parent level
    has_unheaded_column: bool = field(default=False, compare=False)  # a third, which was ignored


@dataclass(frozen=True)
class _Header:
    """A header that has a name column, or ids and labels elsewhere than in the first two."""

    row: Row
    id_column: int
    label_column: int
    name_column: int | None


def read_label_table(path: PathLike) -> LabelTable:
    """Read the columns headed `id` and `label`, or else the first and the second.

    Names come only from a column headed `name`; then a row without an id only names its label.
    Any other header is read as a row, whose id matches no protein.
    """
    rows = read_rows(path)
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    header = next(filter(None, map(_parse_header, first_rows)), None)
    table = LabelTable()
    first_row = None
    for row in chain(first_rows, rows):
        if header is None:
            protein_id, label = _split_row(row)
            name = ""
        elif row.line_number < header.row.line_number or row.fields == header.row.fields:
            continue
        else:
            row = _apply_header_separator(row, header.row.separator)
            protein_id, label, name = _split_headed_row(row, header)
        if not label or label in _MISSING_VALUES:
            continue
        first_row = first_row or row
        if row.separator in ",;":
            _validate_field_count(path, row, header.row if header else first_row)
        location = f"{path}, line {row.line_number}"
        if protein_id:
            add_entry(table.labels, unescape_id(protein_id), label, "label", location)
        if name and name not in _MISSING_VALUES:
            add_entry(table.names, label, name, "name", location)
    if header is None and first_row and first_row.separator != " ":
        first_id, _, *other_fields = first_row.trimmed_fields
        table.has_unheaded_column = any(other_fields) and not is_id_heading(first_id)
    return table


def _parse_header(row: Row) -> _Header | None:
    first_column = len(row.fields) - len(row.trimmed_fields)
    default_columns = (first_column, first_column + 1)
    id_column, label_column = default_columns
    headings = [field.lower() for field in row.fields]
    if {"id", "label"} <= set(headings):
        id_column = headings.index("id")
    if "label" in headings and headings.index("label") != id_column:
        label_column = headings.index("label")
    name_columns = [
        column
        for column, heading in enumerate(headings)
        if column not in (id_column, label_column) and _NAME_HEADING.fullmatch(heading)
    ]
    if not name_columns and (id_column, label_column) == default_columns:
        return None
    name_column = max(name_columns, key=lambda column: len(headings[column]), default=None)
    return _Header(row, id_column, label_column, name_column)  # `label_name` wins over `name`


def _split_row(row: Row) -> tuple[str, str]:
    """Return the id and the label, which is empty if the row has none."""
    protein_id, label, *other_fields = [*row.trimmed_fields, ""]
    if row.separator == " " and any(other_fields) and not row.text.lstrip().startswith('"'):
        label = row.text.split(None, 1)[1]  # the rest of the line
    return protein_id, _normalize_spaces(label)


def _apply_header_separator(row: Row, separator: str) -> Row:
    """`read_rows` takes a space in the first field for the separator, but a name may have one."""
    if row.separator != " " or separator not in ",;" or separator not in row.text:
        return row
    fields = next(csv.reader([row.text], delimiter=separator, skipinitialspace=True))
    return row._replace(separator=separator, fields=[field.strip() for field in fields])


def _split_headed_row(row: Row, header: _Header) -> tuple[str, str, str]:
    """Return the id, the label and the name, each of which may be empty."""
    column_count = len(header.row.fields)
    fields = row.fields + [""] * (column_count - len(row.fields))
    if row.separator == " ":  # the last column is the rest of the line
        fields[column_count - 1] = " ".join(fields[column_count - 1 :])
    label = _normalize_spaces(fields[header.label_column])
    name = "" if header.name_column is None else _normalize_spaces(fields[header.name_column])
    return fields[header.id_column], label, name


def _normalize_spaces(text: str) -> str:
    return " ".join(text.split())


def _validate_field_count(path: PathLike, row: Row, first_row: Row) -> None:
    """Raise if the last column of `first_row` is a label or a name, and `row` continues past it."""
    is_last_used = len(first_row.trimmed_fields) == 2 or _NAME_HEADING.fullmatch(
        first_row.fields[-1]
    )
    has_more_fields = any(row.fields[len(first_row.fields) :])
    if row.separator == first_row.separator and is_last_used and has_more_fields:
        raise InputError(
            f"{path}, line {row.line_number}: has more fields than line {first_row.line_number}; "
            f"put a label or a name that contains {row.separator!r} in quotes"
        )


def add_entry(entries: dict[str, str], key: str, value: str, kind: str, location: str) -> None:
    """Set `entries[key]`, and raise if it has another value. `kind` is label or name."""
    if entries.setdefault(key, value) != value:
        raise InputError(
            f"{location}: {key[:_QUOTED_CHARACTERS]} already has the {kind} "
            f"{entries[key][:_QUOTED_CHARACTERS]!r}"
        )
