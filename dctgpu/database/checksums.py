"""Verifies a file, or only some of its pages, against CRC-32 checksums.

Page checksums are cumulative: entry i is the CRC-32 of the first i pages. A CRC can continue from
an earlier value, so one call verifies any run of pages, and the last entry is the file's CRC-32.
"""

import zlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.errors import DatabaseError
from dctgpu.database.mapping import Bytes, map_file

PAGE_SIZE = 4096
CHECKSUM_DTYPE = np.dtype("<u4")
CRC_BYTES = 4

Checksums = NDArray[np.uint32]
ByteRanges = NDArray[np.int64]  # (range_count, 2): start and stop offsets


def count_pages(size: int) -> int:
    """Return the number of pages of a file of `size` bytes, the last of which may be partial."""
    return -(-size // PAGE_SIZE)


def compute_page_checksums(data: memoryview) -> Checksums:
    """Return `count_pages(len(data)) + 1` checksums, of which the first is 0."""
    from zlib_ng.zlib_ng import crc32  # zlib's values, several times faster

    checksums = [0]
    for start in range(0, len(data), PAGE_SIZE):
        checksums.append(crc32(data[start : start + PAGE_SIZE], checksums[-1]))
    return np.array(checksums, CHECKSUM_DTYPE)


def compute_named_crc(path: Path, payload: bytes | memoryview) -> bytes:
    """Return the `CRC_BYTES` of a CRC-32 over `path.name` and `payload`.

    Covering the name detects an intact file that has been renamed, or copied over another.
    """
    crc = zlib.crc32(payload, zlib.crc32(path.name.encode()))
    return crc.to_bytes(CRC_BYTES, "little")


def create_corruption_error(path: Path, remedy: str) -> DatabaseError:
    """`remedy` tells the user how to restore the file `path`."""
    return DatabaseError(f"{path} is corrupt or missing; {remedy}")


class ChecksummedFile:
    """An immutable file, and which of its pages have been verified.

    `size` and `checksum` are those of the whole file, and `remedy` ends the error message.
    Without `load_page_checksums`, verifying any byte range verifies the whole file.
    """

    def __init__(
        self,
        path: Path,
        size: int,
        checksum: int,
        remedy: str,
        load_page_checksums: Callable[[], Checksums] | None = None,
    ) -> None:
        self.path = path
        self._size = size
        self._checksum = checksum
        self._remedy = remedy
        self._load_page_checksums = load_page_checksums
        self._is_verified = False

    def map_unverified(self) -> Bytes:
        """Map the file and check its size. Pass the result to `verify` before reading from it."""
        try:
            data = map_file(self.path)
        except (FileNotFoundError, NotADirectoryError):
            raise self.create_error() from None
        if len(data) != self._size:
            raise self.create_error()
        return data

    def map_verified(self, byte_ranges: ByteRanges | None = None) -> Bytes:
        """Map the file, and verify `byte_ranges` as `verify` does."""
        data = self.map_unverified()
        self.verify(data, byte_ranges)
        return data

    def verify(self, data: Bytes, byte_ranges: ByteRanges | None = None) -> None:
        """Verify the pages of `data` that overlap `byte_ranges`; None is the whole file."""
        from zlib_ng.zlib_ng import crc32

        if self._is_verified:
            return
        view = data.data
        if byte_ranges is None or self._load_page_checksums is None:
            if crc32(view) != self._checksum:
                raise self.create_error()
            self._is_verified = True
            return
        is_pending = self._mark_pages(byte_ranges) & ~self._verified_pages
        padded = np.concatenate([[False], is_pending, [False]])
        (edges,) = (padded[1:] != padded[:-1]).nonzero()  # each run's first and stop page
        if len(edges) == 0:
            return
        checksums = self._load_page_checksums()[edges]
        offsets = edges * PAGE_SIZE
        starts = offsets[::2].tolist()
        stops = offsets[1::2].tolist()
        runs = zip(starts, stops, checksums[::2].tolist(), strict=True)
        actual = [crc32(view[start:stop], initial) for start, stop, initial in runs]
        if actual != checksums[1::2].tolist():
            raise self.create_error()
        np.logical_or(self._verified_pages, is_pending, out=self._verified_pages)
        self._is_verified = bool(self._verified_pages.all())

    def create_error(self) -> DatabaseError:
        return create_corruption_error(self.path, self._remedy)

    @cached_property
    def _verified_pages(self) -> NDArray[np.bool_]:
        return np.zeros(count_pages(self._size), bool)

    def _mark_pages(self, byte_ranges: ByteRanges) -> NDArray[np.bool_]:
        """Return which pages overlap `byte_ranges`, which may overlap and come in any order."""
        if byte_ranges.size and not 0 <= byte_ranges.min() <= byte_ranges.max() <= self._size:
            raise self.create_error()  # the offsets were read from the file
        is_nonempty = byte_ranges[:, 0] < byte_ranges[:, 1]
        first_pages = byte_ranges[is_nonempty, 0] // PAGE_SIZE
        stop_pages = -(-byte_ranges[is_nonempty, 1] // PAGE_SIZE)
        edge_count = count_pages(self._size) + 1
        depth_changes = np.bincount(first_pages, minlength=edge_count)
        depth_changes -= np.bincount(stop_pages, minlength=edge_count)
        return depth_changes[:-1].cumsum() > 0
