"""Corrects a TM-score that was predicted from vectors alone, with the pair's sequence alignment.

The vectors' networks learn from whole domains of the training folds, and are overconfident of short
segments and of new folds. This network learns from the hits of a search among held-out folds.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dctgpu.core.mlp import MLP
from dctgpu.heads.tm_score import TM_SCORE, compute_identity_weights, compute_max_tm_scores


@dataclass(frozen=True)
class TmCorrectionParameters:
    """The fixed parameters that stored networks were trained with. They give inputs a range near 1."""

    cosine_gain: float = 4
    score_bias_gain: float = 10
    bits_scale: float = 10
    max_bits: float = 1000
    max_bits_per_residue: float = 3
    logit_epsilon: float = 0.01


TM_CORRECTION = TmCorrectionParameters()


class TmEvidence(NamedTuple):
    """What is known of each pair of segments. Each field is (pairs,) or (2, pairs) float32."""

    vector_tm_score: Tensor  # from `TmScorePredictor`
    cosine: Tensor
    sizes: Tensor  # in residues
    score_biases: Tensor  # in units of cosine
    sequence_score: Tensor  # of the two proteins, in bits; NaN if they were not aligned
    reversed_bits: Tensor

    def take(self, rows: Tensor) -> "TmEvidence":
        return TmEvidence(*(field[..., rows] for field in self))


class TmCorrection(nn.Module):
    """An MLP that shifts the logit of a score's fraction of the highest one that the sizes allow."""

    INPUT_DIM = 10

    def __init__(self, mlp: MLP) -> None:
        super().__init__()
        self.mlp = mlp

    def forward(self, evidence: TmEvidence) -> Tensor:
        """Return each pair's TM-score."""
        settings = TM_CORRECTION
        max_score = compute_max_tm_scores(*evidence.sizes)
        logit = (evidence.vector_tm_score / max_score).logit(settings.logit_epsilon)
        sizes = evidence.sizes.clamp(TM_SCORE.min_size, TM_SCORE.max_size)
        is_aligned = ~evidence.sequence_score.isnan()
        bits = torch.stack([evidence.sequence_score, evidence.reversed_bits]).where(is_aligned, 0)
        bits_per_residue = bits[0] / evidence.sizes.amin(0)
        columns = [
            logit,
            is_aligned.float(),
            settings.cosine_gain * evidence.cosine,
            *(sizes.log() - math.log(TM_SCORE.reference_size)).aminmax(dim=0),
            *(settings.score_bias_gain * evidence.score_biases).aminmax(dim=0),
            *(bits.clamp(-settings.max_bits, settings.max_bits) / settings.bits_scale).asinh(),
            bits_per_residue.clamp(0, settings.max_bits_per_residue),
        ]
        corrected = max_score * (logit + self.mlp(torch.stack(columns, 1))[:, 0]).sigmoid()
        # Training has few near-duplicates, so those keep the vectors' score.
        return corrected.lerp(evidence.vector_tm_score, compute_identity_weights(evidence.cosine))
