"""Parses the text of one FASTA entry into records. A bad entry gives a record with a skip reason."""

import logging
import re
import string
from typing import NamedTuple

from dctgpu.core.config import MAX_LENGTH
from dctgpu.formats.sequence_text import (
    CHAIN_SEPARATOR,
    SequenceError,
    has_nucleotide_composition,
    has_protein_letters,
    join_sequence_lines,
    normalize_sequence,
    parse_plain_sequence,
    split_lines,
)
from dctgpu.formats.text import escape_undecoded_bytes

log = logging.getLogger(__name__)

MAX_ENTRY_CHARACTERS = 1 << 24  # far above MAX_LENGTH, for the gaps of a large alignment
MIN_NUCLEOTIDE_LENGTH = 10  # a shorter peptide can consist of A, C, G and T by chance
MAX_SKIPPED_ID_LENGTH = 1000
COMMENTED_HEADER = "#>"  # starts an entry whose header line is commented out
TOO_LONG = f"over {MAX_LENGTH:,} residues"
NUCLEOTIDES = "DNA or RNA"

_HHSUITE_ANNOTATIONS = frozenset({"ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_pred", "aa_dssp"})
_PIR_PREFIXES = ("P1;", "F1;")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\xa0\u2028\u2029]")


class Record(NamedTuple):
    id: str
    description: str
    sequence: str  # upper case; every letter is a token of the model
    file: str
    record_number: int  # in its file, from 1
    skip_reason: str | None = None  # `category` or `category: detail`; `sequence` is then any text


def format_location(file: str, record_number: int, record_id: str) -> str:
    """Return the prefix of a message about a record."""
    return f"{file}, record {record_number} ({record_id[:50]})"


class EntryParser:
    """Parses the entries of one file in order. An entry is the text after a header's `>`."""

    def __init__(self, file: str, is_aligned: bool) -> None:
        self._file = file
        self._is_aligned = is_aligned
        self._record_number = 0
        self._has_reported_encoding = False

    def parse_entries(self, entries: list[str]) -> list[Record]:
        """Return the records of the file's next `entries`; one for each chain of a complex."""
        records: list[Record] = []
        for entry in entries:
            header, _, body = entry.partition("\n")
            is_commented = header.startswith(COMMENTED_HEADER)
            if is_commented and not split_lines(body):
                continue
            self._record_number += 1
            record_id, description = self._parse_header(header.removeprefix(COMMENTED_HEADER))
            sequence = parse_plain_sequence(body)
            record = Record(
                record_id, description, sequence or body, self._file, self._record_number
            )
            if len(entry) > MAX_ENTRY_CHARACTERS:
                reason = TOO_LONG if len(body) > len(header) else "header too long"
                records.append(_mark_skipped(record, reason))
            elif is_commented:
                records.append(_mark_skipped(record, "header commented out"))
            elif record_id in _HHSUITE_ANNOTATIONS:
                records.append(_mark_skipped(record, "HH-suite annotation"))
            elif sequence and not header.startswith(_PIR_PREFIXES):
                records.append(_screen_nucleotides(record))
            else:
                records += self._parse_body(record, body)
        return records

    def _parse_header(self, header: str) -> tuple[str, str]:
        if not header.isprintable():
            escaped = escape_undecoded_bytes(header)
            if escaped != header and not self._has_reported_encoding:
                self._has_reported_encoding = True
                log.warning(
                    r"%s, record %d: the header is not UTF-8; such bytes are kept as \xNN",
                    self._file,
                    self._record_number,
                )
            header = _CONTROL.sub(" ", escaped)
        fields = header.strip().split(None, 1) or ["unnamed"]
        return fields[0], fields[1] if len(fields) > 1 else ""

    def _parse_body(self, record: Record, body: str) -> list[Record]:
        lines = split_lines(body)
        if record.id.startswith(_PIR_PREFIXES) and _has_pir_description(body, lines):
            description = _CONTROL.sub(" ", escape_undecoded_bytes(lines.pop(0)))
            record = record._replace(description=f"{record.description} {description}".strip())
        try:
            text = join_sequence_lines(lines)
        except SequenceError as error:
            return [_mark_skipped(record, str(error))]
        chain_texts = [chain for chain in text.split(CHAIN_SEPARATOR) if chain] or [""]
        if len(chain_texts) == 1:
            return [self._parse_chain(record, record.id, chain_texts[0])]
        return [
            self._parse_chain(record, f"{record.id}_{_format_chain_name(index)}", chain_text)
            for index, chain_text in enumerate(chain_texts)
        ]

    def _parse_chain(self, record: Record, chain_id: str, text: str) -> Record:
        try:
            sequence = normalize_sequence(text, self._is_aligned)
        except SequenceError as error:
            return _mark_skipped(record._replace(id=chain_id), str(error))
        return _screen_nucleotides(
            Record(chain_id, record.description, sequence, record.file, record.record_number)
        )


def _mark_skipped(record: Record, reason: str) -> Record:
    return record._replace(
        id=record.id[:MAX_SKIPPED_ID_LENGTH],
        description="",
        sequence=escape_undecoded_bytes(record.sequence[:MAX_LENGTH]).upper(),
        skip_reason=reason,
    )


def _screen_nucleotides(record: Record) -> Record:
    sequence = record.sequence
    is_declared = record.description.startswith("mol:na ")  # as in the PDB's pdb_seqres.txt
    if is_declared or (
        not has_protein_letters(sequence)
        and len(sequence) >= MIN_NUCLEOTIDE_LENGTH
        and has_nucleotide_composition(sequence)
    ):
        return _mark_skipped(record, NUCLEOTIDES)
    return record


def _has_pir_description(body: str, lines: list[str]) -> bool:
    """PIR has a description line, which may be blank, and then residues that end in `*`."""
    if len(lines) < 2 or not lines[-1].endswith("*") or not body.partition("\n")[0].strip():
        return False
    is_full_sequence_line = lines[0].isalpha() and len(lines[0]) >= len(lines[1].rstrip("*"))
    return not is_full_sequence_line


def _format_chain_name(index: int) -> str:
    """Return A to Z, and then 27, 28..."""
    return string.ascii_uppercase[index] if index < len(string.ascii_uppercase) else str(index + 1)
