"""What the converters of the publishers' formats have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dctgpu.core.errors import InputError
from dctgpu.formats.text import escape_undecoded_bytes, open_text

# A publisher's files may disagree on a few entries. More than this indicates a truncated file.
MAX_MISSING_FRACTION = 0.02


@dataclass
class ReferenceRecords:
    """A reference as `build_db` and `store_labels` take it."""

    entries: list[str] = field(default_factory=list)  # in FASTA format
    labels: dict[str, str] = field(default_factory=dict)  # by id
    names: dict[str, str] = field(default_factory=dict)  # by label, at every level

    def add_entry(self, record_id: str, description: str, sequence: str) -> None:
        self.entries.append(f">{record_id} {description}\n{sequence.upper()}\n")


def read_entries(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each header and sequence as published. `RecordReader` would screen and rename some."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    with open_text(path) as (text, _):
        for header, sequence in SimpleFastaParser(text):
            yield escape_undecoded_bytes(header), sequence


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is neither blank nor a comment."""
    with open_text(path) as (text, _):
        for line_number, line in enumerate(text, 1):
            if line.strip() and not line.startswith("#"):
                yield line_number, escape_undecoded_bytes(line.rstrip("\n"))


def create_format_error(path: Path, location: str, expected: str, text: str) -> InputError:
    """Return the error for `text`, which is at `location` and is not what was `expected`."""
    return InputError(f"{path}, {location}: expected {expected}, not {text[:60]!r}")


def validate_coverage(
    path: Path, actual: Iterable[str], expected: Iterable[str], noun: str, other_path: Path
) -> None:
    """Raise if `path` lacks more than a few of the `expected` keys, which are from `other_path`."""
    expected_keys = set(expected)
    missing = expected_keys.difference(actual)
    if len(missing) > MAX_MISSING_FRACTION * len(expected_keys):
        raise InputError(
            f"{path}: lacks {len(missing):,} of the {len(expected_keys):,} {noun} of "
            f"{other_path.name}, such as {min(missing)}; it is truncated, or of another release"
        )


def get_parent_label(label: str) -> str:
    """Return `c.37.1` for `c.37.1.8`."""
    return label.rpartition(".")[0]
