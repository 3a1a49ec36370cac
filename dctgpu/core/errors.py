"""Errors that a user can correct. Each message is one line that names the cause."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DctgpuError(Exception):
    """The base class of all expected errors."""


class UsageError(DctgpuError, ValueError):
    """An option or argument has an invalid value."""


class InputError(DctgpuError):
    """An input file is missing, or not in the expected format."""


class ModelError(DctgpuError):
    """The language model cannot be loaded, or gave a result that is not finite."""


class DatabaseError(DctgpuError):
    """A database is missing, corrupt, locked, unfinished or built with other settings."""


@contextmanager
def name_storage_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add `path` to an out-of-space error, since that of a failed `write` names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE_ERRORS and error.filename is None:
            error.filename = os.fspath(path)
        raise
