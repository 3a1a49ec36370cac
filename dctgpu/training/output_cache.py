"""The language model's output for each sequence, kept on disk so that training embeds it once.

A file holds one batch, in float16: its hidden states and its contact band, with the sequences as
metadata. Files are only ever added, so several processes can fill one cache.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save

from dctgpu.core.config import EmbeddingConfig
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.embedding import ModelOutput, require_finite
from dctgpu.formats.output import replace_file
from dctgpu.pipeline import Pipeline

_NAME_LENGTH = 24
_SEQUENCES_KEY = "sequences"
_CONTACT_BAND_KEY = "contact_band"


class _Entry(NamedTuple):
    path: Path
    start: int  # the row of the sequence's first residue


class OutputCache:
    def __init__(self, root: Path, config: EmbeddingConfig, layers: Collection[int]) -> None:
        """Each model, window and set of `layers` has a directory of its own in `root`."""
        self.layers = sorted(layers)
        key = f"{config.weights} {config.method.window} {self.layers}"
        self.directory = root / _hash_text(key)

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        entries: dict[str, _Entry] = {}
        for path in sorted(self.directory.glob("*.safetensors")):
            entries |= _read_entries(path)
        return entries

    def __contains__(self, sequence: str) -> bool:
        return sequence in self._entries

    def add_output(self, sequences: Sequence[str], output: ModelOutput) -> None:
        tensors = {f"layers.{layer}": output.layers[layer] for layer in self.layers}
        tensors[_CONTACT_BAND_KEY] = output.contact_band
        stored = {name: tensor.half().cpu() for name, tensor in tensors.items()}
        text = "\n".join(sequences)
        path = self.directory / f"{_hash_text(text)}.safetensors"
        self.directory.mkdir(parents=True, exist_ok=True)
        with replace_file(path) as file:
            file.write(save(stored, {_SEQUENCES_KEY: text}))
        self._entries.update(_read_entries(path))

    def read_output(self, batch: Batch) -> ModelOutput:
        """Return the output for `batch` on its device."""
        layers = self.layers
        pieces: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
        contact_band = torch.zeros(len(batch.protein_index), batch.max_window_length)
        lengths = list(map(len, batch.sequences))
        for sequence, band in zip(batch.sequences, contact_band.split(lengths), strict=True):
            path, start = self._entries[sequence]
            rows = slice(start, start + len(sequence))
            with safe_open(path, "pt") as file:
                for layer in layers:
                    pieces[layer].append(file.get_slice(f"layers.{layer}")[rows])
                stored_band = file.get_slice(_CONTACT_BAND_KEY)[rows][:, : band.shape[1]]
            band[:, : stored_band.shape[1]] = stored_band
        device = batch.offsets.device
        hidden_states = {layer: torch.cat(pieces[layer]).to(device).float() for layer in layers}
        return ModelOutput(hidden_states, contact_band.to(device))


@dataclass(kw_only=True)
class CachedPipeline(Pipeline):
    """A pipeline that embeds only what its `cache` lacks. Its model must return the cache's layers."""

    cache: OutputCache

    def launch_forward(self, batch: Batch) -> ModelOutput:
        sequences = dict.fromkeys(batch.sequences)
        if missing := [sequence for sequence in sequences if sequence not in self.cache]:
            output = super().launch_forward(self.pack(missing))
            self.cache.add_output(missing, require_finite(output))
        # New outputs are read back too, so that the first run rounds as later ones do.
        return self.cache.read_output(batch)


def add_cache(pipeline: Pipeline, root: Path, config: EmbeddingConfig) -> CachedPipeline:
    """Return `pipeline` with a cache in `root`, of all the layers that its model returns."""
    cache = OutputCache(root, config, pipeline.model.repr_layers)
    return CachedPipeline(**vars(pipeline), cache=cache)


def _read_entries(path: Path) -> dict[str, _Entry]:
    with safe_open(path, "pt") as file:
        sequences = file.metadata()[_SEQUENCES_KEY].split("\n")
    entries = {}
    start = 0
    for sequence in sequences:
        entries[sequence] = _Entry(path, start)
        start += len(sequence)
    return entries


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_NAME_LENGTH]
