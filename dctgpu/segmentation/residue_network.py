"""A network of dilated convolutions and message passing that gives each residue's domain signals.

It works on patches of consecutive residues, which divides its cost by the patch length.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, layer_norm, relu

from dctgpu.core.weights import Tensors
from dctgpu.segmentation.contact_batch import ContactBatch
from dctgpu.segmentation.contacts import CONTACT_WEIGHT_SCALE

PATCH_LENGTH = 4  # residues
STEM_WIDTH = 16  # channels of a residue
TRUNK_WIDTH = 48  # channels of a patch
DILATIONS = (1, 2, 4, 8, 16, 1)  # in patches; one for each layer
DEGREE_PSEUDOCOUNT = 2  # contacts; it keeps the messages of a few faint contacts small


class Signal(IntEnum):
    """The columns of the network's output."""

    BOUNDARY = 0  # the logit that a domain boundary is close to the end of the residue
    DISORDER = 1  # the logit that the residue is disordered
    DOMAIN_SIZE = 2  # the logarithm of its domain's residue count, relative to a typical one
    INTERFACE = 3  # the logit of the fraction of its contacts that are with other domains


@dataclass(frozen=True)
class PatchGraph:
    """The patches of a batch. Their contacts are a symmetric matrix in CSR format."""

    residue_row: Tensor  # (residues,) patch index * PATCH_LENGTH + the position in the patch
    protein_index: Tensor  # (patches,)
    row_starts: Tensor  # (patches,) into `neighbors`
    neighbors: Tensor  # (entries,) patch index
    weights: Tensor  # (entries,) float32
    degrees: Tensor  # (patches, 1) the sum of each row's weights

    @staticmethod
    def from_batch(batch: ContactBatch, phase: int = 0) -> "PatchGraph":
        """Each protein's first residue is at the position `phase` of its first patch."""
        patch_counts = (batch.offsets.diff() + phase + PATCH_LENGTH - 1) // PATCH_LENGTH
        protein_index = torch.repeat_interleave(patch_counts)
        patch_count = len(protein_index)
        shifts = (patch_counts.cumsum(0) - patch_counts) * PATCH_LENGTH + phase - batch.offsets[:-1]
        residue = torch.arange(len(batch.protein_index), device=shifts.device)
        residue_row = residue + shifts[batch.protein_index]

        contacts = batch.contacts
        source = residue_row[torch.cat([contacts.low, contacts.high])] // PATCH_LENGTH
        target = source.roll(len(contacts.low))
        weight = contacts.weight.repeat(2)
        keys, entry_index = (source * patch_count + target).unique(return_inverse=True)
        weights = torch.zeros_like(keys).index_add_(0, entry_index, weight)
        degrees = torch.zeros_like(protein_index).index_add_(0, source, weight)
        return PatchGraph(
            residue_row=residue_row,
            protein_index=protein_index,
            row_starts=torch.searchsorted(keys, residue[:patch_count] * patch_count),
            neighbors=keys % patch_count,
            weights=weights / CONTACT_WEIGHT_SCALE,
            degrees=degrees[:, None] / CONTACT_WEIGHT_SCALE,
        )

    def sum_neighbors(self, x: Tensor) -> Tensor:
        """Multiply (patches, channels) by the contact matrix, in a fixed order on every device."""
        return embedding_bag(
            self.neighbors, x, self.row_starts, mode="sum", per_sample_weights=self.weights
        )

    def shift_patches(self, x: Tensor, distance: int) -> Tensor:
        """Return the row of `x` that is `distance` before each patch; zeros outside its protein."""
        patch = torch.arange(len(x), device=x.device)
        is_inside = (patch >= distance) & (patch < len(x) + distance)
        is_inside &= self.protein_index.roll(distance) == self.protein_index
        return x.roll(distance, 0) * is_inside[:, None].float()


class _NeighborSum(torch.autograd.Function):
    """The matrix is symmetric, so the gradient is the same product, and faster than torch's."""

    @staticmethod
    def forward(context: Any, x: Tensor, graph: PatchGraph) -> Tensor:
        context.graph = graph
        return graph.sum_neighbors(x.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.graph.sum_neighbors(gradients[0].contiguous()), None


class ResidueNetwork(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.stem = nn.Linear(feature_count, STEM_WIDTH)
        self.patch_embedding = nn.Linear(PATCH_LENGTH * STEM_WIDTH, TRUNK_WIDTH)
        self.layers = nn.ModuleList(nn.Linear(4 * TRUNK_WIDTH, TRUNK_WIDTH) for _ in DILATIONS)
        self.output = nn.Linear(TRUNK_WIDTH, PATCH_LENGTH * len(Signal))

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "ResidueNetwork":
        """Wrap the tensors of a `state_dict` for inference, without copying them."""
        with torch.device("meta"):
            network = cls(tensors["stem.weight"].shape[1])
        network.load_state_dict(tensors, assign=True)
        return network.requires_grad_(False)

    def forward(self, features: Tensor, graph: PatchGraph) -> Tensor:
        """Map standardized `features`, (residues, feature_count), to (residues, Signal)."""
        patch_count = len(graph.protein_index)
        rows = features.new_zeros(patch_count * PATCH_LENGTH, STEM_WIDTH)
        rows = rows.index_copy(0, graph.residue_row, relu(self.stem(features)))
        x = self.patch_embedding(rows.view(patch_count, -1))
        for layer, dilation in zip(self.layers, DILATIONS, strict=True):
            normalized = layer_norm(x, (TRUNK_WIDTH,))
            inputs = [
                normalized,
                graph.shift_patches(normalized, dilation),
                graph.shift_patches(normalized, -dilation),
                _NeighborSum.apply(normalized, graph) / (graph.degrees + DEGREE_PSEUDOCOUNT),
            ]
            x = x + relu(layer(torch.cat(inputs, 1)))
        return self.output(x).view(-1, len(Signal)).index_select(0, graph.residue_row)
