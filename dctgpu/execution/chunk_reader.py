"""Splits a stream of records into input chunks whose boundaries depend only on the input."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from queue import Queue
from threading import Event, Thread
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dctgpu.core.config import MAX_LENGTH, MIN_LENGTH
from dctgpu.core.errors import InputError
from dctgpu.database.reader import Database
from dctgpu.database.records import (
    RECORD_SCHEMA,
    SKIPPED_SCHEMA,
    RecordDeduplicator,
    compute_record_keys,
)
from dctgpu.database.stored_records import read_stored_records
from dctgpu.execution.inputs import ProteinSource, open_targets
from dctgpu.execution.skip_report import SkipReport
from dctgpu.formats.fasta_records import TOO_LONG, Record
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike, escape_undecoded_bytes

# Most files fit in this, so their errors and their size are known before the computation starts.
READ_AHEAD_RESIDUES = 1 << 23
MIN_READ_AHEAD_CHUNKS = 2
MAX_READ_AHEAD_CHUNKS = 1024
INPUT_DIGEST_BYTES = 12
_SKIPPED_RECORD_RESIDUES = 100  # a skipped record's nominal length, which bounds a chunk's size


@dataclass(frozen=True)
class InputChunk:
    """Consecutive new records of a job's input. A build stores one chunk for each."""

    index: int  # among the input chunks of the job
    records: pa.Table  # RECORD_SCHEMA
    skipped: pa.Table  # SKIPPED_SCHEMA

    @property
    def residue_count(self) -> int:
        return int(np.asarray(self.records["length"]).sum())

    @property
    def digest(self) -> str:
        digest = blake2b(digest_size=INPUT_DIGEST_BYTES)
        for table in (self.records, self.skipped):
            digest.update(np.asarray(table["record_key"]).tobytes())
        digest.update("\n".join(self.records["description"].to_pylist()).encode())
        return digest.hexdigest()


class _RecordBatch(NamedTuple):
    """New records, split into the usable and the skipped ones."""

    records: pa.Table
    skipped: pa.Table
    is_usable: NDArray[np.bool_]  # for each of both, in input order

    def split(self, count: int) -> tuple["_RecordBatch", "_RecordBatch"]:
        """Return the first `count` records in input order, and the rest."""
        usable_count = int(np.count_nonzero(self.is_usable[:count]))
        skipped_count = count - usable_count
        prefix = _RecordBatch(
            self.records[:usable_count], self.skipped[:skipped_count], self.is_usable[:count]
        )
        remainder = _RecordBatch(
            self.records[usable_count:], self.skipped[skipped_count:], self.is_usable[count:]
        )
        return prefix, remainder


class ChunkReader:
    """Iterates over the input chunks of a `RecordReader`. A thread reads ahead.

    Args:
        record_reader: The input.
        deduplicator: Records that it has seen are dropped, and the others are added to it.
        chunk_residues: An input chunk ends with the record that reaches this residue count.
    """

    def __init__(
        self, record_reader: RecordReader, deduplicator: RecordDeduplicator, chunk_residues: int
    ) -> None:
        self.record_reader = record_reader
        self.deduplicator = deduplicator
        self.chunk_residues = chunk_residues
        # Of the whole input: an estimate until its end, and until then None for a pipe.
        self.expected_residue_count: int | None = None
        self._skip_report = SkipReport()

    @property
    def skipped_count(self) -> int:
        return self._skip_report.counts.total()

    def __iter__(self) -> Iterator[InputChunk]:
        depth = READ_AHEAD_RESIDUES // self.chunk_residues
        depth = min(max(depth, MIN_READ_AHEAD_CHUNKS), MAX_READ_AHEAD_CHUNKS)
        queue: Queue[InputChunk | Exception | None] = Queue(maxsize=2)
        is_closed = Event()

        def fill_queue() -> None:
            try:
                for input_chunk in self._read_chunks():
                    queue.put(input_chunk)
                    if is_closed.is_set():
                        return
                queue.put(None)
            except Exception as error:
                queue.put(error)

        # A daemon, because a read from a pipe cannot be interrupted.
        Thread(target=fill_queue, daemon=True).start()
        buffered: deque[InputChunk] = deque()
        try:
            while (item := queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                buffered.append(item)
                if len(buffered) >= depth:
                    yield buffered.popleft()
            yield from buffered
        finally:
            is_closed.set()
            while not queue.empty():  # unblocks the thread
                queue.get()

    def log_summary(self) -> None:
        """Warn of the records that were skipped or renamed."""
        self._skip_report.log_summary()
        self.deduplicator.log_renamed_ids()

    def _read_chunks(self) -> Iterator[InputChunk]:
        chunk_index = 0
        input_residue_count = 0
        pending: list[_RecordBatch] = []
        pending_size = 0
        for records, fraction in self.record_reader.read_batches_with_progress():
            batch = self._filter_records(records)
            sizes = np.full(len(batch.is_usable), _SKIPPED_RECORD_RESIDUES)
            sizes[batch.is_usable] = batch.records["length"]
            input_residue_count += int(sizes[batch.is_usable].sum())
            self.expected_residue_count = int(input_residue_count / fraction) if fraction else None
            while len(sizes):
                cumulative_sizes = pending_size + np.cumsum(sizes)
                last_index = int(np.searchsorted(cumulative_sizes, self.chunk_residues))
                count = min(last_index + 1, len(sizes))
                prefix, batch = batch.split(count)
                sizes = sizes[count:]
                pending.append(prefix)
                pending_size = int(cumulative_sizes[count - 1])
                if pending_size >= self.chunk_residues:
                    yield _create_input_chunk(chunk_index, pending)
                    chunk_index += 1
                    pending = []
                    pending_size = 0
        self.expected_residue_count = input_residue_count
        if pending:
            yield _create_input_chunk(chunk_index, pending)

    def _filter_records(self, records: list[Record]) -> _RecordBatch:
        """Drop the records that have been seen, and separate the unusable ones."""
        ids = [record.id for record in records]
        descriptions = [record.description for record in records]
        # With its reason in the key, a skipped record cannot hide a valid one as a duplicate.
        contents = [
            f"{record.skip_reason} {record.sequence}" if record.skip_reason else record.sequence
            for record in records
        ]
        lengths = np.fromiter(map(len, contents), np.int64)
        id_keys, record_keys = compute_record_keys(ids, contents)
        table = pa.table(
            [ids, descriptions, contents, lengths, id_keys, record_keys], schema=RECORD_SCHEMA
        )
        is_new = self.deduplicator.mark_seen(table)
        is_usable = np.array([not record.skip_reason for record in records])
        is_usable &= (lengths >= MIN_LENGTH) & (lengths <= MAX_LENGTH)
        skipped_rows = []
        for index in np.flatnonzero(is_new & ~is_usable):
            record = records[index]
            reason = describe_skip_reason(record)
            self._skip_report.add_record(record, reason)
            skipped_rows.append(
                {
                    "id": record.id,
                    "file": escape_undecoded_bytes(record.file),
                    "record": record.record_number,
                    "reason": reason,
                    "id_key": id_keys[index],
                    "record_key": record_keys[index],
                }
            )
        return _RecordBatch(
            records=self.deduplicator.assign_distinct_ids(table.filter(is_new & is_usable)),
            skipped=pa.Table.from_pylist(skipped_rows, SKIPPED_SCHEMA),
            is_usable=is_usable[is_new],
        )


def _create_input_chunk(index: int, batches: list[_RecordBatch]) -> InputChunk:
    records = pa.concat_tables([batch.records for batch in batches])
    skipped = pa.concat_tables([batch.skipped for batch in batches])
    return InputChunk(index, records, skipped)


def describe_skip_reason(record: Record) -> str:
    """Return why `record` cannot be embedded, or "" if it can."""
    length = len(record.sequence)
    if record.skip_reason or MIN_LENGTH <= length <= MAX_LENGTH:
        return record.skip_reason or ""
    if length > MAX_LENGTH:
        return TOO_LONG
    return f"under {MIN_LENGTH} residues" if length else "empty"


def create_no_records_error(input_name: PathLike) -> InputError:
    """Return the error for an input in which no record has a usable length."""
    return InputError(f"{input_name}: no record has {MIN_LENGTH} to {MAX_LENGTH:,} residues")


def read_records(source: ProteinSource, parameter: str = "fasta") -> pa.Table:
    """Return all usable, distinct records of `source` as one table of `RECORD_SCHEMA`."""
    opened = open_targets(source, unfinished=False, parameter=parameter)
    if isinstance(opened, Database):
        return read_stored_records(opened)
    chunk_reader = ChunkReader(opened, RecordDeduplicator(), READ_AHEAD_RESIDUES)
    records = pa.concat_tables([input_chunk.records for input_chunk in chunk_reader])
    chunk_reader.log_summary()
    if len(records) == 0:
        raise create_no_records_error(opened.name)
    return records
