"""A database keeps a copy of its head, so that it stays searchable when the bundled head changes."""

from pathlib import Path

from dctgpu.core.config import EmbeddingConfig
from dctgpu.core.errors import DatabaseError
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.formats.output import replace_file

HEAD_FILE = "head.safetensors"


def read_head(database: Path, config: EmbeddingConfig) -> Weights | None:
    """Return the weights whose digest is `config.head`; None if the database has no head."""
    if config.head is None:
        return None
    # The bundled head substitutes for a corrupt copy of itself.
    for path in (database / HEAD_FILE, get_bundled_weights_path("structure")):
        if path.is_file() and (weights := Weights(path.read_bytes())).digest == config.head:
            return weights
    raise DatabaseError(
        f"{database / HEAD_FILE} is corrupt or missing; restore it from the head's file"
    )


def verify_head(database: Path, config: EmbeddingConfig) -> None:
    """Check the database's own copy, for which a later release may have no substitute."""
    weights = read_head(database, config)
    path = database / HEAD_FILE
    if weights and not (path.is_file() and path.read_bytes() == weights.data):
        raise DatabaseError(f"{path} is corrupt or missing; build-db restores it")


def write_head(database: Path, weights: Weights | None) -> None:
    """Store the database's copy of `weights`, if there are any."""
    if weights:
        with replace_file(database / HEAD_FILE) as file:
            file.write(weights.data)
