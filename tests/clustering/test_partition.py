import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.clustering.pair_scores import compute_vector_scores
from dctgpu.clustering.partition import MAX_SAMPLED_PAIRS, Partition
from dctgpu.core.config import COSINE_SCALE
from dctgpu.kernels.scan import Vectors, compute_distances
from tests.helpers.family_databases import quantize


@given(st.integers(1, 30), st.integers(1, 30))
def test_two_clusters_have_their_mean_score_and_a_sample_of_distinct_pairs(first_size, second_size):
    node_count = first_size + second_size
    rng = np.random.default_rng(0)
    values = quantize(rng.normal(size=(node_count, 512)) + 1)
    bias = rng.integers(COSINE_SCALE // 10, size=node_count, dtype=np.int32)
    vectors = Vectors(torch.from_numpy(values), torch.from_numpy(bias))
    partition = Partition(vectors)
    links = np.delete(np.arange(node_count - 1), first_size - 1)
    partition.merge_clusters(links, links + 1)
    assert partition.labels.tolist() == [0] * first_size + [first_size] * second_size

    clusters = np.array([[0], [first_size]])
    distances = compute_distances(vectors[:first_size], vectors[first_size:], "dot")
    (score,) = compute_vector_scores(partition.means, partition.means, *clusters)
    assert score == pytest.approx(-distances.double().mean().item() / COSINE_SCALE, abs=0.003)

    _, first, second = partition.sample_pairs(*clusters)
    assert first.max() < first_size <= second.min()
    assert len(set(zip(first, second, strict=True))) == len(first) <= MAX_SAMPLED_PAIRS
    assert len(set(first)) == min(first_size, len(first))
