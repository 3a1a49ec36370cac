"""The reader alone, on structure files and on sequences in memory, and the lookup of accessions."""

import shutil
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import pyarrow as pa

from bench.datasets import ECOLI_FASTA
from bench.reporting import print_figures, run_requested
from dctgpu.database.id_lookup import find_rows
from dctgpu.execution.chunk_reader import read_records
from tests.helpers.datasets import DATA, read_sequences

STRUCTURE_FILE_COUNT = 2000
SEQUENCE_COUNT = 1_000_000


def print_cpu_seconds(title: str, function: Callable[[], object]) -> None:
    start = time.process_time()
    function()
    print_figures(f"{title}, CPU seconds", time.process_time() - start)


def time_structure_directory() -> None:
    """Copies of three PDB files and one mmCIF file, all gzipped."""
    originals = sorted((DATA / "structures").glob("*.gz"))
    with tempfile.TemporaryDirectory() as directory:
        for index, original in enumerate(islice(cycle(originals), STRUCTURE_FILE_COUNT)):
            shutil.copyfile(original, Path(directory) / f"{index}_{original.name}")
        print_cpu_seconds(f"{STRUCTURE_FILE_COUNT:,} files", lambda: read_records(directory))


def time_memory() -> None:
    """E. coli's proteins, repeated under distinct ids."""
    sequences = list(islice(cycle(read_sequences(ECOLI_FASTA).values()), SEQUENCE_COUNT))
    ids = [f"sp|P{index}|NAME" for index in range(SEQUENCE_COUNT)]
    print_cpu_seconds("a million sequences in a list", lambda: read_records(sequences))
    table = pa.table({"id": ids, "sequence": sequences})
    print_cpu_seconds("in an Arrow table", lambda: read_records(table))
    with tempfile.NamedTemporaryFile("w", suffix=".fa") as file:
        file.writelines(map(">{}\n{}\n".format, ids, sequences))
        file.flush()
        print_cpu_seconds("in a FASTA file", lambda: read_records(file.name))


def time_lookup() -> None:
    ids = pa.array([f"sp|P{index}|NAME" for index in range(SEQUENCE_COUNT)])
    print_cpu_seconds("one of a million ids", lambda: find_rows(ids, ["sp|P7|NAME"], "ids"))
    print_cpu_seconds("one of a million accessions", lambda: find_rows(ids, ["P7"], "ids"))


if __name__ == "__main__":
    run_requested(
        {"structures": time_structure_directory, "memory": time_memory, "lookup": time_lookup}
    )
