"""Recognizing and reading PDB and mmCIF files."""

import gzip

import pytest

import dctgpu
from dctgpu import InputError
from dctgpu.formats.structure_chains import read_chains
from tests.helpers.structures import (
    TWO_GLOBULES,
    convert_to_mmcif,
    create_chain,
    format_globule,
    format_pdb,
)


@pytest.fixture
def parse_chains(tmp_path):
    def parse(text):
        (tmp_path / "a.pdb").write_text(text)
        return read_chains(tmp_path / "a.pdb", "a")

    return parse


def test_a_ter_ends_a_chain_only_if_residue_numbers_repeat(parse_chains):
    atoms = format_pdb({"A": create_chain(TWO_GLOBULES)}).splitlines(keepends=True)[:-1]
    chains = parse_chains("".join([*atoms[:60], "TER\n", *atoms[60:], "TER\n", *atoms[:125]]))
    assert [(chain.id, len(chain.sequence)) for chain in chains] == [("a_A", 250), ("a_A~2", 125)]
    with pytest.raises(InputError, match="repeats residue numbers"):
        parse_chains("".join(atoms * 2))


@pytest.mark.parametrize(
    "text", ["", ">a\nMKV\n", "data_x\nloop_\n_a.b\n_a.c\n1\n", "HEADER\nEND\n"]
)
def test_a_file_without_chains_is_a_one_line_error(cli, tmp_path, text):
    (tmp_path / "a.cif").write_text(text)
    code, output, message = cli("domains", tmp_path / "a.cif")
    assert code == 1
    assert output == ""
    assert message.count("\n") == 1
    assert "a.cif" in message


@pytest.mark.parametrize("chain_id", [" ", "A"])
def test_force_field_residue_names_stay_in_their_chain(parse_chains, chain_id):
    text = format_globule().replace("ALA A", f"ALA {chain_id}")
    for name in ("NMET", "HISE", "CYS2", "LYSH", "HSD ", "CYX "):
        text = text.replace("ALA ", name, 1)
    (chain,) = parse_chains(text)
    assert chain.sequence == "MHCKHC" + "A" * 119


def test_two_letter_chain_ids_are_not_residue_names(parse_chains):
    text = format_globule().replace("ALA A", "HISEA", 9).replace("ALA A", "ALAEA")
    (chain,) = parse_chains(text)
    assert chain.id == "a_EA"
    assert len(chain.sequence) == 125


def test_the_content_decides_the_format(tmp_path):
    text = format_globule(header="REMARK   1 1.9 Å\n")
    (tmp_path / "bare").write_text(text, encoding="latin-1")
    (tmp_path / "packed.gz").write_bytes(gzip.compress(convert_to_mmcif(text).encode()))
    (tmp_path / "swapped.pdb").write_text(convert_to_mmcif(text))
    (tmp_path / "saved.pdb.txt").write_text(text)
    (tmp_path / "README").write_text("Models of one protein\n")
    rows = dctgpu.domains([tmp_path, tmp_path / "saved.pdb.txt"]).to_pydict()
    assert rows["id"] == ["bare_A", "packed_A", "swapped_A", "saved.pdb.txt_A"]
    assert rows["domains"] == ["1-125"] * 4


def test_a_truncated_file_is_reported(cli, tmp_path):
    atoms = format_globule().removesuffix("END\n")
    mmcif = convert_to_mmcif(atoms).replace("\n\n", "\n#\n").rstrip("#\n")
    mmcif = mmcif.replace("\n#\n", "\n#\n_entity_poly_seq.entity_id 1\n#\n", 1)
    for text, is_truncated in [
        (atoms, False),
        (atoms.rstrip(), False),
        (atoms[:-15], True),
        (atoms[:-40], True),
        (f"HEADER    TEST\n{atoms}END\n", False),
        (f"HEADER    TEST\n{atoms}", True),
        (f"{mmcif}\n#\n", False),
        (f"{mmcif}\n", True),
    ]:
        (tmp_path / "a.pdb").write_text(text)
        assert ("looks truncated" in cli("domains", tmp_path / "a.pdb")[2]) == is_truncated
