import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from dctgpu.alignment.layout import LOCAL_SELF_SCORE_COLUMN, MATCH_FEATURE_COLUMNS, PROFILE_DIM
from dctgpu.alignment.low_complexity import compute_low_complexity_bias
from dctgpu.alignment.parameters import LOW_COMPLEXITY
from dctgpu.core.ragged import compute_offsets

LOGIT_SCALE = 4.5


def compute_match_scores(profile):
    """Return the local model's scores of one sequence against itself."""
    features = profile[:, MATCH_FEATURE_COLUMNS]
    self_scores = profile[:, LOCAL_SELF_SCORE_COLUMN]
    return (LOGIT_SCALE * features @ features.T + self_scores[:, None] + self_scores).numpy()


def list_window(center, radius, length):
    return range(max(center - radius, 0), min(center + radius + 1, length))


def compute_expected_bias(scores, center):
    length = len(scores)
    window = list_window(center, LOW_COMPLEXITY.window_radius, length)
    repeat_scores = [scores[i, j] for i in window for j in window if i != j]
    repeat_bias = np.mean(repeat_scores) if repeat_scores else 0

    radius = LOW_COMPLEXITY.coil_window_radius
    window = list_window(center, radius, length)
    coil_scores = [scores[i, j] for i in window for j in (i - 7, i + 7) if 0 <= j < length]
    coil_bias = sum(coil_scores) / 2 / (2 * radius + 1)
    return max(repeat_bias, LOW_COMPLEXITY.coil_weight * coil_bias, 0)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(0, 99))
def test_the_bias_is_the_mean_score_of_the_pairs_around_a_residue(lengths, seed):
    profile = torch.rand(sum(lengths), PROFILE_DIM, generator=torch.Generator().manual_seed(seed))
    profile[:, MATCH_FEATURE_COLUMNS] = normalize(profile[:, MATCH_FEATURE_COLUMNS])
    profile[:, LOCAL_SELF_SCORE_COLUMN] -= 2.2  # centers the scores on zero
    expected = [
        compute_expected_bias(scores, center)
        for scores in map(compute_match_scores, profile.split(lengths))
        for center in range(len(scores))
    ]
    offsets = torch.from_numpy(compute_offsets(lengths))
    actual = compute_low_complexity_bias(profile, offsets, torch.tensor(LOGIT_SCALE))
    assert actual.tolist() == pytest.approx(expected, abs=1e-4)
