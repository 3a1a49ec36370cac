"""The graph in which parts of proteins are merged into domains, and agglomerative clustering on it.

Nodes and edges hold sums, so that merging two nodes only adds rows. All sums are integers, so that
they do not depend on the order of CUDA's atomic additions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.core.intervals import UNASSIGNED_LABEL
from dctgpu.segmentation.contacts import CONTACT_WEIGHT_SCALE, Graph

LONG_RANGE_SEPARATION = 24  # a contact is long-range above this sequence separation
SIGNAL_SCALE = 1 << 16  # the fixed-point scale of signals
CONTACT_PSEUDOCOUNT = 0.3  # added to sums of contacts before their logarithm
NODE_INDEX_BITS = 32  # an edge key is `low << NODE_INDEX_BITS | high`


class CountColumn:
    """The columns of `DomainGraph.node_sums` and of `EdgeSums.junctions`."""

    COUNT = 0  # of the residues, or of the junctions
    SIGNALS = slice(1, None)


class ContactColumn:
    """The columns of `EdgeSums.contacts`."""

    WEIGHT = 0
    LONG_RANGE_WEIGHT = 1
    SQUARED_WEIGHT = 2
    COUNT = 3

    WEIGHTS = slice(WEIGHT, SQUARED_WEIGHT + 1)
    TOTALS = slice(WEIGHT, COUNT + 1)
    SIGNALS = slice(COUNT + 1, None)  # each times its contact's probability
    # The integer that stands for 1 in each column of TOTALS.
    SCALES = (CONTACT_WEIGHT_SCALE, CONTACT_WEIGHT_SCALE, CONTACT_WEIGHT_SCALE**2, 1)


class GraphSignals(NamedTuple):
    """Floats whose means become features. Each has any number of columns."""

    node: Tensor  # a row for each residue
    junction: Tensor  # a row for each residue: that of a junction after it
    contact: Tensor  # a row for each contact


class EdgeSums(NamedTuple):
    """Edges, sorted by (low, high), with low <= high. A self-loop holds the sums within a node.

    A junction is two consecutive residues of a protein that start in different nodes.
    """

    low: Tensor  # (edges,) node index
    high: Tensor  # (edges,) node index
    contacts: Tensor  # (edges, ContactColumn) int64
    junctions: Tensor  # (edges, CountColumn) int64


@dataclass(frozen=True)
class DomainGraph:
    """Nodes are sets of residues. An edge joins two nodes that have a contact or a junction.

    A node that is merged away stays, empty.
    """

    node_sums: Tensor  # (nodes, CountColumn) int64
    payload: Tensor  # (nodes, any) int64 sums of the caller's, which are not features
    edges: EdgeSums

    @staticmethod
    def from_residues(
        node: Tensor, protein_index: Tensor, contacts: Graph, signals: GraphSignals
    ) -> "DomainGraph":
        """Build the graph of one batch, with a payload of no columns.

        `node` has each residue's node, or UNASSIGNED_LABEL, which also drops its contacts.
        """
        node_rows = _add_count_column(signals.node)
        # The first row takes the unassigned residues.
        node_sums = node_rows.new_zeros(int(node.max()) + 2, node_rows.shape[1])
        node_sums = node_sums.index_add_(0, node + 1, node_rows)[1:]

        is_junction = (node.diff() != 0) & (protein_index.diff() == 0)
        (junctions,) = is_junction.nonzero(as_tuple=True)  # the first residue of each
        first_node = node[torch.cat([contacts.low, junctions])]
        second_node = node[torch.cat([contacts.high, junctions + 1])]
        contact_rows = _compute_contact_rows(contacts, signals.contact)
        junction_rows = _add_count_column(signals.junction[junctions])
        (rows,) = (first_node.minimum(second_node) != UNASSIGNED_LABEL).nonzero(as_tuple=True)
        edges = _coalesce_edges(
            first_node[rows],
            second_node[rows],
            pad(contact_rows, (0, 0, 0, len(junction_rows)))[rows],
            pad(junction_rows, (0, 0, len(contact_rows), 0))[rows],
        )
        return DomainGraph(node_sums, node_sums[:, :0], edges)

    @property
    def sizes(self) -> Tensor:
        """The residue count of each node."""
        return self.node_sums[:, CountColumn.COUNT]

    def merge_nodes(self, destination: Tensor) -> "DomainGraph":
        """Return the graph in which each node `i` has moved into the node `destination[i]`."""
        low, high, contacts, junctions = self.edges
        return DomainGraph(
            _sum_rows(self.node_sums, destination, len(destination)),
            _sum_rows(self.payload, destination, len(destination)),
            _coalesce_edges(destination[low], destination[high], contacts, junctions),
        )

    def look_up_edges(
        self, edge_values: Tensor, first_node: Tensor, second_node: Tensor, default: float
    ) -> Tensor:
        """Return the entry of `edge_values` for each two nodes, or `default` if they have no edge."""
        keys = _compute_edge_keys(self.edges.low, self.edges.high)
        requested_keys = _compute_edge_keys(first_node, second_node)
        index = torch.searchsorted(keys, requested_keys)  # can be one past the last
        has_edge = pad(keys, (0, 1), value=-1)[index] == requested_keys
        return pad(edge_values, (0, 1))[index].where(has_edge, default)

    def compute_edge_features(self) -> Tensor:
        """Return the input of `MergeClassifier`, (edges, features), with the smaller node first."""
        low, high, contacts, junctions = self.edges
        size = self.sizes.clamp(min=1).float()
        scales = size.new_tensor(ContactColumn.SCALES)
        node_features = self._compute_node_features(size.log()[:, None], scales)
        is_low_larger = size[low] > size[high]
        columns = [
            node_features[high.where(is_low_larger, low)],
            node_features[low.where(is_low_larger, high)],
            _compute_log_contacts(contacts[:, ContactColumn.TOTALS] / scales),
            _average_contact_signals(contacts),
            _average_signals(junctions),
            junctions[:, CountColumn.COUNT, None].float(),
            (size[low] + size[high]).log()[:, None],
        ]
        return torch.cat(columns, 1)

    def _compute_node_features(self, log_size: Tensor, scales: Tensor) -> Tensor:
        low, high, contacts, junctions = self.edges
        is_loop = (low == high)[:, None]
        internal = _sum_rows(contacts.where(is_loop, 0), low, len(log_size))
        crossing = torch.stack(
            [contacts[:, ContactColumn.WEIGHT], junctions[:, CountColumn.COUNT]], 1
        )
        crossing = crossing.masked_fill(is_loop, 0)
        external = _sum_rows(crossing, low, len(log_size)).index_add_(0, high, crossing)
        external_weight, external_junctions = external.float().chunk(2, 1)
        # An internal contact counts for both of its residues.
        degrees = 2 * internal[:, ContactColumn.WEIGHTS] / scales[ContactColumn.WEIGHTS]
        columns = [
            _compute_log_contacts(degrees) - log_size,
            log_size,
            _compute_log_contacts(external_weight / CONTACT_WEIGHT_SCALE),
            external_junctions,
            _average_signals(self.node_sums),
            _average_contact_signals(internal),
        ]
        return torch.cat(columns, 1)


class Agglomeration(NamedTuple):
    root: Tensor  # (nodes,) the node that each initial node ended in
    graph: DomainGraph  # after the last merge
    edge_scores: Tensor  # of that graph; none is positive


def agglomerate(graph: DomainGraph, score_edges: Callable[[DomainGraph], Tensor]) -> Agglomeration:
    """Merge nodes in rounds: each two that are mutual best neighbors, if their score is positive.

    `score_edges` returns a score for each edge of a graph.
    """
    nodes = torch.arange(len(graph.node_sums), device=graph.node_sums.device)
    root = nodes
    while True:
        low = graph.edges.low
        high = graph.edges.high
        scores = score_edges(graph).masked_fill(low == high, -torch.inf)
        rank = scores.argsort(stable=True).argsort()  # unlike the scores, without ties
        endpoints = torch.cat([low, high])
        best_rank = torch.zeros_like(nodes).scatter_reduce_(0, endpoints, rank.repeat(2), "amax")
        is_mutual = (rank == best_rank[low]) & (rank == best_rank[high])
        (merged_edges,) = (is_mutual & (scores > 0)).nonzero(as_tuple=True)
        if len(merged_edges) == 0:
            return Agglomeration(root, graph, scores)
        destination = nodes.scatter(0, high[merged_edges], low[merged_edges])
        root = destination[root]
        graph = graph.merge_nodes(destination)


def _compute_contact_rows(contacts: Graph, signals: Tensor) -> Tensor:
    """Return the columns `ContactColumn` for each contact."""
    weight = contacts.weight
    is_long_range = contacts.high - contacts.low > LONG_RANGE_SEPARATION
    totals = [weight, weight.where(is_long_range, 0), weight**2, torch.ones_like(weight)]
    weighted_signals = _to_fixed_point(signals * weight[:, None] / CONTACT_WEIGHT_SCALE)
    return torch.cat([torch.stack(totals, 1), weighted_signals], 1)


def _add_count_column(signals: Tensor) -> Tensor:
    """Return the columns `CountColumn` for each row of `signals`."""
    return pad(_to_fixed_point(signals), (1, 0), value=1)


def _to_fixed_point(signals: Tensor) -> Tensor:
    return (signals * SIGNAL_SCALE).round().long()


def _average_signals(sums: Tensor) -> Tensor:
    counts = sums[:, CountColumn.COUNT, None].clamp(min=1)
    return sums[:, CountColumn.SIGNALS] / SIGNAL_SCALE / counts


def _average_contact_signals(sums: Tensor) -> Tensor:
    counts = sums[:, ContactColumn.WEIGHT, None] / CONTACT_WEIGHT_SCALE + CONTACT_PSEUDOCOUNT
    return sums[:, ContactColumn.SIGNALS] / SIGNAL_SCALE / counts


def _sum_rows(rows: Tensor, group_index: Tensor, group_count: int) -> Tensor:
    return rows.new_zeros(group_count, rows.shape[1]).index_add_(0, group_index, rows)


def _compute_edge_keys(first_node: Tensor, second_node: Tensor) -> Tensor:
    return first_node.minimum(second_node) << NODE_INDEX_BITS | first_node.maximum(second_node)


def _coalesce_edges(
    first_node: Tensor, second_node: Tensor, contact_rows: Tensor, junction_rows: Tensor
) -> EdgeSums:
    """Sum the rows that are between the same two nodes."""
    keys, edge_index = _compute_edge_keys(first_node, second_node).unique(return_inverse=True)
    return EdgeSums(
        keys >> NODE_INDEX_BITS,
        keys & ((1 << NODE_INDEX_BITS) - 1),
        _sum_rows(contact_rows, edge_index, len(keys)),
        _sum_rows(junction_rows, edge_index, len(keys)),
    )


def _compute_log_contacts(contact_sum: Tensor) -> Tensor:
    return (contact_sum + CONTACT_PSEUDOCOUNT).log()
