"""Checks the types of a public function's arguments, so that an error names the parameter."""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from dctgpu.core.errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")

MAX_FILE_NAME_LENGTH = 255

_TYPE_NAMES = {str: "a path", os.PathLike: "a path", Sequence: "a list of paths"}


def create_type_error(parameter: str, expected: str, value: object) -> UsageError:
    """Return the error for a `value` of `parameter` that is not what `expected` describes."""
    return UsageError(f"{parameter} must be {expected}, not {type(value).__name__}")


def validate_argument_types(function: Callable[P, R]) -> Callable[P, R]:
    """Check each argument that is annotated as a path, a number, a `Database` or a settings class.

    A parameter that also takes any iterable is checked by the code that reads it.
    """
    signature = inspect.signature(function)
    accepted_types = {
        name: types
        for name, parameter in signature.parameters.items()
        if _is_checked(types := _list_types(parameter.annotation)) or _is_number(types)
    }

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in (dict(zip(signature.parameters, args, strict=False)) | kwargs).items():
            if types := accepted_types.get(name):
                validate = _validate_number if _is_number(types) else _validate_argument
                validate(name, value, types)
        return function(*args, **kwargs)

    return call_function


def _list_types(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    return tuple(get_origin(member) or member for member in members)


def _is_checked(types: tuple[Any, ...]) -> bool:
    if os.PathLike in types:
        return Iterable not in types and all(map(inspect.isclass, types))
    return all(is_dataclass(member) or member is NoneType for member in types)


def _is_number(types: tuple[Any, ...]) -> bool:
    return set(types) - {NoneType} in ({int}, {float})


def _validate_number(parameter: str, value: Any, types: tuple[Any, ...]) -> None:
    """Accept numpy's scalars, and an integer for a float."""
    if value is None and NoneType in types:
        return
    if not isinstance(value, Integral if int in types else Real):
        raise create_type_error(parameter, "an integer" if int in types else "a number", value)


def _validate_argument(parameter: str, value: Any, types: tuple[Any, ...]) -> None:
    if not isinstance(value, types):
        names = [
            _TYPE_NAMES.get(member, f"a {member.__name__}")
            for member in types
            if member is not NoneType
        ]
        raise create_type_error(parameter, " or ".join(dict.fromkeys(names)), value)
    if isinstance(value, str) and len(value) > MAX_FILE_NAME_LENGTH and "/" not in value:
        raise UsageError(f"{parameter} must be a path, not a text such as {value[:30]!r}")
    if isinstance(value, Sequence) and not isinstance(value, str):
        for index, item in enumerate(value):
            if not isinstance(item, str | os.PathLike):
                raise create_type_error(f"{parameter}[{index}]", "a path", item)
