"""Times `build-db` beside stock fair-esm, and times searching and aligning."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import dctgpu
from bench.gpu.commands import get_cpu_database
from bench.gpu.setup import Figures, Setup
from bench.gpu.trace import (
    compute_idle_fraction,
    count_uploaded_bytes,
    list_kernel_fractions,
    record_events,
)
from bench.gpu.traffic import count_elementwise_bytes
from bench.stages import (
    count_useful_flops,
    list_windows,
    load_default_pipeline,
    measure_matrix_rate,
    measure_stage_fractions,
)
from bench.timing import measure_seconds
from dctgpu.core.device import DTYPES, choose_precision
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from tests.helpers.synthetic import (
    create_random_aligner,
    create_random_sequences,
    sample_yeast_lengths,
)

FAIR_ESM_BATCH_SIZES = 4, 8, 16, 32


def time_build(setup: Setup) -> Figures:
    """Three chunks, from FASTA to disk. The steady state is all that follows the first batch."""
    sequences = _create_sequences(setup, 3 * CHUNK_RESIDUES["cuda"])
    pipeline = load_default_pipeline(load_checkpoint(setup.model), setup.runtime)
    sample = sequences[: len(sequences) // 12 + 1]
    pipeline.run(sample)  # compiles the kernels
    figures = {
        "batch tokens": pipeline.batch_tokens,
        "stage fractions": measure_stage_fractions(pipeline, sample),
    }
    if setup.is_gpu:
        figures["kernel configs"] = dict(pipeline.model.kernel_configs)
        figures["elementwise bytes per token and layer"] = count_elementwise_bytes(
            pipeline, sample[:50]
        )
        torch.cuda.reset_peak_memory_stats()
    flops_per_residue = count_useful_flops(pipeline, sequences) / sum(map(len, sequences))
    peak_flops = measure_matrix_rate(pipeline)
    del pipeline

    progress_samples = []
    fasta = setup.write_fasta("timed", sequences)
    report = _run_build(
        setup, fasta, lambda progress: progress_samples.append((time.perf_counter(), progress.done))
    )
    first_time, first_done = next(sample for sample in progress_samples if sample[1] > 0)
    rate = (report.residues - first_done) / (time.perf_counter() - first_time)
    if setup.is_gpu:
        figures["peak GPU GB"] = torch.cuda.max_memory_reserved() / 1e9
    return {
        "residues": report.residues,
        "seconds, with loading the model": report.seconds,
        "residues/s": rate,
        "matrix rate, TFLOP/s": peak_flops / 1e12,
        "fraction of the matrix rate": rate * flops_per_residue / peak_flops,
        **figures,
    }


def profile_build(setup: Setup) -> Figures:
    """Two chunks, from the start of the first forward pass."""
    fasta = setup.write_fasta("profiled", _create_sequences(setup, 2 * CHUNK_RESIDUES["cuda"]))
    events = record_events(setup, partial(_run_build, setup, fasta))
    first_name = "_attention_kernel" if setup.is_gpu else "aten::cumsum"
    start = min(event["ts"] for event in events if event["name"] == first_name)
    events = [event for event in events if event["ts"] >= start]
    return {
        "idle fraction": compute_idle_fraction(events),
        "kernel fractions": list_kernel_fractions(events),
    }


def time_fair_esm(setup: Setup) -> Figures:
    """Its forward pass alone, on the same windows, sorted by length. Outputs stay on the device."""
    from tests.helpers.reference import load_fair_esm

    model = load_fair_esm(load_checkpoint(setup.model)).to(setup.device)
    sequences = _create_sequences(setup, 100_000)
    convert = model.alphabet.get_batch_converter()
    layers = [model.num_layers // 2, model.num_layers * 7 // 10]

    @torch.no_grad()
    def measure_rate(sample: list[str], batch_size: int, has_contacts: bool) -> float:
        windows = sorted(list_windows(sample, 500), key=len, reverse=True)
        batches = [
            convert([("", text) for text in windows[start : start + batch_size]])[2].to(
                setup.device
            )
            for start in range(0, len(windows), batch_size)
        ]

        def run_batches(batches: list[torch.Tensor]) -> None:
            for tokens in batches:
                model(tokens, repr_layers=layers, return_contacts=has_contacts)

        run_batches(batches[:1])
        return sum(map(len, sample)) / measure_seconds(partial(run_batches, batches), setup.device)

    figures = {"fp32, one window at a time": measure_rate(sequences[:40], 1, True)}
    if setup.is_gpu:
        model.half()
    precision = "fp16" if setup.is_gpu else "fp32"
    for batch_size in FAIR_ESM_BATCH_SIZES if setup.is_gpu else FAIR_ESM_BATCH_SIZES[:1]:
        with suppress(torch.OutOfMemoryError):
            figures[f"{precision}, batches of {batch_size}"] = measure_rate(
                sequences, batch_size, True
            )
    return {
        "residues/s": max(figures.values()),
        "residues/s by setting": figures,
        "residues/s without contacts, batches of 64": measure_rate(sequences, 64, False),
    }


def time_search(setup: Setup) -> Figures:
    """Stored queries against synthetic proteins of one vector, through the API, to the table."""
    from tests.helpers.synthetic_databases import write_synthetic_database

    setup.get_head_path("structure")
    source = get_cpu_database(setup).path
    query_count = 10_000 if setup.is_gpu else 20
    target_count = 1_000_000 if setup.is_gpu else 2000

    def write_database(protein_count: int, seed: int) -> Path:
        path = setup.directory / f"synthetic{seed}"
        return write_synthetic_database(path, source, protein_count, 1, seed)

    queries = write_database(query_count, seed=0)
    more_queries = write_database(2 * query_count, seed=1)
    targets = write_database(target_count, seed=2)
    search = partial(dctgpu.search, runtime=setup.runtime)
    figures: Figures = {"queries": query_count, "targets": target_count}
    for name, options in {
        "defaults": {},
        "-k 200 -e inf": {"evalue": math.inf},
        "-k 10 -e inf": {"k": 10, "evalue": math.inf},
        "--rank dct -k 10 -e inf": {"rank": "dct", "k": 10, "evalue": math.inf},
    }.items():
        row_count = len(search(queries, targets, **options))  # compiles the kernels
        times = [
            measure_seconds(partial(search, queries, targets, **options), setup.device)
            for _ in range(3)
        ]
        figures[name] = {"seconds": np.median(times), "rows": row_count}
    events = record_events(setup, partial(search, more_queries, targets, evalue=math.inf))
    vector_bytes = sum(
        size
        for database in (more_queries, targets)
        for chunk in dctgpu.Database(database).manifest.chunks
        for name, (size, *_) in chunk.files.items()
        if name.endswith(".npy")
    )
    figures[f"{2 * query_count:,} queries"] = {
        "uploaded bytes / array bytes of both databases": count_uploaded_bytes(events)
        / vector_bytes,
        "idle fraction": compute_idle_fraction(events),
        "kernel fractions": dict(list(list_kernel_fractions(events).items())[:8]),
    }
    return figures


def time_aligner(setup: Setup) -> Figures:
    dtype = DTYPES[choose_precision(setup.runtime, setup.device)]
    lengths = np.linspace(100, 400, 200 if setup.is_gpu else 4, dtype=int)
    aligner = create_random_aligner(lengths, setup.device, dtype)
    seconds = min(
        measure_seconds(lambda: replace(aligner).align(False), setup.device) for _ in range(3)
    )
    return {"billion cells/s, on random profiles": aligner.lengths.prod(1).sum() / seconds / 1e9}


def _create_sequences(setup: Setup, residue_count: int) -> list[str]:
    return create_random_sequences(
        sample_yeast_lengths(residue_count) if setup.is_gpu else [60, 50, 40]
    )


def _run_build(setup: Setup, fasta: Path, progress: object = None) -> "dctgpu.BuildReport":
    if setup.is_gpu:
        torch.cuda.empty_cache()  # the batch size follows from the free memory
    return dctgpu.build_db(
        fasta,
        fasta.with_suffix(".dctdb"),
        head=setup.head,
        runtime=setup.runtime,
        chunk_residues=None if setup.is_gpu else 50,
        progress=progress,
    )
