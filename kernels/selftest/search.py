"""Self-tests of the RecCut and vector search kernels. These ignore `dtype`, and must be exact."""

import torch
from torch import Tensor

from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.cut_scores import CutParameters, Subgraphs, cut_scores
from dctgpu.kernels.scan import Metric, Vectors, compute_distances, scan
from dctgpu.kernels.selftest.comparison import compare_with_reference

METRICS: tuple[Metric, ...] = ("l1", "dot")
VECTOR_DIMS = {"l1": 480, "dot": 512}  # of a fingerprint and of a structure vector
MIN_VECTOR_VALUES = {"l1": 0, "dot": -127}
MAX_BIAS = 999

# Not RecCut's values, so that a backend that ignores a parameter fails.
TEST_CUT_PARAMETERS = CutParameters(single_margin=5, double_margin=3, double_span=8, max_score=0.75)
SKIPPED_SUBGRAPH_SIZE = 70
SUBGRAPH_SIZES = (45, 5, 301, SKIPPED_SUBGRAPH_SIZE, 64)
EDGES_PER_NODE = 5
MAX_EDGE_WEIGHT = 100


def check_cut_scores(
    device: torch.device,
    dtype: torch.dtype,
    parameters: CutParameters = TEST_CUT_PARAMETERS,
    seed: int = 0,
) -> None:
    """Check `cut_scores` on a random graph."""

    def compute_scores(subgraphs: Subgraphs) -> dict[str, Tensor]:
        scores = cut_scores(subgraphs, parameters)
        return {"single": scores.single, "double": scores.double, "second_cut": scores.second_cut}

    compare_with_reference(compute_scores, [_create_random_subgraphs(seed)], device)


def check_scan(
    device: torch.device, dtype: torch.dtype, query_count: int = 37, target_count: int = 261
) -> None:
    """Check `scan` with both metrics, and thresholds that select about half of the pairs."""

    def compute_sorted_hits(
        queries: Vectors, targets: Vectors, thresholds: Tensor, metric: Metric
    ) -> Tensor:
        out = thresholds.new_empty(query_count * target_count, 3)
        hits = out[: scan(queries, targets, thresholds, metric, out)]
        return hits[(hits[:, 0] * target_count + hits[:, 1]).argsort()]

    for metric in METRICS:
        queries = _create_random_vectors(query_count, metric, seed=0)
        targets = _create_random_vectors(target_count, metric, seed=1)
        # Every second threshold equals a distance, which tests that the comparison is strict.
        thresholds = compute_distances(queries, targets, metric).median(1).values
        thresholds[1::2] += 1
        compare_with_reference(compute_sorted_hits, (queries, targets, thresholds, metric), device)


def check_best_pairs(device: torch.device, dtype: torch.dtype) -> None:
    """Check `best_pairs` with both metrics."""
    ranges = torch.tensor([[0, 1, 0, 1], [2, 9, 3, 11], [8, 9, 0, 11]])
    for metric in METRICS:
        queries = _create_random_vectors(9, metric, seed=0)
        targets = _create_random_vectors(11, metric, seed=1)
        compare_with_reference(best_pairs, (queries, targets, ranges, metric), device)


def _create_random_subgraphs(seed: int) -> Subgraphs:
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.tensor(SUBGRAPH_SIZES)
    size = sizes.repeat_interleave(sizes)
    stop = sizes.cumsum(0).repeat_interleave(sizes)
    start = stop - size
    is_active = size != SKIPPED_SUBGRAPH_SIZE

    low = torch.randint(len(start), (EDGES_PER_NODE * len(start),), generator=generator)
    # The cube makes short-range edges the most frequent, as they are in a contact map.
    high = low + (torch.rand(len(low), generator=generator) ** 3 * size[low]).long() + 1
    is_edge = (high < stop[low]) & is_active[low]
    low = low[is_edge]
    high = high[is_edge]
    weight = torch.randint(MAX_EDGE_WEIGHT + 1, low.shape, generator=generator)
    return Subgraphs.from_edges(start, stop.where(is_active, start), low, high, weight)


def _create_random_vectors(count: int, metric: Metric, seed: int) -> Vectors:
    generator = torch.Generator().manual_seed(seed)
    shape = (count, VECTOR_DIMS[metric])
    values = torch.randint(
        MIN_VECTOR_VALUES[metric], 128, shape, generator=generator, dtype=torch.int8
    )
    bias = torch.randint(-MAX_BIAS, MAX_BIAS, (count,), generator=generator, dtype=torch.int32)
    return Vectors(values, bias)
