import numpy as np
import pyarrow as pa
import pytest

from dctgpu.alignment.encoding import (
    ALPHABET_SIZE,
    AMINO_ACIDS,
    MASKED_OFFSET,
    UNKNOWN_RESIDUE,
    encode_sequences,
    mask_low_complexity,
)
from dctgpu.kernels.dispatch import use_backend
from dctgpu.kernels.window_entropy import EntropyParameters

LETTERS = AMINO_ACIDS + "X" + AMINO_ACIDS.lower()
PARAMETERS = EntropyParameters(window_length=12, max_entropy=2.0)


def decode_sequences(residues, offsets):
    """Return the sequences, with masked residues in lowercase."""
    return ["".join(LETTERS[code] for code in codes) for codes in np.split(residues, offsets)[1:-1]]


def test_the_alphabet_layout():
    assert (UNKNOWN_RESIDUE, MASKED_OFFSET, ALPHABET_SIZE) == (20, 21, 41)


@pytest.mark.parametrize(
    ("sequences", "expected"),
    [
        (pa.array([AMINO_ACIDS, None, "", "BXZUOA"]), [AMINO_ACIDS, "", "", "XXXXXA"]),
        (pa.array(["AC", "DEF", "G", "HI"], pa.large_string()).slice(1, 2), ["DEF", "G"]),
        (pa.array(["AC", "DEF", "G", "HI"]).slice(1, 2), ["DEF", "G"]),
        (pa.chunked_array([["AC"], [None, "WY"]]), ["AC", "", "WY"]),
        (pa.nulls(2), ["", ""]),
        (pa.chunked_array([], pa.string()), []),
    ],
)
def test_sequences_are_encoded(sequences, expected):
    residues, offsets = encode_sequences(sequences)
    assert (residues.dtype, offsets.dtype) == (np.uint8, np.int64)
    assert decode_sequences(residues, offsets) == expected


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    "expected",
    [
        ["aaacccdddeee"],  # exactly 2 bits
        ["AAACCCDDDEEF"],
        ["ACDEFghiklqqqqqqqqqqqqmnprsTVWY"],
        ["QQQQQQQQ", "", "QQQQQQQQ"],  # no window spans two sequences
        ["qqqqqXqqqqqq"],
        [""],
    ],
)
def test_low_entropy_windows_are_masked(expected, backend):
    residues, offsets = encode_sequences(pa.array([sequence.upper() for sequence in expected]))
    with use_backend(backend):
        masked = mask_low_complexity(residues, offsets, PARAMETERS)
        assert decode_sequences(masked, offsets) == expected
        assert np.array_equal(mask_low_complexity(masked, offsets, PARAMETERS), masked)
    assert (residues < MASKED_OFFSET).all()
