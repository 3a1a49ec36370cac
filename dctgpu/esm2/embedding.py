"""Runs a batch's windows through the model, and averages them into whole proteins."""

from dataclasses import dataclass

from torch import Tensor

from dctgpu.core.errors import ModelError
from dctgpu.esm2.batching import Batch, PackedWindows
from dctgpu.esm2.model import Esm2
from dctgpu.kernels.window_means import add_contact_band, add_hidden_states


@dataclass(frozen=True)
class ModelOutput:
    """The hidden states and the banded contact map of a batch, indexed by residue."""

    layers: dict[int, Tensor]  # layer, counted from 1 -> (residues, width) float32
    contact_band: Tensor  # (residues, max_window_length) float32; [i, d] is P(contact of i, i + d)


def embed(model: Esm2, batch: Batch) -> ModelOutput:
    """Return the hidden states of `model.repr_layers` and the contact probabilities of `batch`."""
    residue_count = len(batch.protein_index)
    width = model.embedding.shape[1]
    output = ModelOutput(
        {layer: model.embedding.new_zeros(residue_count, width) for layer in model.repr_layers},
        model.embedding.new_zeros(residue_count, batch.max_window_length),
    )
    for windows in batch.passes:
        _add_windows(model, windows, output)
    return output


def require_finite(output: ModelOutput) -> ModelOutput:
    """Return `output`, or raise ModelError if it has a NaN or an infinity.

    The selection of contacts and the conversion to int8 would otherwise hide such a value.
    """
    # The residual stream only accumulates, so a non-finite value reaches the deepest layer.
    deepest_states = output.layers[max(output.layers)]
    if not (output.contact_band.sum() + deepest_states.sum()).isfinite():
        raise ModelError("the model gave a value that is not finite; try --precision fp32")
    return output


def _add_windows(model: Esm2, windows: PackedWindows, output: ModelOutput) -> None:
    def add_layer(layer: int, hidden_states: Tensor) -> None:
        add_hidden_states(output.layers[layer], hidden_states, windows.rows)

    contact_terms = model.forward(windows.tokens, windows.layout, add_layer)
    add_contact_band(output.contact_band, contact_terms, windows.rows, windows.layout)
