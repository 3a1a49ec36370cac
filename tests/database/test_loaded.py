import numpy as np
import pytest

from dctgpu import Database, UsageError
from dctgpu.database import loaded, reader


def convert_proteins(proteins):
    arrays = {name: array.tolist() for name, array in proteins.arrays.items()}
    return proteins.table.to_pydict(), proteins.offsets.tolist(), arrays


@pytest.mark.parametrize("names", [(None, None), (["length", "absent", "id"], ["size"]), ((), ())])
def test_a_loaded_database_reads_as_its_files_do(example_db, monkeypatch, names):
    monkeypatch.setattr(reader, "BLOCK_CHUNKS", 2)
    stored = Database(example_db)
    database = loaded.load_database(stored)
    assert database is not stored and len(database.blocks) > 1
    for block in stored.blocks:
        expected = convert_proteins(stored.read_block(block, *names))
        assert convert_proteins(database.read_block(block, *names)) == expected
    for indices in (np.array([24, 0, 7, 7]), np.array([], np.int64)):
        expected = convert_proteins(stored.take(indices, *names))
        assert convert_proteins(database.take(indices, *names)) == expected
    with pytest.raises(UsageError, match="from 0 to 24"):
        database.take(np.array([-1]))


def test_a_large_database_stays_in_its_files(example_db, monkeypatch):
    monkeypatch.setattr(loaded, "MAX_LOADED_BYTES", 1000)
    stored = Database(example_db)
    assert loaded.load_database(stored) is stored
