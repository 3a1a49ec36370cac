"""Locations of the checkout and of the benchmark data, which tests and benchmarks share."""

import os
from pathlib import Path

from dctgpu.formats.record_reader import RecordReader

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("DCTGPU_DATA", ROOT.parent / "shared" / "data"))


def read_sequences(path):
    """Return the sequence of each record of a FASTA file, by id."""
    return {record.id: record.sequence for record in RecordReader(path)}
