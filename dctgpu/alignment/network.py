"""The aligner's network: from input features to profiles, and from profiles to scoring schemes.

One profile serves two models. The semiglobal model was trained on related pairs, and extends an
alignment as far as is plausible. The local model was also trained on unrelated pairs: it aligns
only significant matches, and its log partition function gives the bit score.

For residues i and j, with match features f, self scores s and relative positions r:

    match score = inverse_temperature * (logit_scale * f_i . f_j + s_i + s_j + diagonal bonus)
    diagonal bonus = sum over k of amplitude_k^2 * cos(k * pi * (r_i - r_j)); 0 in the local model
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from dctgpu.alignment.layout import (
    CONTACT_NEIGHBOR_COLUMNS,
    MATCH_FEATURE_COLUMNS,
    MATCH_FEATURE_DIM,
    NETWORK_INPUT_COLUMNS,
)
from dctgpu.core.mlp import MLP
from dctgpu.kernels.mea_align import ResidueScores, ScoringScheme

MAX_TERM_MAGNITUDE = 6  # bits; keeps sums within the range of the CPU kernel
# Subtracted from the gap terms, so that terms near zero give a typical affine gap penalty.
GAP_BOUNDARY_OFFSET = 2
GAP_EXTEND_OFFSET = 1.5
# Indices into the parameters that have a value for each model.
SEMIGLOBAL_MODEL = 0
LOCAL_MODEL = 1
MODEL_COUNT = 2


@dataclass(frozen=True)
class ScoringInputs:
    """What one model needs to know of the query residues, or of the target residues."""

    terms: Tensor  # (..., TERM_COUNT), that model's columns of the profile
    relative_positions: Tensor  # (...), in the residue's sequence, from 0 to 1


class AlignerNetwork(nn.Module):
    """The sum of a `linear` layer and an `mlp`, each with NETWORK_OUTPUT_DIM outputs.

    `diagonal_amplitudes` has a value for each harmonic of the diagonal bonus. `log_logit_scales`
    and `inverse_temperatures` have one for each model; the latter are not learned.
    """

    def __init__(
        self,
        linear: MLP,
        mlp: MLP,
        diagonal_amplitudes: Tensor,
        log_logit_scales: Tensor,
        inverse_temperatures: Tensor,
    ) -> None:
        super().__init__()
        self.linear = linear
        self.mlp = mlp
        self.diagonal_amplitudes = nn.Parameter(diagonal_amplitudes)
        self.log_logit_scales = nn.Parameter(log_logit_scales)
        self.inverse_temperatures = nn.Buffer(inverse_temperatures)

    @property
    def local_logit_scale(self) -> Tensor:
        return self.log_logit_scales[LOCAL_MODEL].exp()

    def forward(self, inputs: Tensor) -> Tensor:
        """Map NETWORK_INPUT_COLUMNS of the input features to the match features and the terms."""
        outputs = self.linear(inputs).float() + self.mlp(inputs)
        match_features = normalize(outputs[..., MATCH_FEATURE_COLUMNS], dim=-1)
        return torch.cat([match_features, outputs[..., MATCH_FEATURE_DIM:]], -1)

    def compute_profile(self, input_features: Tensor) -> Tensor:
        """Return (residues, PROFILE_DIM), from the output of `InputEncoder`."""
        outputs = self(input_features[:, NETWORK_INPUT_COLUMNS])
        return torch.cat([outputs, input_features[:, CONTACT_NEIGHBOR_COLUMNS]], 1)

    def create_scoring(
        self, query: ScoringInputs, target: ScoringInputs, is_local: bool, dtype: torch.dtype
    ) -> ScoringScheme:
        """Return the local or the semiglobal scoring scheme, with extra features of type `dtype`."""
        model_index = LOCAL_MODEL if is_local else SEMIGLOBAL_MODEL
        inverse_temperature = self.inverse_temperatures[model_index]

        def create_residue_scores(residues: ScoringInputs, is_query: bool) -> ResidueScores:
            terms = residues.terms.float().clamp(-MAX_TERM_MAGNITUDE, MAX_TERM_MAGNITUDE)
            self_score, gap_open, gap_close, gap_extend = terms.unbind(-1)
            gaps = _compute_gap_scores(gap_open, gap_close, gap_extend) * inverse_temperature
            # The kernels multiply the extra features: (s_i, 1) . (1, s_j) = s_i + s_j.
            self_score = self_score * inverse_temperature
            ones = torch.ones_like(self_score)
            extra_features = [
                torch.stack([self_score, ones] if is_query else [ones, self_score], -1)
            ]
            if not is_local:
                amplitudes = self.diagonal_amplitudes * inverse_temperature.sqrt()
                extra_features += _encode_positions(residues.relative_positions, amplitudes)
            return ResidueScores(torch.cat(extra_features, -1).to(dtype), gaps)

        query_scores = create_residue_scores(query, is_query=True)
        target_scores = create_residue_scores(target, is_query=False)
        logit_scale = self.log_logit_scales[model_index].exp() * inverse_temperature
        return ScoringScheme(logit_scale, query_scores, target_scores)


def _compute_gap_scores(gap_open: Tensor, gap_close: Tensor, gap_extend: Tensor) -> Tensor:
    """Return the gaps of `ResidueScores` from three terms. The extension score is negative."""
    scores = [
        gap_open - GAP_BOUNDARY_OFFSET,
        gap_close - GAP_BOUNDARY_OFFSET,
        -softplus(gap_extend - GAP_EXTEND_OFFSET),
    ]
    return torch.stack(scores, -1)


def _encode_positions(relative_positions: Tensor, amplitudes: Tensor) -> list[Tensor]:
    """Return the cosine and the sine features, whose product is the diagonal bonus."""
    harmonics = torch.arange(1, len(amplitudes) + 1, device=amplitudes.device)
    angles = math.pi * relative_positions[..., None] * harmonics
    return [angles.cos() * amplitudes, angles.sin() * amplitudes]
