"""Converts CATH's domain sequences, domain list (CLF 2.0) and names (CNF 2.0)."""

import re
from pathlib import Path

from dctgpu.references.records import (
    ReferenceRecords,
    create_format_error,
    get_parent_label,
    read_entries,
    read_lines,
    validate_coverage,
)

_HEADER = re.compile(r"cath\|[^|]*\|([^/\s]+)/?(\S*)")  # cath|4_4_0|1oaiA00/561-619
_LIST_LINE = re.compile(r"(\S+)\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s")
_NAME_LINE = re.compile(r"([\d.]+)\s+\S+\s+:(.*)")


def read_cath(sequences_path: Path, list_path: Path, names_path: Path) -> ReferenceRecords:
    """Return records such as `1oaiA00 1.10.8.10 (561-619) NAME`, labelled by superfamily."""
    superfamilies = _read_superfamilies(list_path)
    node_names = _read_node_names(names_path)
    records = ReferenceRecords(names=_fill_missing_names(node_names))
    domain_ids = []
    for record_number, (header, sequence) in enumerate(read_entries(sequences_path), 1):
        if not (match := _HEADER.match(header)):
            location = f"record {record_number}"
            raise create_format_error(sequences_path, location, "cath|RELEASE|ID/RANGE", header)
        domain_id, residue_ranges = match.groups()
        domain_ids.append(domain_id)
        description = f"({residue_ranges.replace('_', ',')})"
        if label := superfamilies.get(domain_id):
            records.labels[domain_id] = label
            description = f"{label} {description} {records.names.get(label, '')}"
        records.add_entry(domain_id, description, sequence)
    labels = records.labels.values()
    validate_coverage(list_path, records.labels, domain_ids, "domains", sequences_path)
    validate_coverage(sequences_path, labels, superfamilies.values(), "superfamilies", list_path)
    validate_coverage(names_path, node_names, labels, "superfamilies", list_path)
    return records


def _read_superfamilies(path: Path) -> dict[str, str]:
    """Return each domain's C.A.T.H code."""
    superfamilies = {}
    for line_number, line in read_lines(path):
        if not (match := _LIST_LINE.match(line)):
            raise create_format_error(path, f"line {line_number}", "a domain and its numbers", line)
        superfamilies[match[1]] = ".".join(match.groups()[1:])
    return superfamilies


def _read_node_names(path: Path) -> dict[str, str]:
    """Return each node's name, which is empty for nearly half of the superfamilies."""
    names = {}
    for line_number, line in read_lines(path):
        if not (match := _NAME_LINE.match(line)):
            raise create_format_error(path, f"line {line_number}", "NODE DOMAIN :NAME", line)
        names[match[1]] = match[2].strip()
    return names


def _fill_missing_names(node_names: dict[str, str]) -> dict[str, str]:
    """An unnamed node is described by its nearest named ancestor."""
    names = {}
    for label, name in node_names.items():
        ancestor = label
        while ancestor and not node_names.get(ancestor):
            ancestor = get_parent_label(ancestor)
        if ancestor:
            names[label] = name or f"unnamed, in {node_names[ancestor]}"
    return names
