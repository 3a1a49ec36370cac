"""Reads the tables that training needs: scored or aligned pairs, and class labels."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dctgpu.core.errors import InputError
from dctgpu.database.id_lookup import find_rows
from dctgpu.formats.columns import COORDINATE_COLUMNS
from dctgpu.formats.id_lists import get_list_name
from dctgpu.formats.lists import find_id_columns, get_pair_ids
from dctgpu.formats.memory_lists import LabelSource, convert_pairs, load_labels
from dctgpu.formats.memory_tables import (
    DataFrame,
    extract_columns,
    is_collection,
    is_mapping,
    list_items,
)
from dctgpu.formats.pair_lists import find_escaped_ids
from dctgpu.formats.rows import HEADER_SEARCH_ROWS, read_rows
from dctgpu.formats.text import PathLike
from dctgpu.training.alignments import AlignedPair
from dctgpu.training.cigars import CigarRow, decode_cigars, parse_cigar_row
from dctgpu.training.tm_network import TmPairs

log = logging.getLogger(__name__)

TM_THRESHOLDS = (0.6, 0.75, 0.9)  # approximate a shared fold, superfamily and family
TRAINING_SET_NAME = "the training set"
LEVEL_COUNT = 4  # SCOP's class, fold, superfamily and family
_TM_HEADINGS = {"tm", "tm1"}
_MISSING_VALUES = ("", "NA", "*")
_VALUE_HEADINGS = ("tm1", "tm2", "tm", "cigar", *COORDINATE_COLUMNS)
_LOOKUP_BATCH_SIZE = 1 << 17  # rows

# Tables of pairs. A tuple is (id, id, tm), (id, id, tm1, tm2) or (id, id, cigar).
ScoredPairs = (
    PathLike
    | DataFrame
    | Mapping[tuple[str, str], float | str]
    | Iterable[PathLike | DataFrame | Sequence[str | float]]
)


class _PairRow(NamedTuple):
    location: str
    query_id: str
    target_id: str
    fields: dict[str, str]  # by lower-case heading


def list_pair_tables(pairs: ScoredPairs) -> dict[str, Any]:
    """Return the paths and the tables in memory that `pairs` consists of, by name.

    An iterator is consumed, so call this once.
    """
    if isinstance(pairs, str | os.PathLike):
        return {str(pairs): pairs}
    if extract_columns(pairs) is not None or not is_collection(pairs):
        return {"pairs": pairs}
    if is_mapping(pairs):
        scores: Any = pairs
        items = [(*key, value) if type(key) is tuple else key for key, value in scores.items()]
    else:
        items = list_items(pairs)
    if items and all(isinstance(item, str | os.PathLike | DataFrame) for item in items):
        return {
            f"pairs[{index}]" if isinstance(item, DataFrame) else str(item): item
            for index, item in enumerate(items)
        }
    return {"pairs": items}


def read_pair_tables(
    tables: Mapping[str, Any], ids: Sequence[str], lengths: Sequence[int]
) -> tuple[TmPairs | None, list[AlignedPair]]:
    """Return the TM-scores and the alignments of `list_pair_tables`. Each may have either, or both.

    `ids` and `lengths` are those of the training sequences.
    """
    query_indices = []
    target_indices = []
    tm_scores = []
    alignments = []
    for name, table in tables.items():
        is_file = isinstance(table, str | os.PathLike)
        rows = _read_file_rows(table) if is_file else _read_memory_rows(table, name)
        cigar_rows: list[CigarRow] = []
        for row, query_index, target_index in _find_sequences(rows, ids, name):
            if _TM_HEADINGS & row.fields.keys():
                query_indices.append(query_index)
                target_indices.append(target_index)
                tm_scores.append(_parse_tm_score(row))
            if row.fields.get("cigar", "") not in _MISSING_VALUES:
                cigar_row = parse_cigar_row(
                    row.fields, query_index, target_index, lengths, row.location
                )
                cigar_rows.append(cigar_row)
        alignments += decode_cigars(cigar_rows)
    if not tm_scores and not alignments:
        raise InputError(f"{next(iter(tables))}: no row starts with two ids of the training set")
    if not tm_scores:
        return None, alignments
    tm_pairs = TmPairs(
        torch.tensor(query_indices), torch.tensor(target_indices), torch.tensor(tm_scores)
    )
    return tm_pairs, alignments


def read_label_levels(labels: LabelSource, ids: Sequence[str]) -> Tensor:
    """Return each sequence's group at each level, shape (LEVEL_COUNT, len(ids)).

    `labels` gives each id a dotted label, such as SCOP's `a.1.1.2`.
    """
    name = get_list_name(labels, "labels")
    labels_by_id = load_labels(labels).labels
    indices = find_rows(ids, labels_by_id, TRAINING_SET_NAME).tolist()
    labels_by_index = dict(zip(indices, labels_by_id.values(), strict=True))
    # A label under the exact id wins over one under its accession.
    found = [labels_by_id.get(key) or labels_by_index.get(index) for index, key in enumerate(ids)]
    if missing_ids := [key for key, label in zip(ids, found, strict=True) if label is None]:
        raise InputError(f"{name}: no label for {missing_ids[0]} and {len(missing_ids) - 1} more")
    lineages = [str(label).split()[0].split(".") for label in found]
    levels = [
        _encode_labels([".".join(lineage[:depth]) for lineage in lineages])
        for depth in range(1, LEVEL_COUNT + 1)
    ]
    return torch.stack(levels)


def cluster_by_tm_score(pairs: TmPairs, sequence_count: int) -> Tensor:
    """Replaces `read_label_levels`: one class, then single-linkage clusters at `TM_THRESHOLDS`."""
    levels = [torch.zeros(sequence_count, dtype=torch.int64)]
    for threshold in TM_THRESHOLDS:
        is_edge = pairs.tm_score >= threshold
        queries = pairs.query_index[is_edge]
        targets = pairs.target_index[is_edge]
        levels.append(_find_components(queries, targets, sequence_count))
    return torch.stack(levels)


def _find_components(queries: Tensor, targets: Tensor, node_count: int) -> Tensor:
    """Return each node's connected component, by propagating the lowest index along the edges."""
    nodes = torch.cat([queries, targets])
    neighbors = torch.cat([targets, queries])
    components = torch.arange(node_count)
    while (components[queries] != components[targets]).any():
        components = components.scatter_reduce(0, nodes, components[neighbors], "amin")
    _, inverse_index = components.unique(return_inverse=True)
    return inverse_index


def _encode_labels(labels: list[str]) -> Tensor:
    label_indices = {label: index for index, label in enumerate(sorted(set(labels)))}
    return torch.tensor([label_indices[label] for label in labels])


def _read_file_rows(path: PathLike) -> Iterator[_PairRow]:
    """Yield the rows under the header."""
    rows = read_rows(path)
    for header in islice(rows, HEADER_SEARCH_ROWS):
        headings = [field.lower() for field in header.fields]
        if {*_TM_HEADINGS, "cigar"} & set(headings[1:]):
            break
    else:
        raise InputError(f"{path}: needs a header with the columns tm1 and tm2, or tm, or cigar")
    id_columns = find_id_columns(header)
    for row in rows:
        if row.fields == header.fields:  # concatenated tables repeat the header
            continue
        location = f"{path}, line {row.line_number}"
        if row.separator == "," and any(row.fields[len(headings) :]):
            raise InputError(f"{location}: has more fields than the header; use decimal points")
        fields = dict.fromkeys(headings, "") | dict(zip(headings, row.fields, strict=False))
        yield _PairRow(location, *get_pair_ids(row, id_columns), fields)


def _read_memory_rows(table: Any, name: str) -> Iterator[_PairRow]:
    headings: Sequence[str] = _VALUE_HEADINGS
    if isinstance(table, list) and table and is_collection(table[0]) and len(table[0]) == 3:
        headings = ["cigar" if str(table[0][-1]).isupper() else "tm"]
    strings = convert_pairs(table, headings, name)
    if not {*_TM_HEADINGS, "cigar"} & set(strings.column_names):
        raise InputError(f"{name}: needs the columns tm1 and tm2, or tm, or cigar")
    for row_number, fields in enumerate(strings.to_pylist(), 1):
        yield _PairRow(f"{name}, row {row_number}", fields["query"], fields["target"], fields)


def _find_sequences(
    rows: Iterator[_PairRow], ids: Sequence[str], name: str
) -> Iterator[tuple[_PairRow, int, int]]:
    """Yield the rows whose two ids are known, each with their indices in `ids`."""
    find_ids = partial(find_escaped_ids, partial(find_rows, ids, source=TRAINING_SET_NAME), name)
    unknown_count = 0
    while batch := list(islice(rows, _LOOKUP_BATCH_SIZE)):
        query_indices = find_ids([row.query_id for row in batch]).tolist()
        target_indices = find_ids([row.target_id for row in batch]).tolist()
        for row, query_index, target_index in zip(
            batch, query_indices, target_indices, strict=True
        ):
            if query_index >= 0 and target_index >= 0:
                yield row, query_index, target_index
            else:
                unknown_count += 1
    if unknown_count:
        log.warning("%s: pairs skipped for an id not in the training set: %d", name, unknown_count)


def _parse_tm_score(row: _PairRow) -> float:
    """Return `tm`, or the mean of `tm1` and `tm2`."""
    headings = ("tm1", "tm2") if "tm1" in row.fields else ("tm",)
    try:
        # Below 1, a comma can only be a decimal mark.
        scores = [float(row.fields[heading].replace(",", ".")) for heading in headings]
    except (KeyError, ValueError):
        scores = []
    if not scores or not all(0 <= score <= 1 for score in scores):
        raise InputError(f"{row.location}: needs scores from 0 to 1, headed tm1 and tm2, or tm")
    return sum(scores) / len(scores)
