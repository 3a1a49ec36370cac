"""Profile codes: one byte for each residue, which stands for its predicted PSSM column.

hidden states and contact features -> linear probe -> log-odds of 20 amino acids -> nearest centroid
"""

import math

import torch
from torch import Tensor, nn

from dctgpu.core.weights import Tensors
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.segmentation.contact_features import compute_contact_features

PROFILE_CODE_COUNT = 256
NEUTRAL_CODE = 0  # its centroid is zero, so it adds nothing to a score
MAX_LOG_ODDS = 6  # bits


class ProfileEncoder(nn.Module):
    """A linear probe for the amino acids of a residue's homologs, and a k-means codebook."""

    def __init__(
        self,
        layers: list[int],
        weight: Tensor,
        bias: Tensor,
        log_background: Tensor,
        codebook: Tensor,
    ) -> None:
        """`weight` is (channels of `layers` + contact features, 20). `log_background` is the natural
        logarithm of the amino acids' frequencies. `codebook` is (PROFILE_CODE_COUNT, 20), in bits.
        """
        super().__init__()
        self.layers = layers
        self.weight = nn.Buffer(weight)
        self.bias = nn.Buffer(bias)
        self.log_background = nn.Buffer(log_background)
        self.codebook = nn.Buffer(codebook)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "ProfileEncoder":
        return cls(
            tensors["layers"].tolist(),
            tensors["weight"],
            tensors["bias"],
            tensors["log_background"],
            tensors["codebook"],
        )

    def to_tensors(self) -> Tensors:
        return {"layers": torch.tensor(self.layers), **dict(self.named_buffers())}

    def predict_pssm(self, output: ModelOutput) -> Tensor:
        """Return (residues, 20) log-odds in bits."""
        inputs = [output.layers[layer] for layer in self.layers]
        inputs.append(compute_contact_features(output.contact_band))
        logits = self.bias + self.log_background
        # One product for each input, because concatenating them would copy them all.
        for values, weight in zip(
            inputs, self.weight.split([values.shape[1] for values in inputs]), strict=True
        ):
            logits = torch.addmm(logits, values, weight)
        log_odds = (logits.log_softmax(1) - self.log_background) / math.log(2)
        return log_odds.clamp_(-MAX_LOG_ODDS, MAX_LOG_ODDS)

    def forward(self, output: ModelOutput) -> Tensor:
        """Return each residue's code, (residues,) uint8."""
        return find_nearest_codes(self.predict_pssm(output), self.codebook).to(torch.uint8)


def find_nearest_codes(points: Tensor, centroids: Tensor) -> Tensor:
    """Return the index of the nearest of `centroids`, by L2, for each row of `points`."""
    return torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2).argmin(1)
