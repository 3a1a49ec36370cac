"""Grouping indices by list, and enumerating pairs."""

from itertools import combinations, product

import numpy as np
import pytest

from dctgpu.core.ragged import compute_inverse_order, count_pairs, enumerate_pairs, group_indices


def test_inverse_order_undoes_grouping():
    indices = np.array([12, 0, 4, 12, 10, 3])
    starts = [0, 4, 5, 10]
    groups = group_indices(indices, starts)
    assert [group.list_index for group in groups] == [0, 1, 3]
    assert [group.positions.tolist() for group in groups] == [[1, 5], [2], [4, 0, 3]]
    grouped = np.concatenate([group.local_indices + starts[group.list_index] for group in groups])
    inverse_order = compute_inverse_order([group.positions for group in groups])
    assert grouped[inverse_order].tolist() == indices.tolist()


def test_no_indices_give_no_groups():
    assert group_indices(np.empty(0, np.int64), [0, 4]) == []
    assert len(compute_inverse_order([])) == 0


@pytest.mark.parametrize("batch_size", [None, 1, 12])
@pytest.mark.parametrize("query_count, target_count", [(0, None), (1, None), (6, None), (5, 3)])
def test_pairs_are_sorted_by_query_and_target(query_count, target_count, batch_size):
    if target_count is None:
        expected = list(combinations(range(query_count), 2))
    else:
        expected = list(product(range(query_count), range(target_count)))
    batches = list(enumerate_pairs(query_count, target_count, batch_size))
    assert [pair for batch in batches for pair in zip(*batch, strict=True)] == expected
    assert count_pairs(query_count, target_count) == len(expected)
    max_batch_size = len(expected) if batch_size is None else max(batch_size, query_count)
    assert all(0 < len(queries) <= max_batch_size for queries, _ in batches)
