"""Reads the protein chains of a PDB or mmCIF file, with gemmi."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dctgpu.core.config import MAX_LENGTH, MIN_LENGTH
from dctgpu.core.errors import InputError
from dctgpu.formats.structure_text import (
    FORCE_FIELD_RESIDUES,
    SNIFF_CHARACTERS,
    is_mmcif_text,
    is_truncated,
    shorten_residue_names,
)
from dctgpu.formats.text import PathLike, open_text, validate_encoding

log = logging.getLogger(__name__)

StructureType = Literal["experiment", "prediction", "unknown"]

MAX_BONDED_CA_DISTANCE = 4.3  # angstroms; consecutive C-alpha atoms are 3.8 apart

_MAX_ERROR_CHARACTERS = 200
_PREDICTION_TITLE = re.compile(r"(alpha|colab|esm|omega|open)fold|plddt", re.IGNORECASE)
_EXPERIMENTAL_METHOD = re.compile(r"diffraction|microscopy|crystallography|nmr", re.IGNORECASE)


class ResidueId(NamedTuple):
    """The author's residue number, such as -2 or 52A."""

    residue_number: int
    insertion_code: str


@dataclass(frozen=True)
class Chain:
    """The residues of a polypeptide that have coordinates."""

    id: str
    sequence: str
    residue_ids: list[ResidueId]
    ca_coordinates: NDArray[np.float32]  # (residue_count, 3)
    cb_coordinates: NDArray[np.float32] | None  # of C-beta, else C-alpha; None for a C-alpha trace
    b_factors: NDArray[np.float32]  # of C-alpha
    structure_type: StructureType  # as the file's metadata declares it

    def format_residue_ids(self) -> list[str]:
        return [f"{residue_number}{code}" for residue_number, code in self.residue_ids]


def read_chains(path: PathLike, name: str) -> list[Chain]:
    """Return the protein chains of the first model, with the ids `name_CHAIN`; at least one."""
    text = _read_structure_text(path)
    structure = _parse_structure(text, path)
    structure_type = _get_declared_type(structure, text)
    return [
        _build_chain(chain_id, residues, structure_type)
        for chain_id, residues in _select_chains(structure, text, path, name).items()
    ]


def read_chain_sequences(path: PathLike, name: str) -> dict[str, str]:
    """Return the `sequence` of each chain of `read_chains` by its id, without the coordinates."""
    text = _read_structure_text(path)
    chains = _select_chains(_parse_structure(text, path), text, path, name)
    return {chain_id: _get_sequence(residues) for chain_id, residues in chains.items()}


def _select_chains(structure: Any, text: str, path: PathLike, name: str) -> dict[str, list[Any]]:
    """Return the residues of each protein chain, by its id."""
    chains = {
        f"{name}_{label}" if label else name: residues
        for label, residues in _group_molecules(structure[0]).items()
        if len(residues) >= MIN_LENGTH
    }
    for chain_id, residues in chains.items():
        _validate_chain(path, chain_id, residues)
    if not chains:
        raise InputError(f"{path}: has no protein chain of {MIN_LENGTH} residues or more")
    if is_truncated(text):
        log.warning("%s: the file looks truncated, as it ends within its atom records", path)
    return chains


def _read_structure_text(path: PathLike) -> str:
    """Return ASCII, as both formats require. Characters are replaced one for one, to keep columns."""
    with open_text(path) as (stream, _):
        text = stream.read()
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    # Other characters can only be in remarks and names, so only UTF-16 is an error.
    text = text.replace("\xa0", " ").encode("ascii", "replace").decode()
    validate_encoding(text[:SNIFF_CHARACTERS], str(path))
    return text


def _parse_structure(text: str, path: PathLike) -> Any:
    import gemmi

    format_name = "mmCIF" if is_mmcif_text(text) else "PDB"
    try:
        if format_name == "mmCIF":
            structure = gemmi.read_structure_string(text, format=gemmi.CoorFormat.Mmcif)
        else:
            structure = gemmi.read_pdb_string(shorten_residue_names(text), split_chain_on_ter=True)
    except (RuntimeError, ValueError, IndexError) as error:
        reason = " ".join(str(error).removeprefix("string:").split())[:_MAX_ERROR_CHARACTERS]
        hint = "; the file looks truncated" if is_truncated(text) else ""
        raise InputError(f"{path}: cannot be read as {format_name}: {reason}{hint}") from None
    if not len(structure) or not structure[0].count_atom_sites():
        raise InputError(f"{path}: has no atoms, read as {format_name}")
    return structure


def _get_declared_type(structure: Any, text: str) -> StructureType:
    """Remarks do not count: an experimental entry may name a predicted starting model."""
    metadata = dict(structure.info)
    has_method = _EXPERIMENTAL_METHOD.search(metadata.get("_exptl.method", ""))
    if has_method or structure.resolution > 0 or structure.cell.is_crystal():
        return "experiment"
    has_quality_metric = "\n_ma_qa_metric" in text  # ModelCIF
    if has_quality_metric or _PREDICTION_TITLE.search(metadata.get("_struct.title", "")):
        return "prediction"
    return "unknown"


def _group_molecules(model: Any) -> dict[str, list[Any]]:
    """Return the amino acids by chain label.

    gemmi starts a new chain at each TER record. That continues the molecule with the same chain
    id, unless it repeats residue numbers: then it is a new molecule, labeled `A~2`.
    """
    molecules: dict[str, list[Any]] = {}
    molecule_counts: Counter[str] = Counter()
    used_ids: dict[str, set[str]] = {}  # of the residues of each chain id's latest molecule
    for chain in model:
        residues = list(_select_amino_acids(chain))
        if not residues:
            continue
        residue_ids = {str(residue.seqid) for residue in residues}
        if chain.name not in used_ids or residue_ids & used_ids[chain.name]:
            molecule_counts[chain.name] += 1
            used_ids[chain.name] = set()
        used_ids[chain.name] |= residue_ids
        molecule_count = molecule_counts[chain.name]
        label = chain.name if molecule_count == 1 else f"{chain.name}~{molecule_count}"
        molecules.setdefault(label, []).extend(residues)
    return molecules


def _select_amino_acids(chain: Any) -> Iterator[Any]:
    """A HETATM residue counts if it is bonded to a neighbor, which a ligand or an ion is not."""
    # The residue named CA is a calcium ion.
    residues = [residue for residue in chain if _find_ca(residue) and residue.name != "CA"]
    for index, residue in enumerate(residues):
        if index > 0 and residue.seqid == residues[index - 1].seqid:
            continue  # an alternative residue type at the same position
        if residue.het_flag != "H" or _is_bonded_to_neighbor(residues, index):
            yield residue


def _is_bonded_to_neighbor(residues: list[Any], index: int) -> bool:
    position = _find_ca(residues[index]).pos
    return any(
        _find_ca(residues[neighbor]).pos.dist(position) < MAX_BONDED_CA_DISTANCE
        for neighbor in (index - 1, index + 1)
        if 0 <= neighbor < len(residues)
    )


def _find_ca(residue: Any) -> Any:
    """Return the C-alpha atom in any alternative location, or None."""
    return residue.find_atom("CA", "*")


def _has_duplicate_ca(residue: Any) -> bool:
    """gemmi merges two residues that have the same chain id, number and name."""
    atoms = residue["CA"]
    return len(atoms) > 1 and sum(not atom.has_altloc() for atom in atoms) > 1


def _list_residue_ids(residues: list[Any]) -> list[ResidueId]:
    return [ResidueId(residue.seqid.num or 0, residue.seqid.icode.strip()) for residue in residues]


def _validate_chain(path: PathLike, chain_id: str, residues: list[Any]) -> None:
    has_repeated_id = len(set(_list_residue_ids(residues))) < len(residues)
    if has_repeated_id or any(map(_has_duplicate_ca, residues)):
        raise InputError(
            f"{path}: {chain_id} repeats residue numbers; give each molecule a chain id"
        )
    if len(residues) > MAX_LENGTH:
        raise InputError(f"{path}: {chain_id} has over {MAX_LENGTH:,} residues")


def _get_sequence(residues: list[Any]) -> str:
    return "".join([_get_one_letter_code(residue.name) for residue in residues])


@cache
def _get_one_letter_code(residue_name: str) -> str:
    import gemmi

    residue = gemmi.find_tabulated_residue(FORCE_FIELD_RESIDUES.get(residue_name, residue_name))
    return residue.one_letter_code.upper().replace(" ", "X")


def _build_chain(chain_id: str, residues: list[Any], structure_type: StructureType) -> Chain:
    ca_atoms = [_find_ca(residue) for residue in residues]
    cb_atoms = [residue.find_atom("CB", "*") for residue in residues]
    atoms = [cb or ca for cb, ca in zip(cb_atoms, ca_atoms, strict=True)]
    return Chain(
        id=chain_id,
        sequence=_get_sequence(residues),
        residue_ids=_list_residue_ids(residues),
        ca_coordinates=_get_coordinates(ca_atoms),
        cb_coordinates=_get_coordinates(atoms) if any(cb_atoms) else None,
        b_factors=np.array([atom.b_iso for atom in ca_atoms], np.float32),
        structure_type=structure_type,
    )


def _get_coordinates(atoms: list[Any]) -> NDArray[np.float32]:
    return np.array([atom.pos.tolist() for atom in atoms], np.float32)
