"""Iterators that read ahead of their consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def pair_results(
    transform: Callable[[Iterable[T]], Iterable[R]], items: Iterable[T]
) -> Iterator[tuple[T, R]]:
    """Yield each item with its result. `transform` yields one for each item, and may read ahead.

    Unlike `itertools.tee`, this keeps no item after its result has been yielded.
    """
    pending: deque[T] = deque()

    def record_items() -> Iterator[T]:
        for item in items:
            pending.append(item)
            yield item

    for result in transform(record_items()):
        yield pending.popleft(), result


def map_prefetched(function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """Like `map`, while threads compute up to `depth` later results."""
    if depth == 0 or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(depth) as pool:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > depth:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
