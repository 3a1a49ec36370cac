"""FASTA, PDB and mmCIF files as inputs of a `RecordReader`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dctgpu.core.errors import InputError
from dctgpu.formats.directories import expand_directories
from dctgpu.formats.fasta import parse_fasta
from dctgpu.formats.fasta_records import Record
from dctgpu.formats.structure_chains import read_chain_sequences
from dctgpu.formats.structures import derive_short_names, is_structure
from dctgpu.formats.text import open_text

UNUSABLE_STRUCTURE = "unusable structure file"

_MAX_PATH_CHARACTERS = 300  # in a message


@dataclass(frozen=True)
class _File:
    name: str  # the path; `-` is standard input

    @property
    def size(self) -> int:
        return os.path.getsize(self.name) if os.path.isfile(self.name) else 0

    def compute_identity(self) -> object:
        status = os.stat(self.name)
        return os.path.realpath(self.name), status.st_size, status.st_mtime_ns


class FastaFile(_File):
    """A FASTA file or a pipe."""

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        size = self.size
        with open_text(self.name) as (text, raw):
            for batch in parse_fasta(text, "standard input" if self.name == "-" else self.name):
                yield batch, raw.tell() / size if size else 0


@dataclass(frozen=True)
class StructureFile(_File):
    """A record for each protein chain, with the residues that have coordinates."""

    id_prefix: str
    is_skippable: bool  # whether an error gives a skipped record, as it does among several files

    def read_batches(self) -> Iterator[tuple[list[Record], float]]:
        try:
            sequences = read_chain_sequences(self.name, self.id_prefix)
        except InputError as error:
            if not self.is_skippable:
                raise
            reason = f"{UNUSABLE_STRUCTURE}: {str(error).removeprefix(f'{self.name}: ')}"
            records = [Record(self.id_prefix, "", "", self.name, 1, reason)]
        else:
            records = [
                Record(chain_id, "", sequence, self.name, record_number)
                for record_number, (chain_id, sequence) in enumerate(sequences.items(), 1)
            ]
        yield records, 1


def open_record_files(paths: Sequence[str]) -> list[FastaFile | StructureFile]:
    """Return the files of `paths` in order, with each directory replaced by its files."""
    files = expand_directories(paths)
    for path in files:
        if path != "-" and not os.path.exists(path):
            raise InputError(f"{path[:_MAX_PATH_CHARACTERS]}: no such file")
        if os.path.isdir(path):
            raise InputError(
                f"{path}: is not a database, and holds no FASTA (.fa, .faa, .fasta), "
                "PDB or mmCIF files"
            )
    structure_paths = list(filter(is_structure, dict.fromkeys(files)))
    id_prefixes = dict(zip(structure_paths, derive_short_names(structure_paths), strict=True))
    return [
        StructureFile(path, id_prefixes[path], is_skippable=len(files) > 1)
        if path in id_prefixes
        else FastaFile(path)
        for path in files
    ]
