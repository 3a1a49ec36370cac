"""Inspects and repairs the text of a PDB or mmCIF file before gemmi parses it."""

import re

SNIFF_CHARACTERS = 1 << 12

# Their protonation states have four-letter names in GROMACS and CHARMM, such as HISE and LYSH.
_TITRATABLE_RESIDUES = {"ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "HIS", "LYS", "TYR"}
_OTHER_RESIDUES = {"ALA", "GLY", "ILE", "LEU", "MET", "PHE", "PRO", "SER", "THR", "TRP", "VAL"}
FORCE_FIELD_RESIDUES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "HIS"),
    **dict.fromkeys(("CYX", "CYM"), "CYS"),
    "ASH": "ASP",
    "GLH": "GLU",
    "LYN": "LYS",
}
_AMINO_ACIDS = {*_TITRATABLE_RESIDUES, *_OTHER_RESIDUES, *FORCE_FIELD_RESIDUES}

_MMCIF_START = re.compile(r"(?:\s|#[^\n]*+)*+data_", re.IGNORECASE)
_PDB_RECORD = re.compile(
    r"^(?:HEADER |TITLE  |COMPND |REMARK |CRYST1 |SEQRES |MODEL +\d|ATOM +\d|HETATM *\d)",
    re.MULTILINE,
)
# Columns 1 to 17, 18 to 21 and 22 of an atom record whose column 21 is not blank.
_ATOM_WITH_COLUMN_21 = re.compile(r"(\n(?:ATOM  |HETATM).{11})(\w{4})(.)")
_ATOM_RECORDS = ("ATOM", "HETATM", "ANISOU")


def is_mmcif_text(text: str) -> bool:
    """Whether `text` starts with a data block, after any comments."""
    return bool(_MMCIF_START.match(text))


def is_structure_text(text: str) -> bool:
    """Whether the first `SNIFF_CHARACTERS` of `text` look like PDB or mmCIF."""
    start = text[:SNIFF_CHARACTERS]
    is_fasta = start.lstrip().startswith(">")
    return not is_fasta and (is_mmcif_text(start) or bool(_PDB_RECORD.search(start)))


def shorten_residue_names(pdb_text: str) -> str:
    """Replace four-letter residue names, whose last letter gemmi reads as part of the chain id."""
    text = "\n" + pdb_text
    two_letter_chains = {
        name[3] + chain
        for _, name, chain in _ATOM_WITH_COLUMN_21.findall(text)
        if name[:3] in _OTHER_RESIDUES or name[:3] == "UNK"
    }

    def shorten_name(match: re.Match[str]) -> str:
        prefix, name, chain = match.groups()
        if name[3] + chain in two_letter_chains:
            return match[0]
        if name[0] in "NC" and name[1:] in _AMINO_ACIDS:  # Amber's terminal residues
            return f"{prefix}{name[1:]} {chain}"
        return f"{prefix}{name[:3]} {chain}" if name[:3] in _TITRATABLE_RESIDUES else match[0]

    return _ATOM_WITH_COLUMN_21.sub(shorten_name, text)[1:]


def is_truncated(text: str) -> bool:
    """Whether the text stops within its atom records, where a complete file would not."""
    lines = text.rstrip("\n").rsplit("\n", 2)
    if len(lines) < 2 or not lines[-1].startswith(_ATOM_RECORDS):
        return False
    if is_mmcif_text(text):
        # The archives close each category with a `#` line. Many programs do not.
        return "\n#" in text and "\n_entity_poly_seq." in text
    is_cut_within_line = not text.endswith("\n") and len(lines[-1]) < len(lines[-2].rstrip()) - 1
    # Many programs write atoms alone, without END. An archive's entry always has it.
    return is_cut_within_line or text.startswith("HEADER") or "\nSEQRES" in text
