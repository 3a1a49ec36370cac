"""The domain model for sequences, which reads predicted contacts and hidden states."""

import torch
from torch import Tensor, nn

from dctgpu.core.weights import Tensors
from dctgpu.esm2.batching import Batch
from dctgpu.segmentation.contact_batch import ContactBatch
from dctgpu.segmentation.contacts import Graph
from dctgpu.segmentation.domain_model import DomainAssignment, DomainModel
from dctgpu.segmentation.raw_domain_merger import PROBE_KEY, RawDomainMerger


class StateProjection(nn.Module):
    """Principal components of the hidden states of some layers."""

    def __init__(self, layers: list[int], mean: Tensor, components: Tensor) -> None:
        """`mean` is (layers x channels,), and `components` is (layers x channels, any) float16."""
        super().__init__()
        self.layers = layers
        self.mean = nn.Buffer(mean)
        self.components = nn.Buffer(components.float())

    def forward(self, hidden_states: dict[int, Tensor]) -> Tensor:
        projected = -self.mean @ self.components
        # One product for each layer, because concatenating them would copy them all.
        for layer, weight in zip(self.layers, self.components.chunk(len(self.layers)), strict=True):
            projected = torch.addmm(projected, hidden_states[layer], weight)
        return projected


class SequenceDomainModel(nn.Module):
    def __init__(self, projection: StateProjection, model: DomainModel) -> None:
        super().__init__()
        self.layers = projection.layers
        self.projection = projection
        self.model = model

    def to_tensors(self) -> Tensors:
        return {
            "layers": torch.tensor(self.layers),
            "state_mean": self.projection.mean,
            "components": self.projection.components.half(),
            **self.model.to_tensors(),
        }

    def forward(
        self, batch: Batch, hidden_states: dict[int, Tensor], contacts: Graph, *_: object
    ) -> DomainAssignment:
        """`contacts` are the top contacts. The further arguments of `RawDomainMerger` are ignored."""
        features = self.projection(hidden_states)
        return self.model(
            ContactBatch.from_contacts(batch.offsets, batch.protein_index, contacts, features)
        )


BoundaryModel = SequenceDomainModel | RawDomainMerger


def load_boundary_model(tensors: Tensors) -> BoundaryModel:
    """Return the model of a head's section."""
    if PROBE_KEY in tensors:
        return RawDomainMerger(tensors)
    layers = tensors["layers"].tolist()
    projection = StateProjection(layers, tensors["state_mean"], tensors["components"])
    return SequenceDomainModel(projection, DomainModel.from_tensors(tensors))
