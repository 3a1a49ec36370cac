"""A per-residue correction of the bit score for low complexity, like HMMER's null2 bias.

Simple repeats, disordered regions and coiled coils match themselves out of register, and so they
also match similar regions of unrelated proteins. That part of a match score shows no homology.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.alignment.layout import LOCAL_SELF_SCORE_COLUMN, MATCH_FEATURE_COLUMNS
from dctgpu.alignment.network import MAX_TERM_MAGNITUDE
from dctgpu.alignment.parameters import LOW_COMPLEXITY


def compute_low_complexity_bias(profile: Tensor, offsets: Tensor, logit_scale: Tensor) -> Tensor:
    """Return the local model's mean match score of the pairs around each residue, if positive.

    `profile` is (residues, PROFILE_DIM), `offsets` (sequences + 1,), and `logit_scale` the local
    model's. The result is (residues,) float32 bits; `LowComplexityParameters` has the formula.
    """
    sequence_indices = torch.repeat_interleave(offsets.diff(), output_size=len(profile))
    sequence_starts = offsets[sequence_indices]
    sequence_stops = offsets[sequence_indices + 1]
    rows = torch.arange(len(profile), device=profile.device)
    features = profile[:, MATCH_FEATURE_COLUMNS]
    self_scores = profile[:, LOCAL_SELF_SCORE_COLUMN].clamp(-MAX_TERM_MAGNITUDE, MAX_TERM_MAGNITUDE)

    def sum_windows(values: Tensor, radius: int) -> Tensor:
        """Sum `values`, (..., residues), over each residue's window within its sequence."""
        starts = (rows - radius).maximum(sequence_starts)
        stops = (rows + radius + 1).minimum(sequence_stops)
        prefix_sums = pad(values.double().cumsum(-1), (1, 0))
        return prefix_sums[..., stops] - prefix_sums[..., starts]

    radius = LOW_COMPLEXITY.window_radius
    window_sizes = sum_windows(torch.ones_like(self_scores), radius)
    # The squared norm of the sum has all products. Each residue's product with itself is 1.
    product_sums = sum_windows(features.T, radius).square().sum(0) - window_sizes
    mean_cosines = product_sums / (window_sizes * (window_sizes - 1)).clamp(min=1)
    repeat_bias = logit_scale * mean_cosines + 2 * sum_windows(self_scores, radius) / window_sizes

    period = LOW_COMPLEXITY.coil_period
    coil_radius = LOW_COMPLEXITY.coil_window_radius
    cosines = (features * features.roll(period, 0)).sum(1)
    backward_scores = logit_scale * cosines + self_scores + self_scores.roll(period)
    backward_scores = backward_scores.where(rows - period >= sequence_starts, 0)
    coil_scores = (backward_scores + backward_scores.roll(-period)) / 2
    coil_bias = sum_windows(coil_scores, coil_radius) / (2 * coil_radius + 1)

    return repeat_bias.maximum(LOW_COMPLEXITY.coil_weight * coil_bias).clamp(min=0).float()
