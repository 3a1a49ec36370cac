"""The file beside an index shard that holds the shard's size and page checksums."""

from pathlib import Path

import numpy as np

from dctgpu.database.checksums import (
    CHECKSUM_DTYPE,
    CRC_BYTES,
    ChecksummedFile,
    compute_named_crc,
    compute_page_checksums,
    create_corruption_error,
)
from dctgpu.database.mapping import map_file
from dctgpu.formats.output import replace_file

SIZE_BYTES = 8


def write_shard_checksums(shard_path: Path, checksum_path: Path) -> None:
    """Write a CRC of what follows, the size of `shard_path`, and its page checksums."""
    data = map_file(shard_path).data
    payload = len(data).to_bytes(SIZE_BYTES, "little") + compute_page_checksums(data).tobytes()
    with replace_file(checksum_path) as file:
        file.write(compute_named_crc(checksum_path, payload) + payload)


def open_checksummed_shard(shard_path: Path, checksum_path: Path, remedy: str) -> ChecksummedFile:
    """Read and verify `checksum_path`. The shard itself is verified as it is read."""
    try:
        content = checksum_path.read_bytes()
    except FileNotFoundError:
        raise create_corruption_error(checksum_path, remedy) from None
    payload = content[CRC_BYTES:]
    if content[:CRC_BYTES] != compute_named_crc(checksum_path, payload):
        raise create_corruption_error(checksum_path, remedy)
    size = int.from_bytes(payload[:SIZE_BYTES], "little")
    checksums = np.frombuffer(payload, CHECKSUM_DTYPE, offset=SIZE_BYTES)
    return ChecksummedFile(shard_path, size, int(checksums[-1]), remedy, lambda: checksums)
