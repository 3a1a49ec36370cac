"""Opens text as users have it: compressed or not, from a file or standard input."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from dctgpu.core.errors import InputError, UsageError

PathLike = str | os.PathLike[str]

_BUFFER_BYTES = 1 << 16
_DESCRIPTOR_PATH = re.compile(r"/(dev/stdin$|dev/fd/|proc/[^/]+/fd/)")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
# By name, because xopen picks among several libraries for each format.
_DECOMPRESSION_ERRORS = {zlib.error.__name__, lzma.LZMAError.__name__, "IsalError", "ZstdError"}


def list_paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    """Return one path, or several, as a non-empty list."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not listed:
        raise UsageError("no input file was given")
    return [os.fspath(path) for path in listed]


def is_regular_file(path: PathLike) -> bool:
    """False for standard input, a pipe or a descriptor, which can be read only once."""
    is_descriptor = path == "-" or _DESCRIPTOR_PATH.match(os.path.abspath(path))
    return not is_descriptor and os.path.isfile(path)


@contextmanager
def open_text(path: PathLike) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """Yield the text, and the raw file under it, whose position shows progress. `-` is stdin.

    Bytes that are not UTF-8 become lone surrogates, so that a reader can name their record.
    """
    from xopen import xopen

    try:
        # Not sys.stdin: Python aborts at exit if a blocked thread holds that object's lock.
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
            # Without a name, xopen detects compression by the content, not by the suffix.
            unnamed = io.BufferedReader(_UnnamedStream(raw), _BUFFER_BYTES)
            with xopen(unnamed, encoding="utf-8-sig", errors="surrogateescape", threads=0) as text:
                yield text, raw
    except EOFError:
        raise InputError(f"{path}: the archive is truncated") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:
        if type(error).__name__ not in _DECOMPRESSION_ERRORS:
            raise
        raise InputError(f"{path}: the archive is corrupt: {error}") from None


def validate_encoding(text: str, location: str) -> None:
    """Raise InputError if `text` from `open_text` was not UTF-8."""
    if "\0" in text:
        encoding = "UTF-16 or binary, such as an Excel workbook"
    elif _UNDECODED_BYTE.search(text):
        encoding = "in another encoding, such as Latin-1 or Windows-1252"
    else:
        return
    raise InputError(f"{location}: the file is {encoding}; save it as UTF-8 text")


def escape_undecoded_bytes(text: str) -> str:
    r"""Write each byte that was not UTF-8 as `\xNN`, which loses nothing and can be stored."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


class _UnnamedStream(io.RawIOBase):
    """Reads from `source`, but has no `name` attribute."""

    def __init__(self, source: IO[bytes]) -> None:
        self.readinto = source.readinto  # type: ignore[attr-defined,method-assign]

    def readable(self) -> bool:
        return True
