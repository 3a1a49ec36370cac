"""Converts ASTRAL's genetic domain sequences, and SCOPe's node descriptions."""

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

_HEADER = re.compile(r"(\S+) (([a-z](?:\.\d+){3})\b.*)")  # d1dlwa_ a.1.1.1 (A:) NAME {SPECIES}
_TAXON = re.compile(r"\[TaxId: ?(\d+)\]")
_DESCRIPTION_FIELD_COUNT = 5  # sunid, level, sccs, sid, name
_LABEL_LEVELS = ("cl", "cf", "sf", "fa")  # class, fold, superfamily, family
_ASTRAL_SUPERFAMILY = re.compile(r"[a-g]\.\d+\.\d+")  # its subsets omit the later classes


def read_scope(sequences_path: Path, descriptions_path: Path) -> ReferenceRecords:
    """Return records under SCOPe's ids, labelled by family.

    ASTRAL writes residues in lower case, and joins the fragments of a domain with `X`. That stays,
    as an unknown residue, so that positions agree with the published sequence.
    """
    records = ReferenceRecords(names=_read_names(descriptions_path))
    for record_number, (header, sequence) in enumerate(read_entries(sequences_path), 1):
        if not (match := _HEADER.match(header)):
            location = f"record {record_number}"
            raise create_format_error(sequences_path, location, "an id and a SCOPe family", header)
        astral_id, description, label = match.groups()
        # A domain of several chains is `g1avo.1` in ASTRAL, and `d1avo.1` in SCOPe.
        domain_id = re.sub("^g", "d", astral_id)
        if taxon := _TAXON.search(description):
            description = f"{description} OX={taxon[1]}"
        records.labels[domain_id] = label
        records.add_entry(domain_id, description, sequence)
    labels = records.labels.values()
    validate_coverage(descriptions_path, records.names, labels, "families", sequences_path)
    validate_coverage(
        sequences_path,
        map(get_parent_label, labels),
        filter(_ASTRAL_SUPERFAMILY.fullmatch, records.names),
        "superfamilies",
        descriptions_path,
    )
    return records


def _read_names(path: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for line_number, line in read_lines(path):
        fields = line.split("\t")
        if len(fields) != _DESCRIPTION_FIELD_COUNT:
            raise create_format_error(path, f"line {line_number}", "five fields", line)
        _, level, label, _, name = fields
        if level in _LABEL_LEVELS:
            names[label] = name.strip()
    # Each family `.0` is named only "automated matches", which does not say what a hit is.
    for label, name in names.items():
        if label.endswith(".0") and (superfamily_name := names.get(get_parent_label(label))):
            names[label] = f"{superfamily_name}, {name}"
    return names
