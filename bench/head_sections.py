"""Edits the bundled structure head, one section at a time."""

from dctgpu.core.weights import (
    Tensors,
    Weights,
    add_prefix,
    exclude_prefix,
    get_bundled_weights_path,
)


def replace_section(prefix: str, tensors: Tensors) -> None:
    """Store `tensors` under `prefix`, in place of what the file has there."""
    path = get_bundled_weights_path("structure")
    head = Weights.read(path, "structure")
    tensors = exclude_prefix(head.tensors, prefix) | add_prefix(tensors, prefix)
    path.write_bytes(Weights.from_tensors(tensors, head.kind, head.model_digest).data)
