"""The re-rank stage: a hit gains by its best path from the query through the query's other hits.

A path scores as its weakest edge (a max-min or bottleneck path), as in intermediate sequence search.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding

from dctgpu.core.config import COSINE_SCALE, MAX_LENGTH
from dctgpu.heads.null_model import compute_all_pair_scores
from dctgpu.heads.structure import STRUCTURE_DIM
from dctgpu.kernels.scan import Vectors
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.selection import sort_by_query_and_score
from dctgpu.retrieval.vector_space import STRUCTURE

MAX_GATHERED_HITS = 1 << 18  # hits whose target vectors are in memory together
EDGE_BATCH_SIZE = {"cpu": 1 << 11, "cuda": 1 << 16}  # hits whose edges are computed together
MAX_SEGMENTS = MAX_LENGTH  # exceeds any segment's index within its protein


@dataclass(frozen=True, kw_only=True)
class TransitiveReranker:
    """The parameters of the re-ranked score.

    edge(a, b) = min(edge_slope * (structure score of the two targets - edge_penalty), max_edge_score)
    score = direct + path_weight * (bottleneck score of the best path - direct)
    """

    edge_slope: int
    edge_penalty: float
    # Without this limit, the whole fold of one domain would outrank the ortholog of another.
    max_edge_score: float
    # Below 1, so that the direct score orders hits whose paths share a bottleneck.
    path_weight: float = 0.9
    max_intermediate_hits: int = 3  # in a path
    max_hits_per_query: int = 200  # the rest keep their scores

    def rerank(self, hits: Hits, vectors: HitVectors) -> Hits:
        """Return `hits` with a new `score`, sorted by query and then best first."""
        score = hits.score.clone()
        order = sort_by_query_and_score(hits.target.argsort(stable=True), hits.query, score)
        hit_counts = hits.query.bincount()
        starts = hit_counts.cumsum(0) - hit_counts
        hit_counts = hit_counts.clamp(max=self.max_hits_per_query)
        # No path can raise a hit of a query whose lowest score is at the limit of the edges.
        lowest_scores = score[order[starts + hit_counts - 1]]
        hit_counts = hit_counts.where(lowest_scores < self.max_edge_score, 0)
        pending = hit_counts.argsort(descending=True, stable=True)[: int((hit_counts > 1).sum())]
        while len(pending):
            width = int(hit_counts[pending[0]])
            batch, pending = pending.tensor_split([MAX_GATHERED_HITS // width])
            # A query with fewer hits repeats its last one, which changes no path.
            ranks = torch.arange(width, device=score.device).minimum(hit_counts[batch, None] - 1)
            rows = order[starts[batch, None] + ranks]
            score[rows] += self._compute_gains(hits, rows, vectors)
        return replace(hits, score=score).take(sort_by_query_and_score(order, hits.query, score))

    def compute_edge_scores(self, values: Tensor, biases: Tensor) -> Tensor:
        """Return the edges among each query's hits, (queries, hits, hits), times COSINE_SCALE.

        `values`, (queries, hits, dim), and `biases`, (queries, hits), are the targets' vectors.
        """
        penalties = biases + round(self.edge_penalty * COSINE_SCALE / 2)
        edge_scores = compute_all_pair_scores(values, penalties).mul_(self.edge_slope)
        return edge_scores.clamp_(max=round(self.max_edge_score * COSINE_SCALE))

    def _compute_gains(self, hits: Hits, rows: Tensor, vectors: HitVectors) -> Tensor:
        """Return what the hits `rows`, (queries, hits), add to their scores."""
        targets, vector_index = _gather_segments(
            vectors, hits.target[rows], hits.target_segment[rows]
        )
        direct_scores = (hits.score[rows] * COSINE_SCALE).round().float()
        batch_size = EDGE_BATCH_SIZE[rows.device.type] // rows.shape[1]
        path_scores = []
        for index, scores in zip(
            vector_index.split(batch_size), direct_scores.split(batch_size), strict=True
        ):
            edges = self.compute_edge_scores(embedding(index, targets.values), targets.bias[index])
            path_scores.append(compute_bottleneck_scores(edges, scores, self.max_intermediate_hits))
        gains = torch.cat(path_scores) - direct_scores
        return gains.double() * (self.path_weight / COSINE_SCALE)


STRUCTURE_RERANKER = TransitiveReranker(edge_slope=1, edge_penalty=0.05, max_edge_score=0.65)
# Aligned scores have a scale of their own.
ALIGNED_RERANKER = TransitiveReranker(edge_slope=3, edge_penalty=0.2, max_edge_score=1.8)


def compute_bottleneck_scores(edge_scores: Tensor, direct_scores: Tensor, max_hops: int) -> Tensor:
    """Return each hit's max-min path score from the query, shape (query_count, hit_count)."""
    path_scores = direct_scores
    for _ in range(max_hops):
        extended = torch.minimum(edge_scores, path_scores[:, :, None]).amax(dim=1)
        path_scores = torch.maximum(path_scores, extended)
    return path_scores


def _gather_segments(
    vectors: HitVectors, target: Tensor, segment: Tensor
) -> tuple[Vectors, Tensor]:
    """Return the structure vectors of the distinct segments, and each hit's index among them."""
    keys, inverse_index = (target * MAX_SEGMENTS + segment).unique(return_inverse=True)
    values = keys.new_empty(len(keys), STRUCTURE_DIM, dtype=torch.int8)
    biases = keys.new_empty(len(keys), dtype=torch.int32)

    def copy_batch(rows: Tensor, targets: DeviceProteins, target_index: Tensor) -> None:
        segment_rows = targets.offsets[target_index] + keys[rows] % MAX_SEGMENTS
        batch = STRUCTURE.get_vectors(targets)
        values.index_copy_(0, rows, batch.values.index_select(0, segment_rows))
        biases.index_copy_(0, rows, batch.bias.index_select(0, segment_rows))

    vectors.visit_targets(keys // MAX_SEGMENTS, STRUCTURE.array_names, copy_batch)
    return Vectors(values, biases), inverse_index
