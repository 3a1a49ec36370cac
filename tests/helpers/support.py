import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import dctgpu
from dctgpu.kernels.dispatch import use_backend
from tests.helpers.datasets import DATA, ROOT, read_sequences
from tests.helpers.synthetic import create_random_sequences

EXAMPLES = ROOT / "examples"
PROTEINS = {
    name.split("|")[2]: text for name, text in read_sequences(EXAMPLES / "proteins.fa").items()
}
GOLDEN = DATA / "golden"
CPU = dctgpu.Runtime(device="cpu")

needs_data = pytest.mark.skipif(not GOLDEN.exists(), reason="the benchmark data is absent")
needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")
FAST_BACKENDS = ["cpu", pytest.param("cuda", marks=needs_triton)]  # `cuda` runs in the interpreter


@contextmanager
def use_cuda_backend(matmul="cublas", attention="32x32"):
    """In Triton's interpreter, where nothing can be timed, so with these configurations."""
    configs = {**dict.fromkeys(("qkv", "out_proj", "fc1", "fc2"), matmul), "attention": attention}
    with use_backend("cuda"), pytest.MonkeyPatch.context() as patch:
        for module in ("dctgpu.esm2.model", "dctgpu.kernels.selftest.transformer"):
            patch.setattr(f"{module}.choose_configs", lambda *_: configs)
        yield


def write_random_fasta(path: Path, count, seed=0, prefix="p", max_length=120):
    """The first records are the same whatever the count."""
    lengths = np.random.default_rng(seed).integers(20, max_length, count)
    records = enumerate(create_random_sequences(lengths, seed))
    path.write_text("".join(f">{prefix}{n} protein {n}\n{text}\n" for n, text in records))
    return path


def read_contents(database):
    """Return all of a database's table and arrays, as values that `==` compares."""
    proteins = dctgpu.Database(database).read()
    arrays = {name: array.tobytes() for name, array in proteins.arrays.items()}
    return proteins.table.to_pydict(), proteins.offsets.tolist(), arrays


def read_ids(database):
    return dctgpu.Database(database).read(["id"], ()).table["id"].to_pylist()


def list_residues(domain):
    intervals = (map(int, interval.split("-")) for interval in domain.split(","))
    return [residue for first, last in intervals for residue in range(first - 1, last)]


def parse_tsv(text):
    rows = [line.split("\t") for line in text.splitlines()]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def run_concurrently(jobs):
    """The outputs of Python, given arguments and variables. A compiler uses only one core."""

    def run(job):
        environment = {**os.environ, **job[1]}
        return subprocess.check_output(
            [sys.executable, *job[0]], env=environment, cwd=ROOT, text=True
        )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, jobs))
