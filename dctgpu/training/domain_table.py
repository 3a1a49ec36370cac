"""Reads the reference domains for `train --kind domains`, from a table as users write it."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from dctgpu.core.errors import InputError
from dctgpu.core.intervals import DISORDERED_COLUMN
from dctgpu.database.id_lookup import find_rows
from dctgpu.formats.domain_text import parse_intervals, split_list
from dctgpu.formats.id_lists import get_list_name
from dctgpu.formats.memory_lists import extract_table_columns
from dctgpu.formats.memory_tables import ID_HEADINGS, DataFrame, create_string_table, find_heading
from dctgpu.formats.pair_lists import find_escaped_ids
from dctgpu.formats.rows import Row, read_rows
from dctgpu.formats.text import PathLike
from dctgpu.training.domain_examples import DISORDERED_LABEL, UNLISTED_LABEL
from dctgpu.training.tables import TRAINING_SET_NAME

log = logging.getLogger(__name__)

_DASH = re.compile("(?<=[0-9]) *[-\u2010-\u2015\u2212] *(?=[0-9])")  # word processors change it
_RANGE = re.compile("([0-9]{1,9})-([0-9]{1,9})")
_DOMAINS = re.compile(f"{_RANGE.pattern}(?: *[,;] *{_RANGE.pattern})*;?")
_DELIMITERS = "\t,; "

DomainSource = PathLike | DataFrame | Mapping[str, str] | Iterable[Sequence[str]]


def read_domain_table(source: DomainSource, sequences: Mapping[str, str]) -> dict[str, Tensor]:
    """Return the residues' labels for the listed proteins that are in `sequences`.

    A label is a domain index, UNLISTED_LABEL or, by a column `disordered`, DISORDERED_LABEL.
    """
    references: dict[str, Tensor] = {}
    is_chopping = False
    disordered_index = None
    unknown_count = 0
    name = get_list_name(source, "domains")
    if isinstance(source, str | os.PathLike):
        row_name = "line"
        rows = list(read_rows(source))
    else:
        row_name = "row"
        rows = _convert_to_rows(source)
    ids = list(sequences)
    find_ids = partial(find_rows, ids, source=TRAINING_SET_NAME)
    indices = find_escaped_ids(find_ids, name, [row.trimmed_fields[0] for row in rows])
    for row, index in zip(rows, indices, strict=True):
        if index < 0:
            is_chopping = is_chopping or "chopping" in row.trimmed_fields
            if DISORDERED_COLUMN in row.fields:
                disordered_index = row.fields.index(DISORDERED_COLUMN)
            if _RANGE.search(row.text):  # not a title or a header
                unknown_count += 1
            continue
        protein_id = ids[index]
        location = f"{name}, {row_name} {row.line_number}"
        labels = torch.full((len(sequences[protein_id]),), UNLISTED_LABEL)
        if disordered_index is not None and disordered_index < len(row.fields):
            _assign_label(labels, row.fields[disordered_index], DISORDERED_LABEL, location)
            row.fields[disordered_index] = ""
        if (labels == UNLISTED_LABEL).any():
            domains = split_list(_extract_domains(row, is_chopping, location))
            for domain_index, domain in enumerate(domains):
                _assign_label(labels, domain, domain_index, location)
        if not references.setdefault(protein_id, labels).equal(labels):
            raise InputError(
                f"{location}: {protein_id} is listed again; put all its domains on one line"
            )
    if not any(labels.max() > 0 for labels in references.values()):
        raise InputError(
            f"{name}: no row starts with an id of the training set and has several domains"
        )
    if unknown_count:
        log.warning("%s: rows skipped for an id not in the training set: %d", name, unknown_count)
    return references


def _convert_to_rows(source: DomainSource) -> list[Row]:
    """Return a header, and the rows of a table in memory, as a file would give them."""
    columns = extract_table_columns(source, "domains", ("id", "domains"))
    id_heading = find_heading(columns, ID_HEADINGS) or next(iter(columns))
    headings = [
        heading for heading in ("domains", "chopping", DISORDERED_COLUMN) if heading in columns
    ]
    if not {"domains", "chopping"} & set(headings):
        headings = [heading for heading in columns if heading != id_heading]
    table = create_string_table(
        {name: columns[name] for name in (id_heading, *headings)}, "domains"
    )
    rows = [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    return [
        Row(row_number, "\t".join(fields), "\t", fields, is_comment=False)
        for row_number, fields in enumerate(rows)
        if fields[0]
    ]


def _extract_domains(row: Row, is_chopping: bool, location: str) -> str:
    """Return the first list of ranges after the id. In an unquoted CSV row it spans fields."""
    fields = row.trimmed_fields[1:]
    if is_chopping:
        fields = [field.replace(",", ";").replace("_", ",") for field in fields]
    text = _DASH.sub("-", row.separator.join(fields))
    if match := _DOMAINS.search(text):
        before = text[: match.start()]
        after = text[match.end() :]
        is_delimited = before[-1:] in _DELIMITERS and after[:1] in _DELIMITERS
        next_word = re.split("[\t ]", after.lstrip(_DELIMITERS))[0]
        if is_delimited and not _RANGE.search(next_word):
            return match[0]
    raise InputError(f"{location}: needs domains in one field, such as 1-56,178-350;57-177")


def _assign_label(labels: Tensor, intervals: str, label: int, location: str) -> None:
    """Set `labels` to `label` in `intervals`, which must be unlisted so far."""
    for first, last in parse_intervals(intervals):
        if not 1 <= first <= last <= len(labels):
            raise InputError(f"{location}: {first}-{last} is not a range within 1-{len(labels)}")
        if (labels[first - 1 : last] != UNLISTED_LABEL).any():
            raise InputError(f"{location}: the range {first}-{last} overlaps another")
        labels[first - 1 : last] = label
