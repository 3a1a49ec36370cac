import pytest
import torch

from dctgpu.kernels.cut_scores import cut_scores
from dctgpu.kernels.selftest.search import TEST_CUT_PARAMETERS, check_cut_scores
from dctgpu.segmentation.reccut import RECCUT_PARAMETERS
from tests.helpers.backends import expect_backend
from tests.helpers.support import FAST_BACKENDS


@pytest.mark.parametrize("backend", FAST_BACKENDS)
@pytest.mark.parametrize(
    ("parameters", "seed"),
    [(RECCUT_PARAMETERS, 1), (TEST_CUT_PARAMETERS, 0)],
    ids=["reccut_parameters", "other_parameters"],
)
def test_backend_matches_reference(backend, parameters, seed):
    with expect_backend(backend, cut_scores):
        check_cut_scores(torch.device("cpu"), torch.float32, parameters, seed)
