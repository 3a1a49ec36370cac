"""Times `annotate` of E. coli beside MMseqs2, each from its own built databases.

python -m bench.annotation_speed [scope cath]

A CPU needs hours to embed CATH S35. So that reference has CATH's sequences and labels, but
synthetic vectors and profile codes; see `padded_database`.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.annotation_accuracy import DEFAULT_EVALUE, ECOLI_FASTA
from bench.annotation_references import (
    CATH_DIRECTORY,
    build_scope_reference,
    read_cath_s35_rows,
    store_cath_labels,
)
from bench.datasets import WORK_DIRECTORY
from bench.model_outputs import build_from_outputs
from bench.padded_database import FamilySynthesizer, write_parents
from bench.processes import run_dctgpu
from bench.reporting import run_requested
from bench.search_scale import Workspace, print_usage
from dctgpu import Database
from tests.helpers.datasets import read_sequences


def write_scope_reference(path: Path) -> None:
    shutil.copytree(build_scope_reference(), path)


def write_synthetic_cath_reference(path: Path) -> None:
    rows = read_cath_s35_rows()
    sequences = read_sequences(CATH_DIRECTORY / "cath44.fa.gz")
    source = Database(build_scope_reference())
    synthesizer = FamilySynthesizer(source, [sequences[row["id"]] for row in rows])
    write_parents(path, synthesizer, np.arange(len(rows)))
    store_cath_labels(path, {str(index): row["cath"] for index, row in enumerate(rows)})


def time_annotation(name: str, write_reference: Callable[[Path], None]) -> None:
    workspace = Workspace(WORK_DIRECTORY / f"annotation_speed_{name}", build_scope_reference())
    queries = workspace.get_path("queries")
    targets = workspace.get_path("targets")
    if not targets.exists():
        shutil.copytree(build_from_outputs(ECOLI_FASTA), queries, dirs_exist_ok=True)
        write_reference(targets)
    command = "annotate", queries, targets, "-q", "-o", workspace.directory / "domains.tsv"
    print_usage(f"{name}: annotate", run_dctgpu(*command))
    report = workspace.directory / "report.html"
    print_usage(f"{name}: annotate --html", run_dctgpu(*command, "--html", report))
    usage = workspace.search_with_mmseqs("queries", "-e", DEFAULT_EVALUE)
    print_usage(f"{name}: mmseqs search -s 7.5", usage)


if __name__ == "__main__":
    run_requested(
        {
            "scope": partial(time_annotation, "scope", write_scope_reference),
            "cath": partial(time_annotation, "cath", write_synthetic_cath_reference),
        }
    )
