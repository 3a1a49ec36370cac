"""The settings of a build: those of a new database, and the checks against an existing one's."""

from dataclasses import replace
from pathlib import Path

from dctgpu.core.config import EmbeddingConfig, Method, Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.database.heads import write_head
from dctgpu.database.manifest import Manifest
from dctgpu.database.reader import Database
from dctgpu.execution.model_spec import choose_head, create_embedding_config
from dctgpu.execution.workers import Shard
from dctgpu.formats.text import PathLike


def inherit_settings(
    source: Database | None, method: Method | None, runtime: Runtime
) -> tuple[Method | None, Runtime]:
    """Default to the method and the model of `source`, the database that is being rebuilt."""
    if source is None:
        return method, runtime
    model = runtime.model or source.config.model
    return method or source.config.method, replace(runtime, model=model)


def initialize_database(
    path: Path, method: Method | None, head: PathLike | None, runtime: Runtime
) -> Manifest:
    """Write a new database's head, and return its first manifest."""
    config = create_embedding_config(method, runtime)
    weights = choose_head(head, config)
    write_head(path, weights)
    return Manifest(config=replace(config, head=weights.digest if weights else None))


def validate_settings(
    path: Path,
    config: EmbeddingConfig,
    method: Method | None,
    head: PathLike | None,
    runtime: Runtime,
) -> None:
    """Raise if a setting that the user gave differs from the database's `config`."""
    requested = config
    if method:
        layers = method.layers or config.method.layers
        requested = replace(requested, method=replace(method, layers=layers))
    if runtime.model not in (None, config.model):
        model_config = create_embedding_config(None, runtime)
        requested = replace(requested, model=model_config.model, weights=model_config.weights)
    differences = config.list_differences(requested)
    if head:
        weights = choose_head(head, config)
        if config.head != (weights.digest if weights else None):
            differences.append("another head")
    if differences:
        raise DatabaseError(
            f"{path}: its settings and the given ones differ in {'; '.join(differences)}"
        )


def validate_shard(path: Path, manifest: Manifest, shard: Shard) -> None:
    if manifest.shard != (shard.index, shard.count):
        index, count = manifest.shard
        actual = "a whole database" if count == 1 else f"shard {index}/{count}"
        raise DatabaseError(f"{path}: is {actual}; each shard needs a separate database")
