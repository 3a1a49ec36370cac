"""The taxa of a database's proteins. They are read from the descriptions, so every format has them."""

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.iterators import map_prefetched
from dctgpu.core.ragged import Ints
from dctgpu.database.reader import MAX_READ_THREADS, Block, Database
from dctgpu.formats.taxonomy import NO_TAXON, TaxonFilter, parse_taxa


def read_taxa(database: Database) -> Ints:
    """Return the taxon id of each protein, or `NO_TAXON`."""

    def read_block(block: Block) -> Ints:
        descriptions = database.read_block(block, ["description"], ()).table["description"]
        return np.asarray(parse_taxa(descriptions).fill_null(NO_TAXON))

    database.require_proteins()
    return np.concatenate(list(map_prefetched(read_block, database.blocks, MAX_READ_THREADS)))


def select_by_taxon(database: Database, taxon_filter: TaxonFilter) -> NDArray[np.bool_]:
    """Return whether each protein passes `taxon_filter`. At least one does."""
    return taxon_filter.compute_mask(read_taxa(database), str(database.path))
