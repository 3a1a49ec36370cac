"""A database in memory, for many small searches, which would otherwise decode its tables each time."""

from dataclasses import replace

import numpy as np

from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.chunk_files import Names
from dctgpu.database.reader import Block, Database

MAX_LOADED_BYTES = 1 << 32  # of a database's chunk files; Swiss-Prot fits


class LoadedDatabase(Database):
    """Holds a verified copy of all proteins of `source`. Its readers return the same values."""

    def __init__(self, source: Database) -> None:
        vars(self).update(vars(source))
        self._source = source  # a temporary database's files last as long as this object
        proteins = source.read()
        self._proteins = replace(proteins, table=proteins.table.combine_chunks())

    def read_block(self, block: Block, columns: Names = None, arrays: Names = None) -> Proteins:
        """Return views, which the caller must not change."""
        proteins = self._select(columns, arrays)
        start = block.first_protein
        offsets = proteins.offsets[start : start + block.protein_count + 1]
        rows = slice(offsets[0], offsets[-1])
        return Proteins(
            proteins.table.slice(start, block.protein_count),
            offsets - offsets[0],
            {name: array[rows] for name, array in proteins.arrays.items()},
        )

    def take(self, proteins: Ints, columns: Names = None, arrays: Names = None) -> Proteins:
        protein_indices = np.asarray(proteins, np.int64)
        self.validate_indices(protein_indices)
        return self._select(columns, arrays).take(protein_indices)

    def _select(self, columns: Names, arrays: Names) -> Proteins:
        """As in a file, a column that is not stored is omitted."""
        table = self._proteins.table
        if columns is not None:
            table = table.select([name for name in columns if name in table.column_names])
        stored = self._proteins.arrays
        names = stored if arrays is None else arrays
        return Proteins(table, self._proteins.offsets, {name: stored[name] for name in names})


def load_database(database: Database) -> Database:
    """Return `database` in memory or, if it is too large for that, as it is."""
    sizes = [size for chunk in database.manifest.chunks for size, _ in chunk.files.values()]
    if isinstance(database, LoadedDatabase) or sum(sizes) > MAX_LOADED_BYTES:
        return database
    return LoadedDatabase(database)
