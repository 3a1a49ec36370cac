import pytest
import torch

from dctgpu.kernels.scan import DIM_MULTIPLE, Vectors, scan
from dctgpu.kernels.selftest.search import check_scan
from tests.helpers.backends import expect_backend
from tests.helpers.support import FAST_BACKENDS


@pytest.mark.parametrize("backend", FAST_BACKENDS)
@pytest.mark.parametrize(("query_count", "target_count"), [(1, 1), (3, 300), (70, 129)])
def test_backend_matches_reference(backend, query_count, target_count):
    with expect_backend(backend, scan):
        check_scan(torch.device("cpu"), torch.float32, query_count, target_count)


@pytest.mark.parametrize("backend", ["reference", *FAST_BACKENDS])
def test_overflow_is_reported_without_writing_past_the_buffer(backend):
    values = torch.zeros(20, DIM_MULTIPLE, dtype=torch.int8)
    vectors = Vectors(values, torch.zeros(20, dtype=torch.int32))
    thresholds = torch.ones(20, dtype=torch.int32)
    capacity = 10
    sentinel = -7
    buffer = torch.full((3 * capacity, 3), sentinel, dtype=torch.int32)
    with expect_backend(backend, scan):
        hit_count = scan(vectors, vectors, thresholds, "l1", buffer[:capacity])
    assert hit_count > capacity
    assert (buffer[capacity:] == sentinel).all()
