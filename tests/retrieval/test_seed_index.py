"""The seed index: `seed_index.py`, and the parts of `index` and `search` that use it."""

import math
import shutil

import numpy as np
import pytest

import dctgpu
from dctgpu import Database, DatabaseError
from dctgpu.alignment.encoding import ResidueArrays, encode_table
from dctgpu.core.proteins import RESIDUE_COLUMNS
from dctgpu.database.index_shards import SEED_KIND, list_index_shards
from dctgpu.execution import indexer
from dctgpu.retrieval import seed_index
from tests.helpers.database_files import flip_bit
from tests.helpers.support import ROOT
from tests.helpers.synthetic_databases import write_synthetic_database


def list_seed_shards(path):
    return list_index_shards(path, SEED_KIND, Database(path).manifest.chunks)


@pytest.fixture
def sharded_db(example_db, tmp_path, monkeypatch):
    """It has six chunks of 50 proteins, in three index shards."""
    monkeypatch.setattr("tests.helpers.synthetic_databases.CHUNK_SEGMENTS", 50)
    monkeypatch.setattr("dctgpu.database.compact.BLOCK_SEGMENTS", 1)
    monkeypatch.setattr("dctgpu.database.reader.BLOCK_CHUNKS", 1)
    monkeypatch.setattr(indexer, "INDEX_SHARD_SEGMENTS", 100)
    path = write_synthetic_database(tmp_path / "db", example_db, 300, 1, 0)
    dctgpu.index(path)
    return path


@pytest.mark.parametrize("shard_count", [0, 2, 3])
def test_shards_and_tables_give_the_same_residues(sharded_db, shard_count):
    database = Database(sharded_db)
    shards = list_seed_shards(sharded_db)[:shard_count]
    assert len(shards) == shard_count
    indices = np.array([0, 49, 50, 99, 100, 170, 200, 299])
    for columns in (["sequence"], list(RESIDUE_COLUMNS)):
        actual = seed_index.take_residues(database, shards, indices, columns)
        np.testing.assert_equal(actual, encode_table(database.take(indices, columns, ()).table))
    first_proteins, blocks = zip(*seed_index.stream_residues(database, shards), strict=True)
    assert first_proteins == tuple(range(0, 300, 50))
    expected = encode_table(database.read(["sequence"], ()).table)
    np.testing.assert_equal(ResidueArrays.concatenate(blocks), expected)


def test_each_read_verifies_its_pages(sharded_db):
    database = Database(sharded_db)
    path = list_seed_shards(sharded_db)[0].path

    def take_residues(protein_index):
        shards = list_seed_shards(sharded_db)
        seed_index.take_residues(database, shards, np.array([protein_index]), list(RESIDUE_COLUMNS))

    flip_bit(path, path.stat().st_size - 1)  # in the profile codes of protein 99
    take_residues(0)
    with pytest.raises(DatabaseError, match="--rank structure` rebuilds it"):
        take_residues(99)
    flip_bit(path, path.stat().st_size // 3)  # in the residues
    with pytest.raises(DatabaseError, match="corrupt"):
        list(seed_index.stream_residues(database, list_seed_shards(sharded_db)))


@pytest.mark.parametrize("has_profiles", [False, True])
def test_index_completes_a_vector_index(example_db, tmp_path, monkeypatch, has_profiles):
    source = example_db if has_profiles else ROOT / "tests" / "data" / "format2"
    path = shutil.copytree(source, tmp_path / "db")
    dctgpu.index(path)
    for seed_path in path.glob(f"index/{SEED_KIND}-*"):
        seed_path.unlink()
    assert dctgpu.info(path)["indexed_seeds"] == 0
    expected = dctgpu.search(path, path, evalue=math.inf, engine="faiss")

    monkeypatch.delattr(indexer, "build_index_shard")
    dctgpu.index(path)
    assert dctgpu.info(path)["indexed_seeds"] == len(Database(path))
    monkeypatch.delattr(seed_index, "encode_table")
    assert dctgpu.search(path, path, evalue=math.inf) == expected
