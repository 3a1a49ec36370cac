"""The specification of a job's models. It is immutable and picklable, and imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dctgpu.core.config import DCTDOMAIN_CONFIG, EmbeddingConfig, Method, Runtime
from dctgpu.core.errors import ModelError
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.database.manifest import Provenance
from dctgpu.formats.text import PathLike


@dataclass(frozen=True)
class ModelSpec:
    """Which models a job uses, and where they run. `ModelLoader` loads them.

    Attributes:
        config: The language model and the method.
        runtime: The device and the precision. Its `model`, if any, is a copy of `config`'s.
        head: The structure head; None computes fingerprints only.
        repr_layers: Additional layers whose hidden states are returned.
        aligner: The aligner's weights, from `add_aligner`.
        keep_resident: Whether results also stay on the device.
        previous_provenance: An earlier run's. On the same device its batch size and kernel
            configurations are reused, so that the results repeat byte for byte.
    """

    config: EmbeddingConfig
    runtime: Runtime
    head: Weights | None = None
    repr_layers: Sequence[int] = ()
    aligner: Weights | None = None
    keep_resident: bool = False
    previous_provenance: Provenance | None = None


def create_embedding_config(method: Method | None, runtime: Runtime) -> EmbeddingConfig:
    """Return the configuration for `runtime.model`, which is downloaded if necessary.

    A `method` of None is the default one. The result names no head.
    """
    from dctgpu.esm2.checkpoint import load_checkpoint
    from dctgpu.pipeline import resolve_layers

    checkpoint = load_checkpoint(runtime.model or DCTDOMAIN_CONFIG.model)
    method = resolve_layers(method or Method(), checkpoint.depth)
    # A local copy of t30 is recorded under its hub name, which other machines can resolve.
    if checkpoint.digest == DCTDOMAIN_CONFIG.weights:
        return replace(DCTDOMAIN_CONFIG, method=method)
    return EmbeddingConfig(
        model=checkpoint.name,
        revision=checkpoint.revision,
        weights=checkpoint.digest,
        method=method,
    )


def scale_layers(layers: Sequence[int], config: EmbeddingConfig, runtime: Runtime) -> list[int]:
    """Return the model's distinct layers at the relative depths that `layers` have in t30."""
    from dctgpu.esm2.checkpoint import load_checkpoint
    from dctgpu.pipeline import T30_DEPTH

    layer_count = load_checkpoint(runtime.model or config.model).depth
    return sorted({max(layer_count * layer // T30_DEPTH, 1) for layer in layers})


def choose_head(
    head: PathLike | None, config: EmbeddingConfig, kind: str = "structure"
) -> Weights | None:
    """Read learned weights for the model of `config`, or return None if there are none.

    Args:
        head: A file from `train`, or `none`. None selects the bundled weights, if they were
            trained for this model.
        config: Identifies the language model.
        kind: `structure` or `aligner`.
    """
    if head == "none":
        return None
    weights = Weights.read(Path(head) if head else get_bundled_weights_path(kind), kind)
    if weights.model_digest == config.weights:
        return weights
    if head:
        raise ModelError(f"{head} was trained for another model than {config.model}")
    return None


def require_head(
    head: PathLike | None, config: EmbeddingConfig, kind: str = "structure"
) -> Weights:
    """Like `choose_head`, but raise `ModelError` if there are no weights."""
    if weights := choose_head(head, config, kind):
        return weights
    raise ModelError(f"this needs weights for {config.model}, from `dctgpu train --kind {kind}`")


def add_aligner(spec: ModelSpec, aligner: PathLike | None) -> ModelSpec:
    """Return `spec` with the weights in the file `aligner`, by default the bundled ones."""
    weights = require_head(aligner, spec.config, "aligner")
    if not weights.has_prefix("preferences"):
        raise ModelError(f"{aligner} is from an earlier release; train it again")
    return replace(spec, aligner=weights, repr_layers=tuple(weights.tensors["layers"].tolist()))
