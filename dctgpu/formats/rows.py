"""Splits a table into rows of fields, separated by tabs, commas, semicolons or spaces.

The csv module is not used, because it drops the quotes of a field such as `"putative" kinase`.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO, NamedTuple

from dctgpu.core.errors import InputError
from dctgpu.formats.text import PathLike, open_text, validate_encoding

MAX_FIELD_CHARACTERS = 1 << 17
MAX_LINE_CHARACTERS = 1 << 24
HEADER_SEARCH_ROWS = 10  # title rows may precede the header

_QUOTED_TEXT = r'"((?:[^"]|"")*+)'
_UNCLOSED_FIELD = re.compile(rf" *{_QUOTED_TEXT}\Z")
_FIRST_SEPARATOR = re.compile(rf' *(?:{_QUOTED_TEXT}"|[^\s,;]*) *([,;]?)')
_FIELD_PATTERNS = {
    separator: re.compile(rf' *(?:{_QUOTED_TEXT}" *?|([^{separator}]*))({separator}|\Z)')
    for separator in "\t,; "
}
_ROW_NAME_HEADINGS = ("", "...1", "Unnamed: 0")  # from R, readr and pandas

_Lines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    """A row with at least one field that is not empty."""

    line_number: int
    text: str
    separator: str
    fields: list[str]  # column for column with the header
    is_comment: bool

    @property
    def trimmed_fields(self) -> list[str]:
        """The fields from the first one that is not empty."""
        start = next(index for index, field in enumerate(self.fields) if field)
        return self.fields[start:]


def read_rows(path: PathLike, keep_comments: bool = False) -> Iterator[Row]:
    """Yield the rows that are not blank. The row numbers that R and pandas add become empty fields.

    Whatever follows a line's first field separates that line, so a label may hold the other
    separators.
    """
    with open_text(path) as (text, _):
        rows = (row for row in _parse_rows(text, path) if keep_comments or not row.is_comment)
        first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
        header = _find_row_name_header(first_rows)
        for row in chain(first_rows, rows):
            if row is header and row.fields[0] not in _ROW_NAME_HEADINGS:
                row.fields.insert(0, "")
            elif header and (row is header or row.fields[0].isdigit()):
                row.fields[0] = ""
            if any(row.fields):
                yield row


def _find_row_name_header(rows: list[Row]) -> Row | None:
    """Return a header whose rows start with a row number, which has an empty heading or none."""
    for header, row in pairwise(row for row in rows if not row.is_comment):
        if any(field.isdigit() for field in header.fields):
            return None
        if row.fields[0].isdigit() and len(row.fields) > 2:
            is_unnamed = header.fields[0] in _ROW_NAME_HEADINGS
            is_omitted = header.text.startswith('"') and len(header.fields) == len(row.fields) - 1
            return header if is_unnamed or is_omitted else None
    return None


def _read_lines(text: IO[str], path: PathLike) -> _Lines:
    lines = iter(partial(text.readline, MAX_LINE_CHARACTERS), "")
    for line_number, line in enumerate(lines, 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {line_number}: the line has over {MAX_LINE_CHARACTERS:,} characters"
            )
        if not line.isascii() or "\0" in line:
            validate_encoding(line, f"{path}, line {line_number}")
            line = line.replace("\xa0", " ").removeprefix("\ufeff")
        yield line_number, line.rstrip("\n\x1a")


def _parse_rows(text: IO[str], path: PathLike) -> Iterator[Row]:
    lines = _read_lines(text, path)
    previous_separator = " "
    for line_number, line in lines:
        is_comment = line.lstrip(' \t,;"').startswith("#")
        separator = _detect_separator(line, previous_separator)
        if '"' in line:
            location = f"{path}, line {line_number}"
            fields = _split_quoted(line, separator, None if is_comment else lines, location)
        else:
            fields = line.split(None if separator == " " else separator)
        is_long_line = len(line) > MAX_FIELD_CHARACTERS
        if is_long_line and max(map(len, fields), default=0) > MAX_FIELD_CHARACTERS:
            raise InputError(
                f"{path}, line {line_number}: a field has over {MAX_FIELD_CHARACTERS:,} characters"
            )
        fields = [field.strip() for field in fields]
        if any(fields):
            previous_separator = previous_separator if is_comment else separator
            yield Row(line_number, line, separator, fields, is_comment)


def _detect_separator(line: str, previous_separator: str) -> str:
    content = line.strip()
    if _UNCLOSED_FIELD.match(content):
        return previous_separator
    match = _FIRST_SEPARATOR.match(content)
    separator = (match and match[2]) or " "
    is_quoted_csv = separator == previous_separator != " " and '"' in content
    return "\t" if "\t" in content and not is_quoted_csv else separator


def _split_quoted(line: str, separator: str, next_lines: _Lines | None, location: str) -> list[str]:
    """Quotes count only where they enclose a whole field, which may continue on `next_lines`."""
    if separator != "\t":
        line = line.strip()
    fields = []
    position = 0
    while True:
        if next_lines and _UNCLOSED_FIELD.match(line, position):
            line += _read_field_continuation(next_lines, separator, location)
        match = _FIELD_PATTERNS[separator].match(line, position)
        assert match
        fields.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        if not match[3]:
            return fields
        position = match.end()


def _read_field_continuation(lines: _Lines, separator: str, location: str) -> str:
    """Return the lines up to the one that closes a quoted field."""
    continuation = ""
    for _, line in lines:
        continuation += f"\n{line}"
        match = _FIELD_PATTERNS[separator].match(f'"{line}')
        is_closed = match is not None and match[1] is not None
        # A tab before the closing quote means that a stray quote would merge rows.
        has_tab = "\t" in (match[1] if match and is_closed else line)
        if has_tab or len(continuation) > MAX_FIELD_CHARACTERS:
            break
        if is_closed:
            return continuation
        if not _UNCLOSED_FIELD.match(f'"{line}'):
            break
    raise InputError(f'{location}: a field starts with a quote (") that is not closed')
