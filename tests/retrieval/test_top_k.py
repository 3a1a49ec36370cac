import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.core.ragged import compute_list_indices, compute_offsets
from dctgpu.kernels.scan import Vectors, compute_distances, scan
from dctgpu.retrieval import top_k
from tests.helpers.backends import expect_backend
from tests.helpers.support import FAST_BACKENDS

QUERY_COUNT = 5


def create_random_vectors(rng, protein_count):
    """Few distinct values, so that many distances tie."""
    segment_counts = rng.integers(1, 4, protein_count)
    values = torch.tensor(rng.random((segment_counts.sum(), 32)) < 0.1, dtype=torch.int8)
    return top_k.GroupedVectors(
        Vectors(values, torch.tensor(rng.integers(0, 2, len(values))).int()),
        compute_offsets(segment_counts),
        torch.from_numpy(compute_list_indices(segment_counts)),
    )


def assert_top_k_is_exact(block_sizes, k, metric, seed):
    rng = np.random.default_rng(seed)
    queries = create_random_vectors(rng, QUERY_COUNT)
    blocks = [create_random_vectors(rng, size) for size in block_sizes]
    block_distances = []
    for block in blocks:
        distances = compute_distances(queries.vectors, block.vectors, metric).numpy()
        block_distances.append(np.minimum.reduceat(distances, block.offsets[:-1], axis=1))
    distances = np.minimum.reduceat(np.hstack(block_distances), queries.offsets[:-1])
    hits = top_k.find_top_k(queries, blocks, metric, k, torch.device("cpu"))
    expected_targets = distances.argsort(1, kind="stable")[:, :k]
    assert hits.target.view(QUERY_COUNT, -1).tolist() == expected_targets.tolist()
    assert hits.distance.view(QUERY_COUNT, -1).tolist() == np.sort(distances, 1)[:, :k].tolist()


@given(
    block_sizes=st.lists(st.integers(1, 90), min_size=1, max_size=4),
    k=st.sampled_from([1, 3, 50, 999]),
    metric=st.sampled_from(["l1", "dot"]),
    capacity=st.sampled_from([2, 100, 1 << 16]),
    seed=st.integers(0, 99),
)
def test_top_k_is_exact_and_the_lower_index_wins_a_tie(block_sizes, k, metric, capacity, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(top_k, "SCAN_CAPACITY", capacity)
        assert_top_k_is_exact(block_sizes, k, metric, seed)


@pytest.mark.parametrize("backend", ["reference", *FAST_BACKENDS])
@pytest.mark.parametrize("metric", ["l1", "dot"])
def test_every_backend_gives_the_same_hits(backend, metric):
    with expect_backend(backend, scan):
        assert_top_k_is_exact([70, 20], 7, metric, 0)
