"""From the language model's output to the aligner's input features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dctgpu.alignment.contact_neighbors import find_contact_neighbors
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.segmentation.contact_features import compute_contact_features

# These give the contact features about the range of the principal components.
CONTACT_FEATURE_MEAN = 0.3
CONTACT_FEATURE_SCALE = 4


class InputEncoder(nn.Module):
    """Projects the concatenated `repr_layers` on principal components, and adds the contacts.

    `mean` is (channels,) and `components` (channels, component count).
    """

    def __init__(self, repr_layers: Sequence[int], mean: Tensor, components: Tensor) -> None:
        super().__init__()
        self.repr_layers = list(repr_layers)
        self.mean = nn.Buffer(mean)
        self.components = nn.Buffer(components)

    def forward(self, output: ModelOutput) -> Tensor:
        """Return the float32 input features, a row for each residue; `layout` has the columns."""
        embeddings = torch.cat([output.layers[layer] for layer in self.repr_layers], 1)
        projected = (embeddings - self.mean) @ self.components.float()
        contact_features = compute_contact_features(output.contact_band)
        contact_features = CONTACT_FEATURE_SCALE * (contact_features - CONTACT_FEATURE_MEAN)
        contact_neighbors = find_contact_neighbors(output.contact_band)
        return torch.cat([projected, contact_features, contact_neighbors], 1)
