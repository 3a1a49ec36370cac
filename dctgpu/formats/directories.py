"""Finds the FASTA, PDB and mmCIF files of a directory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dctgpu.core.errors import InputError
from dctgpu.formats.structures import STRUCTURE_SUFFIX, is_structure
from dctgpu.formats.suffixes import get_uncompressed_name
from dctgpu.formats.text import PathLike

FASTA_SUFFIX = re.compile(r"\.(fa|faa|fas|fasta|fsa|pep|aa)$", re.IGNORECASE)


def expand_directories(paths: Sequence[PathLike]) -> list[str]:
    """Replace each directory that holds protein files by those files."""
    names = [os.fspath(path) for path in paths]
    return [file for name in names for file in list_protein_files(name) or [name]]


def list_protein_files(directory: str) -> list[str]:
    """Return them sorted by name. Hidden files, subdirectories, backups and logs are left out."""
    if not os.path.isdir(directory):
        return []
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from None
    return [str(Path(entry)) for entry in entries if _is_protein_file(entry)]


def _is_protein_file(entry: os.DirEntry[str]) -> bool:
    name = get_uncompressed_name(entry.name)
    if name.startswith(".") or entry.is_dir():
        return False
    if "." not in name:
        return is_structure(entry.path)
    return bool(STRUCTURE_SUFFIX.search(name) or FASTA_SUFFIX.search(name))
