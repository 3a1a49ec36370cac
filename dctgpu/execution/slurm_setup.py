"""What a build and a query job both decide on the login node, before they submit to Slurm."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from dctgpu.core.config import EmbeddingConfig, Method, Runtime
from dctgpu.core.errors import UsageError
from dctgpu.execution.chunk_size import CHUNK_RESIDUES
from dctgpu.execution.model_spec import create_embedding_config
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike


@dataclass(frozen=True)
class SlurmSetup:
    """The settings of a job's Slurm tasks. None depends on the hardware of the login node.

    Attributes:
        output: The job's output file or database.
        runtime: As the user gave it.
    """

    output: PathLike
    runtime: Runtime

    @property
    def log_directory(self) -> Path:
        return Path(f"{self.output}.slurm").absolute()

    @property
    def uses_gpu(self) -> bool:
        return self.runtime.device != "cpu"

    @property
    def default_chunk_residues(self) -> int:
        return CHUNK_RESIDUES["cuda" if self.uses_gpu else "cpu"]

    @property
    def node_runtime(self) -> Runtime:
        """`auto` becomes `cuda`, so that a task whose GPU fails does not fall back to its CPUs."""
        if self.runtime.device == "auto":
            return replace(self.runtime, device="cuda")
        return self.runtime


def prepare_fasta_input(
    record_reader: RecordReader, method: Method | None, runtime: Runtime
) -> EmbeddingConfig:
    """Check that every task can read the input, and download the model: nodes may lack a network.

    Returns the embedding configuration for `method` and `runtime.model`.
    """
    if not (record_reader.is_rereadable and all(map(os.path.getsize, record_reader.paths))):
        raise UsageError("every Slurm task reads the input, so it must be a file that is not empty")
    return create_embedding_config(method, runtime)
