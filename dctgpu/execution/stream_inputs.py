"""Associates a stream of tables with the files that it reads, so that `save` never replaces one."""

import inspect
import os
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from dctgpu.execution.inputs import is_path_list
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.directories import expand_directories
from dctgpu.formats.text import PathLike

P = ParamSpec("P")
R = TypeVar("R")

_inputs_by_stream_id: dict[int, list[PathLike]] = {}  # a generator takes no attributes


def declare_inputs(*parameter_names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a `stream_` function whose parameters of these names may be input paths.

    It includes `validate_argument_types`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        checked_function = validate_argument_types(function)

        @wraps(function)
        def create_stream(*args: P.args, **kwargs: P.kwargs) -> R:
            stream = checked_function(*args, **kwargs)
            arguments = inspect.signature(function).bind(*args, **kwargs).arguments
            _inputs_by_stream_id[id(stream)] = list_input_files(
                *map(arguments.get, parameter_names)
            )
            weakref.finalize(stream, _inputs_by_stream_id.pop, id(stream), None)
            return stream

        return create_stream

    return decorate


def get_declared_inputs(stream: object) -> list[PathLike]:
    """Return the input paths of a stream from a `declare_inputs` function; else an empty list."""
    return _inputs_by_stream_id.get(id(stream), [])


def list_input_files(*arguments: Any) -> list[PathLike]:
    """Return the files that the arguments name, directly or by their directories."""
    paths: list[PathLike] = []
    for argument in arguments:
        if isinstance(argument, str | os.PathLike):
            paths.append(argument)
        elif isinstance(argument, list | tuple) and is_path_list(argument):
            paths += argument
    return [*expand_directories(paths)]
