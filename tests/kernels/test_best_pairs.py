import pytest
import torch

from dctgpu.kernels.best_pairs import best_pairs
from dctgpu.kernels.scan import DIM_MULTIPLE, Vectors
from dctgpu.kernels.selftest.search import check_best_pairs
from tests.helpers.backends import expect_backend
from tests.helpers.support import FAST_BACKENDS


@pytest.mark.parametrize("backend", FAST_BACKENDS)
def test_backend_matches_reference(backend):
    with expect_backend(backend, best_pairs):
        check_best_pairs(torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("backend", ["reference", *FAST_BACKENDS])
def test_last_pair_is_returned_on_a_tie(backend):
    values = torch.zeros(4, DIM_MULTIPLE, dtype=torch.int8)
    vectors = Vectors(values, torch.tensor([1, 1, 1, 5], dtype=torch.int32))
    with expect_backend(backend, best_pairs):
        results = best_pairs(vectors, vectors, torch.tensor([[0, 2, 0, 4]]), "l1")
    assert results.tolist() == [[1, 2, 2]]
