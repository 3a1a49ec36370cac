"""Verifying byte ranges against page checksums."""

import zlib
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import DatabaseError
from dctgpu.database.checksums import PAGE_SIZE, ChecksummedFile, compute_page_checksums
from tests.helpers.support import ROOT


@given(
    st.integers(0, 5 * PAGE_SIZE),
    st.lists(
        st.lists(
            st.sampled_from(
                [page * PAGE_SIZE + delta for page in range(1, 6) for delta in (-1, 0, 1)] + [0]
            ),
            min_size=2,
            max_size=2,
        ).map(sorted),
        max_size=3,
    ),
)
def test_a_byte_range_fails_exactly_if_it_overlaps_a_corrupt_page(offset, byte_ranges):
    data = np.random.default_rng(0).integers(0, 256, 5 * PAGE_SIZE + 1, np.uint8)
    checksums = compute_page_checksums(data.data)
    file = ChecksummedFile(ROOT, len(data), zlib.crc32(data), "", lambda: checksums)
    data[offset] ^= 1
    page_start = offset - offset % PAGE_SIZE
    overlaps = any(
        max(start, page_start) < min(stop, page_start + PAGE_SIZE) for start, stop in byte_ranges
    )
    with pytest.raises(DatabaseError) if overlaps else nullcontext():
        file.verify(data, np.array(byte_ranges, np.int64).reshape(-1, 2))
