"""The model, the device and the scratch directory that the steps share."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from bench.stages import has_t30_shape, load_default_pipeline
from dctgpu.core.config import Runtime
from dctgpu.core.device import choose_device
from dctgpu.core.errors import DctgpuError
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.pipeline import Pipeline
from tests.helpers.synthetic import WithSyntheticContacts, create_random_checkpoint, save_checkpoint

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
Figures = dict[str, object]


class StepSkipped(Exception):
    """A step cannot run here; the message says what it needs."""


@dataclass(frozen=True)
class Setup:
    device_name: str
    directory: Path
    model: str
    is_random: bool  # the weights have the shape of ESM-2 t30, and random values
    has_heads: bool  # the bundled heads fit the model's shape

    @staticmethod
    def create(device_name: str, directory: Path, model: str | None) -> "Setup":
        try:
            checkpoint = load_checkpoint(model or "t30")
        except (DctgpuError, ImportError):
            if model:
                raise
            checkpoint = create_random_checkpoint()
        is_random = checkpoint.name == "random"
        model = (
            str(save_checkpoint(checkpoint, directory / "model")) if is_random else checkpoint.name
        )
        setup = Setup(device_name, directory, model, is_random, has_t30_shape(checkpoint))
        for kind in ("structure", "aligner") if setup.has_heads else ():
            tensors = Weights.read(get_bundled_weights_path(kind), kind).tensors
            setup.get_head_path(kind).write_bytes(
                Weights.from_tensors(tensors, kind, checkpoint.digest).data
            )
        return setup

    @property
    def is_gpu(self) -> bool:
        return self.device_name != "cpu"

    @property
    def runtime(self) -> Runtime:
        return Runtime(device=self.device_name, model=self.model)

    @property
    def device(self) -> torch.device:
        return choose_device(self.runtime)

    @property
    def head(self) -> str:
        return str(self.get_head_path("structure")) if self.has_heads else "none"

    def get_head_path(self, kind: str) -> Path:
        """A bundled head, relabeled for the model."""
        if not self.has_heads:
            raise StepSkipped("needs a model with the shape of ESM-2 t30")
        return self.directory / f"{kind}.safetensors"

    def load_pipeline(self, **runtime_changes: str) -> Pipeline:
        runtime = replace(self.runtime, **runtime_changes)
        pipeline = load_default_pipeline(load_checkpoint(self.model), runtime)
        if not self.is_random:
            return pipeline
        return WithSyntheticContacts(
            pipeline.model, pipeline.method, pipeline.scheduler, pipeline.head
        )

    def list_examples(self) -> list[str]:
        """Return the example sequences; on a CPU, only the start of the first four."""
        records = (EXAMPLES / "proteins.fa").read_text().split(">")[1:]
        sequences = ["".join(record.splitlines()[1:]) for record in records]
        return sequences if self.is_gpu else [sequence[:50] for sequence in sequences[:4]]

    def write_fasta(self, name: str, sequences: list[str]) -> Path:
        path = self.directory / f"{name}.fa"
        path.write_text("".join(f">p{index}\n{text}\n" for index, text in enumerate(sequences)))
        return path


def require(condition: bool, figures: Figures) -> Figures:
    """Return `figures`, or fail the step with them unless `condition` holds."""
    if not condition:
        raise AssertionError(", ".join(f"{name} {value}" for name, value in figures.items()))
    return figures
