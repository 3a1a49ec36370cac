"""Manifest keys that only some format versions have."""

import json
from dataclasses import replace

import pytest

import dctgpu
from dctgpu.database.manifest import read_manifest, write_manifest


def test_kernel_configs_round_trip(query_db, tmp_path):
    manifest = read_manifest(query_db)
    chunk = manifest.chunks[0]
    provenance = replace(chunk.provenance, kernel_configs={"attention": "BLOCK_M: 64"})
    expected = replace(manifest, chunks=(replace(chunk, provenance=provenance),))
    write_manifest(tmp_path, expected)
    assert read_manifest(tmp_path) == expected


def test_a_newer_format_is_rejected(query_db, tmp_path):
    manifest = json.loads((query_db / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps({**manifest, "format": 99}))
    with pytest.raises(dctgpu.DatabaseError, match="newer dctgpu"):
        dctgpu.Database(tmp_path)
