"""The regions that the aligner compares for a batch of hits: matched segments, or windows on them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.core.intervals import Intervals
from dctgpu.core.ragged import Ints, expand_ragged

MAX_WINDOW_LENGTH = (
    3000  # of a longer protein, only this many residues around the match are aligned
)


@dataclass(frozen=True)
class HitDomains:
    """The distinct matched segments of a batch's queries, or of its targets."""

    intervals: Intervals  # of each segment, ascending
    protein_lengths: Ints  # (segment_count,)
    profile_starts: Ints  # (segment_count,) the first row of its protein in the profile store
    segment_index: Ints  # (hit_count,) the segment of each hit
    margin: int = MAX_WINDOW_LENGTH  # residues that a window adds to each end of its segment

    @staticmethod
    def embed(
        store: ProfileStore, sequences: pa.Array, protein_index: Ints, intervals: Intervals
    ) -> "HitDomains":
        """Add the hits' proteins to `store`. Hit `n` has segment `n` of `intervals`, in the
        protein `protein_index[n]` of `sequences`."""
        hit_count = len(protein_index)
        keys = protein_index * hit_count + _find_first_occurrences(intervals)
        _, first_hits, segment_index = np.unique(keys, return_index=True, return_inverse=True)
        texts = sequences.take(protein_index[first_hits]).to_pylist()
        return HitDomains(
            intervals=intervals.take(first_hits),
            protein_lengths=np.fromiter(map(len, texts), np.int64),
            profile_starts=store.add_sequences(texts),
            segment_index=segment_index,
        )

    def narrow(self, hit_indices: Ints, margin: int) -> "HitDomains":
        """Keep only the hits `hit_indices`, with windows of this `margin`."""
        return replace(self, segment_index=self.segment_index[hit_indices], margin=margin)

    def locate_windows(self) -> tuple[Ints, Ints]:
        """Return the zero-based start and the length of the window on each segment."""
        starts, stops = self.intervals.get_spans()
        lengths = np.minimum(stops - starts + 2 * self.margin, MAX_WINDOW_LENGTH)
        lengths = np.minimum(lengths, self.protein_lengths)
        # Centered; a segment that is longer than its window keeps its start.
        window_starts = np.minimum((starts + stops - lengths) // 2, starts)
        return window_starts.clip(0, self.protein_lengths - lengths), lengths

    def load_segments(self, store: ProfileStore) -> PackedProfiles:
        """Return the profile of each segment's residues, as far as they are in its window."""
        window_starts, window_lengths = self.locate_windows()
        segment = self.intervals.domain_index
        lower_bounds = window_starts[segment]
        upper_bounds = lower_bounds + window_lengths[segment]
        starts = (self.intervals.first - 1).clip(lower_bounds, upper_bounds)
        stops = self.intervals.last.clip(lower_bounds, upper_bounds)
        return store.load_regions(
            self.profile_starts[segment] + starts, stops - starts, self.intervals.offsets
        )

    def load_windows(self, store: ProfileStore) -> PackedProfiles:
        """Return the profile of each segment's window."""
        window_starts, window_lengths = self.locate_windows()
        return store.load_regions(self.profile_starts + window_starts, window_lengths)

    def get_window_starts(self) -> Ints:
        """Return the start of each hit's window."""
        window_starts, _ = self.locate_windows()
        return window_starts[self.segment_index]

    def is_inside(self, hit_index: Ints, positions: Ints) -> NDArray[np.bool_]:
        """Return whether each of `positions` is in the span of the segment of its `hit_index`."""
        starts, stops = self.intervals.get_spans()
        segment = self.segment_index[hit_index]
        return (starts[segment] <= positions) & (positions < stops[segment])


def _find_first_occurrences(intervals: Intervals) -> Ints:
    """Return, for each segment, the index of the first one that has the same intervals."""
    interval_counts = np.diff(intervals.offsets)
    segment, position = expand_ragged(interval_counts)
    bounds = np.zeros((len(interval_counts), interval_counts.max(), 2), np.int64)
    bounds[segment, position] = np.stack([intervals.first, intervals.last], 1)
    _, first_rows, inverse_index = np.unique(bounds, axis=0, return_index=True, return_inverse=True)
    return first_rows[inverse_index.ravel()]
