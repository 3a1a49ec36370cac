"""RecCut's score for every single and double cut of every subgraph of a weighted graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.kernels.dispatch import kernel


@dataclass(frozen=True)
class CutParameters:
    """Which cuts are candidates, and the score of all others. All values are positive."""

    single_margin: int  # minimum node count on each side of a single cut
    double_margin: int  # minimum node count before the first cut, and after the second
    double_span: int  # minimum of second cut - first cut
    max_score: float


@dataclass(frozen=True)
class Subgraphs:
    """Each subgraph is a range of nodes, and no edge joins two of them. All tensors are int32."""

    start: Tensor  # (nodes,) the first node of this node's subgraph
    stop: Tensor  # (nodes,) one past its last node; equal to `start` to skip the subgraph
    low: Tensor  # (edges,) each edge's lower node
    high: Tensor  # (edges,) each edge's higher node; ascending
    weight: Tensor  # (edges,) at most 127
    edge_offsets: Tensor  # (nodes + 1,) the first edge with high >= node
    low_cumsum: Tensor  # (nodes + 1,) total weight of the edges with low < node
    high_cumsum: Tensor  # (nodes + 1,) total weight of the edges with high < node

    @staticmethod
    def from_edges(
        start: Tensor, stop: Tensor, low: Tensor, high: Tensor, weight: Tensor
    ) -> "Subgraphs":
        """Build from the fields of the same names, as int64, with the edges in any order."""

        def accumulate_weights(edge_nodes: Tensor) -> Tensor:
            node_weights = start.new_zeros(len(start) + 1).scatter_add_(0, edge_nodes + 1, weight)
            return node_weights.cumsum(0).int()

        sorted_high, order = high.int().sort()
        nodes = torch.arange(len(start) + 1, dtype=torch.int32, device=start.device)
        return Subgraphs(
            start=start.int(),
            stop=stop.int(),
            low=low[order].int(),
            high=sorted_high,
            weight=weight[order].int(),
            edge_offsets=torch.searchsorted(sorted_high, nodes, out_int32=True),
            low_cumsum=accumulate_weights(low),
            high_cumsum=accumulate_weights(high),
        )

    @property
    def node_count(self) -> int:
        return len(self.start)

    @property
    def device(self) -> torch.device:
        return self.start.device


@dataclass(frozen=True)
class CutScores:
    """A lower score is a better cut."""

    single: Tensor  # (nodes,) float32, the score of a single cut before this node
    double: Tensor  # (nodes,) float32, the minimum score of a double cut whose first cut is here
    second_cut: Tensor  # (nodes,) int32, the lowest second cut with that score; 0 if none


def allocate_cut_scores(subgraphs: Subgraphs, max_score: float) -> CutScores:
    """Return the scores of a graph that has no candidate cut, for a backend to update."""
    shape = (2, subgraphs.node_count)
    single, double = torch.full(shape, max_score, dtype=torch.float32, device=subgraphs.device)
    return CutScores(single, double, torch.zeros_like(subgraphs.start))


@kernel
def cut_scores(subgraphs: Subgraphs, parameters: CutParameters) -> CutScores:
    """Score the cuts of RecCut (Iovino, Tang and Ye, Genome Research 2024), as DCTdomain does.

    In a subgraph of n nodes, T(a, b) is the weight of the edges with both ends in [a, b), total is
    T(0, n), and degree is the weight of the edges at node 0. A single cut at c has

        left = T(0, c)
        right = T(c, n)
        score = (total - left - right) * total / left / (right + degree)

    and a double cut at i < j has

        inner = T(i, j + 1)
        cross = T(0, j + 1) - T(0, i) + T(i + 1, n) - T(j + 2, n) - 2 * inner
        outer = total - cross - inner
        score = cross * total / outer / inner

    `degree` and the offsets by one are the program's, and are not in the paper. A cut is no
    candidate unless its divisors are positive. Every backend evaluates the scores in float32, from
    left to right and with IEEE division, so the results are bitwise equal.
    """
    scores = allocate_cut_scores(subgraphs, parameters.max_score)
    for start, stop in torch.stack([subgraphs.start, subgraphs.stop], 1).unique(dim=0).tolist():
        if start == stop:
            continue
        range_weights = _compute_range_weights(subgraphs, start, stop)
        scores.single[start:stop] = _score_single_cuts(range_weights, parameters)
        min_scores, second_cut = _score_double_cuts(range_weights, parameters).min(1)
        scores.double[start:stop] = min_scores
        is_candidate = min_scores < parameters.max_score
        scores.second_cut[start:stop] = (second_cut + start).where(is_candidate, 0)
    return scores


def _compute_range_weights(subgraphs: Subgraphs, start: int, stop: int) -> Tensor:
    """Return T(a, b) for a <= n + 2 and b <= n, as a 2-D prefix sum."""
    size = stop - start
    edges = slice(int(subgraphs.edge_offsets[start]), int(subgraphs.edge_offsets[stop]))
    adjacency = torch.zeros(size + 3, size + 1, dtype=torch.int64, device=subgraphs.device)
    indices = (subgraphs.low[edges] - start, subgraphs.high[edges] - start + 1)
    adjacency.index_put_(indices, subgraphs.weight[edges].long(), accumulate=True)
    return adjacency.flip(0).cumsum(0).flip(0).cumsum(1)


def _score_single_cuts(range_weights: Tensor, parameters: CutParameters) -> Tensor:
    size = range_weights.shape[1] - 1
    cut = torch.arange(size, device=range_weights.device)
    total = range_weights[0, size]
    left = range_weights[0, cut]
    right = range_weights[cut, size]
    degree = total - range_weights[1, size]
    scores = (total - left - right).float() * total.float() / left / (right + degree)
    is_candidate = (cut >= parameters.single_margin) & (cut <= size - parameters.single_margin)
    is_candidate &= (left > 0) & (right + degree > 0)
    return scores.where(is_candidate, parameters.max_score).clamp_(max=parameters.max_score)


def _score_double_cuts(range_weights: Tensor, parameters: CutParameters) -> Tensor:
    """Return the scores by first cut i and second cut j, shape (n, n)."""
    size = range_weights.shape[1] - 1
    j = torch.arange(size, device=range_weights.device)
    i = j[:, None]
    total = range_weights[0, size]
    inner = range_weights[i, j + 1]
    first_term = range_weights[0, i] - range_weights[i + 1, size]
    second_term = range_weights[0, j + 1] - range_weights[j + 2, size]
    cross = second_term - first_term - 2 * inner
    outer = total - cross - inner
    scores = cross.float() * total.float() / outer / inner
    is_candidate = (i >= parameters.double_margin) & (j < size - parameters.double_margin)
    is_candidate &= (j >= i + parameters.double_span) & (inner > 0) & (outer > 0)
    return scores.where(is_candidate, parameters.max_score).clamp_(max=parameters.max_score)
