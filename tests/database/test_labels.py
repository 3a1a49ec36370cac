import numpy as np
import pyarrow as pa
import pytest

import dctgpu
from dctgpu import Database, DatabaseError, UsageError
from dctgpu.database.labels import store_labels
from tests.helpers.database_files import flip_bit, read_labels, write_database

CHUNK_SIZES = (5, 0, 2100, 4)  # the third has two row groups


@pytest.fixture
def database(tmp_path):
    return write_database(tmp_path / "db", CHUNK_SIZES)


def test_labels_are_taken_in_any_order(database):
    rng = np.random.default_rng(0)
    labels = {str(index): f"é{index % 7}" for index in rng.integers(2105, size=900)}
    table = pa.table({"label": [*labels.values(), "x"], "id": [*labels, "unknown"]})
    assert store_labels(database, table) == len(labels)
    assert dctgpu.info(database, verify=True)["labelled_proteins"] == len(labels)
    indices = rng.integers(sum(CHUNK_SIZES), size=3000)
    expected = [labels.get(str(index)) for index in indices]
    assert Database(database).take_labels(indices).to_pylist() == expected
    assert Database(database).take_labels(indices[:0]) == pa.array([], pa.string())
    with pytest.raises(UsageError, match="from 0 to 2108"):
        Database(database).take_labels(np.array([2109]))


def test_only_the_files_of_the_requested_chunks_are_read(database):
    store_labels(database, {"0": "a", "9": "b"})
    opened = Database(database)
    (database / "labels" / opened.manifest.chunks[2].labels.name).unlink()
    assert opened.take_labels(np.array([0, 2108])).to_pylist() == ["a", None]
    with pytest.raises(DatabaseError, match="build-db --labels"):
        opened.take_labels(np.array([9]))


def test_an_update_keeps_the_rest_and_an_open_reader(database):
    store_labels(
        database, {"0": "a", "1": "b"}, {"a": "A", "b": "B"}, {"name": "x", "release": "1"}
    )
    reader = Database(database)
    store_labels(database, {"1": "c"}, {"b": "Bee"}, {"name": "two\nlines", "release": ""})
    assert read_labels(database) == ({"0": "a", "1": "c"}, {"a": "A", "b": "Bee"})
    assert Database(database).metadata == {"name": "two lines"}
    assert reader.take_labels(np.array([1])).to_pylist() == ["b"]
    assert reader.label_names["b"] == "B"
    store_labels(database, {"1": "c"})
    assert len(list((database / "labels").iterdir())) == 2


def test_a_failed_update_changes_nothing(database):
    store_labels(database, {"0": "a"})
    with pytest.raises(UsageError, match="the keys are name, release"):
        store_labels(database, {"0": "b"}, {"b": "B"}, {"author": "x"})
    assert read_labels(database) == ({"0": "a"}, {})


def test_storing_labels_again_repairs_their_files(database):
    store_labels(database, {"0": "a"}, {"a": "A"})
    for path in (database / "labels").iterdir():
        flip_bit(path, 9)
    store_labels(database, {"0": "a"}, {"a": "A"})
    assert read_labels(database) == ({"0": "a"}, {"a": "A"})
