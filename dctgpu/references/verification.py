"""Verifies that a local file is the publisher's, and is complete."""

import hashlib
import re
from functools import partial
from pathlib import Path

from dctgpu.core.errors import InputError
from dctgpu.formats.text import open_text
from dctgpu.references.catalog import SourceFile
from dctgpu.references.metalink import Checksum

_BLOCK_CHARACTERS = 1 << 20


def verify_file(source: SourceFile, checksum: Checksum | None, path: Path) -> None:
    """Raise `InputError` unless `path` has the format of `source`, and is complete.

    Without a `checksum` the whole file is decoded, which verifies the CRC of a compressed one.
    """
    with open_text(path) as (text, _):
        block = text.read(_BLOCK_CHARACTERS)
        _validate_signature(block, source, path)
        if checksum:
            _validate_checksum(path, checksum)
            return
        while next_block := text.read(_BLOCK_CHARACTERS):
            block = next_block
    if not block.endswith("\n"):
        raise InputError(f"{path}: is truncated, since its last line is incomplete")


def _validate_signature(text: str, source: SourceFile, path: Path) -> None:
    first_line = re.search(r"(?m)^[^#\s].*", text)
    if not first_line:
        raise InputError(f"{path}: has no records")
    if not re.match(source.signature, first_line[0]):
        raise InputError(
            f"{path}: does not have the format of {source.name}; it starts with {first_line[0][:40]!r}"
        )


def _validate_checksum(path: Path, checksum: Checksum) -> None:
    size = path.stat().st_size
    if size != checksum.size:
        raise InputError(
            f"{path}: has {size:,} bytes, but release {checksum.release} lists {checksum.size:,}"
        )
    with open(path, "rb") as file:
        md5 = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
    if md5 != checksum.md5:
        raise InputError(
            f"{path}: has the MD5 {md5}, but release {checksum.release} lists {checksum.md5}"
        )
