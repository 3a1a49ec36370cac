"""Runs commands in processes of their own, as users do."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tests.helpers.datasets import ROOT

# A child's peak memory starts at its parent's, so this small process stands between the two.
_MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
seconds = time.perf_counter() - start
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_maxrss, usage.ru_utime + usage.ru_stime, file=file)
"""
_MAXRSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e6


class ResourceUsage(NamedTuple):
    seconds: float
    peak_gb: float  # resident memory, mapped files included
    cpu_seconds: float


def run_dctgpu(*arguments: object, discard_output: bool = False) -> ResourceUsage:
    """Run `dctgpu` with `arguments`, and raise if it fails."""
    return run_process(sys.executable, "-m", "dctgpu", *arguments, discard_output=discard_output)


def run_process(*arguments: object, discard_output: bool = False) -> ResourceUsage:
    """Run the program `arguments[0]`, and raise if it fails."""
    stdout = subprocess.DEVNULL if discard_output else None
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, "-c", _MEASURING_SCRIPT, report.name, *map(str, arguments)]
        subprocess.run(command, cwd=ROOT, check=True, stdout=stdout)
        seconds, maxrss, cpu_seconds = map(float, report.read().split())
    return ResourceUsage(seconds, maxrss / _MAXRSS_UNITS_PER_GB, cpu_seconds)


def compute_table(*arguments: object) -> pa.Table:
    """Run a command that writes a table, and return that table."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "result.parquet"
        run_dctgpu(*arguments, "-o", path)
        return pq.read_table(path)
