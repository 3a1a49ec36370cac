"""The rows of one input chunk, saved for resuming: an Arrow file followed by a CRC-32."""

import logging
from pathlib import Path

import pyarrow as pa

from dctgpu.database.checksums import CRC_BYTES, compute_named_crc
from dctgpu.formats.output import replace_file

log = logging.getLogger(__name__)


def write_saved_rows(path: Path, table: pa.Table) -> None:
    """Write `table` atomically. The name of `path` must identify the input chunk."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    payload = memoryview(sink.getvalue())
    path.parent.mkdir(exist_ok=True)
    with replace_file(path) as file:
        file.write(payload)
        file.write(compute_named_crc(path, payload))


def read_saved_rows(path: Path) -> pa.Table | None:
    """Return the rows in `path`, or None if the file is missing or corrupt."""
    if not path.exists():
        return None
    content = memoryview(path.read_bytes())
    payload = content[:-CRC_BYTES]
    if content[-CRC_BYTES:] != compute_named_crc(path, payload):
        log.warning("%s is corrupt; recomputing its rows", path)
        return None
    return pa.ipc.open_file(pa.py_buffer(payload)).read_all()
