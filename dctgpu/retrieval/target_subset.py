"""The proteins of a database that a search is restricted to."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database

SUBSET_BATCH_SIZE = 1 << 13  # proteins that are copied and scanned together


@dataclass(frozen=True, eq=False)
class TargetSubset:
    """Every stage treats these proteins as if they were the whole database."""

    mask: NDArray[np.bool_]  # for each protein of the database
    protein_count: int
    residue_count: int

    @staticmethod
    def from_mask(database: Database, mask: NDArray[np.bool_]) -> "TargetSubset":
        """`mask` selects at least one protein."""
        lengths = np.asarray(database.read(["length"], ()).table["length"])
        residue_count = int(lengths.sum(dtype=np.int64, where=mask))
        return TargetSubset(mask, int(np.count_nonzero(mask)), residue_count)

    @property
    def fraction(self) -> float:
        return self.protein_count / len(self.mask)

    def compute_digest(self) -> str:
        return blake2b(np.packbits(self.mask).data).hexdigest()

    def list_indices(self, first_protein: int = 0) -> Ints:
        """Return the ascending database indices of the selected proteins from `first_protein` on."""
        return np.flatnonzero(self.mask[first_protein:]) + first_protein


def split_into_batches(protein_indices: Ints) -> dict[int, Ints]:
    """Return batches of `protein_indices`, each under the position of its first one."""
    starts = range(0, len(protein_indices), SUBSET_BATCH_SIZE)
    return {start: protein_indices[start : start + SUBSET_BATCH_SIZE] for start in starts}


def measure_targets(database: Database, subset: TargetSubset | None) -> tuple[int, int]:
    """Return the protein count and the residue count of what is searched."""
    counts = subset or database.manifest
    return counts.protein_count, counts.residue_count
