"""Writes small databases without a model, and corrupts their files."""

import os
import shutil

import numpy as np
import pyarrow as pa

from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import compute_offsets
from dctgpu.database.manifest import Manifest
from dctgpu.database.reader import Database
from dctgpu.database.records import RECORD_SCHEMA
from dctgpu.database.writer import DatabaseWriter, lock_database


def overwrite_file(path, content):
    """Write a new inode, since test databases share their files through hard links."""
    path.unlink()
    path.write_bytes(content)


def flip_bit(path, offset, bit=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    overwrite_file(path, content)


def link_tree(source, destination):
    return shutil.copytree(source, destination, copy_function=os.link)


def create_proteins(first_index, count):
    rng = np.random.default_rng(first_index)
    keys = np.arange(first_index, first_index + count, dtype=np.uint64)
    names = pa.array(keys).cast(pa.string())
    table = pa.table([names, names, names, np.full(count, 9), keys, keys], schema=RECORD_SCHEMA)
    offsets = compute_offsets(rng.integers(1, 4, count))
    arrays = {
        "dct": rng.integers(0, 128, (offsets[-1], 480), np.int8),
        "size": rng.integers(5, 500, offsets[-1], np.int32),
    }
    return Proteins(table, offsets, arrays)


def write_database(path, protein_counts):
    with lock_database(path):
        writer = DatabaseWriter(path, Manifest(config=DCTDOMAIN_CONFIG))
        first_indices = compute_offsets(protein_counts)[:-1]
        for first_index, count in zip(first_indices, protein_counts, strict=True):
            writer.add_chunk(create_proteins(first_index, count))
        writer.commit()
    return path


def read_labels(path):
    """Return the labels by id, and the names by label."""
    database = Database(path, unfinished=True)
    ids = database.read(["id"], ()).table["id"].to_pylist()
    labels = database.take_labels(np.arange(len(database))).to_pylist()
    pairs = zip(ids, labels, strict=True)
    return {protein_id: label for protein_id, label in pairs if label}, database.label_names


def summarize_proteins(proteins):
    arrays = {name: (array.shape, array.tobytes()) for name, array in proteins.arrays.items()}
    return proteins.table.to_pydict(), proteins.offsets.tolist(), arrays
