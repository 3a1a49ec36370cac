"""Residue types: the index of a residue's one-letter code in A-Z."""

from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RESIDUE_TYPE_COUNT = len(ascii_uppercase)
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def encode_residues(sequences: Sequence[str]) -> NDArray[np.uint8]:
    """Return the residue types of the uppercase `sequences`, end to end."""
    return np.frombuffer("".join(sequences).encode("ascii"), np.uint8) - ord("A")


def encode_one_hot(residue_types: Tensor) -> Tensor:
    """Return (residues, 20) bool, in the order of AMINO_ACIDS. Any other type matches none."""
    standard_types = torch.from_numpy(encode_residues([AMINO_ACIDS])).to(residue_types.device)
    return residue_types[:, None] == standard_types
