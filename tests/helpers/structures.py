"""Synthetic C-alpha traces, and their text as PDB and mmCIF."""

from collections.abc import Sequence
from typing import NamedTuple

import gemmi
import numpy as np

CA_DISTANCE = 3.8  # angstroms
CUBE_SIDE = 5  # residues
GLOBULE_LENGTH = CUBE_SIDE**3
DEFAULT_B_FACTOR = 20


class SyntheticChain(NamedTuple):
    """A chain of alanines."""

    coordinates: np.ndarray
    residue_numbers: Sequence[int]
    b_factors: Sequence[float]


def create_globule(origin=0):
    """Return the 125 coordinates of a path that fills a cube, row by row."""
    points = []
    for z in range(CUBE_SIDE):
        for row in range(CUBE_SIDE):
            y = row if z % 2 == 0 else CUBE_SIDE - 1 - row
            is_forward = (CUBE_SIDE * z + row) % 2 == 0
            points += [(x if is_forward else CUBE_SIDE - 1 - x, y, z) for x in range(CUBE_SIDE)]
    return CA_DISTANCE * np.array(points) + origin


TWO_GLOBULES = np.concatenate([create_globule(0), create_globule(22)])
GLOBULE_DEPTH = 2 - np.abs(create_globule() / CA_DISTANCE - 2).mean(1)  # corners: 0; center: 2


def append_tail(coordinates, length):
    """Extend a chain by `length` residues in a straight line."""
    tail = coordinates[-1] + CA_DISTANCE * np.arange(1, length + 1)[:, None] * [0, 0, 1]
    return np.concatenate([coordinates, tail])


def create_chain(coordinates, b_factors=None, first_number=1):
    """Number the residues consecutively."""
    if b_factors is None:
        b_factors = [DEFAULT_B_FACTOR] * len(coordinates)
    residue_numbers = range(first_number, first_number + len(coordinates))
    return SyntheticChain(coordinates, residue_numbers, b_factors)


def format_pdb(chains, header=""):
    """`chains` maps chain ids to `SyntheticChain`s."""
    lines = [
        f"ATOM  {serial:5}  CA  ALA {chain_id}{residue_number:>4}    {x:8.3f}{y:8.3f}{z:8.3f}"
        f"  1.00{b_factor:6.2f}           C\n"
        for chain_id, chain in chains.items()
        for serial, ((x, y, z), residue_number, b_factor) in enumerate(zip(*chain, strict=True))
    ]
    return header + "".join(lines) + "END\n"


def format_globule(header=""):
    """Return a PDB file whose chain A is one globule."""
    return format_pdb({"A": create_chain(create_globule())}, header)


def convert_to_mmcif(pdb_text):
    structure = gemmi.read_pdb_string(pdb_text)
    structure.setup_entities()
    return structure.make_mmcif_document().as_string()
