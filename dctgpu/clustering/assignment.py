"""From a graph to each member's representative, and to the table of `cluster`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dctgpu.clustering.coverage import Coverage
from dctgpu.clustering.evidence import Evidence
from dctgpu.clustering.graph import Graph
from dctgpu.clustering.levels import Level
from dctgpu.clustering.linkage import Agglomeration
from dctgpu.clustering.members import Members
from dctgpu.clustering.pair_scores import NodeAligner, compute_vector_scores
from dctgpu.clustering.partition import Partition
from dctgpu.core.ragged import Ints
from dctgpu.formats.columns import CLUSTER_COLUMNS

UNASSIGNED = -1  # in place of a representative
CLUSTER_SCHEMA = pa.schema(CLUSTER_COLUMNS)


def find_fixed_representatives(members: Members, previous: Ints) -> Ints:
    """Return each node's representative, or UNASSIGNED. `previous` holds that of each member."""
    (assigned,) = (previous != UNASSIGNED).nonzero()
    assigned = assigned[pc.sort_indices(members.ids.take(assigned))]
    nodes, first_rows = np.unique(members.member_nodes[assigned], return_index=True)
    representatives = np.full(members.node_count, UNASSIGNED)
    representatives[nodes] = previous[assigned[first_rows]]
    return representatives


def assign_representatives(
    members: Members,
    graph: Graph,
    level: Level,
    coverage: Coverage | None,
    previous: Ints,
    device: torch.device,
) -> Ints:
    """Return the member that represents each member. Those that have one in `previous` keep it."""
    fixed_representatives = find_fixed_representatives(members, previous)
    is_fixed = fixed_representatives != UNASSIGNED
    (fixed_nodes,) = is_fixed.nonzero()
    _, first_rows, cluster_index = np.unique(
        fixed_representatives[fixed_nodes], return_index=True, return_inverse=True
    )
    partition = Partition(members.vectors)
    partition.merge_clusters(fixed_nodes, fixed_nodes[first_rows][cluster_index])
    evidence = Evidence(level, graph.cache, coverage)
    Agglomeration(partition, graph.keys, is_fixed, evidence, device).merge_to_level(level)

    representatives = members.node_members[_find_central_nodes(members, partition)]
    representatives[partition.labels[fixed_nodes]] = fixed_representatives[fixed_nodes]
    member_labels = partition.labels[members.member_nodes]
    return np.where(previous == UNASSIGNED, representatives[member_labels], previous)


def build_cluster_table(members: Members, representatives: Ints, aligner: NodeAligner) -> pa.Table:
    """The largest cluster comes first. Its representative leads, and its members follow by score."""
    representative_nodes = members.member_nodes[representatives]
    pair_keys = representative_nodes * members.node_count + members.member_nodes
    distinct_keys, inverse_index = np.unique(pair_keys, return_inverse=True)
    scores, evalues = aligner.compute_scores(*np.divmod(distinct_keys, members.node_count))
    table = pa.table(
        {
            "representative": members.ids.take(representatives),
            "member": members.ids,
            "score": scores[inverse_index],
            "evalue": evalues[inverse_index],
            "size": np.bincount(representatives)[representatives],
            "is_representative": representatives == np.arange(len(members)),
        }
    )
    sort_keys = [
        ("size", "descending"),
        ("representative", "ascending"),
        ("is_representative", "descending"),
        ("score", "descending"),
        ("member", "ascending"),
    ]
    batches = table.sort_by(sort_keys).select(CLUSTER_SCHEMA.names).to_batches(1 << 20)
    return pa.concat_tables(pa.table(batch).cast(CLUSTER_SCHEMA) for batch in batches)


def _find_central_nodes(members: Members, partition: Partition) -> Ints:
    """Return for each cluster the node with the best mean score against its nodes."""
    nodes = np.arange(members.node_count)
    scores = compute_vector_scores(members.vectors, partition.means, nodes, partition.labels)
    ranked_nodes = np.argsort(-scores, kind="stable")
    clusters, first_rows = np.unique(partition.labels[ranked_nodes], return_index=True)
    nodes[clusters] = ranked_nodes[first_rows]
    return nodes
