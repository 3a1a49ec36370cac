"""Decodes the CIGARs of a table of pairs, in either sense of I and D.

In SAM and in the output of `align`, I consumes only the query and D only the target.
Foldseek's training alignments have it the other way round.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dctgpu.core.errors import InputError
from dctgpu.formats.columns import COORDINATE_COLUMNS
from dctgpu.training.alignments import AlignedPair

_OPERATION = re.compile(r"([0-9]{0,6})([MPDI=X])")
_CIGAR = re.compile(f"(?:{_OPERATION.pattern})++")


@dataclass(frozen=True)
class CigarRow:
    """A validated CIGAR, before the convention of its table is known."""

    location: str  # the file and line, for error messages
    query_index: int
    target_index: int
    cigar: str
    query_start: int  # of the aligned region, from 0
    target_start: int
    has_coordinates: bool
    query_only_operations: frozenset[str]  # I, D or both: which can consume only the query


def parse_cigar_row(
    fields: Mapping[str, str],
    query_index: int,
    target_index: int,
    lengths: Sequence[int],
    location: str,
) -> CigarRow:
    """Validate a row's `fields`, by heading. The two indices are into the sequences' `lengths`.

    The CIGAR spans the four coordinates of `align` if `fields` has them, else both sequences.
    """
    cigar = fields["cigar"]
    if not _CIGAR.fullmatch(cigar):
        raise InputError(f"{location}: {cigar[:30]!r} is not a cigar of M, P, =, X, I and D")
    has_coordinates = all(heading in fields for heading in COORDINATE_COLUMNS)
    query_region = range(lengths[query_index])
    target_region = range(lengths[target_index])
    if has_coordinates:
        query_region = _parse_region(fields, "query", lengths[query_index], location)
        target_region = _parse_region(fields, "target", lengths[target_index], location)
    totals: Counter[str] = Counter()
    for operation, count in _split_operations(cigar):
        totals[operation] += count
    match_count = totals.total() - totals["I"] - totals["D"]
    query_only_operations = frozenset(
        query_only
        for query_only, target_only in (("I", "D"), ("D", "I"))
        if match_count + totals[query_only] == len(query_region)
        and match_count + totals[target_only] == len(target_region)
    )
    if not match_count or not query_only_operations:
        extent = "its coordinates" if has_coordinates else "both sequences"
        raise InputError(
            f"{location}: needs a cigar that spans {extent}, "
            f"{len(query_region)} and {len(target_region)} residues"
        )
    return CigarRow(
        location=location,
        query_index=query_index,
        target_index=target_index,
        cigar=cigar,
        query_start=query_region.start,
        target_start=target_region.start,
        has_coordinates=has_coordinates,
        query_only_operations=query_only_operations,
    )


def decode_cigars(rows: Sequence[CigarRow]) -> list[AlignedPair]:
    """Decode the rows of one table. A row that fits both conventions follows the other rows."""
    table_operations = frozenset("ID").intersection(*(row.query_only_operations for row in rows))
    alignments = []
    for row in rows:
        operations = table_operations or row.query_only_operations
        if len(operations) == 1:
            (query_only,) = operations
        elif table_operations or "I" not in row.cigar:
            query_only = "I" if row.has_coordinates else "D"
        else:
            raise InputError(
                f"{row.location}: the cigar fits both senses of I and D, and the other rows use "
                "both; give each convention a table of its own"
            )
        alignments.append(_decode_cigar(row, query_only))
    return alignments


def _decode_cigar(row: CigarRow, query_only: str) -> AlignedPair:
    """If the CIGAR has P for close pairs, as Foldseek's do, only those are training targets."""
    operations, counts = zip(*_split_operations(row.cigar), strict=True)
    steps = np.repeat(operations, counts)
    is_match = (steps != "I") & (steps != "D")
    is_query_only = steps == query_only
    consumes_residue = np.stack([is_match | is_query_only, ~is_query_only])  # query, target
    positions = consumes_residue.astype(np.int64).cumsum(axis=1) - 1
    positions += np.array([[row.query_start], [row.target_start]])
    keep_mask = steps == "P" if "P" in operations else is_match
    return AlignedPair(row.query_index, row.target_index, torch.from_numpy(positions[:, keep_mask]))


def _split_operations(cigar: str) -> list[tuple[str, int]]:
    return [(operation, int(count or 1)) for count, operation in _OPERATION.findall(cigar)]


def _parse_region(fields: Mapping[str, str], role: str, length: int, location: str) -> range:
    start = fields[f"{role}_start"]
    end = fields[f"{role}_end"]
    if not (start.isdecimal() and end.isdecimal() and 1 <= int(start) <= int(end) <= length):
        raise InputError(
            f"{location}: {role}_start {start[:20]!r} and {role}_end {end[:20]!r} "
            f"are not a range within 1-{length}"
        )
    return range(int(start) - 1, int(end))
