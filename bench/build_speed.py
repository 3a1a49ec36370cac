"""Times `build-db` beside stock fair-esm, scipy and numpy."""

import random
import tempfile
import time
from pathlib import Path

import torch

from bench.processes import run_dctgpu
from bench.stages import (
    count_useful_flops,
    load_default_pipeline,
    measure_matrix_rate,
    measure_stage_fractions,
)
from bench.timing import measure_seconds
from dctgpu.core.config import MIN_LENGTH, Runtime
from dctgpu.core.device import choose_device
from dctgpu.esm2.checkpoint import load_checkpoint
from tests.helpers import reference
from tests.helpers.datasets import ROOT, read_sequences

FINGERPRINT_LAYERS = (15, 21)
MAX_REFERENCE_LENGTH = 6000  # the reference implementation holds a dense contact map


def time_build(fasta: Path, precision: str, database: Path) -> dict[str, float]:
    """Time the whole process, after a small build has compiled the kernels."""
    arguments = ["build-db", "-q", "--precision", precision]
    with tempfile.TemporaryDirectory() as directory:
        run_dctgpu(*arguments, ROOT / "examples" / "query.fa", "-o", f"{directory}/warm-up")
    usage = run_dctgpu(*arguments, fasta, "-o", database)
    lengths = list(map(len, read_sequences(fasta).values()))
    return {
        "proteins": len(lengths),
        "residues": sum(lengths),
        "seconds": usage.seconds,
        "residues/s": sum(lengths) / usage.seconds,
        "proteins/s": len(lengths) / usage.seconds,
        "peak host GB": usage.peak_gb,
    }


def time_peers(fasta: Path, protein_count: int) -> dict[str, float]:
    """Time the stock forward pass with contacts in fp32, and the whole reference implementation."""
    model = reference.load_fair_esm(load_checkpoint("t30")).to(choose_device(Runtime()))
    sequences = _sample_sequences(fasta, protein_count)
    reference.embed(model, sequences[0][:50], FINGERPRINT_LAYERS)  # warm-up
    forward_seconds = 0.0
    start = time.perf_counter()
    for sequence in sequences:
        forward_start = time.perf_counter()
        embeddings, contacts = reference.embed(model, sequence, FINGERPRINT_LAYERS)
        forward_seconds += time.perf_counter() - forward_start
        for domain in reference.reccut(reference.build_contact_graph(contacts)):
            reference.compute_fingerprint(embeddings, domain)
    total_seconds = time.perf_counter() - start
    residue_count = sum(map(len, sequences))
    return {
        "proteins": len(sequences),
        "fair-esm forward pass, residues/s": residue_count / forward_seconds,
        "with numpy RecCut and scipy DCT, residues/s": residue_count / total_seconds,
    }


def profile_pipeline(fasta: Path, precision: str) -> dict[str, object]:
    """Measure each stage's fraction of the time, and the fraction of the peak matrix rate."""
    pipeline = load_default_pipeline(load_checkpoint("t30"), Runtime(precision=precision))
    device = pipeline.device
    sequences = _sample_sequences(fasta, 20 if device.type == "cpu" else 5000)
    pipeline.run(sequences[:2])  # warm-up
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds = measure_seconds(lambda: pipeline.run(sequences), device)
    figures: dict[str, object] = {}
    if device.type == "cuda":
        figures["peak GPU GB"] = torch.cuda.max_memory_allocated() / 1e9
    peak_rate = measure_matrix_rate(pipeline)
    return figures | {
        "stage fractions": measure_stage_fractions(pipeline, sequences),
        "measured matrix rate, TFLOP/s": peak_rate / 1e12,
        "fraction of the matrix rate": count_useful_flops(pipeline, sequences)
        / seconds
        / peak_rate,
    }


def _sample_sequences(fasta: Path, count: int) -> list[str]:
    sequences = [
        sequence
        for sequence in read_sequences(fasta).values()
        if MIN_LENGTH <= len(sequence) <= MAX_REFERENCE_LENGTH
    ]
    return random.Random(0).sample(sequences, min(len(sequences), count))
