"""Writes a query job's rows to a file, here or on Slurm, so that an interrupted run can resume.

Each input chunk's rows are saved in the resume directory, `OUTPUT.dctgpu-parts`, until the output
is complete.
"""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from dctgpu.core.config import Runtime
from dctgpu.execution.query_job import QueryJob, compute_digest
from dctgpu.execution.side_outputs import SideOutput, tee_side_outputs
from dctgpu.execution.slurm import Slurm, SlurmWork, run_on_slurm
from dctgpu.execution.slurm_setup import SlurmSetup, prepare_fasta_input
from dctgpu.execution.workers import Shard
from dctgpu.formats.output import open_compressed_output
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike
from dctgpu.formats.writers import TableWriter


@dataclass(frozen=True)
class TableOutput:
    """Where and how rows are written.

    Attributes:
        path: The file; None for standard output.
        write_tables: Encodes the rows.
        force: Whether to replace a file that is not an unmodified result.
        side_outputs: The further files, which are written after this one.
    """

    path: PathLike | None
    write_tables: TableWriter
    force: bool
    side_outputs: Sequence[SideOutput] = ()

    def write_all_outputs(self, rows: Iterable[pa.Table]) -> None:
        with tee_side_outputs(rows, self.side_outputs, self.force) as tables:
            self.write_rows(tables)

    def write_rows(self, rows: Iterable[pa.Table]) -> None:
        """Write the main output."""
        with open_compressed_output(self.path, self.force) as file:
            self.write_tables(rows, file)


def save_resumably(job: QueryJob, output: TableOutput, shard: Shard) -> None:
    """Write the rows of one `shard` of `job` to `output`, which must be a file."""
    assert output.path is not None
    resume_directory = get_resume_directory(output.path)
    output.write_all_outputs(job.run(shard, resume_directory))
    shutil.rmtree(resume_directory, ignore_errors=True)


def save_on_slurm(job: QueryJob, output: TableOutput, slurm: Slurm) -> None:
    """Let Slurm tasks fill the resume directory. The merge job then only reads it, on a CPU."""
    assert output.path is not None
    runtime = job.spec.runtime
    setup = SlurmSetup(output.path, runtime)
    query_identity: object
    if isinstance(job.source, RecordReader):
        model = runtime.model or job.spec.config.model
        prepare_fasta_input(job.source, None, replace(runtime, model=model))
        query_identity = job.source.compute_identity()
    else:
        query_identity = job.source.manifest
    job = replace(job, progress=None, chunk_residues=setup.default_chunk_residues)
    shard_job = _replace_runtime(job, setup.node_runtime)
    merge_job = _replace_runtime(job, replace(runtime, device="cpu"))
    resume_directory = get_resume_directory(output.path)
    writer_name = getattr(output.write_tables, "__name__", "")
    side_paths = [str(side_output.path) for side_output in output.side_outputs]
    work = SlurmWork(
        run_shard=partial(compute_shard_rows, shard_job, resume_directory),
        merge=partial(save_resumably, merge_job, output, Shard()),
        has_result=lambda shard: resume_directory.exists(),
        identity=compute_digest(
            job.identity, job.chunk_residues, query_identity, writer_name, *side_paths
        ),
        uses_gpu=setup.uses_gpu,
    )
    run_on_slurm(slurm, setup.log_directory, work)


def get_resume_directory(output: PathLike) -> Path:
    return Path(f"{output}.dctgpu-parts").absolute()


def _replace_runtime(job: QueryJob, runtime: Runtime) -> QueryJob:
    return replace(job, spec=replace(job.spec, runtime=runtime))


def compute_shard_rows(job: QueryJob, resume_directory: Path, shard: Shard) -> None:
    """Fill `resume_directory` with the rows of `shard`, and write no output."""
    for _ in job.compute_chunk_rows(shard, resume_directory):
        pass
