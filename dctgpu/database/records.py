"""The schemas of stored records, and their deduplication by hash keys."""

import logging
from hashlib import blake2b

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.core.ragged import find_sorted

log = logging.getLogger(__name__)

Keys = NDArray[np.uint64]

_KEY_FIELDS = [("id_key", pa.uint64()), ("record_key", pa.uint64())]
KEY_COLUMNS = [name for name, _ in _KEY_FIELDS]
RECORD_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("description", pa.string()),
        ("sequence", pa.string()),
        ("length", pa.int32()),
        *_KEY_FIELDS,
    ]
)
SKIPPED_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("file", pa.string()),
        ("record", pa.int64()),
        ("reason", pa.string()),
        *_KEY_FIELDS,
    ]
)


def hash_strings(texts: list[str]) -> Keys:
    """Return the 8-byte BLAKE2b digest of each text."""
    digests = [blake2b(text.encode(), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), "<u8")


def compute_record_keys(ids: list[str], contents: list[str]) -> tuple[Keys, Keys]:
    """Return the `id_key` and `record_key` columns. `contents` are normally the sequences."""
    records = [f"{record_id} {content}" for record_id, content in zip(ids, contents, strict=True)]
    return hash_strings(ids), hash_strings(records)


def find_keys(keys: Keys, known_keys: Keys) -> NDArray[np.int64]:
    """Return the first position of each of `keys` in `known_keys`, or -1."""
    distinct_keys, first_positions = np.unique(known_keys, return_index=True)
    if len(distinct_keys) == 0:
        return np.full(len(keys), -1)
    indices = find_sorted(distinct_keys, keys)
    return np.where(indices >= 0, first_positions[indices], -1)


def _add_hash_suffix(record_id: str, record_key: int) -> str:
    """Append the upper 32 bits of `record_key`, unless an earlier build has done so."""
    suffix = f"~{record_key >> 32:08x}"
    return record_id if record_id.endswith(suffix) else record_id + suffix


class KeySet:
    """A set of keys, as sorted arrays that at least halve in size from one to the next.

    It takes 8 bytes per key, and amortized logarithmic time to insert one.
    """

    def __init__(self) -> None:
        self._levels: list[Keys] = []

    def add(self, keys: Keys) -> NDArray[np.bool_]:
        """Insert `keys`. Return whether each was in the set already, or is earlier in `keys`."""
        new_keys, first_indices = np.unique(keys, return_index=True)
        for level in self._levels:
            positions = np.minimum(np.searchsorted(level, new_keys), len(level) - 1)
            is_absent = level[positions] != new_keys
            new_keys = new_keys[is_absent]
            first_indices = first_indices[is_absent]
        while self._levels and len(self._levels[-1]) <= 2 * len(new_keys):
            new_keys = np.concatenate([self._levels.pop(), new_keys])
            new_keys.sort(kind="stable")
        if len(new_keys):
            self._levels.append(new_keys)
        is_seen = np.ones(len(keys), bool)
        is_seen[first_indices] = False
        return is_seen


class RecordDeduplicator:
    """Accepts each record once, under an id that no other record has.

    Its methods take tables with the columns `KEY_COLUMNS`.
    """

    def __init__(self) -> None:
        self._id_keys = KeySet()
        self._record_keys = KeySet()
        self.repeated_count = 0
        self.renamed_count = 0
        self.marked_keys: list[Keys] | None = None  # if a list, `mark_seen` adds all record keys

    def add_keys(self, table: pa.Table, reserve_ids: bool = True) -> None:
        """Register stored records. Skipped ones do not `reserve_ids`."""
        self._record_keys.add(np.asarray(table["record_key"]))
        if reserve_ids:
            self._id_keys.add(np.asarray(table["id_key"]))

    def mark_seen(self, table: pa.Table) -> NDArray[np.bool_]:
        """Register the records of `table`, and return which of them are new."""
        record_keys = np.asarray(table["record_key"])
        if self.marked_keys is not None:
            self.marked_keys.append(record_keys)
        is_seen = self._record_keys.add(record_keys)
        self.repeated_count += int(is_seen.sum())
        return ~is_seen

    def assign_distinct_ids(self, table: pa.Table) -> pa.Table:
        """Reserve the ids of new records, and add a suffix to each id that is already in use."""
        colliding_rows = np.flatnonzero(self._id_keys.add(np.asarray(table["id_key"])))
        if len(colliding_rows) == 0:
            return table
        ids = table["id"].to_pylist()
        record_keys = np.asarray(table["record_key"])
        for row in colliding_rows:
            ids[row] = _add_hash_suffix(ids[row], int(record_keys[row]))
        self.renamed_count += len(colliding_rows)
        return table.set_column(table.schema.get_field_index("id"), "id", pa.array(ids))

    def log_renamed_ids(self) -> None:
        """Log how many ids got a suffix."""
        if self.renamed_count:
            log.warning(
                "duplicate ids with a different sequence, which got a ~suffix: %d",
                self.renamed_count,
            )
