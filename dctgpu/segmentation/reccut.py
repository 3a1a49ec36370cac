"""RecCut (Iovino, Tang and Ye, Genome Research 2024): recursive bisection of the contact graph.

Each iteration handles one level of the recursion for all proteins of a batch. The graph's nodes are
a permutation of the residues in which every subgraph is a range. A double cut rotates its subgraph
so that the tail comes first. Both children are then ranges too, and node order is depth-first order.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.core.config import Method
from dctgpu.kernels.cut_scores import CutParameters, Subgraphs, cut_scores
from dctgpu.segmentation.contacts import Graph

# The values of DCTdomain. The score thresholds are options, in `Method`.
RECCUT_PARAMETERS = CutParameters(single_margin=2, double_margin=10, double_span=21, max_score=2.0)
MIN_RAW_DOMAIN_LENGTH = 22


@dataclass(frozen=True)
class RawDomains:
    """The RecCut domains of a batch. They partition each protein."""

    residue: Tensor  # (residues,) the residue indices of each domain in turn
    offsets: Tensor  # (domains + 1,) into `residue`


@dataclass(frozen=True)
class _Cuts:
    """The best cut of each node's subgraph. All shapes are (nodes,)."""

    is_accepted: Tensor
    rotation: Tensor  # nodes that move from the subgraph's start to its end; 0 unless accepted
    first_child_size: Tensor


def reccut(graph: Graph, offsets: Tensor, protein_index: Tensor, method: Method) -> RawDomains:
    """Cut each protein of a batch into domains.

    Args:
        graph: contacts and backbone edges.
        offsets: (proteins + 1,) each protein's first residue.
        protein_index: (residues,) each residue's protein.
        method: gives the highest accepted scores, `single_cut` and `double_cut`.
    """
    node = torch.arange(len(protein_index), device=protein_index.device)
    # For each node: its residue, its subgraph's range, and whether that subgraph may still be cut.
    residue = node
    start = offsets[protein_index]
    stop = offsets[protein_index + 1]
    is_active = stop - start >= 2 * MIN_RAW_DOMAIN_LENGTH
    while True:
        # The only device sync of an iteration.
        (active_edges,) = (is_active[graph.low] & (graph.weight > 0)).nonzero(as_tuple=True)
        if len(active_edges) == 0:
            break
        graph = Graph(graph.low[active_edges], graph.high[active_edges], graph.weight[active_edges])
        subgraphs = Subgraphs.from_edges(
            start, stop.where(is_active, start), graph.low, graph.high, graph.weight
        )
        cuts = _choose_cuts(subgraphs, node, start, stop, method)

        new_node = start + (node - start - cuts.rotation) % (stop - start)
        residue = torch.empty_like(residue).scatter_(0, new_node, residue)
        boundary = start + cuts.first_child_size
        is_second_child = node >= boundary
        start = torch.where(cuts.is_accepted & is_second_child, boundary, start)
        stop = torch.where(cuts.is_accepted & ~is_second_child, boundary, stop)
        is_active = cuts.is_accepted & (stop - start >= 2 * MIN_RAW_DOMAIN_LENGTH)
        graph = _relabel_edges(graph, new_node, start)
    (domain_starts,) = (node == start).nonzero(as_tuple=True)
    return RawDomains(residue, torch.cat([domain_starts, offsets[-1:]]))


def _choose_cuts(
    subgraphs: Subgraphs, node: Tensor, start: Tensor, stop: Tensor, method: Method
) -> _Cuts:
    """Choose the best single or the best double cut, whichever is further below its threshold."""
    scores = cut_scores(subgraphs, RECCUT_PARAMETERS)
    single_cut = _argmin_within_subgraphs(scores.single, node, start)
    first_cut = _argmin_within_subgraphs(scores.double, node, start)
    second_cut = scores.second_cut[first_cut]
    single_excess = scores.single[single_cut] - method.single_cut
    double_excess = scores.double[first_cut] - method.double_cut
    is_single = single_excess <= double_excess

    size = stop - start
    first_child_size = torch.where(is_single, single_cut - start, size - (second_cut - first_cut))
    is_accepted = single_excess.minimum(double_excess) <= 0
    # As in DCTdomain, the sizes are tested on the best cut only, and do not filter the candidates.
    is_accepted &= first_child_size >= MIN_RAW_DOMAIN_LENGTH
    is_accepted &= size - first_child_size >= MIN_RAW_DOMAIN_LENGTH
    rotation = torch.where(is_accepted & ~is_single, second_cut - start, 0)
    return _Cuts(is_accepted, rotation, first_child_size)


def _argmin_within_subgraphs(scores: Tensor, node: Tensor, start: Tensor) -> Tensor:
    """Return, for each node, the first node of its subgraph that has the minimum score."""
    min_scores = scores.scatter_reduce(0, start, scores, "amin")[start]
    candidates = node.where(scores == min_scores, len(node))
    return candidates.scatter_reduce(0, start, candidates, "amin")[start]


def _relabel_edges(graph: Graph, new_node: Tensor, start: Tensor) -> Graph:
    """Apply the permutation `new_node`, and set the weight of edges between subgraphs to 0."""
    source = new_node[graph.low]
    target = new_node[graph.high]
    is_cut = start[source] != start[target]
    return Graph(
        source.minimum(target), source.maximum(target), graph.weight.masked_fill(is_cut, 0)
    )
