"""Writes the representatives, proteins or domains, as FASTA or as a database."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dctgpu.clustering.members import extract_named_domains
from dctgpu.core.intervals import CONFIDENCE_COLUMN, DOMAINS_COLUMN, create_list_array
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.fasta_export import write_fasta, write_records
from dctgpu.database.reader import Database
from dctgpu.database.records import compute_record_keys
from dctgpu.database.subset import write_subset
from dctgpu.formats.output import open_compressed_output


def write_representative_database(
    database: Database, members: Ints, domains: bool, path: Path
) -> None:
    """`members` are ascending indices of the proteins of `database` or, with `domains`, its domains."""
    if domains:
        chunks = map(ChunkContents, _select_domains(database, members))
        write_new_database(path, database.config, database.head, chunks)
    else:
        write_subset(database, members, path)


def write_representative_fasta(
    database: Database, members: Ints, domains: bool, path: Path, force: bool
) -> None:
    """The arguments are those of `write_representative_database`."""
    with open_compressed_output(path, force) as file:
        if not domains:
            write_fasta(database, file, members)
            return
        for proteins in _select_domains(database, members):
            write_records(proteins.table, file)


def _select_domains(database: Database, members: Ints) -> Iterator[Proteins]:
    """Yield the domains as stored proteins. A description holds the residues in the source."""
    start = 0
    for block in database.stream():
        domains = extract_named_domains(block)
        stop = start + len(domains)
        rows = members[slice(*np.searchsorted(members, [start, stop]))] - start
        start = stop
        domains = domains.take(rows)
        columns = {name: domains.table[name] for name in domains.table.column_names}
        intervals, _ = block.parse_domains()
        columns["description"] = intervals.sort_intervals().take(rows).to_text()
        columns["id_key"], columns["record_key"] = compute_record_keys(
            columns["id"].to_pylist(), columns["sequence"].to_pylist()
        )
        columns[DOMAINS_COLUMN] = columns["segments"]
        no_boundaries = np.zeros(len(rows) + 1, np.int64)
        columns[CONFIDENCE_COLUMN] = create_list_array(no_boundaries, pa.array([], pa.float32()))
        schema = block.table.schema
        yield replace(domains, table=pa.table(columns).select(schema.names).cast(schema))
