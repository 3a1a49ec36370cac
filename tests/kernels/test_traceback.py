import pytest

from dctgpu.kernels.selftest.alignment import create_random_scores
from dctgpu.kernels.traceback import UNALIGNED, traceback
from tests.helpers.alignment_paths import list_paths
from tests.helpers.backends import expect_backend


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("lengths", [(1, 1), (2, 5), (4, 4), (5, 3)])
def test_total_gain_matches_brute_force(backend, lengths):
    scores = create_random_scores([lengths], seed=sum(lengths))
    gain = scores.match + 2
    path_gains = [float(gain[0, rows, columns].sum()) for rows, columns in list_paths(*lengths)]

    with expect_backend(backend, traceback):
        target_index = traceback(gain, scores.lengths)[0]

    is_aligned = target_index != UNALIGNED
    total_gain = float(gain[0, is_aligned, target_index[is_aligned]].sum())
    assert total_gain == pytest.approx(max(0, *path_gains))
