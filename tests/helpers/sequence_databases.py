"""Databases that have sequences but no vectors, and so need no model."""

import numpy as np
import pyarrow as pa

from dctgpu import Database
from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.core.intervals import create_list_array
from dctgpu.core.proteins import Proteins
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.records import RECORD_SCHEMA

BATCH_COUNT = 8  # `write_new_database` combines batches into chunks, but never splits one


def write_sequence_database(path, sequences):
    """Store `sequences`, which may be None, with their indices as ids. Return the open database."""
    indices = np.arange(len(sequences), dtype=np.uint64)
    ids = pa.array(indices).cast(pa.string())
    lengths = [len(sequence or "X") for sequence in sequences]
    columns = [ids, ids, pa.array(sequences, pa.string()), lengths, indices, indices]
    offsets = np.arange(len(sequences) + 1)
    segments = create_list_array(offsets, pa.array([f"1-{length}" for length in lengths]))
    table = pa.table(columns, schema=RECORD_SCHEMA).append_column("segments", segments)
    proteins = Proteins(table, offsets, {"size": np.array(lengths, np.int32)})
    batches = [rows for rows in np.array_split(offsets[:-1], BATCH_COUNT) if len(rows)]
    chunks = [ChunkContents(proteins.take(rows)) for rows in batches]
    write_new_database(path, DCTDOMAIN_CONFIG, None, chunks)
    return Database(path)
