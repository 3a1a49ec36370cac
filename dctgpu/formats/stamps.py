"""Stamps, which identify an output file that dctgpu wrote and nobody has modified since.

A stamp holds the file's size and modification time. It is outside the content, because TSV and m8
have no field for it, and because a marker in the content would survive a user's edits.
"""

import os
from contextlib import suppress
from pathlib import Path

_ATTRIBUTE_NAME = "user.dctgpu.stamp"


def write_stamp(path: Path, sidecar: Path) -> None:
    """Store the stamp in an extended attribute of `path`, or without those in `sidecar`."""
    stamp = _compute_stamp(path)
    try:
        os.setxattr(path, _ATTRIBUTE_NAME, stamp)
    except (AttributeError, OSError):  # macOS, NFS before 4.2
        with suppress(OSError):  # without a stamp, the next run needs --force
            sidecar.write_bytes(stamp)


def has_valid_stamp(path: Path, sidecar: Path) -> bool:
    """Whether `path` is unchanged since `write_stamp`."""
    stamps = []
    with suppress(AttributeError, OSError):
        stamps.append(os.getxattr(path, _ATTRIBUTE_NAME))
    with suppress(OSError):
        stamps.append(sidecar.read_bytes())
    return _compute_stamp(path) in stamps


def _compute_stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
