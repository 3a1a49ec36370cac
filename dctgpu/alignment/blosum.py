"""The BLOSUM62 substitution matrix."""

from functools import cache
from string import ascii_uppercase

import torch
from torch import Tensor

from dctgpu.alignment.residue_types import AMINO_ACIDS, RESIDUE_TYPE_COUNT, encode_residues


def get_substitution_scores(query_types: Tensor, target_types: Tensor) -> Tensor:
    """Return the scores, in half bits, of two equally shaped tensors of residue types."""
    matrix = _load_blosum62().to(query_types.device)
    return matrix.take(query_types.long() * RESIDUE_TYPE_COUNT + target_types)


def get_amino_acid_matrix() -> Tensor:
    """Return the (20, 20) scores, in half bits, in the order of AMINO_ACIDS."""
    residue_types = torch.from_numpy(encode_residues([AMINO_ACIDS]))
    return get_substitution_scores(residue_types[:, None], residue_types)


@cache
def _load_blosum62() -> Tensor:
    """Return the matrix, indexed by residue type. X and codes that BLOSUM62 lacks score 0."""
    from Bio.Align import substitution_matrices

    matrix = substitution_matrices.load("BLOSUM62")
    known_codes = set(matrix.alphabet) - {"X"}

    def get_score(row: str, column: str) -> float:
        return float(matrix[row, column]) if {row, column} <= known_codes else 0.0

    return torch.tensor(
        [[get_score(row, column) for column in ascii_uppercase] for row in ascii_uppercase]
    )
