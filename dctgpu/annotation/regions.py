"""The rows of an annotation: the domains and disordered regions that partition each protein."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.intervals import Intervals, format_unassigned_intervals
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints, compute_offsets, expand_ragged
from dctgpu.formats.annotation_columns import DISORDERED


@dataclass(frozen=True)
class Regions:
    """Each field has an entry for each region."""

    intervals: Intervals  # sorted within a region
    protein_index: Ints
    is_disordered: NDArray[np.bool_]
    names: pa.Array  # such as `2` or `disordered_1`; with the protein's id, the id in `domains`

    @staticmethod
    def from_proteins(proteins: Proteins) -> "Regions":
        """Return the regions that `domains` lists, by protein and position."""
        domains, domain_offsets = proteins.parse_domains()
        lengths = np.asarray(proteins.table["length"], np.int64)
        unassigned = format_unassigned_intervals(domains, domain_offsets, lengths)
        domain_regions = _number_regions(domains.sort_intervals(), np.diff(domain_offsets), False)
        disordered_regions = _number_regions(
            Intervals.from_text(unassigned.flatten()), np.diff(unassigned.offsets), True
        )
        return Regions.concatenate([domain_regions, disordered_regions]).sort_by_position()

    @staticmethod
    def concatenate(batches: list["Regions"]) -> "Regions":
        return Regions(
            Intervals.concatenate([batch.intervals for batch in batches]),
            np.concatenate([batch.protein_index for batch in batches]),
            np.concatenate([batch.is_disordered for batch in batches]),
            pa.concat_arrays([batch.names for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.protein_index)

    def take(self, rows: Ints) -> "Regions":
        return Regions(
            self.intervals.take(rows),
            self.protein_index[rows],
            self.is_disordered[rows],
            self.names.take(rows),
        )

    def filter(self, keep_mask: NDArray[np.bool_]) -> "Regions":
        return self.take(np.flatnonzero(keep_mask))

    def sort_by_position(self) -> "Regions":
        starts, _ = self.intervals.get_spans()
        return self.take(np.lexsort((starts, self.protein_index)))

    def find_in(self, others: "Regions") -> pa.Array:
        """Return each region's row in `others`, or null. Names do not count."""
        return pc.index_in(self._format_keys(), others._format_keys())

    def convert_positions(self, rows: Ints, positions: Ints) -> Ints:
        """Convert `positions` among the residues of the regions `rows` to those in the proteins.

        Both count from 1.
        """
        intervals = self.intervals
        residue_offsets = compute_offsets(intervals.lengths)
        indices = residue_offsets[intervals.offsets[rows]] + positions - 1
        interval_index = np.searchsorted(residue_offsets, indices, side="right") - 1
        return intervals.first[interval_index] + indices - residue_offsets[interval_index]

    def _format_keys(self) -> pa.Array:
        prefixes = pa.array(2 * self.protein_index + self.is_disordered).cast(pa.string())
        return pc.binary_join_element_wise(prefixes, self.intervals.to_text(), ":")


def _number_regions(intervals: Intervals, region_counts: Ints, is_disordered: bool) -> Regions:
    protein_index, index_in_protein = expand_ragged(region_counts)
    prefix = f"{DISORDERED}_" if is_disordered else ""
    names = pc.binary_join_element_wise(
        prefix, pa.array(index_in_protein + 1).cast(pa.string()), ""
    )
    return Regions(intervals, protein_index, np.full(len(names), is_disordered), names)
