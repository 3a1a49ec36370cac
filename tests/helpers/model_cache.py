"""Loads ESM-2 t30 once, and embeds each batch once: many tests start from the same proteins.

Other models, devices and forced backends always run, so the tests of repeatability use those.
"""

from contextlib import contextmanager

import pytest

from dctgpu.core.config import DCTDOMAIN_CONFIG
from dctgpu.esm2.embedding import ModelOutput, embed
from dctgpu.esm2.model import load_esm2
from dctgpu.kernels.dispatch import get_forced_backend


@contextmanager
def cache_t30():
    models = {}
    outputs = {}

    def load_with_cache(checkpoint, repr_layers, device, precision, recorded_configs):
        is_t30 = checkpoint.name == DCTDOMAIN_CONFIG.model
        if not is_t30 or device.type != "cpu" or get_forced_backend():
            return load_esm2(checkpoint, repr_layers, device, precision, recorded_configs)
        key = (frozenset(repr_layers), precision)
        if key not in models:
            models[key] = load_esm2(checkpoint, repr_layers, device, precision, recorded_configs)
        return models[key]

    def embed_with_cache(model, batch):
        if not any(model is cached_model for cached_model in models.values()):
            return embed(model, batch)
        token_counts = tuple(len(windows.tokens) for windows in batch.passes)
        key = (id(model), tuple(batch.sequences), token_counts)
        if key not in outputs:
            outputs[key] = embed(model, batch)
        layers = {layer: states.clone() for layer, states in outputs[key].layers.items()}
        return ModelOutput(layers, outputs[key].contact_band.clone())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dctgpu.pipeline.load_esm2", load_with_cache)
        patch.setattr("dctgpu.pipeline.embed", embed_with_cache)
        yield
