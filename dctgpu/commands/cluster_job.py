"""The resumable job of `cluster`: the graph in input chunks, and then the clusters."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from dctgpu.clustering.assignment import (
    CLUSTER_SCHEMA,
    UNASSIGNED,
    assign_representatives,
    build_cluster_table,
    find_fixed_representatives,
)
from dctgpu.clustering.coverage import Coverage
from dctgpu.clustering.graph import EdgeFinder, Graph
from dctgpu.clustering.levels import Level
from dctgpu.clustering.members import Members
from dctgpu.clustering.pair_scores import NodeAligner
from dctgpu.clustering.previous import read_previous_clusters
from dctgpu.commands.search_job import create_query_spec
from dctgpu.core.config import Runtime
from dctgpu.core.device import choose_device
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import DatabaseChunk, compute_digest
from dctgpu.execution.reducing_job import ReducingJob
from dctgpu.formats.pair_lists import PairList
from dctgpu.retrieval.scoring import PairScorer

log = logging.getLogger(__name__)

CHUNK_NODES = 1 << 15


@dataclass
class ClusterStages:
    """The stages of one job. Each process reads the members for itself, when it first needs them.

    Attributes:
        database: The input.
        domains: Whether its domains are clustered, rather than its proteins.
        level: The thresholds.
        write_representatives: Receives the ascending indices of the representative members.
        previous: Each member's representative in an earlier run, or UNASSIGNED.
    """

    database: Database
    domains: bool
    level: Level
    write_representatives: Callable[[Ints], None] | None
    previous: Ints | None = None

    def __post_init__(self) -> None:
        self._edge_finders: dict[torch.device, EdgeFinder] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        fields = self.database, self.domains, self.level, self.write_representatives, self.previous
        return ClusterStages, fields

    def load_previous_clusters(self, clusters: PairList, source_name: str) -> None:
        self.previous = read_previous_clusters(clusters, self._members.ids, source_name)

    def read_chunks(self) -> Iterator[DatabaseChunk]:
        """Yield the nodes that are in no cluster yet, as tables without vectors."""
        for index, start in enumerate(range(0, len(self._new_nodes), CHUNK_NODES)):
            nodes = self._new_nodes[start : start + CHUNK_NODES]
            table = pa.table({"node": nodes, "length": self._members.lengths[nodes]})
            proteins = Proteins(table, np.arange(len(nodes) + 1), {})
            yield DatabaseChunk(index, proteins, compute_digest(nodes.tobytes()))

    def find_edges(self, chunk: Proteins, loader: ModelLoader) -> pa.Table:
        device = choose_device(loader.spec.runtime)
        if device not in self._edge_finders:
            query_count = len(self._new_nodes)
            self._edge_finders[device] = EdgeFinder(
                self._members, self._scorer, query_count, device
            )
        nodes = np.asarray(chunk.table["node"])
        return self._edge_finders[device].find_edges(nodes, self.level)

    def compute_clusters(self, edge_tables: Iterable[pa.Table], runtime: Runtime) -> pa.Table:
        members = self._members
        device = choose_device(runtime)
        aligner = NodeAligner(members, self._scorer, device)
        graph = Graph.from_tables(edge_tables, aligner)
        self._edge_finders.clear()
        if not len(members):
            log.warning("there are no domains to cluster: every protein is disordered")
            return CLUSTER_SCHEMA.empty_table()
        coverage = None if self.domains else Coverage.read(self.database, members)
        representatives = assign_representatives(
            members, graph, self.level, coverage, self._get_previous(), device
        )
        table = build_cluster_table(members, representatives, aligner)
        if self.write_representatives:
            self.write_representatives(np.unique(representatives))
        return table

    def _get_previous(self) -> Ints:
        return np.full(len(self._members), UNASSIGNED) if self.previous is None else self.previous

    @cached_property
    def _members(self) -> Members:
        return Members.read(self.database, self.domains)

    @cached_property
    def _scorer(self) -> PairScorer:
        return PairScorer.from_database(self.database, "structure")

    @cached_property
    def _new_nodes(self) -> Ints:
        representatives = find_fixed_representatives(self._members, self._get_previous())
        return np.flatnonzero(representatives == UNASSIGNED)


def create_cluster_job(
    stages: ClusterStages, runtime: Runtime, progress: ProgressCallback | None, *options: object
) -> ReducingJob:
    """`options` are all other values that decide the outputs."""
    database = stages.database
    previous = None if stages.previous is None else stages.previous.tobytes()
    graph_identity = compute_digest(
        database.config, database.manifest.chunks, stages.domains, previous
    )
    return ReducingJob(
        source=database,
        spec=create_query_spec(database, runtime),
        read_chunks=stages.read_chunks,
        process_chunk=stages.find_edges,
        reduce_rows=stages.compute_clusters,
        empty_table=CLUSTER_SCHEMA.empty_table(),
        chunk_identity=graph_identity,
        identity=compute_digest(graph_identity, stages.level, options),
        progress=progress,
    )
