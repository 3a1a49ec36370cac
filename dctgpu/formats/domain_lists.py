"""Converts the text columns that describe domains, such as `1-56,178-350;57-177`, to lists."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import compute_offsets
from dctgpu.formats.arguments import create_type_error
from dctgpu.formats.domain_text import INTERVAL_SEPARATOR, LIST_SEPARATOR

_Parser = Callable[[pa.Array], pa.Array]

_RESIDUE = r"(?P<{}>-?\d+)[A-Za-z]?"  # a structure's residue number may have an insertion code


def parse_domain_columns(table: pa.Table) -> pa.Table:
    """Return a table of `domains`, `search`, `compare` or `annotate` with lists in place of text.

    An interval becomes a struct of `start` and `end`, both included, without insertion codes. A
    domain, as in `query_domain`, is a list of intervals, and `domains` is a list of domains.
    """
    if not isinstance(table, pa.Table):
        raise create_type_error("table", "an Arrow table", table)
    for index, field in enumerate(table.schema):
        if field.name in _PARSERS and not pa.types.is_list(field.type):
            try:
                column = _PARSERS[field.name](table[index].cast(pa.string()).combine_chunks())
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(f"table: cannot parse the column {field.name}: {error}") from None
            table = table.set_column(index, field.name, column)
    return table


def _parse_list(separator: str, parse_entries: _Parser, texts: pa.Array) -> pa.Array:
    """An empty text gives an empty list, and null stays null."""
    lists = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), separator)
    offsets = compute_offsets(pc.list_value_length(lists).fill_null(0)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, parse_entries(lists.flatten()), mask=texts.is_null())


def _extract_numbers(names: list[str], texts: pa.Array) -> pa.StructArray:
    """Parse residue numbers that are joined by `-`, into a field for each of `names`."""
    matches = pc.extract_regex(texts, "^" + "-".join(map(_RESIDUE.format, names)) + "$")
    if matches.null_count:
        raise pa.ArrowInvalid(f"unexpected text {texts.filter(matches.is_null())[0].as_py()!r}")
    return matches.cast(pa.struct(dict.fromkeys(names, pa.int32())))


def _parse_residues(texts: pa.Array) -> pa.Array:
    return _extract_numbers(["residue"], texts).field("residue")


_parse_intervals = partial(_extract_numbers, ["start", "end"])
_parse_domain = partial(_parse_list, INTERVAL_SEPARATOR, _parse_intervals)
_parse_domains = partial(_parse_list, LIST_SEPARATOR, _parse_domain)
_parse_regions = partial(_parse_list, LIST_SEPARATOR, _parse_intervals)
_PARSERS: dict[str, _Parser] = {
    "domains": _parse_domains,
    "query_domains": _parse_domains,
    "query_domain": _parse_domain,
    "target_domain": _parse_domain,
    "disordered": _parse_regions,
    "query_disordered": _parse_regions,
    "boundaries": partial(_parse_list, LIST_SEPARATOR, _parse_residues),
    "boundary_confidence": partial(_parse_list, LIST_SEPARATOR, lambda texts: texts.cast("double")),
    "domain_sequences": partial(_parse_list, LIST_SEPARATOR, lambda texts: texts),
}
