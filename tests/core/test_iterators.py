import pytest

from dctgpu.core.iterators import map_prefetched


@pytest.mark.parametrize("depth", [0, 2])
def test_prefetching_keeps_the_order_and_reads_a_bounded_distance_ahead(depth):
    items = iter(range(9))
    results = map_prefetched(str, items, depth)
    assert next(results) == "0"
    assert next(items) == depth + 1
    assert list(results) == [str(item) for item in range(1, 9) if item != depth + 1]
