"""A corrupt manifest is detected."""

import json
import os
import shutil

import pytest

from dctgpu import Database, DatabaseError
from dctgpu.database.manifest import read_manifest
from tests.helpers.database_files import (
    write_database,
)
from tests.helpers.support import ROOT


def test_every_flipped_bit_of_a_manifest_is_detected(tmp_path):
    content = (write_database(tmp_path / "db", [1]) / "manifest.json").read_bytes()
    with open(tmp_path / "db" / "manifest.json", "r+b", buffering=0) as file:
        for position in range(8 * len(content)):
            flipped = int.from_bytes(content) ^ 1 << position
            os.pwrite(file.fileno(), flipped.to_bytes(len(content)), 0)
            with pytest.raises(DatabaseError):
                read_manifest(tmp_path / "db")


@pytest.mark.parametrize(
    "edit", [("proteins", 2), ("proteins", 0), ("segments", 2), ("name", "00000p"), ("files", {})]
)
def test_a_format_2_manifest_must_agree_with_its_files(tmp_path, edit):
    shutil.copytree(ROOT / "tests/data/format2/chunks", tmp_path / "chunks")
    manifest = json.loads((ROOT / "tests/data/format2/manifest.json").read_text())
    manifest["chunks"][0].update([edit])
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DatabaseError, match=r"manifest\.json is corrupt"):
        Database(tmp_path).read()
