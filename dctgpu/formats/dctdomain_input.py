"""Reads the `-dct.npz` and SQLite files of DCTdomain. No pickle is ever loaded."""

import io
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.config import FINGERPRINT_DIM, MAX_FINGERPRINT_VALUE
from dctgpu.core.errors import InputError
from dctgpu.core.intervals import Intervals, create_list_array
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints, compute_offsets

IMPORT_BATCH_SIZE = 1 << 13  # proteins

_SQLITE_MAGIC = b"SQLite"
_SELECT_SEGMENTS = """SELECT pid, sequence, domain, fingerprint
    FROM fingerprints JOIN sequences USING (pid) ORDER BY sequences.rowid, vid"""
_SEGMENT_PATTERN = r"^\d{1,7}-\d{1,7}(,\d{1,7}-\d{1,7})*$"
_ID_PATTERN = r"^\S+$"
_PARSE_ERRORS = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    sqlite3.Error,
    zipfile.BadZipFile,
    zlib.error,
)


class _SegmentRow(NamedTuple):
    """A row of `_SELECT_SEGMENTS`."""

    protein_id: str
    sequence: str
    segment: str
    fingerprint: bytes  # an `.npy` file


def read_dctdomain_file(path: Path) -> Iterator[Proteins]:
    """Yield batches of proteins with `id`, `sequence` (null from npz), `length` and `segments`."""
    try:
        with open(path, "rb") as file:
            is_sqlite = file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
        yield from _read_sqlite(path) if is_sqlite else _read_npz(path)
    except _PARSE_ERRORS as error:
        # numpy takes every file that it does not recognize for a pickle.
        reason = "it is neither, or holds pickled objects" if "pickle" in str(error) else error
        raise InputError(f"{path}: not a DCTdomain npz or SQLite file: {reason}") from None


def count_missing_fingerprints(path: Path) -> int:
    """Return how many proteins of an SQLite file have no fingerprints yet; 0 for an npz file."""
    if zipfile.is_zipfile(path):
        return 0
    with _connect_read_only(path) as connection:
        return connection.execute("SELECT count(*) FROM sequences WHERE fpcount = 0").fetchone()[0]


def _connect_read_only(path: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))


def _read_npz(path: Path) -> Iterator[Proteins]:
    with np.load(path, allow_pickle=False) as archive:
        ids = archive["sid"]
        offsets = archive["idx"]
        segments = archive["dom"]
        fingerprints = archive["dct"]
    has_valid_offsets = len(offsets) == len(ids) + 1 and offsets[0] == 0
    if not (has_valid_offsets and offsets[-1] == len(segments) == len(fingerprints)):
        raise ValueError("the offsets in idx do not match the lengths of sid, dom and dct")
    for start in range(0, len(ids), IMPORT_BATCH_SIZE):
        batch_ids = ids[start : start + IMPORT_BATCH_SIZE].tolist()
        batch_offsets = offsets[start : start + IMPORT_BATCH_SIZE + 1].astype(np.int64)
        rows = slice(batch_offsets[0], batch_offsets[-1])
        yield _create_proteins(
            ids=batch_ids,
            sequences=[None] * len(batch_ids),
            offsets=batch_offsets - batch_offsets[0],
            segments=segments[rows].tolist(),
            fingerprints=fingerprints[rows],
        )


def _read_sqlite(path: Path) -> Iterator[Proteins]:
    with _connect_read_only(path) as connection:
        all_rows = map(_SegmentRow._make, connection.execute(_SELECT_SEGMENTS))
        rows_by_protein = (list(rows) for _, rows in groupby(all_rows, attrgetter("protein_id")))
        while batch := list(islice(rows_by_protein, IMPORT_BATCH_SIZE)):
            rows = list(chain.from_iterable(batch))
            yield _create_proteins(
                ids=[protein_rows[0].protein_id for protein_rows in batch],
                sequences=[protein_rows[0].sequence for protein_rows in batch],
                offsets=compute_offsets([len(protein_rows) for protein_rows in batch]),
                segments=[row.segment for row in rows],
                fingerprints=np.stack([_load_fingerprint(row.fingerprint) for row in rows]),
            )


def _load_fingerprint(blob: bytes) -> NDArray[np.int8]:
    return np.load(io.BytesIO(blob), allow_pickle=False)


def _create_proteins(
    ids: list[str],
    sequences: list[str | None],
    offsets: Ints,
    segments: list[str],
    fingerprints: NDArray[np.int8],
) -> Proteins:
    """Validate one batch. `segments` and `fingerprints` have a row for each segment."""
    has_valid_shape = fingerprints.shape[1:] == (FINGERPRINT_DIM,)
    if not has_valid_shape or fingerprints.min() < 0 or fingerprints.max() > MAX_FINGERPRINT_VALUE:
        raise ValueError(
            f"fingerprints must be {FINGERPRINT_DIM} values from 0 to {MAX_FINGERPRINT_VALUE}"
        )
    id_array = pa.array(ids, pa.string())
    segment_array = pa.array(segments, pa.string())
    if not _match_all(segment_array, _SEGMENT_PATTERN):
        raise ValueError("a domain is not written as intervals, such as 178-350,1-56")
    if (np.diff(offsets) < 1).any() or not _match_all(id_array, _ID_PATTERN):
        raise ValueError("a protein has no fingerprint, or no id of one word")
    intervals = Intervals.from_text(segment_array)
    last_residues = np.maximum.reduceat(intervals.last, intervals.offsets[:-1])
    chain_rows = offsets[1:] - 1
    columns = {
        "id": id_array,
        "sequence": pa.array(sequences, pa.string()),
        "length": last_residues[chain_rows].astype(np.int32),
        "segments": create_list_array(offsets, segment_array),
    }
    arrays: dict[str, np.ndarray] = {
        "size": intervals.count_residues().astype(np.int32),
        "dct": np.ascontiguousarray(fingerprints, np.int8),
    }
    return Proteins(pa.table(columns), offsets, arrays)


def _match_all(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(strings, pattern)).as_py())
