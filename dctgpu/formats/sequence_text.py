"""Converts the sequence lines of a record to residues, or says why they are not a protein."""

import re
import string

from dctgpu.core.errors import InputError

COMMENT_PREFIXES = (";", "#", "!", "//")
CHAIN_SEPARATOR = ":"  # ColabFold's
MIN_RESIDUE_GROUP_SIZE = 5
MAX_PEPTIDE_LENGTH = 200  # in letters; longer records are not written in peptide notation
MIN_NUCLEOTIDE_FRACTION = 0.9  # of A, C, G, T, U and N in DNA or RNA
MIN_BASE_FRACTION = 0.02  # of each of the four bases in DNA or RNA
MAX_RARE_RESIDUE_FRACTION = 0.05  # of B, J, O and U in a line of residues

_PADDING = string.whitespace + "\ufeff\xa0"
_RESIDUE_BYTES = string.ascii_uppercase.replace("J", "").encode()
# ColabFold and ffindex end an entry with one NUL byte. A run of them is corruption.
_TERMINATOR = re.compile(r"^\0(?!\0)|(?<!\0)\0\Z", re.MULTILINE)
_LAYOUT = re.compile(r"[\s\u200b\ufeff\x1a]+|\d+\.?")
_INVALID_CHARACTER = re.compile(r"[^A-Za-z*]")
_CODE = "(?:ALA|ARG|ASN|ASP|CYS|GLN|GLU|GLY|HIS|ILE|LEU|LYS|MET|PHE|PRO|SER|THR|TRP|TYR|VAL)"
_THREE_LETTER_CODES = re.compile(rf"(?:[A-Z][a-z]{{2}}-?){{3,}}|(?i:{_CODE}(?:[ -]+{_CODE}){{2,}})")
# As peptide chemists write the C terminus.
_TERMINAL_GROUP = re.compile(r"^Ac-|-(?:CO)?NH2$|-(?:CO)?OH$")
# `unknown`, `error`, `unavailable`: no protein this short has pyrrolysine.
_LOWER_CASE_WORD = re.compile(r"(?=[a-z]{1,20}$).*(?:o|b.*u|u.*b).*")
# As GenBank and UniProt print a sequence.
_GROUPS_OF_TEN = re.compile(r"[0-9]*+\s*+(?:[A-Za-z*.-]{10}\s++)++[A-Za-z*.-]{0,10}+\s*+[0-9]*+")
_WORD = re.compile(r"[^\s\d:]*[A-Za-z][^\s\d:]*")
_RARE_RESIDUE = re.compile("[BJOU]", re.IGNORECASE)  # 12% of the letters of English text


class SequenceError(InputError):
    """The text is not a protein sequence. The message is `category: detail`."""


def parse_plain_sequence(text: str) -> str | None:
    """The fast path: return the residues if `text` has only letters of one case, `-` and a stop."""
    if not text.isascii():
        return None
    letters = text.encode().translate(None, b"\n-").rstrip(b"*")
    if len(letters) <= MAX_PEPTIDE_LENGTH and _is_notation(text.strip()):
        return None
    if letters.islower():
        letters = letters.upper()
    return None if letters.translate(None, _RESIDUE_BYTES) else letters.decode()


def split_lines(text: str) -> list[str]:
    """Return the stripped lines that are neither blank nor comments."""
    if "\0" in text:
        text = _TERMINATOR.sub("", text)
    lines = [line.strip(_PADDING) for line in text.split("\n")]
    return [line for line in lines if line and not line.startswith(COMMENT_PREFIXES)]


def join_sequence_lines(lines: list[str]) -> str:
    """Join `lines`. Raise SequenceError if one is prose, since its letters would pass as residues."""
    text = "".join(lines)
    has_upper_case = text != text.lower()
    for line in lines:
        if _is_prose(line, has_upper_case):
            raise SequenceError(f"text instead of residues: {line[:70]!r}")
    return text


def normalize_sequence(text: str, is_aligned: bool = False) -> str:
    """Return upper-case residues without layout, gaps or a final stop. J and inner stops become X.

    A `.` is a gap if the file `is_aligned` or `text` has other signs of an alignment. Otherwise
    it is a stop, as gffread writes it.
    """
    residues = text.replace("-", "").replace("~", "").replace(" ", "")
    if not (residues.isascii() and residues.isalpha()):
        residues = _LAYOUT.sub("", residues)
        is_gap = is_aligned or _is_alignment_row(text)
        residues = residues.replace(".", "" if is_gap else "*").rstrip("*")
        if invalid := _INVALID_CHARACTER.search(residues):
            character = invalid[0].encode(errors="surrogateescape")
            name = repr(invalid[0]) if invalid[0].isprintable() else f"0x{character.hex()}"
            raise SequenceError(f"not an amino acid: {name} at residue {invalid.end()}")
    return residues.upper().replace("J", "X").replace("*", "X")


def are_aligned(texts: list[str]) -> bool:
    """Whether the sequence texts of a file are the rows of one alignment."""
    if len(texts) < 2 or len(set(map(len, texts))) > 1:
        return False
    has_inner_stop = any("*" in text.rstrip("*") for text in texts)
    return not has_inner_stop or any(map(_is_alignment_row, texts))


def has_protein_letters(sequence: str) -> bool:
    """Whether `sequence` has a letter that is no IUPAC nucleotide code."""
    return "L" in sequence or any(letter in sequence for letter in "EFIPQ")


def has_nucleotide_composition(sequence: str) -> bool:
    """Whether the letter frequencies of `sequence` are those of DNA or RNA."""
    sequence = sequence.replace("U", "T")
    base_counts = [sequence.count(base) for base in "ACGT"]
    base_total = sum(base_counts)
    is_mostly_bases = base_total + sequence.count("N") > MIN_NUCLEOTIDE_FRACTION * len(sequence)
    # All four bases must occur, so that poly-A and Gly-rich proteins pass.
    return is_mostly_bases and min(base_counts) > MIN_BASE_FRACTION * base_total


def _is_alignment_row(text: str) -> bool:
    has_insert_states = not (text.isupper() or text.islower())
    return has_insert_states or "-" in text or "~" in text or "..." in text.rstrip(".")


def _is_notation(line: str) -> bool:
    """Whether `line` is a placeholder word, or names residues in another way than by letters."""
    return bool(
        _THREE_LETTER_CODES.fullmatch(line)
        or _TERMINAL_GROUP.search(line)
        or _LOWER_CASE_WORD.fullmatch(line)
    )


def _is_prose(line: str, record_has_upper_case: bool) -> bool:
    if _GROUPS_OF_TEN.fullmatch(line):
        return False
    if _is_notation(line):
        return True
    has_separator = " " in line or "\t" in line or "\xa0" in line or CHAIN_SEPARATOR in line
    if not (has_separator or line.istitle()):
        return False
    words = _WORD.findall(line)
    if len(words) == 1:
        is_word = words[0].isalpha() and words[0].istitle()
        return is_word and (CHAIN_SEPARATOR in line or bool(_RARE_RESIDUE.search(line)))
    if not words:
        return False
    is_grouped = len(words[0]) >= MIN_RESIDUE_GROUP_SIZE and len(set(map(len, words))) == 1
    if record_has_upper_case and not is_grouped and any(word[1:].islower() for word in words):
        return True
    return len(_RARE_RESIDUE.findall(line)) > max(1, MAX_RARE_RESIDUE_FRACTION * len(line))
