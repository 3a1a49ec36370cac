import math

import pytest
import torch

from dctgpu.heads.null_model import NullDistribution, compute_all_pair_scores, compute_evalues


def test_log_p_values_are_interpolated_extrapolated_and_capped():
    distribution = NullDistribution(torch.tensor([0.0, 1, 2]), torch.tensor([-1.0, -3, -4]))
    statistics = torch.tensor([-9, 0.5, 2, 5], dtype=torch.float64)
    assert distribution(statistics).tolist() == [0, -2, -4, -7]


def test_an_evalue_is_at_most_the_protein_count():
    log_p_values = torch.tensor([math.log(0.01), math.log(0.5)], dtype=torch.float64)
    assert compute_evalues(log_p_values + math.log(6), 100).tolist() == pytest.approx([6, 100])


def test_all_pair_scores_are_exact():
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randint(-127, 128, (2, 5, 512), generator=generator)
    score_bias = torch.randint(100_000, (2, 5), generator=generator)
    expected = vectors @ vectors.mT - score_bias[:, None] - score_bias[:, :, None]
    actual = compute_all_pair_scores(vectors.to(torch.int8), score_bias.int())
    assert torch.equal(actual.long(), expected)
