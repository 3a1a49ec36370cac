import numpy as np
import pytest
import torch

from dctgpu.clustering import neighbors
from dctgpu.clustering.neighbors import MAX_DISTANCE, NEIGHBOR_COUNT, NeighborIndex
from dctgpu.kernels.scan import Vectors, compute_distances
from tests.helpers.family_databases import create_families, quantize

VECTOR_COUNT = 360


@pytest.fixture(scope="module")
def vectors():
    """Each vector occurs three times, so most distances are tied."""
    proteins = create_families(15, 8, cosine=0.8)
    values = quantize(np.array([domain.vector for (domain,) in proteins.values()] * 3))
    order = np.random.default_rng(0).permutation(VECTOR_COUNT)
    return Vectors(torch.from_numpy(values[order]), torch.zeros(VECTOR_COUNT, dtype=torch.int32))


def list_exact_neighbors(vectors):
    distances, targets = compute_distances(vectors, vectors, "dot").sort(stable=True)
    return [
        (query, target)
        for query in range(len(vectors))
        for rank, target in enumerate(targets[query, : NEIGHBOR_COUNT + 1].tolist())
        if target != query and distances[query, rank] < MAX_DISTANCE
    ]


@pytest.mark.parametrize("uses_lists", [False, True])
def test_neighbors_are_the_nearest_and_ties_go_to_the_lower_index(vectors, uses_lists, monkeypatch):
    if uses_lists:
        monkeypatch.setattr(neighbors, "MAX_EXACT_TARGETS", 0)
        monkeypatch.setattr(neighbors, "MAX_EXACT_QUERIES", 0)
        monkeypatch.setattr(neighbors, "LIST_SIZE", 30)
        monkeypatch.setattr(neighbors, "SCAN_CAPACITY", 1000)
        monkeypatch.setattr(neighbors, "QUERY_BATCH_SIZE", 200)
    index = NeighborIndex(vectors, VECTOR_COUNT, torch.device("cpu"))
    hits = index.find_neighbors(torch.arange(VECTOR_COUNT))
    actual = list(zip(hits.query.tolist(), hits.target.tolist(), strict=True))
    assert actual == list_exact_neighbors(vectors)
