"""The m8 writer, and its agreement with MMseqs2."""

import shutil
import subprocess

import pyarrow as pa
import pytest

import dctgpu
from dctgpu.formats.columns import M8_COLUMNS
from dctgpu.formats.m8 import extract_accessions
from tests.helpers.support import PROTEINS

# As MMseqs2 14-7e284 reports them.
MMSEQS_IDS = {
    "sp|Q4UKL7|NAME_RICFE": "Q4UKL7",
    "sp|P9": "P9",
    "tr|B1|X": "B1",
    "gb|AA1.1|": "AA1.1",
    "ref|NP_1.1|": "NP_1.1",
    "pdb|1ABC|A": "1ABC",
    "bbs|123": "123",
    "lcl|contig": "contig",
    "cl|c1|z": "c1",
    "pir||S1": "S1",
    "prf||22A": "22A",
    "gnl|db|id1": "id1",
    "gnl||x": "x",
    "pat|US|RE1|1": "RE1",
    "gi|12|ref|NP_2.1|": "NP_2.1",
    "uc30-1808-123": "30-1808-123",
    "consensus_sp|P5|A": "P5",
    "consensus_a|b": "a|b",
    "emb|E1|": "emb|E1|",
    "pir|S2|x": "pir|S2|x",
    "SP|P1|A": "SP|P1|A",
    "xsp|P|Q": "xsp|P|Q",
    "UniRef50_P1": "UniRef50_P1",
    "=cmd": "=cmd",
    '"quoted': '"quoted',
}


def test_m8_ids_are_those_of_mmseqs():
    assert extract_accessions(pa.array(MMSEQS_IDS)).to_pylist() == list(MMSEQS_IDS.values())
    unparsable_ids = ["gi|13", "sp|", "sp||x", "gnl|only"]
    assert extract_accessions(pa.array(unparsable_ids)).to_pylist() == unparsable_ids


@pytest.mark.skipif(not shutil.which("mmseqs"), reason="MMseqs2 is not installed")
def test_the_expected_ids_agree_with_the_installed_mmseqs(tmp_path):
    fasta = tmp_path / "in.fa"
    fasta.write_text("".join(f">{name} text\n{PROTEINS['HBB_LITCT']}\n" for name in MMSEQS_IDS))
    subprocess.run(["mmseqs", "createdb", fasta, tmp_path / "db", "--shuffle", "0"], check=True)
    lines = (tmp_path / "db.lookup").read_text().splitlines()
    assert [line.split("\t")[1] for line in lines] == list(MMSEQS_IDS.values())


def test_m8_has_the_number_formats_of_mmseqs_and_no_escapes(tmp_path):
    rows = [
        ("sp|Q4UKL7|A", "=cmd", 1.0, 76, 0, 0, 1, 76, 2, 77, 1.3e-54, 151.5),
        ('"q', "-t", 0.12345, 9, 7, 1, 1, 8, 1, 9, 10.0, -0.3),
    ]
    table = pa.Table.from_pylist([dict(zip(M8_COLUMNS, row, strict=True)) for row in rows])
    dctgpu.save([table.slice(0, 0), table], tmp_path / "a.m8")
    assert (tmp_path / "a.m8").read_text().splitlines() == [
        "Q4UKL7\t=cmd\t1.000\t76\t0\t0\t1\t76\t2\t77\t1.300E-54\t152",
        '"q\t-t\t0.123\t9\t7\t1\t1\t8\t1\t9\t1.000E+01\t0',
    ]
