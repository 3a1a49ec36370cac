"""Copies of a database whose descriptions name taxa, and that need no model."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dctgpu import Database
from dctgpu.database.compact import ChunkContents, write_new_database


def write_taxon_database(path, source, taxa, protein_indices=None):
    """Protein `n` of `source` gets `taxa[n]`, or no taxon for None. Only `protein_indices` are kept."""
    database = Database(source)
    proteins = database.read()
    descriptions = pa.array(["protein" if taxon is None else f"OX={taxon}" for taxon in taxa])
    column_index = proteins.table.schema.get_field_index("description")
    table = proteins.table.set_column(column_index, "description", descriptions)
    proteins = replace(proteins, table=table)
    if protein_indices is not None:
        proteins = proteins.take(np.array(protein_indices))
    write_new_database(path, database.config, database.head, [ChunkContents(proteins)])
    return path
