"""Reading a database verifies the pages that it needs, and no others."""

import pickle
import resource
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dctgpu
from dctgpu import Database, DatabaseError, UsageError
from dctgpu.database.checksums import PAGE_SIZE
from dctgpu.database.chunks import ROW_GROUP_SIZE
from dctgpu.database.manifest import read_manifest, write_manifest
from tests.helpers.database_files import flip_bit, link_tree, summarize_proteins, write_database
from tests.helpers.support import ROOT


@pytest.fixture(scope="module")
def large_db(tmp_path_factory):
    """Its files have many pages, and its first table has three row groups."""
    return write_database(tmp_path_factory.mktemp("large") / "db", [3 * ROW_GROUP_SIZE, 0, 7, 50])


@pytest.mark.parametrize("offset", [0, 9, 22, 62, 127])
def test_a_corrupt_npy_header_is_a_one_line_error(cli, query_db, tmp_path, offset):
    database = link_tree(query_db, tmp_path / "db")
    path = database / "chunks" / "000000" / "dct.npy"
    flip_bit(path, offset)
    code, _, message = cli("export", database, "--format", "npz", "-o", tmp_path / "out.npz")
    assert code == 1
    assert message.startswith(f"dctgpu: error: {path} is corrupt")
    assert message.count("\n") == 1
    with pytest.raises(DatabaseError, match=r"dct\.npy is corrupt"):
        Database(database).take(np.array([2]))


@pytest.mark.parametrize("name", ["handicap.npy", "offsets.npy", "proteins.parquet"])
def test_format_2_is_verified_by_whole_files(tmp_path, name):
    ignore_head = shutil.ignore_patterns("head.*")
    database = shutil.copytree(ROOT / "tests/data/format2", tmp_path / "db", ignore=ignore_head)
    assert summarize_proteins(Database(database).take(np.arange(3))) == summarize_proteins(
        Database(database).read()
    )
    flip_bit(database / "chunks" / "000000" / name, 130)
    for read in (Database.read, lambda opened: opened.take(np.array([2]))):
        with pytest.raises(DatabaseError, match=f"{name} is corrupt"):
            read(Database(database))


@given(
    st.lists(st.integers(0, 3 * ROW_GROUP_SIZE + 56) | st.integers(6140, 6160)),
    st.sampled_from([None, (), ["length", "id"]]),
    st.sampled_from([None, (), ["size"]]),
)
def test_take_equals_a_whole_read(large_db, indices, columns, arrays):
    indices = np.array(indices, np.int64)
    expected = Database(large_db).read(columns, arrays).take(indices)
    assert summarize_proteins(
        Database(large_db).take(indices, columns, arrays)
    ) == summarize_proteins(expected)


@pytest.mark.parametrize("index", [-1, 3 * ROW_GROUP_SIZE + 57])
def test_take_rejects_an_index_out_of_range(large_db, index):
    with pytest.raises(UsageError, match="must be from 0 to 6200"):
        Database(large_db).take(np.array([index]))


@pytest.mark.parametrize("name", ["dct.npy", "offsets.npy", "proteins.parquet"])
def test_take_verifies_only_the_pages_of_its_rows(large_db, tmp_path, name):
    database = link_tree(large_db, tmp_path / "db")
    path = database / "chunks" / "000000" / name
    flip_bit(path, path.stat().st_size // 2)
    opened = Database(database)
    outer = np.array([3 * ROW_GROUP_SIZE - 1, 0])
    assert summarize_proteins(opened.take(outer)) == summarize_proteins(
        Database(large_db).take(outer)
    )
    for _ in range(2):  # a failed check must not count as done
        with pytest.raises(DatabaseError, match=f"{name} is corrupt"):
            opened.take(np.arange(ROW_GROUP_SIZE, 2 * ROW_GROUP_SIZE))


def test_an_open_database_verifies_each_page_once(large_db, monkeypatch):
    sizes = []

    def record_crc32(data, initial=0):
        sizes.append(len(data))
        return zlib.crc32(data, initial)

    def count_verified_bytes(read):
        sizes.clear()
        read()
        return sum(sizes)

    monkeypatch.setattr("zlib_ng.zlib_ng.crc32", record_crc32)
    opened = Database(large_db)
    one_protein = np.array([3000])
    assert 0 < count_verified_bytes(lambda: opened.take(one_protein, ())) < 12 * PAGE_SIZE
    assert count_verified_bytes(lambda: opened.take(one_protein, ())) == 0
    assert count_verified_bytes(opened.read) > 1000 * PAGE_SIZE
    assert count_verified_bytes(opened.read) == 0
    assert count_verified_bytes(pickle.loads(pickle.dumps(opened)).read) > 1000 * PAGE_SIZE


def test_1200_chunks_are_read_with_1024_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr("dctgpu.database.reader.BLOCK_SEGMENTS", 1)  # as if each chunk were large
    database = write_database(tmp_path / "db", [2])
    manifest = read_manifest(database)
    # Each entry maps the same files again, which is quicker than writing 1,200 chunks.
    write_manifest(database, replace(manifest, chunks=manifest.chunks * 1200))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, limits[1]), limits[1]))
    try:
        arrays = list(dctgpu.vectors(database, "dct"))
        proteins = Database(database).read((), ["dct"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(proteins) == 2400
    assert np.array_equal(np.concatenate(arrays), proteins.arrays["dct"])


def test_writing_to_a_mapped_array_leaves_the_file_intact(large_db):
    array = next(dctgpu.vectors(large_db, "dct"))
    expected = array.copy()
    array[:] = 0
    assert np.array_equal(next(dctgpu.vectors(large_db, "dct")), expected)
