"""ESM-2's vocabulary."""

import numpy as np
from numpy.typing import NDArray

BOS_TOKEN = 0
EOS_TOKEN = 2
MASK_TOKEN = 32
SPECIAL_TOKEN_COUNT = 2  # per window: BOS before its residues, and EOS after them

MASK_CHARACTER = "#"  # encodes as MASK_TOKEN; never in a sequence that was read from a file

_RESIDUE_ALPHABET = b"LAGVSERTIDPKQNFYMHWCXBUZO"  # in token order
_FIRST_RESIDUE_TOKEN = 4


def _build_token_table() -> NDArray[np.int32]:
    """Return the token of each byte value."""
    table = np.full(256, _FIRST_RESIDUE_TOKEN + _RESIDUE_ALPHABET.index(b"X"), np.int32)
    table[list(_RESIDUE_ALPHABET)] = _FIRST_RESIDUE_TOKEN + np.arange(len(_RESIDUE_ALPHABET))
    table[ord(MASK_CHARACTER)] = MASK_TOKEN
    return table


_TOKEN_TABLE = _build_token_table()


def tokenize_residues(residues: str) -> NDArray[np.int32]:
    """Return the token of each ASCII character, without BOS and EOS. An unknown one is an X."""
    return _TOKEN_TABLE[np.frombuffer(residues.encode("ascii"), np.uint8)]
