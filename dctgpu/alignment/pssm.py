"""A position-specific scoring matrix (PSSM), predicted from one sequence instead of from an MSA.

An embedding encodes a residue's structural role more than its type. Where ESM-2 does not know the
family, the residue types are often what puts an alignment in register.
"""

import math

import torch
from torch import Tensor, nn

from dctgpu.alignment.network import MAX_TERM_MAGNITUDE
from dctgpu.alignment.parameters import PSSM_BLEND
from dctgpu.alignment.residue_types import encode_one_hot
from dctgpu.core.mlp import MLP
from dctgpu.kernels.mea_align import ResidueScores, ScoringScheme


class PssmProbe(nn.Module):
    """A `linear` probe for the amino acids that a residue's homologs have at its position.

    `log_background`, (20,), is the natural logarithm of their frequencies among aligned residues.
    """

    def __init__(self, linear: MLP, log_background: Tensor) -> None:
        super().__init__()
        self.linear = linear
        self.log_background = nn.Buffer(log_background)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map NETWORK_INPUT_COLUMNS of the input features to (residues, 20) log-odds in bits."""
        log_probabilities = (self.linear(inputs) + self.log_background).log_softmax(1)
        return (log_probabilities - self.log_background) / math.log(2)


def blend_pssm_scores(
    scoring: ScoringScheme,
    query_pssm: Tensor,
    query_types: Tensor,
    target_pssm: Tensor,
    target_types: Tensor,
) -> ScoringScheme:
    """Return `scoring` with the match score of `PssmBlend`.

    The PSSMs are (residues, 20), and the residue types (residues,).
    """
    # In the product of the extra features, each PSSM row meets the other residue's one-hot type.
    # The product of the existing ones is scaled through one factor, the target's.
    query = _append_features(scoring.query, _scale_pssm(query_pssm), encode_one_hot(query_types))
    match_weight = PSSM_BLEND.match_weight
    target = ResidueScores(scoring.target.extra_features * match_weight, scoring.target.gaps)
    target = _append_features(target, encode_one_hot(target_types), _scale_pssm(target_pssm))
    return ScoringScheme(scoring.logit_scale * match_weight, query, target)


def _scale_pssm(pssm: Tensor) -> Tensor:
    return PSSM_BLEND.pssm_weight * pssm.float().clamp(-MAX_TERM_MAGNITUDE, MAX_TERM_MAGNITUDE)


def _append_features(scores: ResidueScores, *features: Tensor) -> ResidueScores:
    appended = [columns.to(scores.extra_features.dtype) for columns in features]
    return ResidueScores(torch.cat([scores.extra_features, *appended], 1), scores.gaps)
