"""The host's part of a build, without the model; and the longest known protein.

python -m bench.scale [host titin]
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch

from bench.datasets import write_fasta
from bench.processes import run_dctgpu
from bench.reporting import run_requested
from bench.stages import load_default_pipeline, measure_stage_fractions
from dctgpu import Runtime, build_db
from dctgpu.core.config import FINGERPRINT_DIM
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from dctgpu.heads.structure import STRUCTURE_DIM
from dctgpu.pipeline import Pipeline
from dctgpu.segmentation.batch_results import BatchResult
from tests.helpers.datasets import DATA, read_sequences
from tests.helpers.synthetic import create_random_sequences, sample_yeast_lengths

SEGMENTS_PER_PROTEIN = 4  # as in yeast


def create_placeholder_output(pipeline: Pipeline, batch: Batch) -> ModelOutput:
    return ModelOutput({1: torch.zeros(1)}, torch.zeros(1))


def create_placeholder_result(pipeline: Pipeline, batch: Batch, output: ModelOutput) -> BatchResult:
    segment_index = torch.arange(SEGMENTS_PER_PROTEIN * len(batch.sequences))
    first = torch.full_like(segment_index, 1)
    last = torch.full_like(segment_index, 99)
    arrays = {
        "dct": torch.ones(len(segment_index), FINGERPRINT_DIM, dtype=torch.int8),
        "structure": torch.ones(len(segment_index), STRUCTURE_DIM, dtype=torch.int8),
    }
    intervals = torch.stack([segment_index, first, last], 1)
    return BatchResult(batch.offsets, segment_index // SEGMENTS_PER_PROTEIN, intervals, arrays)


@patch.object(Pipeline, "launch_forward", create_placeholder_output)
@patch.object(Pipeline, "run_batch", create_placeholder_result)
def build_without_model(fasta: Path) -> None:
    runtime = Runtime(model="t6", batch_tokens=1 << 18)
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / "db"
        report = build_db(fasta, output, runtime=runtime, chunk_residues=CHUNK_RESIDUES["cuda"])
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    rate = report.residues / report.seconds / 1e6
    print(f"{report.residues:,} residues: {rate:.1f} million/s, {peak_gb:.2f} GB")


def time_host() -> None:
    sequences = create_random_sequences(sample_yeast_lengths(4_000_000))
    for repeat_count in (5, 50):
        # The suffix of W makes each repeat distinct, so that none is deduplicated.
        records = (
            (f"p{repeat}_{index} protein", f"{sequence[:60]}\n{sequence[60:]}{'W' * repeat}")
            for repeat in range(repeat_count)
            for index, sequence in enumerate(sequences)
        )
        fasta = write_fasta("host", records)
        # A new process for each size, so that the peak memory is that build's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            worker.submit(build_without_model, fasta).result()
        fasta.unlink()


def time_titin() -> None:
    fasta = DATA / "proteomes" / "titin.fa"
    with tempfile.TemporaryDirectory() as directory:
        usage = run_dctgpu("build-db", fasta, "-o", Path(directory) / "db")
    print(f"titin: {usage.seconds:.0f} s, {usage.peak_gb:.2f} GB")
    pipeline = load_default_pipeline(load_checkpoint("t30"), Runtime())
    print(measure_stage_fractions(pipeline, list(read_sequences(fasta).values())))


if __name__ == "__main__":
    run_requested({"host": time_host, "titin": time_titin})
