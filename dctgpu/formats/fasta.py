"""Streams protein records from FASTA files as people save and type them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from dctgpu.core.errors import InputError
from dctgpu.formats.fasta_records import (
    COMMENTED_HEADER,
    MAX_ENTRY_CHARACTERS,
    NUCLEOTIDES,
    TOO_LONG,
    EntryParser,
    Record,
)
from dctgpu.formats.sequence_text import (
    are_aligned,
    has_nucleotide_composition,
    has_protein_letters,
    split_lines,
)
from dctgpu.formats.structure_text import is_structure_text
from dctgpu.formats.text import validate_encoding

BLOCK_CHARACTERS = 1 << 20
SAMPLE_RECORD_COUNT = 500  # the first records of a file decide whether it is an alignment

_COMPOSITION_SAMPLE_LENGTH = 10_000  # of each record, to recognize a file of nucleotides
_HEADER_PREFIX_CHARACTERS = 256  # kept between blocks while an oversized entry is discarded
_INDENTED_HEADER = re.compile(r"\n[ \t\f\v\ufeff\xa0\0]++>")
_COMMENTED_HEADER = re.compile(r"\n[ \t]*+[;#!]++ *+>")
# `cat` produces this from a file that has no final newline.
_HEADER_AFTER_RESIDUES = re.compile(r"\n([A-Za-z*.-]++)[ \ufeff]*+>")


def parse_fasta(text: IO[str], file: str) -> Iterator[list[Record]]:
    """Yield every record of `text`, in non-empty lists. `file` names it in messages."""
    entry_batches = _split_entries(text)
    preamble, *first_entries = next(entry_batches)
    _validate_preamble(preamble, file)
    yield from parse_entry_batches(chain([first_entries], entry_batches), file)


def parse_entry_batches(entry_batches: Iterable[list[str]], file: str) -> Iterator[list[Record]]:
    """Yield the records of one input's entries. An entry is the text after a header's `>`."""
    parser = None
    is_empty = True
    for entries in filter(None, entry_batches):
        parser = parser or EntryParser(file, _is_alignment(entries[:SAMPLE_RECORD_COUNT]))
        if records := parser.parse_entries(entries):
            if is_empty:
                _reject_nucleotide_file(records)
                is_empty = False
            yield records
    if is_empty:
        raise InputError(f"{file}: the file is empty")


def _split_entries(text: IO[str]) -> Iterator[list[str]]:
    """Yield non-empty lists of the texts between header marks; the very first is the preamble.

    An entry is cut off soon after MAX_ENTRY_CHARACTERS, so that memory stays bounded. A parser
    that reads lines, such as Biopython's, would hold a line or a record of any size.
    """
    pending = "\n"
    is_discarding = False
    is_last_block = False
    while not is_last_block:
        block = text.read(BLOCK_CHARACTERS)
        is_last_block = len(block) < BLOCK_CHARACTERS
        entries = _split_at_headers(pending + block)
        pending = "" if is_last_block else entries.pop()
        if is_discarding and entries:
            del entries[0]
            is_discarding = False
        if len(pending) > MAX_ENTRY_CHARACTERS:
            entries.append(pending)
            is_discarding = True
        if is_discarding:
            pending = pending[-_HEADER_PREFIX_CHARACTERS:]
        if entries:
            yield entries


def _split_at_headers(text: str) -> list[str]:
    entries = text.split("\n>")
    if not any(">" in entry for entry in entries):
        return entries
    text = _INDENTED_HEADER.sub("\n>", text)
    text = _COMMENTED_HEADER.sub(f"\n>{COMMENTED_HEADER}", text)
    return _HEADER_AFTER_RESIDUES.sub(r"\n\1\n>", text).split("\n>")


def _validate_preamble(preamble: str, file: str) -> None:
    lines = split_lines(preamble)
    if not lines:
        return
    if lines[0].startswith("@"):
        raise InputError(f"{file}: this is FASTQ, but protein FASTA is needed")
    validate_encoding(lines[0], f"{file}: not FASTA")
    if is_structure_text(preamble):
        raise InputError(f"{file}: not FASTA but a structure, which cannot be read from a pipe")
    raise InputError(f"{file}: not FASTA: it starts with {lines[0][:30]!r}, not with '>'")


def _is_alignment(entries: list[str]) -> bool:
    texts = ["".join(split_lines(entry.partition("\n")[2])) for entry in entries]
    return are_aligned([text for text in texts if text])


def _reject_nucleotide_file(records: list[Record]) -> None:
    sequences = [
        record.sequence[:_COMPOSITION_SAMPLE_LENGTH]
        for record in records
        if record.skip_reason in (None, NUCLEOTIDES, TOO_LONG)
    ]
    sample = "".join(sequences)
    if has_nucleotide_composition(sample) and not has_protein_letters(sample):
        raise InputError(f"{records[0].file}: this is DNA or RNA; translate it to proteins first")
