"""Converts the PDB's SEQRES sequences, with the taxa of SIFTS."""

import re
from collections import defaultdict
from pathlib import Path

from dctgpu.references.records import (
    ReferenceRecords,
    create_format_error,
    read_entries,
    read_lines,
)

_HEADER = re.compile(r"(\S+) mol:(\S+) length:\d+\s*(.*)")  # 101m_A mol:protein length:154  NAME
_TAXON_LINE = re.compile(r"([^\t]+)\t([^\t]*)\t(\d+)\b")  # PDB, CHAIN, TAX_ID


def read_pdb(sequences_path: Path, taxa_path: Path) -> ReferenceRecords:
    """Return one record for each distinct protein sequence of each taxon, under its first chain.

    Identical chains would fill the hit lists, and multiply the build's time. Those of different
    taxa stay separate, so that a taxon filter finds each.
    """
    taxa = _read_taxa(taxa_path)
    chain_groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    molecule_names = {}
    for record_number, (header, sequence) in enumerate(read_entries(sequences_path), 1):
        if not (match := _HEADER.match(header)):
            location = f"record {record_number}"
            raise create_format_error(sequences_path, location, "ID mol:TYPE length:N", header)
        chain_id, molecule_type, molecule_name = match.groups()
        if molecule_type == "protein" and sequence.strip("X"):
            chain_ids = chain_groups[sequence, taxa.get(chain_id)]
            if not chain_ids:
                molecule_names[chain_id] = molecule_name
            chain_ids.append(chain_id)
    records = ReferenceRecords()
    for (sequence, taxon), (first_id, *other_ids) in chain_groups.items():
        description = molecule_names[first_id]
        if taxon:
            description += f" OX={taxon}"
        if other_ids:
            description += f" identical={','.join(other_ids)}"
        records.add_entry(first_id, description, sequence)
    return records


def _read_taxa(path: Path) -> dict[str, str]:
    """Return each chain's first taxon. The header, and a row without a taxon, do not match."""
    taxa: dict[str, str] = {}
    for _, line in read_lines(path):
        if match := _TAXON_LINE.match(line):
            taxa.setdefault(f"{match[1]}_{match[2]}", match[3])
    return taxa
