"""Principal component analysis of residue embeddings."""

from dataclasses import dataclass

import torch
from torch import Tensor

COMPONENT_COUNT = 512
PCA_SAMPLE_SIZE = 30_000  # residues; up to twice as many are used
WHITENING_EXPONENT = -0.35  # of each component's variance; -0.5 would whiten fully
MIN_CHANNEL_STD = 1e-6
MIN_COMPONENT_VARIANCE = 1e-3


@dataclass(frozen=True)
class Pca:
    """`(embeddings - mean) @ components` has an overall standard deviation of 1."""

    mean: Tensor  # (channels,) float32
    components: Tensor  # (channels, up to COMPONENT_COUNT) float16, by descending variance


def fit_pca(embeddings: Tensor) -> Pca:
    """Fit partly whitened components to the standardized `embeddings`, (residues, channels)."""
    stride = max(len(embeddings) // PCA_SAMPLE_SIZE, 1)
    sample = embeddings[::stride].float()
    mean = sample.mean(0)
    std = sample.std(0).clamp(min=MIN_CHANNEL_STD)
    variance, eigenvectors = torch.linalg.eigh(((sample - mean) / std).T.cov())
    whitening = variance.clamp(min=MIN_COMPONENT_VARIANCE) ** WHITENING_EXPONENT
    components = (eigenvectors * whitening / std[:, None]).flip(1)[:, :COMPONENT_COUNT]
    projected_std = ((sample - mean) @ components).std()
    return Pca(mean, (components / projected_std).half())
