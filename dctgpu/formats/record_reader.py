"""Streams the protein records of any inputs in turn: files, directories, or records in memory."""

import os
from collections.abc import Iterator, Sequence
from typing import Protocol

from dctgpu.core.errors import InputError
from dctgpu.formats.fasta_records import Record, format_location
from dctgpu.formats.record_files import StructureFile, open_record_files
from dctgpu.formats.text import PathLike, is_regular_file, list_paths

MAX_NAMED_INPUTS = 3  # in a message


class RecordInput(Protocol):
    """One file, database or collection of records. It must be picklable."""

    @property
    def name(self) -> str:
        """Its path or its parameter, for messages."""

    @property
    def size(self) -> int:
        """Its approximate byte count; 0 for a pipe."""

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        """Yield non-empty lists of records, each with the fraction of the input read so far."""

    def compute_identity(self) -> object:
        """Return a value whose `repr` changes when the records do."""


class RecordReader:
    """The records of a command's input. It has no state, so it can be read more than once.

    Attributes:
        given_paths: The files and directories as the user named them; empty for other inputs.
        paths: The files that are read.
    """

    def __init__(self, source: PathLike | Sequence[PathLike] | RecordInput) -> None:
        self._inputs: Sequence[RecordInput]
        if isinstance(source, str | os.PathLike | Sequence):
            self.given_paths = list_paths(source)
            self._inputs = open_record_files(self.given_paths)
            self.paths = [file.name for file in self._inputs]
        else:
            self.given_paths = []
            self._inputs = [source]
            self.paths = []

    @property
    def name(self) -> str:
        """Names the input in a message."""
        names = self.given_paths or [self._inputs[0].name]
        suffix = "..." if len(names) > MAX_NAMED_INPUTS else ""
        return ", ".join(names[:MAX_NAMED_INPUTS]) + suffix

    @property
    def structure_paths(self) -> list[str]:
        """The PDB and mmCIF files among `paths`."""
        return [file.name for file in self._inputs if isinstance(file, StructureFile)]

    @property
    def is_rereadable(self) -> bool:
        """False if a file is standard input or a pipe, which can be read only once."""
        return all(map(is_regular_file, self.paths))

    def compute_identity(self) -> list[object]:
        """Return values whose `repr` changes when the input does. Files are not read."""
        return [record_input.compute_identity() for record_input in self._inputs]

    def __iter__(self) -> Iterator[Record]:
        """Yield the records that have no skip reason."""
        for batch in self.read_batches():
            yield from (record for record in batch if not record.skip_reason)

    def read_batches(self) -> Iterator[list[Record]]:
        """Yield every record, in non-empty lists. Raise InputError if all have a skip reason."""
        return (batch for batch, _ in self.read_batches_with_progress())

    def read_batches_with_progress(self) -> Iterator[tuple[list[Record], float | None]]:
        """As `read_batches`, with the fraction read so far; None if an input has no size."""
        sizes = [record_input.size for record_input in self._inputs]
        total_size = sum(sizes) if all(sizes) else 0
        completed_size = 0
        first_record = None
        has_protein = False
        for record_input, size in zip(self._inputs, sizes, strict=True):
            for batch, fraction in record_input.read_batches():
                first_record = first_record or batch[0]
                has_protein = has_protein or not all(record.skip_reason for record in batch)
                yield batch, (completed_size + fraction * size) / total_size if total_size else None
            completed_size += size
        if first_record and not has_protein:
            location = format_location(
                first_record.file, first_record.record_number, first_record.id
            )
            raise InputError(f"{location}: {first_record.skip_reason}; no record is usable")
