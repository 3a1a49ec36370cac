"""The sections of a structure head's file, and loaders for those that score a search's hits.

A section is the tensors whose stored names start with one prefix. The tensors without a prefix are
`StructureHead`'s own.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import torch

from dctgpu.core.mlp import MLP
from dctgpu.core.weights import Tensors, Weights, add_prefix, exclude_prefix, select_by_prefix
from dctgpu.heads.null_model import NullModel
from dctgpu.heads.tm_correction import TmCorrection
from dctgpu.heads.tm_score import TmScorePredictor

RESIDUE_MODEL_PREFIX = "residue"  # absent from the heads of format 1 databases
BOUNDARY_MODEL_PREFIX = "boundaries"  # absent until `train --kind domains`
PROFILE_ENCODER_PREFIX = "profile"  # absent from the heads of formats 1 to 3, and from `train`
TM_PREDICTOR_PREFIX = "tm"
# These two come from `bench.train_heads`, and a head may lack them.
TM_CORRECTION_PREFIX = "tm_correction"
COMBINED_SCORE_PREFIX = "combined_score"
NULL_MODEL_PREFIX = "chance"  # of structure vectors; in an aligner's file, of aligned scores
FINGERPRINT_NULL_MODEL_PREFIX = "dct_chance"
FINGERPRINT_LAYERS_KEY = f"{FINGERPRINT_NULL_MODEL_PREFIX}.layers"  # those that it was fitted to

# Sections that no structure vector or score bias depends on.
_NON_VECTOR_PREFIXES = (
    BOUNDARY_MODEL_PREFIX,
    PROFILE_ENCODER_PREFIX,
    TM_CORRECTION_PREFIX,
    COMBINED_SCORE_PREFIX,
)
_HOST = torch.device("cpu")


def load_tm_predictor(head: Weights, device: torch.device = _HOST) -> TmScorePredictor:
    return TmScorePredictor.from_tensors(head.load_section(TM_PREDICTOR_PREFIX, device))


def load_tm_correction(head: Weights) -> TmCorrection | None:
    tensors = head.load_section(TM_CORRECTION_PREFIX, _HOST)
    return TmCorrection(MLP.from_tensors(tensors)) if tensors else None


def load_structure_null_model(head: Weights, device: torch.device = _HOST) -> NullModel:
    return NullModel.from_tensors(head.load_section(NULL_MODEL_PREFIX, device))


def load_fingerprint_null_model(
    head: Weights, layers: Sequence[int], device: torch.device = _HOST
) -> NullModel | None:
    """Return None unless the model was fitted to fingerprints of these ESM-2 `layers`."""
    if head.tensors[FINGERPRINT_LAYERS_KEY].tolist() != list(layers):
        return None
    return NullModel.from_tensors(head.load_section(FINGERPRINT_NULL_MODEL_PREFIX, device))


def export_search_models(
    tm_predictor: TmScorePredictor, fingerprint_null_model: NullModel, layers: Sequence[int]
) -> Tensors:
    """Return the sections that `StructureHead.to_tensors` lacks. `layers` are the fingerprints'."""
    return {
        **add_prefix(tm_predictor.to_tensors(), TM_PREDICTOR_PREFIX),
        **add_prefix(fingerprint_null_model.to_tensors(), FINGERPRINT_NULL_MODEL_PREFIX),
        FINGERPRINT_LAYERS_KEY: torch.tensor(layers),
    }


def get_profile_codebook(head: Weights) -> torch.Tensor | None:
    return head.tensors.get(f"{PROFILE_ENCODER_PREFIX}.codebook")


def have_same_vectors(head: Weights, other: Weights) -> bool:
    """Return whether two heads compute the same structure vectors and score biases."""
    return _have_same_section(head, other, partial(reduce, exclude_prefix, _NON_VECTOR_PREFIXES))


def have_same_profile_encoder(head: Weights, other: Weights) -> bool:
    return _have_same_section(
        head, other, lambda tensors: select_by_prefix(tensors, PROFILE_ENCODER_PREFIX)
    )


def _have_same_section(
    head: Weights, other: Weights, select_section: Callable[[Tensors], Tensors]
) -> bool:
    if head.digest == other.digest:
        return True
    tensors = select_section(head.tensors)
    other_tensors = select_section(other.tensors)
    return tensors.keys() == other_tensors.keys() and all(
        torch.equal(tensor, other_tensors[name]) for name, tensor in tensors.items()
    )
