"""Writes tables of domains as GFF3. A discontinuous domain is several lines that share an ID."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise
from operator import itemgetter
from typing import IO, Any, NamedTuple

import pyarrow as pa

from dctgpu.core.intervals import CONFIDENCE_COLUMN, DISORDERED_COLUMN
from dctgpu.formats.annotation_columns import DISORDERED, UNANNOTATED
from dctgpu.formats.domain_text import parse_intervals, parse_residue_number, split_list

_GFF_HEADER = b"##gff-version 3\n#!dctgpu\n"
_UNDEFINED = "."
# Terms of the Sequence Ontology.
_DOMAIN_TYPE = "polypeptide_domain"
_DISORDER_TYPE = "intrinsically_unstructured_polypeptide_region"
_TYPES_BY_LABEL = {UNANNOTATED: "polypeptide_region", DISORDERED: _DISORDER_TYPE}
# The specification requires these characters to be escaped, and allows no others to be.
_RESERVED_IN_SEQID = re.compile(r"[^a-zA-Z0-9.:^*$@!+_?|-]")
_RESERVED_IN_ATTRIBUTE = re.compile(r"[\x00-\x1f\x7f%;=&,]")
GFF_ANNOTATION_COLUMNS = ("query", "query_domain", "domain_id", "label")


class _Line(NamedTuple):
    start: int
    text: str


def write_annotations(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the rows of `annotate`. The score is the E-value; other columns become attributes."""
    file.write(_GFF_HEADER)
    for table in tables:
        for protein_id, rows in groupby(table.to_pylist(), itemgetter("query")):
            lines = []
            for row in rows:
                del row["query"]
                intervals = parse_intervals(row.pop("query_domain"))
                evalue = row.pop("evalue", None)
                label = row.pop("label")
                attributes = {"ID": row.pop("domain_id"), "Name": label, **row}
                feature_type = _TYPES_BY_LABEL.get(label, _DOMAIN_TYPE)
                lines += _format_feature(protein_id, feature_type, intervals, evalue, attributes)
            _write_sorted_lines(lines, file)


def write_published_annotations(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the rows of `annotate --published`, which have no ids."""
    write_annotations(map(_add_domain_ids, tables), file)


def write_domains(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the rows of `domains`. A domain's score is the lowest confidence of its boundaries."""
    file.write(_GFF_HEADER)
    for table in tables:
        for row in table.to_pylist():
            protein_id = row["id"]
            domains = list(map(parse_intervals, split_list(row["domains"])))
            scores = _find_lowest_confidences(domains, row)
            lines = []
            for index, intervals in enumerate(domains):
                attributes = {"ID": f"{protein_id}_{index + 1}"}
                score = scores.get(index)
                lines += _format_feature(protein_id, _DOMAIN_TYPE, intervals, score, attributes)
            for index, interval in enumerate(parse_intervals(row.get(DISORDERED_COLUMN) or "")):
                attributes = {"ID": f"{protein_id}_{DISORDERED}_{index + 1}"}
                lines += _format_feature(protein_id, _DISORDER_TYPE, [interval], None, attributes)
            _write_sorted_lines(lines, file)


def _add_domain_ids(table: pa.Table) -> pa.Table:
    ids = [
        f"{protein_id}_{number}"
        for protein_id, rows in groupby(table["query"].to_pylist())
        for number, _ in enumerate(rows, 1)
    ]
    return table.append_column("domain_id", pa.array(ids, pa.string()))


def _write_sorted_lines(lines: list[_Line], file: IO[bytes]) -> None:
    file.write("".join(line.text for line in sorted(lines)).encode())


def _find_lowest_confidences(
    domains: list[list[tuple[int, int]]], row: dict[str, Any]
) -> dict[int, float]:
    """Return by domain index the lowest confidence of the boundaries before and after it."""
    if not row.get(CONFIDENCE_COLUMN):
        return {}
    residues = map(parse_residue_number, split_list(row["boundaries"]))
    confidences = dict(zip(residues, map(float, split_list(row[CONFIDENCE_COLUMN])), strict=True))
    ends = sorted((last, index) for index, domain in enumerate(domains) for _, last in domain)
    lowest: dict[int, float] = {}
    for (last, domain_index), (_, next_index) in pairwise(ends):
        if last in confidences:
            for index in (domain_index, next_index):
                lowest[index] = min(confidences[last], lowest.get(index, 1.0))
    return lowest


def _format_feature(
    protein_id: str,
    feature_type: str,
    intervals: list[tuple[int, int]],
    score: float | None,
    attributes: dict[str, Any],
) -> list[_Line]:
    """Return a line for each interval: seqid, source, type, start, end, score, strand, phase..."""
    seqid = _escape_reserved(protein_id, _RESERVED_IN_SEQID)
    score_field = _UNDEFINED if score is None else _format_value(score)
    attributes_field = ";".join(
        f"{key}={_escape_reserved(_format_value(value), _RESERVED_IN_ATTRIBUTE)}"
        for key, value in attributes.items()
        if value is not None
    )
    prefix = f"{seqid}\tdctgpu\t{feature_type}"
    suffix = f"{score_field}\t{_UNDEFINED}\t{_UNDEFINED}\t{attributes_field}"
    # GFF3 coordinates start at 1, whereas a structure's residue numbers need not.
    clipped = [(max(first, 1), last) for first, last in intervals if last > 0]
    return [_Line(first, f"{prefix}\t{first}\t{last}\t{suffix}\n") for first, last in clipped]


def _escape_reserved(text: str, reserved: re.Pattern[str]) -> str:
    """Percent-encode the UTF-8 bytes of each character that matches `reserved`."""
    return reserved.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), text)


def _format_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
