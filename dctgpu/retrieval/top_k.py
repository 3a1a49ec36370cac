"""The exact top k target proteins of each query protein.

The scan kernel lists only the pairs of vectors that beat a query's k-th best distance so far. Steps
grow with the number of targets scanned, so that each adds about k pairs per query. Among equal
distances, the target with the lower index wins.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.ragged import Ints
from dctgpu.kernels.scan import Metric, Vectors, scan
from dctgpu.retrieval.hits import Hits

NO_BOUND = 1 << 30  # exceeds the magnitude of any distance
SCAN_CAPACITY = 1 << 22  # the pairs of vectors that one step can list
MIN_STEP_PAIRS = 1 << 13  # with few queries, a smaller step costs more in sorts than it saves
STEP_GROWTH_FACTOR = 2
STEP_SHRINK_FACTOR = 4  # after a step that exceeded the capacity
# A sort key holds the query in its high bits, and a target index or a distance in these low bits.
LOW_KEY_BITS = 32
LOW_KEY_MASK = (1 << LOW_KEY_BITS) - 1


@dataclass(frozen=True)
class GroupedVectors:
    """Vectors grouped by protein: protein `p` has the rows `offsets[p]:offsets[p + 1]`."""

    vectors: Vectors
    offsets: Ints
    protein_index: Tensor  # of each vector

    @staticmethod
    def from_vectors(vectors: Vectors) -> "GroupedVectors":
        """Treat each vector as a protein."""
        protein_index = torch.arange(len(vectors), device=vectors.device)
        return GroupedVectors(vectors, np.arange(len(vectors) + 1), protein_index)

    @staticmethod
    def from_points(values: Tensor) -> "GroupedVectors":
        """Treat each int8 row as a protein, with the bias that makes `dot` rank by L2 distance."""
        squared_norms = values.float().square_().sum(1).int()  # exact: no sum exceeds 2**24
        return GroupedVectors.from_vectors(Vectors(values, squared_norms // 2))

    @property
    def protein_count(self) -> int:
        return len(self.offsets) - 1

    def to(self, device: torch.device) -> "GroupedVectors":
        vectors = Vectors(self.vectors.values.to(device), self.vectors.bias.to(device))
        return GroupedVectors(vectors, self.offsets, self.protein_index.to(device))


def create_unbiased_vectors(values: Tensor) -> Vectors:
    return Vectors(values, values.new_zeros(len(values), dtype=torch.int32))


def find_top_k(
    queries: GroupedVectors,
    blocks: Iterable[GroupedVectors],
    metric: Metric,
    k: int,
    device: torch.device,
) -> Hits:
    """Return each query's `k` nearest proteins, sorted by query and then by `distance`.

    Target indices count through all `blocks`.
    """
    top_k_scan = TopKScan(queries, metric, k, device)
    first_target = 0
    for block in blocks:
        top_k_scan.scan_block(block, first_target)
        first_target += block.protein_count
    return top_k_scan.collect_hits()


def select_top_k(batches: Sequence[Hits], query_count: int, k: int) -> Hits:
    """Like `find_top_k`, from hits in any order. A repeated pair keeps its lowest `distance`."""
    return TopK(query_count, k, batches[0].query.device).flush(*batches)


class TopKScan:
    """Scans blocks of targets for each query's `k` nearest with a distance below `bound`."""

    def __init__(
        self,
        queries: GroupedVectors,
        metric: Metric,
        k: int,
        device: torch.device,
        bound: int = NO_BOUND,
    ) -> None:
        self._queries = queries.to(device)
        self._metric = metric
        self._top_k = TopK(queries.protein_count, k, device, bound)
        self._pair_buffer = torch.empty(SCAN_CAPACITY, 3, dtype=torch.int32, device=device)
        self._scanned_count = 0

    def scan_block(self, block: GroupedVectors, first_target: int) -> None:
        """`first_target`, the index of the block's first protein, must rise from call to call."""
        block = block.to(self._pair_buffer.device)
        start = 0
        min_step = max(self._top_k.k, MIN_STEP_PAIRS // max(len(self._queries.vectors), 1))
        step = max(min_step, self._scanned_count)
        while start < block.protein_count:
            stop = min(start + step, block.protein_count)
            hits = self._scan_step(block, start, stop)
            if hits is None:
                step = max((stop - start) // STEP_SHRINK_FACTOR, 1)
                continue
            self._top_k.push(replace(hits, target=hits.target + (first_target + start)))
            self._scanned_count += stop - start
            start = stop
            step = min(STEP_GROWTH_FACTOR * step, max(min_step, self._scanned_count))

    def collect_hits(self) -> Hits:
        return self._top_k.flush()

    def _scan_step(self, block: GroupedVectors, start: int, stop: int) -> Hits | None:
        """Scan the proteins `start:stop`, with targets counted from `start`. None on overflow."""
        queries = self._queries
        rows = slice(int(block.offsets[start]), int(block.offsets[stop]))
        bounds = self._top_k.bounds[queries.protein_index]
        pair_count = scan(
            queries.vectors, block.vectors[rows], bounds, self._metric, self._pair_buffer
        )
        target_count = stop - start
        if pair_count > len(self._pair_buffer):
            if target_count == 1:  # the step cannot shrink
                self._pair_buffer = self._pair_buffer.new_empty(pair_count, 3)
            return None
        query_row, target_row, distance = self._pair_buffer[:pair_count].T.contiguous()
        query = queries.protein_index.index_select(0, query_row)
        target = (block.protein_index[rows] - start).index_select(0, target_row)
        hits = Hits(query, target, distance)
        if pair_count > queries.protein_count * target_count:
            hits = _min_per_pair(hits, queries.protein_count, target_count)
        return replace(hits, distance=hits.distance.long())


def _min_per_pair(hits: Hits, query_count: int, target_count: int) -> Hits:
    """Keep each pair's lowest distance. While most pairs pass, a dense matrix beats a sort."""
    distances = hits.distance.new_full((query_count * target_count,), NO_BOUND)
    distances.scatter_reduce_(0, hits.compute_pair_keys(target_count), hits.distance, "amin")
    (pair_index,) = (distances < NO_BOUND).nonzero(as_tuple=True)
    return replace(Hits.from_pair_keys(pair_index, target_count), distance=distances[pair_index])


class TopK:
    """Each query's `k` nearest hits. Pushed hits are buffered until they are worth a sort.

    `bounds`, (query_count,), holds the distance that a new hit of each query must be below.
    """

    def __init__(
        self, query_count: int, k: int, device: torch.device, bound: int = NO_BOUND
    ) -> None:
        self.k = k
        self.bounds = torch.full((query_count,), bound, dtype=torch.int32, device=device)
        # One buffer: many small, long-lived tensors would fragment the heap by gigabytes.
        self._buffer = torch.empty(3, query_count * k, dtype=torch.int64, device=device)
        self._pending_count = 0
        self._hits = self._get_pending()

    def push(self, hits: Hits) -> None:
        """Targets must ascend from call to call, with all of a target's hits in one call."""
        stop = self._pending_count + len(hits)
        if stop >= self._buffer.shape[1]:
            self.flush(hits)
            return
        columns = [hits.query, hits.target, hits.distance]
        self._buffer[:, self._pending_count : stop] = torch.stack(columns)
        self._pending_count = stop

    def flush(self, *batches: Hits) -> Hits:
        """Merge the buffered hits and `batches`, and return the top k by query and distance."""
        if not self._pending_count and not batches:
            return self._hits
        new_hits = _deduplicate_pairs(Hits.concatenate([self._get_pending(), *batches]))
        hits = Hits.concatenate([self._hits, new_hits])
        order = ((hits.query << LOW_KEY_BITS) + hits.distance).argsort(stable=True)
        query = hits.query[order]
        starts = torch.searchsorted(query, torch.arange(len(self.bounds), device=query.device))
        rank = torch.arange(len(query), device=query.device) - starts[query]
        self._hits = hits.take(order[rank < self.k])
        kth_rows = order[rank == self.k - 1]
        self.bounds[hits.query[kth_rows]] = hits.distance[kth_rows].int()
        self._pending_count = 0
        return self._hits

    def _get_pending(self) -> Hits:
        query, target, distance = self._buffer[:, : self._pending_count]
        return Hits(query, target, distance)


def _deduplicate_pairs(hits: Hits) -> Hits:
    """Keep each pair's lowest distance, sorted by query and target."""
    keys, inverse_index = (hits.query << LOW_KEY_BITS | hits.target).unique(return_inverse=True)
    distance = torch.full_like(keys, NO_BOUND)
    distance.scatter_reduce_(0, inverse_index, hits.distance, "amin")
    return Hits(keys >> LOW_KEY_BITS, keys & LOW_KEY_MASK, distance)
