"""Fits a whole head: its projection, its TM-score predictor, and the two null models."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dctgpu.heads.null_model import NullModel
from dctgpu.heads.structure import StructureProjection
from dctgpu.heads.tm_score import TmScorePredictor
from dctgpu.training.examples import SegmentExamples
from dctgpu.training.null_model import (
    DECOY_LABEL,
    FINGERPRINT_VECTORS,
    NO_LABEL,
    STRUCTURE_VECTORS,
    CalibrationSet,
    fit_null_model,
)
from dctgpu.training.projection import fit_projection
from dctgpu.training.tm_network import TmPairs, fit_tm_predictor
from dctgpu.training.views import ViewExamples


@dataclass(frozen=True)
class StructureModels:
    projection: StructureProjection
    tm_predictor: TmScorePredictor
    null_model: NullModel
    fingerprint_null_model: NullModel


def fit_structure_models(
    labeled: SegmentExamples,
    views: list[ViewExamples],
    levels: Tensor,
    pairs: TmPairs,
    decoys: SegmentExamples,
    background: list[SegmentExamples],
    step_scale: float,
) -> StructureModels:
    """Fit to the `labeled` sequences, whose `levels` are from `read_levels` and which `pairs` and
    `views` index.

    `background` has real sequences without labels, and only enters the null models. `step_scale`
    multiplies the number of training steps.
    """
    classes, folds, superfamilies, _ = levels
    projection = fit_projection(labeled, views, decoys, folds, superfamilies, pairs, step_scale)
    groups = [labeled, decoys, *background]
    vectors = torch.cat([projection(group.features.float()) for group in groups])
    chain_vectors = normalize(vectors[labeled.chain_rows].float())
    chain_sizes = labeled.size[labeled.chain_rows]
    tm_predictor = fit_tm_predictor(chain_vectors, chain_sizes, pairs, step_scale)

    labels = [classes[labeled.sequence], torch.full_like(decoys.size, DECOY_LABEL)]
    labels += [torch.full_like(group.size, NO_LABEL) for group in background]
    segment_counts = torch.cat([group.sequence.bincount() for group in groups])
    structure_set = CalibrationSet(
        vectors=vectors,
        sizes=torch.cat([group.size for group in groups]),
        labels=torch.cat(labels),
        sequence_index=torch.repeat_interleave(segment_counts),
    )
    fingerprints = torch.cat([group.fingerprint for group in groups])
    fingerprint_set = replace(structure_set, vectors=fingerprints)
    return StructureModels(
        projection=projection,
        tm_predictor=tm_predictor,
        null_model=fit_null_model(structure_set, STRUCTURE_VECTORS, step_scale),
        fingerprint_null_model=fit_null_model(fingerprint_set, FINGERPRINT_VECTORS, step_scale),
    )
