import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from dctgpu.kernels.forward_backward import forward_backward
from dctgpu.kernels.mea_align import ResidueScores, ScoringScheme, compute_posteriors
from dctgpu.kernels.selftest.alignment import create_random_scores
from tests.helpers.alignment_paths import compute_path_weight, list_paths
from tests.helpers.backends import expect_backend


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("lengths", [(1, 1), (2, 5), (4, 4), (5, 3)])
def test_posteriors_and_partition_match_brute_force(backend, lengths):
    scores = create_random_scores([lengths], seed=sum(lengths))
    partition = 0.0
    cell_weights = torch.zeros(lengths)
    for query_positions, target_positions in list_paths(*lengths):
        weight = compute_path_weight(scores, query_positions, target_positions)
        partition += weight
        cell_weights[query_positions, target_positions] += weight

    with expect_backend(backend, forward_backward):
        posteriors, log_partition = compute_posteriors(scores)

    assert_close(log_partition, torch.tensor([math.log2(partition)]))
    assert_close(posteriors[0], cell_weights / partition, atol=1e-5, rtol=1e-4)


@given(
    query_length=st.integers(1, 150),
    target_length=st.integers(1, 150),
    match_score=st.integers(0, 20),
    extend_penalty=st.integers(0, 4),
    backward=st.booleans(),
)
def test_cpu_backend_keeps_its_precision_over_thousands_of_bits(
    query_length, target_length, match_score, extend_penalty, backward
):
    """A weak diagonal starts at the beginning of the query, and a strong one at that of the target."""
    generator = torch.Generator().manual_seed(query_length * target_length)

    def create_residue_scores(length):
        extra_features = torch.randn(1, length, 2, generator=generator)
        return ResidueScores(extra_features, gaps=-torch.rand(1, length, 3, generator=generator))

    query = create_residue_scores(query_length)
    target = create_residue_scores(target_length)
    query.gaps[..., 2] -= extend_penalty
    scores = ScoringScheme(torch.tensor(1.0), query, target).compute_scores(
        feature_products=torch.zeros(1, query_length, target_length),
        lengths=torch.tensor([[query_length, target_length]], dtype=torch.int32),
    )
    scores.match[0].diagonal(target_length // 2).fill_(match_score / 2)
    scores.match[0].diagonal(-(query_length // 3)).fill_(match_score)
    float64_scores = replace(
        scores,
        match=scores.match.double(),
        query_gaps=scores.query_gaps.double(),
        target_gaps=scores.target_gaps.double(),
    )

    with expect_backend("reference", forward_backward):
        expected = forward_backward(float64_scores, backward)
    with expect_backend("cpu", forward_backward):
        actual = forward_backward(scores, backward)

    assert_close(actual, expected, atol=1e-3, rtol=1e-6, check_dtype=False)
