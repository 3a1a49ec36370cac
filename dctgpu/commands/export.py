"""`export` and `import_db`: convert to FASTA, and to and from the files of DCTdomain."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pyarrow as pa

from dctgpu.core.config import DCTDOMAIN_CONFIG, FINGERPRINT_DIM
from dctgpu.core.errors import UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.database.fasta_export import write_fasta
from dctgpu.database.reader import Database, open_database
from dctgpu.database.records import RECORD_SCHEMA, compute_record_keys
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.dctdomain import BlockReader, write_dom, write_npz, write_sqlite
from dctgpu.formats.dctdomain_input import count_missing_fingerprints, read_dctdomain_file
from dctgpu.formats.output import open_compressed_output
from dctgpu.formats.suffixes import BINARY_FORMATS, infer_format, resolve_format
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)


@validate_argument_types
def export(
    database: PathLike | Database,
    output: PathLike | None,
    *,
    format: Literal["fasta", "npz", "dom", "db", "index"] | None = None,
    unfinished: bool = False,
    force: bool = False,
) -> None:
    """Write `database` as FASTA or as one of DCTdomain's files; without `output`, to standard output.

    `format` by default follows from the suffix of `output`. `db` is SQLite, and `index` the flat
    FAISS index that DCTdomain's search needs beside it.
    """
    writers = {"npz": write_npz, "dom": write_dom, "db": write_sqlite, "index": _write_flat_index}
    formats = ("fasta", *writers)
    if format is None and infer_format(output) is None:
        raise UsageError(f"give --format, or an -o that ends in .{', .'.join(formats)}")
    output_format = resolve_format(output, format, formats)
    if output is None and output_format in BINARY_FORMATS:
        raise UsageError(f"{output_format} is a binary format; name a file with -o")
    opened = open_database(database, unfinished)
    columns = ["id", "length", "segments"]
    if output_format == "db":
        columns.append("sequence")
    with open_compressed_output(output, force) as file:
        if output_format == "fasta":
            write_fasta(opened, file)
        else:
            writers[output_format](partial(opened.stream, columns, ["dct"]), file)


@validate_argument_types
def import_db(
    file: PathLike, output: PathLike, *, window: int = DCTDOMAIN_CONFIG.method.window
) -> None:
    """Create the database `output` from a `-dct.npz` or SQLite `file`.

    `window` is the `--maxlen` with which DCTdomain made the file.
    """
    path = Path(file)
    config = replace(DCTDOMAIN_CONFIG, method=replace(DCTDOMAIN_CONFIG.method, window=window))
    sources = (ChunkContents(_add_record_columns(batch)) for batch in read_dctdomain_file(path))
    write_new_database(Path(output), config, None, sources)
    if missing_count := count_missing_fingerprints(path):
        log.warning("%s: proteins skipped for having no fingerprints: %d", file, missing_count)


def _add_record_columns(proteins: Proteins) -> Proteins:
    """Add an empty description and the keys. A fingerprint substitutes for a missing sequence."""
    table = proteins.table
    chain_fingerprints = proteins.arrays["dct"][proteins.offsets[1:] - 1]
    sequences = table["sequence"].to_pylist()
    contents = [
        sequence or fingerprint.tobytes().hex()
        for sequence, fingerprint in zip(sequences, chain_fingerprints, strict=True)
    ]
    id_keys, record_keys = compute_record_keys(table["id"].to_pylist(), contents)
    columns = {
        "id": table["id"],
        "description": [""] * len(table),
        "sequence": table["sequence"],
        "length": table["length"],
        "id_key": id_keys,
        "record_key": record_keys,
    }
    records = pa.table(columns, schema=RECORD_SCHEMA)
    return replace(proteins, table=records.append_column("segments", table["segments"]))


def _write_flat_index(read_blocks: BlockReader, file: IO[bytes]) -> None:
    from dctgpu.retrieval.ivf import load_faiss

    faiss = load_faiss()
    index = faiss.IndexFlat(FINGERPRINT_DIM, faiss.METRIC_L1)
    for block in read_blocks():
        index.add(block.arrays["dct"].astype(np.float32))
    faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
