"""The index's recall on real vectors, and the speed of `compare` on listed pairs.

python -m bench.search_speed [recall pairs]
"""

import shutil
from pathlib import Path

import numpy as np

import dctgpu
from bench.datasets import (
    CATH20_FASTA,
    ECOLI_FASTA,
    PFAM_FASTA,
    SCOPE40_FASTA,
    WORK_DIRECTORY,
    build_cached_database,
    write_yeast_sample,
)
from bench.processes import compute_table, run_dctgpu
from bench.reporting import run_requested
from bench.timing import measure_seconds

PAIR_COUNT = 15_000


def find_significant_pairs(
    queries: Path, targets: Path, rank: str, backend: str
) -> set[tuple[str, str]]:
    options = ["--rank", rank, "--engine", backend, "--evalue", 0.001, "--columns", "query,target"]
    rows = compute_table("search", queries, targets, *options).to_pylist()
    return {(row["query"], row["target"]) for row in rows if row["query"] != row["target"]}


def measure_recall() -> None:
    database = WORK_DIRECTORY / "real.dctdb"
    shutil.rmtree(database, ignore_errors=True)
    inputs = [SCOPE40_FASTA, CATH20_FASTA, ECOLI_FASTA, write_yeast_sample()]
    dctgpu.merge([build_cached_database(fasta) for fasta in inputs], database)
    for rank in ("structure", "dct"):
        run_dctgpu("index", database, "--rank", rank)
        expected = find_significant_pairs(database, database, rank, "scan")
        actual = find_significant_pairs(database, database, rank, "faiss")
        recall = len(expected & actual) / len(expected)
        print(f"{rank}: the index finds {recall:.2%} of {len(expected):,} hits, without self hits")


def time_listed_pairs() -> None:
    database = dctgpu.Database(build_cached_database(PFAM_FASTA))
    ids = database.read(["id"], ()).table["id"].to_pylist()
    pairs = np.random.default_rng(0).choice(ids, (PAIR_COUNT, 2)).tolist()
    dctgpu.compare(database, pairs[:2])  # loads the kernels
    seconds = measure_seconds(lambda: dctgpu.compare(database, pairs))
    print(f"compare, {PAIR_COUNT:,} pairs: {seconds:.2f} s after start-up")


if __name__ == "__main__":
    run_requested({"recall": measure_recall, "pairs": time_listed_pairs})
