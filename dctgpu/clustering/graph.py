"""The graph stage: each node's nearest neighbors, a chunk of nodes at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from dctgpu.clustering.evidence import SequenceScoreCache, pack_pairs
from dctgpu.clustering.levels import Level
from dctgpu.clustering.members import Members
from dctgpu.clustering.neighbors import NeighborIndex
from dctgpu.clustering.pair_scores import NodeAligner
from dctgpu.core.device import download
from dctgpu.core.ragged import Ints
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.vector_space import STRUCTURE

# `key` is from `pack_pairs`. `bits` is the sequence score, or null if the pair was not aligned.
EDGE_SCHEMA = pa.schema([("key", pa.int64()), ("bits", pa.int64())])


class EdgeFinder:
    """Finds edges on one device. `query_count` is the number of nodes that all chunks hold."""

    def __init__(
        self, members: Members, scorer: PairScorer, query_count: int, device: torch.device
    ) -> None:
        self._index = NeighborIndex(members.vectors, query_count, device)
        self._aligner = NodeAligner(members, scorer, device)

    def find_edges(self, nodes: Ints, level: Level) -> pa.Table:
        """Return rows of EDGE_SCHEMA.

        The alignments that the linkage is likely to need are made here, where shards divide the
        work: a node's nearest neighbor and, if that does not reach `level`, its others. Which pairs
        are aligned early changes no result.
        """
        hits = self._index.find_neighbors(torch.tensor(nodes))
        query = download(hits.query)
        target = download(hits.target)
        vector_scores = download(STRUCTURE.compute_scores(hits.distance))
        is_nearest = np.diff(query, prepend=-1) != 0
        is_aligned = is_nearest & (vector_scores < level.vector_threshold)
        bits = np.zeros(len(query), np.int64)
        bits[is_aligned] = self._aligner.compute_sequence_bits(
            query[is_aligned], target[is_aligned]
        )
        terms = level.compute_sequence_terms(level.clip_bits(bits), np.ones_like(bits))
        unlinked_nodes = query[is_aligned & (vector_scores + terms < level.threshold)]
        rows = np.flatnonzero(np.isin(query, unlinked_nodes) & ~is_nearest & (query < target))
        bits[rows] = self._aligner.compute_sequence_bits(query[rows], target[rows])
        is_aligned[rows] = True
        columns = [pack_pairs(query, target), pa.array(bits, mask=~is_aligned)]
        return pa.table(columns, schema=EDGE_SCHEMA)


@dataclass(frozen=True)
class Graph:
    keys: Ints  # of the edges, with repeats
    cache: SequenceScoreCache

    @staticmethod
    def from_tables(tables: Iterable[pa.Table], aligner: NodeAligner) -> "Graph":
        """`tables` are the results of `EdgeFinder.find_edges`; empty ones may have any schema."""
        edges = pa.concat_tables([EDGE_SCHEMA.empty_table(), *filter(len, tables)])
        aligned = edges.drop_null()
        cache = SequenceScoreCache(aligner, np.asarray(aligned["key"]), np.asarray(aligned["bits"]))
        return Graph(np.asarray(edges["key"]), cache)
