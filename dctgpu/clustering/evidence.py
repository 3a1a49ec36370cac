"""What a sample of pairs of nodes says about two clusters: coverage, and sequence similarity."""

import numpy as np
from numpy.typing import NDArray

from dctgpu.clustering.coverage import Coverage
from dctgpu.clustering.levels import Level
from dctgpu.clustering.pair_scores import NodeAligner
from dctgpu.clustering.partition import Partition
from dctgpu.core.ragged import Floats, Ints

NODE_BITS = 32
NODE_MASK = (1 << NODE_BITS) - 1
MIN_COVERED_FRACTION = 0.5  # of the sampled pairs
EDGE_BATCH_SIZE = 1 << 19


def pack_pairs(first: Ints, second: Ints) -> Ints:
    """Return an integer key for each unordered pair of nodes."""
    return np.minimum(first, second) << NODE_BITS | np.maximum(first, second)


def unpack_pairs(keys: Ints) -> tuple[Ints, Ints]:
    return keys >> NODE_BITS, keys & NODE_MASK


class SequenceScoreCache:
    """Aligns each pair of nodes once. It starts with the sequence scores `bits` of the pairs `keys`."""

    def __init__(self, aligner: NodeAligner, keys: Ints, bits: Ints) -> None:
        self._aligner = aligner
        # The last key is a sentinel, so that every binary search ends inside the array.
        self._keys, rows = np.unique(np.append(keys, np.iinfo(np.int64).max), return_index=True)
        self._bits = np.append(bits, 0)[rows]

    def get_bits(self, first: Ints, second: Ints) -> Ints:
        keys, inverse_index = np.unique(pack_pairs(first, second), return_inverse=True)
        positions = np.searchsorted(self._keys, keys)
        bits = self._bits[positions]
        is_new = self._keys[positions] != keys
        bits[is_new] = self._aligner.compute_sequence_bits(*unpack_pairs(keys[is_new]))
        self._keys = np.insert(self._keys, positions[is_new], keys[is_new])
        self._bits = np.insert(self._bits, positions[is_new], bits[is_new])
        return bits[inverse_index]


class Evidence:
    """`coverage` is None for domains, which need none."""

    def __init__(self, level: Level, cache: SequenceScoreCache, coverage: Coverage | None) -> None:
        self._level = level
        self._cache = cache
        self._coverage = coverage

    def compute_terms(self, partition: Partition, keys: Ints, align: bool) -> Floats:
        """Return the sequence term of each pair of clusters `keys`; without `align`, 0.

        It is minus infinity where the clusters do not cover each other.
        """
        batches = np.split(keys, range(EDGE_BATCH_SIZE, len(keys), EDGE_BATCH_SIZE))
        return np.concatenate([self._compute_batch(partition, batch, align) for batch in batches])

    def _compute_batch(self, partition: Partition, keys: Ints, align: bool) -> Floats:
        edge_index, first, second = partition.sample_pairs(*unpack_pairs(keys))
        pair_counts = np.bincount(edge_index)
        is_covered: NDArray[np.bool_] = np.ones(len(keys), bool)
        if self._coverage:
            covered_counts = np.bincount(edge_index, self._coverage.check_pairs(first, second))
            is_covered = covered_counts >= MIN_COVERED_FRACTION * pair_counts
        bits = np.zeros_like(edge_index)
        if align:
            (rows,) = is_covered[edge_index].nonzero()
            bits[rows] = self._cache.get_bits(first[rows], second[rows])
        bit_sums = np.bincount(edge_index, self._level.clip_bits(bits)).astype(float)
        terms = self._level.compute_sequence_terms(bit_sums, pair_counts)
        return np.where(is_covered, terms, -np.inf)
