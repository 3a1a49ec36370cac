"""The residue alphabet of sequence search: 20 amino acids, unknown, and 20 masked amino acids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.proteins import PROFILE_COLUMN
from dctgpu.core.ragged import Ints, compute_offsets, flatten_strings
from dctgpu.kernels.window_entropy import EntropyParameters, find_low_entropy

UNKNOWN_RESIDUE = len(AMINO_ACIDS)  # X, and every other letter outside AMINO_ACIDS
MASKED_OFFSET = UNKNOWN_RESIDUE + 1  # a masked amino acid is its index plus this
ALPHABET_SIZE = MASKED_OFFSET + len(AMINO_ACIDS)

MASKING_PARAMETERS = EntropyParameters(window_length=12, max_entropy=1.8)

# For `bytes.translate`, which is several times faster than indexing a numpy table.
_ENCODING_TABLE = bytes(
    AMINO_ACIDS.index(letter) if letter in AMINO_ACIDS else UNKNOWN_RESIDUE
    for letter in map(chr, range(256))
)
_UNMASKING_TABLE = bytes(residue % MASKED_OFFSET for residue in range(256))


class ResidueArrays(NamedTuple):
    """Protein `p` has the unmasked `residues[offsets[p]:offsets[p + 1]]`, and their profile codes."""

    residues: NDArray[np.uint8]
    offsets: Ints
    codes: NDArray[np.uint8] | None = None

    @staticmethod
    def concatenate(batches: Sequence["ResidueArrays"]) -> "ResidueArrays":
        if len(batches) == 1:
            return batches[0]
        residues = np.concatenate([batch.residues for batch in batches])
        offsets = compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches]))
        codes = [batch.codes for batch in batches if batch.codes is not None]
        return ResidueArrays(residues, offsets, np.concatenate(codes) if codes else None)


def encode_table(table: pa.Table) -> ResidueArrays:
    """Encode the `sequence` column of `table`, with its PROFILE_COLUMN if it has one."""
    has_codes = PROFILE_COLUMN in table.column_names
    codes = flatten_strings(table[PROFILE_COLUMN])[0] if has_codes else None
    return ResidueArrays(*encode_sequences(table["sequence"]), codes)


def encode_sequences(sequences: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.uint8], Ints]:
    """Return the residues of the uppercase `sequences`, end to end, and their offsets from 0.

    A null sequence is empty.
    """
    letters, offsets = flatten_strings(sequences)
    return _translate_bytes(letters, _ENCODING_TABLE), offsets


def mask_low_complexity(
    residues: NDArray[np.uint8], offsets: Ints, parameters: EntropyParameters = MASKING_PARAMETERS
) -> NDArray[np.uint8]:
    """Return a copy of `residues` in which exactly those in low-entropy windows are masked.

    `offsets` delimits the sequences. UNKNOWN_RESIDUE counts as one more letter, and is not changed.
    """
    letters = _translate_bytes(residues, _UNMASKING_TABLE)
    is_low_entropy = find_low_entropy(torch.from_numpy(letters), torch.tensor(offsets), parameters)
    is_masked = is_low_entropy.numpy() & (letters != UNKNOWN_RESIDUE)
    return np.add(letters, MASKED_OFFSET, out=letters, where=is_masked)


def _translate_bytes(values: NDArray[np.uint8], table: bytes) -> NDArray[np.uint8]:
    """Return `table[values]` as a writable array."""
    return np.frombuffer(bytearray(values).translate(table), np.uint8)
