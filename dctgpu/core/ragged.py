"""Index arithmetic for ragged arrays: lists of lists, stored as flat values and offsets."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


def compute_offsets(sizes: ArrayLike) -> Ints:
    """Return where each list starts, followed by the total size: [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def compute_list_indices(sizes: Ints) -> Ints:
    """Return the list that each element belongs to: [2, 3] gives [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(sizes)), sizes)


def expand_ragged(sizes: Ints) -> tuple[Ints, Ints]:
    """Return, for each element, the index of its list and its position in that list."""
    list_index = compute_list_indices(sizes)
    return list_index, np.arange(len(list_index)) - compute_offsets(sizes)[list_index]


def gather_ragged(offsets: Ints, list_indices: Ints) -> tuple[Ints, Ints]:
    """Return the element indices of the lists `list_indices`, and the offsets of that selection."""
    starts = offsets[list_indices]
    sizes = offsets[list_indices + 1] - starts
    selected_list, position = expand_ragged(sizes)
    return starts[selected_list] + position, compute_offsets(sizes)


class IndexGroup(NamedTuple):
    """The entries of an index array that fall into one list of a ragged array."""

    list_index: int
    positions: Ints  # in the index array, by ascending index; ties keep their order
    local_indices: Ints  # the indices at `positions`, relative to the start of the list


def group_indices(indices: Ints, starts: Ints | Sequence[int]) -> list[IndexGroup]:
    """Group element `indices` by the list (block, chunk) that holds them; omit empty groups.

    `starts` is the first element of each list, ascending from 0. The last list has no upper bound.
    `compute_inverse_order` undoes the grouping.
    """
    order = np.argsort(indices, kind="stable")
    sorted_indices = indices[order]
    bounds = np.append(np.searchsorted(sorted_indices, starts), len(order))
    groups = []
    for list_index in np.flatnonzero(np.diff(bounds)).tolist():
        rows = slice(bounds[list_index], bounds[list_index + 1])
        local_indices = sorted_indices[rows] - starts[list_index]
        groups.append(IndexGroup(list_index, order[rows], local_indices))
    return groups


def compute_inverse_order(position_batches: Sequence[Ints]) -> Ints:
    """Return the indices that put the concatenated results of batches back into input order.

    `position_batches` holds the input positions of each batch. Each position occurs exactly once.
    """
    positions = np.concatenate([np.empty(0, np.int64), *position_batches])
    inverse_order = np.empty_like(positions)
    inverse_order[positions] = np.arange(len(positions))
    return inverse_order


def count_pairs(query_count: int, target_count: int | None = None) -> int:
    """Return the number of pairs that `enumerate_pairs` yields."""
    if target_count is None:
        return query_count * (query_count - 1) // 2
    return query_count * target_count


def enumerate_pairs(
    query_count: int, target_count: int | None = None, batch_size: int | None = None
) -> Iterator[tuple[Ints, Ints]]:
    """Yield all pairs as batches of (query indices, target indices), sorted by query, then target.

    Without `target_count`, the queries are paired with each other, once: query < target.
    A batch holds whole queries, and at most `batch_size` pairs unless one query has more.
    Without `batch_size` there is one batch. Without pairs there is none.
    """
    if count_pairs(query_count, target_count) == 0:
        return
    target_stop = query_count if target_count is None else target_count
    query_stop = query_count - 1 if target_count is None else query_count
    queries_per_batch = query_stop if batch_size is None else max(batch_size // target_stop, 1)
    for start in range(0, query_stop, queries_per_batch):
        queries = np.arange(start, min(start + queries_per_batch, query_stop))
        first_targets = queries + 1 if target_count is None else np.zeros_like(queries)
        pair_counts = target_stop - first_targets
        offsets = compute_offsets(pair_counts)
        targets = np.arange(offsets[-1])
        targets += np.repeat(first_targets - offsets[:-1], pair_counts)
        yield np.repeat(queries, pair_counts), targets


def flatten_strings(strings: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.uint8], Ints]:
    """Return the bytes of string or binary values, end to end and read-only, and their offsets.

    A null value is empty.
    """
    values = strings.cast(pa.large_binary()).fill_null(b"")
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if len(values) == 0:
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, byte_buffer = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[values.offset :][: len(values) + 1]
    return np.frombuffer(byte_buffer, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def create_binary_array(values: NDArray[np.uint8], offsets: Ints) -> pa.Array:
    """The inverse of `flatten_strings`, for less than 2 GiB of contiguous `values`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def find_sorted(sorted_values: np.ndarray, values: np.ndarray) -> Ints:
    """Return the index of each of `values` in the non-empty `sorted_values`, or -1."""
    indices = np.searchsorted(sorted_values, values).clip(max=len(sorted_values) - 1)
    return np.where(sorted_values[indices] == values, indices, -1)
