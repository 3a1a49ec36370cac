"""Other programs, run as their users would run them."""

import subprocess
import tempfile
from pathlib import Path

from bench.metrics import HitLists, group_hits


def read_mmseqs_rows(query: Path, target: Path, *options: str) -> list[list[str]]:
    """Return the fields of each line of a search's m8 output."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / "hits.m8"
        command = ["mmseqs", "easy-search", query, target, output, f"{directory}/tmp", "-v", "1"]
        subprocess.run([*map(str, command), *options], check=True, stdout=subprocess.DEVNULL)
        return [line.split("\t") for line in output.read_text().splitlines()]


def run_mmseqs(query: Path, target: Path, *options: str) -> HitLists:
    rows = read_mmseqs_rows(query, target, *options)
    return group_hits((row[0] for row in rows), (row[1] for row in rows))


def run_sensitive_mmseqs(fasta: Path, iteration_count: int = 1) -> HitLists:
    """Search all against all, with the settings of Foldseek's benchmark."""
    options = ["-s", "7.5", "-e", "10000", "--max-seqs", "2000"]
    return run_mmseqs(fasta, fasta, *options, "--num-iterations", str(iteration_count))
