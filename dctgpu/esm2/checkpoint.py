"""Finds ESM-2 weights, and reads them under fair-esm's names whatever their source."""

import argparse
import errno
import hashlib
import json
import os
import pickle
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.core.errors import NO_SPACE_ERRORS, ModelError

# Size -> Hugging Face repository and pinned revision.
HUB_MODELS = {
    "t6": ("facebook/esm2_t6_8M_UR50D", "c731040fcd8d73dceaa04b0a8e6329b345b0f5df"),
    "t12": ("facebook/esm2_t12_35M_UR50D", "6fbf070e65b0b7291e7bbcd451118c216cff79d8"),
    "t30": (DCTDOMAIN_CONFIG.model, DCTDOMAIN_CONFIG.revision),
    "t33": ("facebook/esm2_t33_650M_UR50D", "08e4846e537177426273712802403f7ba8261b6c"),
}

# Keys of `Checkpoint.tensors`.
EMBEDDING_KEY = "embed_tokens.weight"
CONTACT_WEIGHT_KEY = "contact_head.regression.weight"
CONTACT_BIAS_KEY = "contact_head.regression.bias"
ROTARY_FREQUENCIES_KEY = "layers.0.self_attn.rot_emb.inv_freq"

# Regular expression -> replacement, applied in order. They give the keys of fair-esm's `ESM2` class.
_KEY_RENAMES = {
    r"^(esm\.|encoder\.sentence_encoder\.|encoder\.)": "",
    r"^(encoder\.)?layer\.": "layers.",
    r"^encoder\.": "",
    r"^embeddings\.word_embeddings": "embed_tokens",
    r"attention\.self\.(q|k|v)[a-z]+\.": r"self_attn.\1_proj.",
    r"attention\.self\.rotary_embeddings": "self_attn.rot_emb",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.LayerNorm": "self_attn_layer_norm",
    r"intermediate\.dense": "fc1",
    r"output\.dense": "fc2",
    r"LayerNorm": "final_layer_norm",
}
_STORAGE_ERRORS = (*NO_SPACE_ERRORS, errno.EROFS, errno.EACCES)
_DIGEST_VALUES_PER_TENSOR = 1024
_DIGEST_HEX_LENGTH = 16


@dataclass(frozen=True)
class Checkpoint:
    """The weights of an ESM-2 model, on the CPU."""

    name: str  # loads these weights again: a Hugging Face repository, or an absolute path
    revision: str | None
    tensors: dict[str, Tensor]

    @property
    def depth(self) -> int:
        """The number of transformer layers."""
        return len([key for key in self.tensors if key.endswith(".fc1.weight")])

    @cached_property
    def digest(self) -> str:
        """Identifies the weights in any file format, from the start of each tensor that is used."""
        digest = hashlib.sha256()
        for key in sorted(self.tensors):
            if re.match(r"(layers|embed_tokens|contact_head)\..*(weight|bias)$", key):
                values = self.tensors[key].flatten()[:_DIGEST_VALUES_PER_TENSOR]
                digest.update(values.half().numpy().tobytes())
        return digest.hexdigest()[:_DIGEST_HEX_LENGTH]


class _ModelLocation(NamedTuple):
    name: str  # as in `Checkpoint`
    revision: str | None
    weights_path: Path


def load_checkpoint(model: str) -> Checkpoint:
    """Read a model's weights, and download them first if necessary.

    model: a size or a name in `HUB_MODELS`, a Hugging Face directory, or a fair-esm `.pt` file.
    """
    location = _locate_model(model)
    path = location.weights_path
    try:
        tensors = _read_fair_esm(path) if path.suffix == ".pt" else _read_safetensors(path)
    except pickle.UnpicklingError:
        raise ModelError(f"{path}: holds more than weights, so it was not loaded") from None
    except (OSError, SafetensorError, RuntimeError, ValueError, EOFError) as error:
        raise ModelError(f"{path}: cannot read the model: {str(error).splitlines()[0]}") from None
    except (KeyError, TypeError, AttributeError):
        raise ModelError(f"{path}: not an ESM-2 checkpoint") from None
    renamed_tensors = {_rename_key(key): tensor for key, tensor in tensors.items()}
    for required_key in (EMBEDDING_KEY, CONTACT_WEIGHT_KEY, ROTARY_FREQUENCIES_KEY):
        if required_key not in renamed_tensors:
            raise ModelError(f"{path}: not a complete ESM-2 checkpoint: {required_key} is missing")
    return Checkpoint(location.name, location.revision, renamed_tensors)


def _locate_model(model: str) -> _ModelLocation:
    for size, (repository, revision) in HUB_MODELS.items():
        aliases = (size, repository, repository.split("/")[1])
        if model in aliases and not _is_model_path(Path(model)):
            return _ModelLocation(repository, revision, _download_model(repository, revision))
    path = Path(model).expanduser().absolute()
    if not _is_model_path(path):
        raise ModelError(
            f"no model {model!r}: give one of {', '.join(HUB_MODELS)}, a directory with "
            "model.safetensors and config.json, or a fair-esm .pt file"
        )
    weights_path = path / "model.safetensors" if path.is_dir() else path
    return _ModelLocation(str(path), None, weights_path)


def _is_model_path(path: Path) -> bool:
    return (path / "model.safetensors").is_file() or (path.suffix == ".pt" and path.is_file())


def _download_model(repository: str, revision: str | None) -> Path:
    """Return the path of `model.safetensors` in the Hugging Face cache."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    try:
        for name in ("config.json", "model.safetensors"):
            # Even for a cached file, `hf_hub_download` sets up an HTTP client, which is slow.
            path = try_to_load_from_cache(repository, name, revision=revision)
            if not isinstance(path, str):
                path = hf_hub_download(repository, name, revision=revision)
        return Path(str(path))
    except Exception as error:  # its HTTP client, and so its errors, change between releases
        # Its Xet client reports a failed write as text in a RuntimeError.
        for reason in map(os.strerror, _STORAGE_ERRORS):
            if reason in str(error):
                raise ModelError(
                    f"cannot store {repository} in {constants.HF_HUB_CACHE}: {reason}; "
                    "set HF_HOME to a writable directory with enough space"
                ) from None
        raise ModelError(
            f"cannot download {repository} ({type(error).__name__}); check the network, "
            "or give --model a directory with its model.safetensors and config.json"
        ) from None


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    config = json.loads(path.with_name("config.json").read_text())
    _require_token_dropout(config["token_dropout"], path)
    return load_file(path)


def _read_fair_esm(path: Path) -> dict[str, Tensor]:
    contact_head_path = path.with_name(f"{path.stem}-contact-regression.pt")
    with torch.serialization.safe_globals([argparse.Namespace]):
        model = torch.load(path, map_location="cpu", weights_only=True)
        contact_head = torch.load(contact_head_path, map_location="cpu", weights_only=True)
    _require_token_dropout(model["cfg"]["model"].token_dropout, path)
    return {**model["model"], **contact_head["model"]}


def _require_token_dropout(is_enabled: bool, path: Path) -> None:
    if not is_enabled:
        raise ModelError(f"{path}: not ESM-2, which is trained with token dropout")


def _rename_key(key: str) -> str:
    for pattern, replacement in _KEY_RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key
