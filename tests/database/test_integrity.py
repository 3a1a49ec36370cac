"""With any file of a database corrupt, a command gives the intact result or a one-line error."""

import os
import pickle
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import dctgpu
from dctgpu import Database, DatabaseError, DctgpuError
from dctgpu.database.checksums import PAGE_SIZE
from dctgpu.database.index_shards import list_index_shards, verify_index_shard
from dctgpu.database.manifest import read_manifest
from tests.helpers.database_files import (
    flip_bit,
    link_tree,
    overwrite_file,
    read_labels,
    summarize_proteins,
)
from tests.helpers.support import CPU, read_contents, read_ids

FILE_PATTERNS = [
    "manifest.json",
    "head.safetensors",
    "chunks/*/proteins.parquet",
    "chunks/*/skipped.parquet",
    "chunks/*/checksums.bin",
    *(f"chunks/*/{name}.npy" for name in ("offsets", "size", "dct", "structure", "handicap")),
    "labels/CHUNK",
    "labels/NAMES",
    "index/*.faiss",
    "index/*.residues",
    "index/seeds-*.checksums",
    "index/structure-*.checksums",
]


def list_files(database, pattern):
    """Label files are named after their contents, so the manifest tells which is which."""
    manifest = read_manifest(database)
    entries = {
        "labels/CHUNK": [chunk.labels for chunk in manifest.chunks if chunk.labels],
        "labels/NAMES": [manifest.label_names],
    }
    if pattern in entries:
        return [database / "labels" / entry.name for entry in entries[pattern]]
    return list(database.glob(pattern))


def corrupt_file(path, corruption, rng):
    offset = rng.randrange(path.stat().st_size)
    if corruption == "flip":
        flip_bit(path, offset, rng.randrange(8))
    elif corruption == "truncate":
        overwrite_file(path, path.read_bytes()[:offset])
    else:
        path.unlink()


def stat_files(directory):
    """Map each file's relative path to what any write would change."""
    signatures = {}
    for parent, _, names in os.walk(directory):
        for name in names:
            path = f"{parent}/{name}"
            status = os.stat(path)
            signature = (status.st_ino, status.st_size, status.st_mtime_ns)
            signatures[path.removeprefix(f"{directory}/")] = signature
    return signatures


@pytest.fixture(scope="module")
def short_fasta(tmp_path_factory):
    """Its record is skipped, so a build needs no model."""
    path = tmp_path_factory.mktemp("short") / "short.fa"
    path.write_text(">short\nMK\n")
    return path


@pytest.fixture(scope="module")
def complete_db(example_db, short_fasta, tmp_path_factory):
    """It has every kind of file."""
    path = shutil.copytree(example_db, tmp_path_factory.mktemp("complete") / "db")
    labels = [(name, f"a.{index}", f"Fold {index}") for index, name in enumerate(read_ids(path))]
    dctgpu.build_db(short_fasta, path, labels=labels[1:], runtime=CPU)
    dctgpu.index(path, runtime=CPU)
    return path


@pytest.fixture(scope="module")
def commands(complete_db, query_db, short_fasta):
    """Each takes a database and an unused output path, and returns a comparable result."""
    names = read_ids(complete_db)
    pairs = list(zip(names, reversed(names), strict=True))

    def export(database, output, format):
        dctgpu.export(database, output, format=format)
        if format == "npz":
            return {key: value.tolist() for key, value in np.load(output).items()}
        if format == "db":  # its metadata has a timestamp
            with closing(sqlite3.connect(output)) as connection:
                return [line for line in connection.iterdump() if "metadata" not in line]
        return output.read_bytes()

    def get_info(database, _):
        return {key: value for key, value in dctgpu.info(database).items() if "indexed" not in key}

    def search(database, _, **options):
        return dctgpu.search(query_db, database, k=30, evalue=np.inf, runtime=CPU, **options)

    def merge(database, output):
        dctgpu.merge(database, output)
        return read_contents(output), read_labels(output), Database(output).read_skipped()

    def subset(database, output):
        dctgpu.subset(database, output, exclude=names[-1:])
        return read_contents(output), read_labels(output)

    def index(database, _):
        dctgpu.index(database, runtime=CPU)
        return [shard.read_bytes() for shard in sorted(database.glob("index/*"))]

    def build(database, _):
        dctgpu.build_db(short_fasta, database, runtime=CPU)
        return read_contents(database), Database(database).read_skipped()

    return {
        "info": get_info,
        "info --skipped": lambda database, _: Database(database).read_skipped(),
        "search": search,
        "search --rank dct": lambda database, _: search(database, _, rank="dct"),
        "annotate": lambda database, _: dctgpu.annotate(database, query_db, runtime=CPU),
        "compare": lambda database, _: dctgpu.compare(database, pairs),
        "domains": lambda database, _: dctgpu.domains(database),
        "take": lambda database, _: summarize_proteins(
            Database(database).take(np.arange(len(names)))
        ),
        "vectors": lambda database, _: [array.tobytes() for array in dctgpu.vectors(database)],
        **{
            f"export {format}": lambda *paths, format=format: export(*paths, format)
            for format in ("fasta", "npz", "dom", "db", "index")
        },
        "labels": lambda database, _: read_labels(database),
        "merge": merge,
        "subset": subset,
        "index": index,
        "build-db": build,
    }


@pytest.fixture(scope="module")
def expected_results(commands, complete_db, tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    database = link_tree(complete_db, directory / "db")
    return {name: command(database, directory / name) for name, command in commands.items()}


@pytest.mark.parametrize("corruption", ["flip", "truncate", "delete"])
@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_corruption_gives_the_intact_result_or_a_one_line_error(
    commands, expected_results, complete_db, tmp_path, monkeypatch, pattern, corruption
):
    monkeypatch.setattr("os.fsync", lambda _: None)
    rng = random.Random(f"{pattern} {corruption}")
    database = link_tree(complete_db, tmp_path / "db")
    # The first chunk has proteins; only the last has skipped records.
    corrupt_file(min(list_files(database, pattern)), corruption, rng)
    if not (pattern.startswith("index") and corruption == "delete"):
        with pytest.raises(DatabaseError, match=r"corrupt|missing"):
            dctgpu.info(database, verify=True)
    # These commands repair what they can; a successful one is checked by its result.
    repairable = {"index": ("db/index/",), "build-db": ("db/manifest", "db/head", "db/chunks/")}
    before = stat_files(tmp_path)
    for name, command in commands.items():
        writable_prefixes = ()
        try:
            assert command(database, tmp_path / name) == expected_results[name], name
            writable_prefixes = (name, *repairable.get(name, ()))
        except DctgpuError as error:
            assert isinstance(error, DatabaseError), name
            assert "\n" not in str(error), name
        after = stat_files(tmp_path)
        changes = before.items() ^ after.items()
        assert [path for path, _ in changes if not path.startswith(writable_prefixes)] == [], name
        before = after


def test_the_patterns_cover_every_file(complete_db):
    covered = {path for pattern in FILE_PATTERNS for path in list_files(complete_db, pattern)}
    uncovered = [path for path in complete_db.rglob("*") if path.is_file() and path not in covered]
    assert [(path.name, path.stat().st_size) for path in uncovered] == [("dctgpu.lock", 0)]


def test_an_index_shard_is_verified_by_byte_ranges(complete_db, tmp_path):
    database = link_tree(complete_db, tmp_path / "db")
    (shard,) = list_index_shards(database, "structure", read_manifest(database).chunks)
    size = shard.path.stat().st_size
    flip_bit(shard.path, 2 * PAGE_SIZE)
    verify_index_shard(shard, np.array([[3 * PAGE_SIZE, size], [0, 2 * PAGE_SIZE]], np.uint64))
    for byte_ranges in (None, np.array([[0, 2 * PAGE_SIZE + 1]]), np.array([[size, size + 1]])):
        with pytest.raises(DatabaseError, match=r"`dctgpu index \S+ --rank structure` rebuilds it"):
            verify_index_shard(pickle.loads(pickle.dumps(shard)), byte_ranges)


def test_an_index_shard_without_checksums_is_not_used(complete_db, query_db, tmp_path, caplog):
    database = link_tree(complete_db, tmp_path / "db")
    (shard,) = list_index_shards(database, "structure", read_manifest(database).chunks)
    shard.checksum_path.unlink()
    overwrite_file(shard.path, shard.path.read_bytes()[:-9000] + bytes(9000))
    expected = dctgpu.search(query_db, complete_db, engine="scan")
    assert dctgpu.search(query_db, database) == expected
    assert "has no checksums and is not used" in caplog.text
    dctgpu.index(database)
    assert dctgpu.search(query_db, database, engine="faiss") == expected
