import pytest
import torch

from dctgpu.kernels.forward_backward import AlignmentScores, forward_backward
from dctgpu.kernels.selftest.alignment import create_random_scores
from dctgpu.training.likelihood import compute_log_partition, compute_path_scores
from tests.helpers.alignment_paths import compute_path_weight, list_paths
from tests.helpers.backends import expect_backend


@pytest.mark.parametrize("lengths", [(1, 1), (2, 5), (4, 4), (5, 3)])
def test_path_scores_match_their_definition(lengths):
    scores = create_random_scores([lengths], seed=sum(lengths))
    for path in list_paths(*lengths):
        query_positions, target_positions = torch.tensor(path)
        pair_indices = torch.zeros_like(query_positions)
        path_score = compute_path_scores(scores, pair_indices, query_positions, target_positions)
        assert 2 ** float(path_score) == pytest.approx(compute_path_weight(scores, *path), rel=1e-5)


def test_log_partition_gradients_match_finite_differences():
    scores = create_random_scores([(4, 5), (3, 2)])
    inputs = [
        tensor.double().requires_grad_()
        for tensor in (scores.match, scores.query_gaps, scores.target_gaps)
    ]

    def compute_from_tensors(match, query_gaps, target_gaps):
        return compute_log_partition(
            AlignmentScores(match, query_gaps, target_gaps, scores.lengths)
        )

    with expect_backend("reference", forward_backward):
        assert torch.autograd.gradcheck(compute_from_tensors, inputs)
