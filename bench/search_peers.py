"""Times searches beside FAISS flat and MMseqs2."""

import shutil
import subprocess
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import dctgpu
from bench.peers import run_mmseqs
from bench.processes import run_dctgpu
from bench.timing import measure_seconds
from dctgpu.commands.doctor import describe_machine
from dctgpu.core.config import FINGERPRINT_DIM
from dctgpu.heads.fingerprint import MAX_L1_DISTANCE
from tests.helpers.synthetic_databases import write_synthetic_database

QUERY_COUNT = 10_000
TARGET_COUNT = 1_000_000
FAISS_QUERY_COUNT = 400  # its time is linear in the query count
HIT_COUNT = 10


def time_all_against_all(fasta: Path, database: Path) -> dict[str, object]:
    """Time whole processes. MMseqs2 starts from `fasta`, and dctgpu from its `database`."""
    usage = run_dctgpu("search", database, database, "-q", "-o", database.with_suffix(".tsv"))
    if not shutil.which("mmseqs"):
        return {"dctgpu search": usage.seconds, "MMseqs2": "not on the PATH"}
    return {
        "dctgpu search": usage.seconds,
        "MMseqs2": measure_seconds(lambda: run_mmseqs(fasta, fasta)),
        "MMseqs2 -s 7.5": measure_seconds(lambda: run_mmseqs(fasta, fasta, "-s", "7.5")),
    }


def time_exact_scan(database: Path, directory: Path) -> dict[str, object]:
    """Search synthetic vectors, which are derived from `database` and written to `directory`."""
    import faiss

    queries = write_synthetic_database(directory / "queries", database, QUERY_COUNT, 1, 0)
    targets = write_synthetic_database(directory / "targets", database, TARGET_COUNT, 1, 1)
    output = directory / "hits.parquet"
    options = ["-q", "--rank", "dct", "-k", HIT_COUNT, "-e", "inf", "-o", output]
    dctgpu_seconds = run_dctgpu("search", queries, targets, *options).seconds

    index = faiss.IndexFlat(FINGERPRINT_DIM, faiss.METRIC_L1)
    for block in dctgpu.Database(targets).stream((), ["dct"]):
        index.add(block.arrays["dct"].astype(np.float32))
    faiss_device = "CPU"
    if faiss.get_num_gpus():
        resources = faiss.StandardGpuResources()  # must outlive the index
        index = faiss.index_cpu_to_gpu(resources, 0, index)
        faiss_device = "GPU"
    query_vectors = dctgpu.Database(queries).read((), ["dct"]).arrays["dct"]
    sample = query_vectors[:FAISS_QUERY_COUNT].astype(np.float32)
    start = time.perf_counter()
    distances = index.search(sample, HIT_COUNT)[0].ravel().astype(int)
    faiss_seconds = (time.perf_counter() - start) * QUERY_COUNT / FAISS_QUERY_COUNT

    scores = pq.read_table(output)["score"][: len(distances)]
    return {
        "synthetic vectors": f"{QUERY_COUNT:,} x {TARGET_COUNT:,}",
        "dctgpu search, whole process, seconds": dctgpu_seconds,
        f"FAISS flat on the {faiss_device}, seconds": faiss_seconds,
        "queries that FAISS was timed on": FAISS_QUERY_COUNT,
        "times FAISS": faiss_seconds / dctgpu_seconds,
        "same distances": np.array_equal(scores, np.maximum(1 - distances / MAX_L1_DISTANCE, 0)),
    }


def describe_machine_and_peers() -> dict[str, str]:
    versions = {name: version(name) for name in ("fair-esm", "scipy")}
    if shutil.which("mmseqs"):
        versions["mmseqs"] = subprocess.check_output(["mmseqs", "version"], text=True).strip()
    return describe_machine(dctgpu.Runtime()) | versions
