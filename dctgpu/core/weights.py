"""Small learned networks, stored as named tensors in one safetensors file.

Torch is imported only when the tensors are accessed.
"""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from dctgpu.core.errors import ModelError

if TYPE_CHECKING:
    import torch

Tensors = dict[str, "torch.Tensor"]

_METADATA_KEY = "dctgpu"  # its value is the kind and the model digest, separated by a space
_HEADER_SIZE_BYTES = 8  # a safetensors file starts with the size of its JSON header
_DIGEST_LENGTH = 16


def get_bundled_weights_path(kind: str) -> Path:
    """Return the path of the package's own weights of this `kind`; see `Weights.kind`."""
    return Path(__file__).parent.parent / "weights" / f"{kind}.safetensors"


@dataclass(frozen=True)
class Weights:
    """The bytes of a safetensors file. Their hash identifies the weights."""

    data: bytes = field(repr=False)

    @staticmethod
    def read(path: Path, kind: str) -> "Weights":
        """Raise ModelError unless the file at `path` holds weights of this `kind`."""
        try:
            weights = Weights(path.read_bytes())
            if weights.tensors and weights.kind == kind:
                return weights
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}") from None
        except (SafetensorError, KeyError, ValueError):
            pass
        raise ModelError(f"{path}: not a {kind} head from `dctgpu train`")

    @staticmethod
    def from_tensors(tensors: Tensors, kind: str, model_digest: str) -> "Weights":
        """Serialize `tensors`. The other arguments become the properties of the same names."""
        from safetensors.torch import save

        stored = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        return Weights(save(stored, {_METADATA_KEY: f"{kind} {model_digest}"}))

    @cached_property
    def tensors(self) -> Tensors:
        """All tensors by their stored names, on the host."""
        from safetensors.torch import load

        return load(self.data)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:_DIGEST_LENGTH]

    @property
    def kind(self) -> str:
        """`structure`, `aligner` or `coordinates`."""
        return self._header["__metadata__"][_METADATA_KEY].partition(" ")[0]

    @property
    def model_digest(self) -> str:
        """The digest of the language model that the weights were fitted to."""
        return self._header["__metadata__"][_METADATA_KEY].partition(" ")[2]

    def has_prefix(self, prefix: str) -> bool:
        """Return whether any stored name starts with `prefix` and a dot. It does not need torch."""
        return bool(select_by_prefix(self._header, prefix))

    def load_section(self, prefix: str, device: "torch.device") -> Tensors:
        """Return `select_by_prefix` of the tensors, on `device`."""
        return move_tensors(select_by_prefix(self.tensors, prefix), device)

    @property
    def _header(self) -> dict[str, Any]:
        header_size = int.from_bytes(self.data[:_HEADER_SIZE_BYTES], "little")
        return json.loads(self.data[_HEADER_SIZE_BYTES : _HEADER_SIZE_BYTES + header_size])


def move_tensors(tensors: Tensors, device: "torch.device | str") -> Tensors:
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def select_by_prefix(tensors: Tensors, prefix: str) -> Tensors:
    """Return the tensors named `prefix.NAME`, under `NAME`."""
    start = f"{prefix}."
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def exclude_prefix(tensors: Tensors, prefix: str) -> Tensors:
    """Return the tensors that are not named `prefix.NAME`."""
    return {name: value for name, value in tensors.items() if not name.startswith(f"{prefix}.")}


def add_prefix(tensors: Tensors, prefix: str) -> Tensors:
    """Rename each tensor from `NAME` to `prefix.NAME`."""
    return {f"{prefix}.{name}": value for name, value in tensors.items()}
