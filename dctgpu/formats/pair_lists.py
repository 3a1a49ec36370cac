"""Turns a list of pairs of ids into pairs of protein indices."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.formats.lists import PairRows, read_pairs
from dctgpu.formats.memory_lists import convert_pairs
from dctgpu.formats.memory_tables import DataFrame
from dctgpu.formats.tables import unescape_id
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)

IdLookup = Callable[[list[str]], Ints]  # returns each id's protein index, or -1
PairList = PathLike | DataFrame | Mapping[str, str] | Iterable[Sequence[str]]


def resolve_pairs(
    pairs: PairList,
    find_queries: IdLookup,
    find_targets: IdLookup,
    sources: tuple[str, str],
    parameter: str = "pairs",
) -> tuple[Ints, Ints]:
    """Return the query index and the target index of each pair.

    Pairs with an unknown id are reported and skipped. `sources` names, for those messages, where
    the queries and the targets are looked up, and `parameter` names `pairs` if it is not a file.
    """
    if isinstance(pairs, str | os.PathLike):
        list_name = str(pairs)
        row_name = "line"
        rows = read_pairs(pairs)
        find_queries = partial(find_escaped_ids, find_queries, list_name)
        find_targets = partial(find_escaped_ids, find_targets, list_name)
    else:
        list_name = parameter
        row_name = "row"
        rows = _convert_to_rows(pairs, parameter)
    if not rows.line_numbers:
        raise InputError(f"{list_name}: holds no pairs")
    queries = find_queries(rows.query_ids)
    targets = find_targets(rows.target_ids)
    is_known = (queries >= 0) & (targets >= 0)
    is_reported = ~is_known
    is_reported[rows.comment_indices] = False
    # Rows that resemble a header are one, unless they hold a known id.
    if (np.maximum(queries, targets)[rows.header_indices] < 0).all():
        is_reported[rows.header_indices] = False
    if is_reported.any():
        index = int(is_reported.argmax())
        query_source, target_source = sources
        if queries[index] < 0:
            reason = _describe_unknown_id(rows.query_ids[index], query_source)
        else:
            reason = _describe_unknown_id(rows.target_ids[index], target_source)
        message = f"{list_name}, {row_name} {rows.line_numbers[index]}: {reason}"
        if not is_known.any():
            raise InputError(f"{message}, and no other pair is known")
        log.warning("%s; pairs skipped in all: %d", message, is_reported.sum())
    if not is_known.any():
        raise InputError(f"{list_name}: holds no pairs of known ids")
    return queries[is_known], targets[is_known]


def _convert_to_rows(pairs: PairList, parameter: str) -> PairRows:
    table = convert_pairs(pairs, parameter=parameter)
    return PairRows(
        line_numbers=list(range(1, len(table) + 1)),
        query_ids=table["query"].to_pylist(),
        target_ids=table["target"].to_pylist(),
        comment_indices=[],
        header_indices=[],
    )


def find_escaped_ids(find: IdLookup, list_name: str, fields: list[str]) -> Ints:
    """Look up each field as it is, and as an id that dctgpu escaped for spreadsheets."""
    escaped_indices = [
        index
        for index, field in enumerate(fields)
        if field.startswith("'") and unescape_id(field) != field
    ]
    protein_indices = find(fields + [unescape_id(fields[index]) for index in escaped_indices])
    results = protein_indices[: len(fields)].copy()
    unescaped_results = protein_indices[len(fields) :]
    is_ambiguous = (results[escaped_indices] >= 0) & (unescaped_results >= 0)
    if is_ambiguous.any():
        field = fields[escaped_indices[is_ambiguous.argmax()]]
        raise InputError(
            f"{list_name}: {field} is an id, and also the escaped form of the id {field[1:]}"
        )
    results[escaped_indices] = np.maximum(results[escaped_indices], unescaped_results)
    return results


def _describe_unknown_id(protein_id: str, source: str) -> str:
    return f"{protein_id[:60]!r} is not in {source}" if protein_id else "an id is missing"
