"""The structure head: a vector for each segment, whose cosines rank by structural similarity.

hidden states -> ResidueModel -> DCT along the residues -> StructureProjection -> int8 vector
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.proteins import SCORE_BIAS_ARRAY
from dctgpu.core.weights import Tensors, add_prefix, select_by_prefix
from dctgpu.heads.head_file import (
    BOUNDARY_MODEL_PREFIX,
    NULL_MODEL_PREFIX,
    PROFILE_ENCODER_PREFIX,
    RESIDUE_MODEL_PREFIX,
)
from dctgpu.heads.null_model import NullModel, quantize_score_bias
from dctgpu.heads.profile import ProfileEncoder
from dctgpu.heads.residue_features import ResidueModel
from dctgpu.segmentation.segments import Segments, compute_cosine_means
from dctgpu.segmentation.sequence_domains import BoundaryModel, load_boundary_model

STRUCTURE_DIM = 512
POOLED_FREQUENCIES = 4  # DCT coefficients along the residues, from the mean up
INT8_MAX = 127


class StructureProjection(nn.Module):
    """The affine map from pooled features to structure vectors. Its matrix is stored as int8."""

    def __init__(self, matrix: Tensor, row_scale: Tensor, offset: Tensor) -> None:
        """`matrix` is (features, STRUCTURE_DIM): in each row, int8 values times its `row_scale`."""
        super().__init__()
        self.matrix = nn.Buffer(matrix)
        self.row_scale = nn.Buffer(row_scale)
        self.offset = nn.Buffer(offset)

    @classmethod
    def from_matrix(cls, matrix: Tensor, feature_mean: Tensor) -> "StructureProjection":
        """Quantize the map `(features - feature_mean) @ matrix`."""
        row_scale = matrix.abs().amax(1).clamp(min=1e-20) / INT8_MAX
        matrix = _quantize_rows(matrix, row_scale) * row_scale[:, None]
        return cls(matrix, row_scale, -feature_mean @ matrix)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "StructureProjection":
        row_scale = tensors["row_scale"]
        return cls(tensors["projection"] * row_scale[:, None], row_scale, tensors["offset"])

    def to_tensors(self) -> Tensors:
        return {
            "projection": _quantize_rows(self.matrix, self.row_scale),
            "row_scale": self.row_scale,
            "offset": self.offset,
        }

    def forward(self, features: Tensor) -> Tensor:
        """Return (segments, STRUCTURE_DIM) int8, of length VECTOR_NORM up to rounding."""
        vectors = normalize(torch.addmm(self.offset, features, self.matrix)) * VECTOR_NORM
        return vectors.round().clamp(-INT8_MAX, INT8_MAX).to(torch.int8)


class StructureHead(nn.Module):
    """The models of a head's file that run when a database is built."""

    def __init__(
        self,
        layers: list[int],
        residue_model: ResidueModel | None,
        projection: StructureProjection,
        null_model: NullModel,
        boundary_model: BoundaryModel | None = None,
        profile_encoder: ProfileEncoder | None = None,
    ) -> None:
        """`layers` are the ESM-2 layers that it reads. `head_file` says which models are optional."""
        super().__init__()
        self.layers = layers
        self.residue_model = residue_model
        self.projection = projection
        self.null_model = null_model
        self.boundary_model = boundary_model
        self.profile_encoder = profile_encoder

    @classmethod
    def from_tensors(cls, tensors: Tensors, dtype: torch.dtype) -> "StructureHead":
        """`tensors` are a whole file's, on their device. `dtype` is the language model's."""
        residue = select_by_prefix(tensors, RESIDUE_MODEL_PREFIX)
        boundary = select_by_prefix(tensors, BOUNDARY_MODEL_PREFIX)
        profile = select_by_prefix(tensors, PROFILE_ENCODER_PREFIX)
        return cls(
            layers=tensors["layers"].tolist(),
            residue_model=ResidueModel.from_tensors(residue, dtype) if residue else None,
            projection=StructureProjection.from_tensors(tensors),
            null_model=NullModel.from_tensors(select_by_prefix(tensors, NULL_MODEL_PREFIX)),
            boundary_model=load_boundary_model(boundary) if boundary else None,
            profile_encoder=ProfileEncoder.from_tensors(profile) if profile else None,
        )

    def to_tensors(self) -> Tensors:
        tensors = {"layers": torch.tensor(self.layers), **self.projection.to_tensors()}
        tensors |= add_prefix(self.null_model.to_tensors(), NULL_MODEL_PREFIX)
        if self.residue_model:
            tensors |= add_prefix(self.residue_model.to_tensors(), RESIDUE_MODEL_PREFIX)
        if self.boundary_model:
            tensors |= add_prefix(self.boundary_model.to_tensors(), BOUNDARY_MODEL_PREFIX)
        if self.profile_encoder:
            tensors |= add_prefix(self.profile_encoder.to_tensors(), PROFILE_ENCODER_PREFIX)
        return tensors

    @property
    def repr_layers(self) -> list[int]:
        """The ESM-2 layers that this head and its optional models read."""
        models = [self, self.boundary_model, self.profile_encoder]
        return [layer for model in models if model for layer in model.layers]

    def forward(self, hidden_states: dict[int, Tensor], segments: Segments) -> Tensors:
        """Return each segment's vector and score bias, under their keys in `Proteins.arrays`.

        `hidden_states` maps each layer to its (residues, channels).
        """
        inputs = [hidden_states[layer] for layer in self.layers]
        vectors = self.projection(pool_features(inputs, self.residue_model, segments))
        score_bias = self.null_model.score_bias(vectors, segments.offsets.diff())
        return {"structure": vectors, SCORE_BIAS_ARRAY: quantize_score_bias(score_bias)}


def pool_features(
    hidden_states: list[Tensor], residue_model: ResidueModel | None, segments: Segments
) -> Tensor:
    """Return (segments, POOLED_FREQUENCIES x features): the DCT of the residues' features.

    Without a `residue_model`, the features are the `hidden_states` themselves, with equal weights.
    """
    if residue_model:
        features, weights = residue_model(hidden_states)
    else:
        features = torch.cat(hidden_states, 1)
        weights = None
    return compute_cosine_means(features, segments, range(POOLED_FREQUENCIES), weights).flatten(1)


def _quantize_rows(matrix: Tensor, row_scale: Tensor) -> Tensor:
    return (matrix / row_scale[:, None]).round().to(torch.int8)
