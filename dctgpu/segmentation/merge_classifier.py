"""The classifier that decides whether two nodes of a `DomainGraph` belong to one domain."""

from torch import Tensor, nn

from dctgpu.core.mlp import MLP
from dctgpu.core.weights import Tensors


class MergeClassifier(nn.Module):
    """An MLP on standardized features of edges."""

    def __init__(self, feature_mean: Tensor, feature_std: Tensor, mlp: MLP) -> None:
        super().__init__()
        self.feature_mean = nn.Buffer(feature_mean)
        self.feature_std = nn.Buffer(feature_std)
        self.mlp = mlp

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "MergeClassifier":
        return cls(tensors["mean"], tensors["spread"], MLP.from_tensors(tensors))

    def to_tensors(self) -> Tensors:
        return {"mean": self.feature_mean, "spread": self.feature_std, **self.mlp.to_tensors()}

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean) / self.feature_std

    def forward(self, features: Tensor) -> Tensor:
        """Return for each edge the logit that its two nodes belong to one domain."""
        return self.mlp(self.standardize(features))[:, 0]
