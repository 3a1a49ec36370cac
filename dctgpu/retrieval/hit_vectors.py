"""The query and target vectors of hits, on the device, in batches of bounded size."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dctgpu.core.iterators import map_prefetched
from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.retrieval.device_proteins import DeviceProteins, SegmentSelection
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.vector_space import VectorSpace
from dctgpu.retrieval.vector_store import VectorStore

TARGET_BATCH_SIZE = {"cpu": 1 << 13, "cuda": 1 << 17}  # distinct target proteins
# In batches. On a GPU, `VectorStore` reads ahead itself.
TARGET_PREFETCH_DEPTH = {"cpu": 2, "cuda": 0}


@dataclass(frozen=True)
class HitBatch:
    """Some hits, with the vectors of their proteins."""

    hits: Hits
    queries: DeviceProteins  # `hits.query` indexes them
    targets: DeviceProteins
    target_index: Tensor  # of each hit, in `targets`

    def select_matched_segments(self) -> tuple[SegmentSelection, SegmentSelection]:
        """Return each hit's matched query segment and target segment."""
        query_rows = self.queries.offsets[self.hits.query] + self.hits.query_segment
        target_rows = self.targets.offsets[self.target_index] + self.hits.target_segment
        return (
            SegmentSelection(self.queries, query_rows),
            SegmentSelection(self.targets, target_rows),
        )

    def select_chains(self) -> tuple[SegmentSelection, SegmentSelection]:
        """Return each hit's whole query chain and target chain."""
        return (
            SegmentSelection(self.queries, self.queries.offsets[self.hits.query + 1] - 1),
            SegmentSelection(self.targets, self.targets.offsets[self.target_index + 1] - 1),
        )

    def find_best_segments(self, space: VectorSpace, whole_chains: bool = False) -> Hits:
        """Return the hits with each pair's nearest segments in `space`, and their `distance`.

        With `whole_chains`, those are the two chains.
        """
        query_start = self.queries.offsets[self.hits.query]
        target_start = self.targets.offsets[self.target_index]
        query_chain, target_chain = self.select_chains()
        ranges = [
            query_chain.rows if whole_chains else query_start,
            query_chain.rows + 1,
            target_chain.rows if whole_chains else target_start,
            target_chain.rows + 1,
        ]
        query_row, target_row, distance = best_pairs(
            space.get_vectors(self.queries),
            space.get_vectors(self.targets),
            torch.stack(ranges, 1),
            space.metric,
        ).unbind(1)
        return replace(
            self.hits,
            query_segment=query_row - query_start,
            target_segment=target_row - target_start,
            distance=distance,
        )


class HitVectors:
    """Gives the stages of one search the vectors of their hits.

    Targets that fit one batch are cached, so that each array is read from `store` once for all
    stages. More targets are read again by each stage, so that memory stays bounded.
    """

    def __init__(self, queries: DeviceProteins, store: VectorStore) -> None:
        self.queries = queries
        self.store = store
        self._cached_indices = queries.offsets.new_empty(0)
        self._cached_targets: DeviceProteins | None = None

    def map_hits(
        self, hits: Hits, array_names: Collection[str], compute: Callable[[HitBatch], Hits]
    ) -> Hits:
        """Apply `compute` to batches of `hits`, and return its results in the order of `hits`.

        A batch's targets have the arrays `array_names`. There is one batch even without hits.
        """
        outputs: dict[str, Any] = {}

        def process_batch(rows: Tensor, targets: DeviceProteins, target_index: Tensor) -> None:
            batch = hits.take(rows)
            result = compute(HitBatch(batch, self.queries, targets, target_index))
            for name in result.list_fields():
                values = getattr(result, name)
                if values is getattr(batch, name):  # unchanged, so `hits` has it already
                    continue
                if name not in outputs:
                    outputs[name] = values.new_empty(len(hits))
                outputs[name].index_copy_(0, rows, values)

        self.visit_targets(hits.target, array_names, process_batch)
        return replace(hits, **outputs)

    def visit_targets(
        self,
        target: Tensor,
        array_names: Collection[str],
        process_batch: Callable[[Tensor, DeviceProteins, Tensor], None],
    ) -> None:
        """Call `process_batch(rows, targets, target_index)` for batches of the indices `target`.

        The database's proteins `target[rows]` are the proteins `target_index` of `targets`.
        """
        if len(target) == 0:  # any protein gives the arrays their types
            process_batch(target, self._gather_targets(target.new_zeros(1), array_names), target)
            return
        sorted_target, order = target.sort(stable=True)
        distinct_targets, inverse_index = sorted_target.unique_consecutive(return_inverse=True)
        batch_size = TARGET_BATCH_SIZE[self.store.device.type]
        row_counts = (inverse_index // batch_size).bincount().tolist()
        index_batches = distinct_targets.split(batch_size)
        batches: Iterable[DeviceProteins]
        if len(index_batches) == 1:
            batches = [self._gather_targets(distinct_targets, array_names)]
        else:
            take = partial(self.store.take, array_names=array_names)
            batches = map_prefetched(
                take, index_batches, TARGET_PREFETCH_DEPTH[self.store.device.type]
            )
        for targets, rows, distinct_index in zip(
            batches, order.split(row_counts), inverse_index.split(row_counts), strict=True
        ):
            process_batch(rows, targets, distinct_index % batch_size)

    def _gather_targets(
        self, protein_indices: Tensor, array_names: Collection[str]
    ) -> DeviceProteins:
        """Take what the cache has of the ascending `protein_indices`, and read the rest."""
        reused = self._take_cached(protein_indices, array_names)
        reused_arrays = {} if reused is None else reused.arrays
        missing_names = [name for name in array_names if name not in reused_arrays]
        if reused is not None and not missing_names:
            return reused
        self._cached_targets = None  # frees its memory before the read
        loaded = self.store.take(protein_indices, missing_names)
        self._cached_indices = protein_indices
        self._cached_targets = DeviceProteins(loaded.offsets, reused_arrays | loaded.arrays)
        return self._cached_targets

    def _take_cached(
        self, protein_indices: Tensor, array_names: Collection[str]
    ) -> DeviceProteins | None:
        """Return those of the arrays that are cached; None unless every protein is cached."""
        if self._cached_targets is None:
            return None
        positions = torch.searchsorted(self._cached_indices, protein_indices)
        positions.clamp_(max=len(self._cached_indices) - 1)
        if not torch.equal(self._cached_indices[positions], protein_indices):
            return None
        cached_names = self._cached_targets.arrays.keys() & array_names
        targets = self._cached_targets.select_arrays(cached_names)
        return targets if len(positions) == len(targets) else targets.take(positions)
