"""Converts a reference's files to the input of a build."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dctgpu.formats.output import replace_file
from dctgpu.references.catalog import Publisher, Reference
from dctgpu.references.cath import read_cath
from dctgpu.references.files import LocalFiles
from dctgpu.references.pdb import read_pdb
from dctgpu.references.records import ReferenceRecords
from dctgpu.references.scope import read_scope

# UniProt's files need none, so a build streams them as they are, at any size.
_READERS: dict[Publisher, Callable[..., ReferenceRecords]] = {
    "cath": read_cath,
    "scope": read_scope,
    "pdb": read_pdb,
}


@dataclass(frozen=True)
class BuildInput:
    """The arguments of `build_db` and `store_labels`."""

    fasta: Path
    metadata: dict[str, str]
    labels: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)


def convert_files(reference: Reference, files: LocalFiles, fasta_path: Path) -> BuildInput:
    """Return the input for `files`. If their sequences need converting, write `fasta_path`."""
    metadata = {
        "name": reference.title,
        "release": files.release,
        "licence": reference.licence,
        "source": reference.files[0].url,
        "citation": reference.citation,
    }
    if reference.publisher not in _READERS:
        return BuildInput(files.paths[0], metadata)
    records = _READERS[reference.publisher](*files.paths)
    content = "".join(records.entries).encode()
    # Slurm jobs identify their input by its modification time, so an equal file is left in place.
    if not fasta_path.exists() or fasta_path.read_bytes() != content:
        with replace_file(fasta_path) as file:
            file.write(content)
    return BuildInput(fasta_path, metadata, records.labels, records.names)
