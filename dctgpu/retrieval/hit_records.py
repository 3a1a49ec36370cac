"""The stored records of hits' proteins, on the host: ids, lengths, sequences and intervals."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dctgpu.core.alignments import Summaries, get_aligned_spans
from dctgpu.core.intervals import Intervals
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Floats, Ints
from dctgpu.database.reader import Database
from dctgpu.retrieval.hits import Hits, OutputRequest


@dataclass(frozen=True)
class MatchedSegments:
    """The query or the target of each of some hits. The indices are (hit_count,)."""

    proteins: Proteins
    protein_index: Ints  # a row of `proteins.table`
    segment_index: Ints  # a row of `proteins.arrays`

    def take_column(self, name: str) -> pa.Array:
        """Return the stored column `name` of each hit's protein."""
        return self.proteins.table[name].combine_chunks().take(self.protein_index)

    def compute_coverage(self) -> Floats:
        """Return the fraction of each protein that is in its matched segment."""
        lengths = np.asarray(self.proteins.table["length"])
        return self.proteins.arrays["size"][self.segment_index] / lengths[self.protein_index]

    def compute_aligned_coverage(self, summaries: Summaries, role: str) -> Floats:
        """Return the fraction of each protein that its alignment spans. `role` is query or target."""
        lengths = np.asarray(self.proteins.table["length"])
        starts, stops = get_aligned_spans(summaries, role)
        return (stops - starts) / lengths[self.protein_index]

    def compute_spans(self) -> Ints:
        """Return the zero-based start and stop of each matched segment, (hit_count, 2)."""
        segment_indices, inverse_index = np.unique(self.segment_index, return_inverse=True)
        intervals = self.proteins.parse_segments(segment_indices).sort_intervals()
        return np.stack(intervals.get_spans(), 1)[inverse_index]

    def parse_intervals(self) -> Intervals:
        """Return each matched segment's intervals, in ascending order."""
        return self.proteins.parse_segments(self.segment_index).sort_intervals()


@dataclass(frozen=True)
class HitRecords:
    """The queries of a search, and the targets of its hits, each read once."""

    queries: Proteins
    targets: Proteins  # only the requested columns and arrays
    target_indices: Tensor  # of `targets` in the database; ascending, on the hits' device
    database: Database  # of the targets

    @staticmethod
    def read(
        hits: Hits, queries: Proteins, database: Database, request: OutputRequest
    ) -> "HitRecords":
        """Read what `request` lists of the targets. It serves `hits` and any subset of them."""
        target_indices = hits.target.unique()
        targets = database.take(
            target_indices.cpu().numpy(),
            sorted(request.target_columns),
            sorted(request.target_arrays),
        )
        return HitRecords(queries, targets, target_indices, database)

    def select_queries(self, hits: Hits) -> MatchedSegments:
        return _select_segments(self.queries, hits.query, hits.query_segment)

    def select_targets(self, hits: Hits) -> MatchedSegments:
        protein_index = torch.searchsorted(self.target_indices, hits.target)
        return _select_segments(self.targets, protein_index, hits.target_segment)


def _select_segments(proteins: Proteins, protein_index: Tensor, segment: Tensor) -> MatchedSegments:
    host_index = protein_index.cpu().numpy()
    segment_index = proteins.offsets[host_index] + segment.cpu().numpy()
    return MatchedSegments(proteins, host_index, segment_index)
