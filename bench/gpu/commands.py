"""Runs each command on the device, and compares its output with the CPU's in fp32."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import torch

from bench.gpu.numerics import compare_proteins, is_identical
from bench.gpu.setup import EXAMPLES, Figures, Setup, StepSkipped, require
from dctgpu.database.manifest import is_database, read_manifest
from dctgpu.database.reader import Database
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.pipeline import Pipeline
from tests.helpers.synthetic import create_random_sequences, sample_yeast_lengths

ON_CPU = "--device", "cpu", "--precision", "fp32"
MIN_MATCHING_ROWS = 0.8  # a near tie in RecCut changes all of a protein's rows
MEMORY_LIMIT = 3 << 30


def run_command(*arguments: object) -> None:
    from dctgpu.cli.main import main

    exit_code = main(list(map(str, arguments)))
    require(exit_code == 0, {"command": arguments[0], "exit code": exit_code})


def list_build_arguments(setup: Setup, fasta: Path, name: str, *options: object) -> list[str]:
    arguments = ["build-db", fasta, "-q", "--model", setup.model, "--head", setup.head, *options]
    return [*map(str, arguments), "-o", str(setup.directory / name)]


def build_database(setup: Setup, fasta: Path, name: str, *options: object) -> Database:
    run_command(*list_build_arguments(setup, fasta, name, *options))
    return Database(setup.directory / name)


def get_cpu_database(setup: Setup) -> Database:
    if is_database(setup.directory / "cpu.dctdb"):
        return Database(setup.directory / "cpu.dctdb")
    return build_database(setup, _write_examples(setup), "cpu.dctdb", *ON_CPU)


def check_build(setup: Setup) -> Figures:
    fasta = _write_examples(setup)
    return _compare_with_cpu(
        setup, build_database(setup, fasta, "small.dctdb", "--device", setup.device_name)
    )


def check_search(setup: Setup) -> Figures:
    database = get_cpu_database(setup).path
    search = "search", _write_examples(setup), database, "-e", "inf", "--model", setup.model
    stored = "search", database, database, "-e", "inf"
    scores = "score", "similarity", "global_similarity"
    key_columns = "query", "target", "query_domain", "target_domain"
    return {
        "FASTA queries": _compare_tables(setup, search, key_columns[:2], scores, 0.05),
        "stored queries": _compare_tables(
            setup, stored, key_columns, (*scores, "tm_score", "evalue"), 1e-4, 1
        ),
    }


def check_aligned_search(setup: Setup) -> Figures:
    database = get_cpu_database(setup).path
    command = "search", database, database, "-k", 3, "-e", "inf", "--align", "--model", setup.model
    command += "--aligner", setup.get_head_path("aligner")
    return _compare_tables(setup, command, ("query", "target"), ("score", "identity", "bits"), 0.05)


def check_annotate(setup: Setup) -> Figures:
    setup.get_head_path("structure")  # E-values need one
    database = get_cpu_database(setup).path
    command = "annotate", database, database, "-e", "inf"
    return _compare_tables(setup, command, ("query", "query_domain", "label"), ("score",), 1e-4, 1)


def check_cluster(setup: Setup) -> Figures:
    setup.get_head_path("structure")
    command = "cluster", get_cpu_database(setup).path, "--level", "fold"
    return _compare_tables(setup, command, ("representative", "member"), ("score",), 1e-4, 1)


def check_align(setup: Setup) -> Figures:
    fasta = setup.write_fasta("pairs", setup.list_examples()[:6])
    command = "align", fasta, "--model", setup.model, "--aligner", setup.get_head_path("aligner")
    return _compare_tables(setup, command, ("query", "target"), ("identity", "bits"), 0.05)


def check_domains(setup: Setup) -> Figures:
    command = "domains", _write_examples(setup), "--model", setup.model, "--head", setup.head
    if setup.is_random:  # all of its cuts are near ties
        command += "--precision", "fp32"
    return _compare_tables(setup, command, ("id", "domains"), (), 0)


def check_index(setup: Setup) -> Figures:
    if find_spec("faiss") is None:
        raise StepSkipped("needs faiss")
    database = shutil.copytree(get_cpu_database(setup).path, setup.directory / "indexed.dctdb")
    run_command("index", database, "--device", setup.device_name)
    command = "search", database, database, "-k", 3
    return _compare_tables(
        setup, command, ("query", "target"), ("score",), 1e-4, 1, cpu_options=("--engine", "scan")
    )


def check_resume(setup: Setup) -> Figures:
    fasta, options = _write_long_job(setup)
    options += "--device", setup.device_name
    expected = build_database(setup, fasta, "uninterrupted.dctdb", *options)
    path = setup.directory / "killed.dctdb"
    command = (
        sys.executable,
        "-m",
        "dctgpu",
        *list_build_arguments(setup, fasta, path.name, *options),
    )
    with subprocess.Popen(command, cwd=EXAMPLES.parent) as process:
        while process.poll() is None and not (is_database(path) and read_manifest(path).chunks):
            time.sleep(0.005)
        process.kill()
    chunk_count = len(read_manifest(path).chunks)
    resumed = build_database(setup, fasta, path.name, *options)
    figures = {
        "chunks before the kill": chunk_count,
        "chunks": len(resumed.manifest.chunks),
        "same bytes": is_identical(resumed.read(), expected.read()),
    }
    require(chunk_count < figures["chunks"] and figures["same bytes"], figures)
    return figures | _compare_with_cpu(setup, resumed)


def check_two_workers(setup: Setup) -> Figures:
    fasta, options = _write_long_job(setup)
    second_device = (
        "cuda:1" if setup.is_gpu and torch.cuda.device_count() > 1 else setup.device_name
    )
    devices = f"{setup.device_name},{second_device}"
    expected = build_database(
        setup, fasta, "uninterrupted.dctdb", *options, "--device", setup.device_name
    )
    actual = build_database(setup, fasta, "workers.dctdb", *options, "--devices", devices)
    figures = {"devices": devices, "same bytes": is_identical(actual.read(), expected.read())}
    # Other cards, or another number of threads, may round differently.
    require(
        figures["same bytes"] or not setup.is_gpu or second_device != setup.device_name, figures
    )
    return figures | _compare_with_cpu(setup, actual)


def check_out_of_memory(setup: Setup) -> Figures:
    fasta, _ = _write_long_job(setup)
    batch_tokens = 1 << 18 if setup.is_gpu else 1 << 10
    options = "--device", setup.device_name, "--batch-tokens", batch_tokens
    with _limit_memory(setup):
        database = build_database(setup, fasta, "limited.dctdb", *options)
    figures = {"final batch tokens": database.manifest.chunks[-1].provenance.batch_tokens}
    require(figures["final batch tokens"] < batch_tokens, figures)
    return figures | _compare_with_cpu(setup, database)


@contextmanager
def _limit_memory(setup: Setup) -> Iterator[None]:
    """Through torch's allocator on a GPU. On a CPU, the first forward pass fails."""
    if setup.is_gpu:
        torch.cuda.empty_cache()
        total_memory = torch.cuda.get_device_properties(setup.device).total_memory
        torch.cuda.set_per_process_memory_fraction(MEMORY_LIMIT / total_memory, setup.device)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0, setup.device)
        return
    launch_forward = Pipeline.launch_forward
    errors = [torch.OutOfMemoryError()]

    def fail_once(pipeline: Pipeline, batch: Batch) -> ModelOutput:
        if errors:
            raise errors.pop()
        return launch_forward(pipeline, batch)

    with patch.object(Pipeline, "launch_forward", fail_once):
        yield


def _write_examples(setup: Setup) -> Path:
    return setup.write_fasta("examples", setup.list_examples())


def _write_long_job(setup: Setup) -> tuple[Path, tuple[object, ...]]:
    """The examples and more, with the options that cut them into several chunks."""
    filler = create_random_sequences(sample_yeast_lengths(1_000_000)) if setup.is_gpu else []
    options = "--chunk-residues", 150_000 if setup.is_gpu else 50, "--batch-tokens", 1 << 16
    return setup.write_fasta("long", setup.list_examples() + filler), options


def _compare_with_cpu(setup: Setup, database: Database) -> Figures:
    expected = get_cpu_database(setup).read()
    actual = database.take(np.arange(len(expected)))
    return compare_proteins(actual, expected, "auto", has_stable_domains=not setup.is_random)


def _compare_tables(
    setup: Setup,
    command: Sequence[object],
    key_columns: Sequence[str],
    numeric_columns: Sequence[str],
    tolerance: float,
    min_fraction: float = MIN_MATCHING_ROWS,
    cpu_options: Sequence[str] = (),
) -> Figures:
    """A row matches if its keys are equal, and its numbers are within `tolerance`."""
    tables = []
    output = setup.directory / "table.parquet"
    for options in (("--device", setup.device_name), (*ON_CPU, *cpu_options)):
        run_command(*command, "-q", "-o", output, *options)
        tables.append(
            {
                tuple(row[name] for name in key_columns): np.array(
                    [row[name] for name in numeric_columns], float
                )
                for row in pq.read_table(output).to_pylist()
            }
        )
        output.unlink()
    actual, expected = tables
    match_count = sum(
        key in actual and np.allclose(actual[key], values, tolerance, tolerance, equal_nan=True)
        for key, values in expected.items()
    )
    figures = {"rows": len(expected), "matching rows": match_count}
    return require(match_count >= min_fraction * max(len(actual), len(expected), 1), figures)
