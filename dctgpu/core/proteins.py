"""Proteins with their vectors, in memory or mapped from a database."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.intervals import DOMAINS_COLUMN, Intervals, create_list_array
from dctgpu.core.ragged import (
    Ints,
    compute_list_indices,
    compute_offsets,
    create_binary_array,
    expand_ragged,
    flatten_strings,
    gather_ragged,
)

if TYPE_CHECKING:
    from torch import Tensor

SCORE_BIAS_ARRAY = "handicap"  # the stored name
PROFILE_COLUMN = "profile"  # a byte for each residue; see `heads/profile.py`
RESIDUE_COLUMNS = ("sequence", PROFILE_COLUMN)


@dataclass(frozen=True)
class Proteins:
    """A protein has a segment for each RecCut domain and, if it has several, one for the chain.

    `table` has a row for each protein. `arrays` have a row for each segment: those of protein `p`
    are `offsets[p]:offsets[p + 1]`, the whole chain last. Both may hold only the requested columns.
    """

    table: pa.Table
    offsets: Ints
    arrays: dict[str, NDArray[Any]]
    resident: dict[str, "Tensor"] = field(default_factory=dict)  # `arrays` on the device, if kept

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, proteins: Ints) -> "Proteins":
        """Copy the proteins with the indices `proteins`, in that order."""
        rows, offsets = gather_ragged(self.offsets, proteins)
        table = self.table.take(proteins) if self.table.num_columns else self.table
        return Proteins(table, offsets, {name: array[rows] for name, array in self.arrays.items()})

    def segments(self) -> pa.Array:
        """Return the intervals of each segment, as text."""
        return pc.list_flatten(self.table["segments"].combine_chunks())

    def parse_segments(self, segment_indices: Ints | None = None) -> Intervals:
        """Return the intervals of the given segments (default: all), in RecCut's order.

        `segment_indices` are rows of `arrays`. Only those segments are parsed.
        """
        segments = self.segments()
        if segment_indices is not None:
            segments = segments.take(segment_indices)
        return Intervals.from_text(segments)

    def is_domain(self) -> NDArray[np.bool_]:
        """Return a flag for each segment: false for the chain of a protein with several domains."""
        is_domain = np.ones(self.offsets[-1], bool)
        is_domain[self.offsets[1:] - 1] = np.diff(self.offsets) == 1
        return is_domain

    def get_raw_domains(self) -> pa.ListArray:
        """Return the text of each protein's RecCut domains."""
        is_domain = self.is_domain()
        domain_offsets = compute_offsets(is_domain)[self.offsets]
        return create_list_array(domain_offsets, self.segments().filter(is_domain))

    def get_domains(self) -> pa.ListArray:
        """Return the text of each protein's domains; without a domain model, its RecCut domains."""
        if DOMAINS_COLUMN not in self.table.column_names:
            return self.get_raw_domains()
        return self.table[DOMAINS_COLUMN].combine_chunks()

    def parse_domains(self, *, raw: bool = False) -> tuple[Intervals, Ints]:
        """Return the domains (with `raw`, RecCut's) of all proteins, and their offsets.

        Protein `p` has the domains `domain_offsets[p]:domain_offsets[p + 1]`.
        """
        domains = self.get_raw_domains() if raw else self.get_domains()
        domain_offsets = compute_offsets(pc.list_value_length(domains))
        return Intervals.from_text(domains.flatten()), domain_offsets

    def label_residues(self, *, raw: bool = False) -> Ints:
        """Return each residue's index in `parse_domains`, or -1. There must be one protein."""
        domains, _ = self.parse_domains(raw=raw)
        return domains.label_residues(int(self.parse_segments().last.max()))

    def clear_structure_vectors(self, is_cleared: NDArray[np.bool_]) -> "Proteins":
        """Return a copy in which the flagged segments have a cosine of 0 with every vector."""
        if not is_cleared.any():
            return self
        vectors = np.where(is_cleared[:, None], 0, self.arrays["structure"])
        return Proteins(self.table, self.offsets, {**self.arrays, "structure": vectors})

    def split_into_segments(self) -> "Proteins":
        """Return each segment as a protein of its own, with its protein's row of the table."""
        offsets = np.arange(self.offsets[-1] + 1)
        table = self.table
        if table.num_columns:
            names = [
                name for name in table.column_names if name not in ("segments", *RESIDUE_COLUMNS)
            ]
            table = table.select(names).take(compute_list_indices(np.diff(self.offsets)))
            table = table.append_column("segments", create_list_array(offsets, self.segments()))
        return Proteins(table, offsets, self.arrays)

    def extract_domains(self, intervals: Intervals, segment_indices: Ints) -> "Proteins":
        """Return each domain of `intervals` as a protein of its own, numbered from 1.

        Domain `n` is in the protein of the segment `segment_indices[n]`, and gets its vectors.
        """
        domains = self.split_into_segments().take(segment_indices)
        protein_index = compute_list_indices(np.diff(self.offsets))[segment_indices]
        interval_index, positions = expand_ragged(intervals.lengths)
        lengths = intervals.count_residues()
        whole_chains = Intervals(domains.offsets, np.ones_like(lengths), lengths)
        columns = {
            "id": domains.table["id"],
            "length": lengths,
            "segments": create_list_array(domains.offsets, whole_chains.to_text()),
        }
        for name in RESIDUE_COLUMNS:
            if name in self.table.column_names and not self.table[name].null_count:
                values, offsets = flatten_strings(self.table[name])
                starts = offsets[protein_index[intervals.domain_index]] + intervals.first - 1
                column = create_binary_array(
                    values[starts[interval_index] + positions], compute_offsets(lengths)
                )
                columns[name] = column.cast(self.table[name].type)
        return Proteins(pa.table(columns), domains.offsets, domains.arrays)


def concatenate_proteins(batches: Sequence[Proteins]) -> Proteins:
    """Concatenate `batches`, which have the same columns and arrays. A single one is not copied."""
    if len(batches) == 1:
        return batches[0]
    table = pa.concat_tables([batch.table for batch in batches])
    segment_counts = np.concatenate([np.diff(batch.offsets) for batch in batches])
    arrays = {
        name: np.concatenate([batch.arrays[name] for batch in batches])
        for name in batches[0].arrays
    }
    return Proteins(table, compute_offsets(segment_counts), arrays)
