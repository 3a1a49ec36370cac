"""The calibration of E-values: false hits as multiples of the E-value, at E <= 1 and E <= 0.01.

python -m bench.evalues [search aligned]
"""

import random
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from bench.datasets import (
    ECOLI_FASTA,
    build_cached_database,
    read_scope_labels,
    write_fasta,
    write_scope_fasta,
)
from bench.metrics import compute_false_hit_ratios
from bench.model_outputs import build_scope_database
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from tests.helpers.datasets import read_sequences

SIGNIFICANT_EVALUE = 0.01


def report_val_calibration(title: str, hits: pa.Table, labels: Mapping[str, str]) -> None:
    """`hits` are those of SCOPe40 `val` against itself. A hit in another class is false."""
    rows = hits.to_pylist()
    false_evalues = [
        row["evalue"] for row in rows if labels[row["query"]][0] != labels[row["target"]][0]
    ]
    ratios = compute_false_hit_ratios(false_evalues, len(labels))
    print_figures(f"{title}: val, different classes", *ratios)
    queries_with_hit = {
        row["query"]
        for row in rows
        if row["evalue"] <= SIGNIFICANT_EVALUE and row["query"] != row["target"]
    }
    print(
        f"{title}: {len(queries_with_hit)} of {len(labels)} val domains have another hit "
        f"at E <= {SIGNIFICANT_EVALUE}"
    )


def measure_search() -> None:
    val_database = build_scope_database("val")
    ecoli_database = build_cached_database(ECOLI_FASTA)
    rng = random.Random(2)  # seeds 0 and 1 were used to fit the margin of fingerprints
    real_sequences = [
        sequence
        for fasta in (write_scope_fasta("val"), ECOLI_FASTA)
        for sequence in read_sequences(fasta).values()
        if len(sequence) >= 30
    ]
    shuffled = _shuffle_residues(rng.sample(real_sequences, 1000), rng)
    fragments = [sequence[: rng.randint(20, 100)] for sequence in shuffled]
    decoy_databases = {
        "shuffled": build_cached_database(_write_decoys("shuffled", shuffled)),
        "fragments": build_cached_database(_write_decoys("fragments", fragments)),
    }
    for rank in ("structure", "dct"):
        options = ["--rank", rank, "-k", 1000, "--evalue", 1, "--columns", "query,target,evalue"]
        hits = compute_table("search", val_database, val_database, *options)
        report_val_calibration(rank, hits, read_scope_labels("val"))
        for name, queries in decoy_databases.items():
            for targets in (val_database, ecoli_database):
                hits = compute_table("search", queries, targets, *options)
                ratios = compute_false_hit_ratios(hits["evalue"], len(shuffled))
                print_figures(f"{rank}: {name} against {targets.stem}", *ratios)


def measure_aligned_search() -> None:
    rng = random.Random(4)
    domains = list(read_sequences(write_scope_fasta("val")).values())
    shuffled = _shuffle_residues(rng.sample(domains, 500), rng)
    queries = _write_decoys("shuffled_val", shuffled)
    options = ["--align", "-k", 200, "--evalue", 1, "--columns", "evalue"]
    hits = compute_table("search", queries, build_scope_database("val"), *options)
    ratios = compute_false_hit_ratios(hits["evalue"], len(shuffled))
    print_figures("--align: shuffled val domains", *ratios)


def _shuffle_residues(sequences: Iterable[str], rng: random.Random) -> list[str]:
    return ["".join(rng.sample(sequence, len(sequence))) for sequence in sequences]


def _write_decoys(stem: str, sequences: Iterable[str]) -> Path:
    return write_fasta(stem, ((f"d{index}", sequence) for index, sequence in enumerate(sequences)))


if __name__ == "__main__":
    run_requested({"search": measure_search, "aligned": measure_aligned_search})
