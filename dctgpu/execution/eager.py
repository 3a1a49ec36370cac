"""Derives the function that returns one table from the function that streams it."""

import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec

import pyarrow as pa

P = ParamSpec("P")

_STREAM_PREFIX = "stream_"


def make_eager(stream: Callable[P, Iterable[pa.Table]]) -> Callable[P, pa.Table]:
    """Return the function `NAME` for `stream_NAME`. It concatenates the tables."""

    def concatenate_tables(*args: P.args, **kwargs: P.kwargs) -> pa.Table:
        return pa.concat_tables(stream(*args, **kwargs))

    # Not functools.wraps, which would report the stream's name and return type.
    signature = inspect.signature(stream).replace(return_annotation=pa.Table)
    concatenate_tables.__signature__ = signature  # type: ignore[attr-defined]
    concatenate_tables.__annotations__ = {**stream.__annotations__, "return": pa.Table}
    concatenate_tables.__name__ = stream.__name__.removeprefix(_STREAM_PREFIX)
    concatenate_tables.__qualname__ = concatenate_tables.__name__
    concatenate_tables.__module__ = stream.__module__
    concatenate_tables.__doc__ = stream.__doc__
    return concatenate_tables
