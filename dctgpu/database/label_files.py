"""The files of `labels/`: the labels of each chunk's proteins, and the names of labels.

A file is named after its contents, so new labels never overwrite those that the manifest lists.
"""

from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dctgpu.database.checksums import ChecksummedFile
from dctgpu.database.manifest import LABELS_DIRECTORY, LabelFile, Manifest

TEMPORARY_LABEL_FILE = "incomplete.tmp"
REMEDY = "build-db --labels stores it again"


def open_label_file(database: Path, entry: LabelFile) -> ChecksummedFile:
    path = database / LABELS_DIRECTORY / entry.name
    return ChecksummedFile(path, entry.size, entry.checksum, REMEDY)


def derive_label_file_name(data: memoryview) -> str:
    return f"{blake2b(data, digest_size=12).hexdigest()}.parquet"


def read_label_names(database: Path, manifest: Manifest) -> dict[str, str]:
    """Return the name of each label that has one."""
    if manifest.label_names is None:
        return {}
    data = open_label_file(database, manifest.label_names).map_verified()
    table = pq.ParquetFile(pa.BufferReader(pa.py_buffer(data))).read(use_threads=False)
    return dict(zip(table["label"].to_pylist(), table["name"].to_pylist(), strict=True))


def remove_label_files(database: Path, retained: Iterable[LabelFile]) -> None:
    """Delete every label file but those of `retained`."""
    retained_names = {entry.name for entry in retained}
    for path in (database / LABELS_DIRECTORY).glob("*.parquet"):
        if path.name not in retained_names:
            path.unlink()
