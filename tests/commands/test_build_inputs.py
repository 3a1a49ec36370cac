"""`build_db` takes every kind of input."""

import pyarrow as pa
import pytest

from dctgpu import UsageError
from tests.helpers.database_files import flip_bit
from tests.helpers.structures import convert_to_mmcif, format_globule
from tests.helpers.support import PROTEINS, read_contents, read_ids

SEQUENCES = {"a": PROTEINS["DNAK_RICTY"][:40], "b": PROTEINS["DNAK_RICTY"][40:90]}


def test_a_directory_gives_its_name_and_all_its_proteins(run_build, tmp_path, monkeypatch):
    directory = tmp_path / "models.v2"
    directory.mkdir()
    (directory / "a.fa").write_text(f">a\n{SEQUENCES['a']}\n")
    (directory / "b.pdb").write_text(format_globule())
    (directory / "c.cif").write_text(convert_to_mmcif(format_globule()))
    monkeypatch.chdir(tmp_path)
    path = run_build("models.v2/", None).path
    assert str(path) == "models.v2.dctdb"
    assert [protein_id[0] for protein_id in read_ids(path)] == ["a", "b", "c"]
    assert run_build("models.v2/", None).added == 0


def test_records_in_memory_build_and_repair_a_database(run_build, tmp_path):
    table = pa.table({"id": list(SEQUENCES), "sequence": list(SEQUENCES.values())})
    path = run_build(table, tmp_path / "db").path
    contents = read_contents(path)
    flip_bit(path / "chunks" / "000000" / "dct.npy", 200)
    assert run_build(iter(SEQUENCES.items()), path).added == 0
    assert read_contents(path) == contents
    with pytest.raises(UsageError, match="output must name the database"):
        run_build(SEQUENCES, None)
