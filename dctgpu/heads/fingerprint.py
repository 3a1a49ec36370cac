"""DCTdomain's fingerprints: each segment's embedding resampled to 3 x 80 values, as int8."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.core.config import MAX_FINGERPRINT_VALUE
from dctgpu.segmentation.segments import Segments, compute_cosine_means

FINGERPRINT_ROWS = 3  # samples along the residues
FINGERPRINT_COLUMNS = 80  # samples along the channels
MAX_L1_DISTANCE = 17_000  # the distance at which similarity is 0


def compute_fingerprints(hidden_states: list[Tensor], segments: Segments) -> Tensor:
    """Return (segments, 240 for each layer) int8, from 0 to MAX_FINGERPRINT_VALUE.

    `hidden_states` holds (residues, channels) for each layer. An axis is resampled by a DCT-II,
    truncation and the inverse DCT. Min-max scaling follows, so constant terms and factors are omitted.
    """
    frequencies = range(1, FINGERPRINT_ROWS)
    coefficients = torch.stack(
        [compute_cosine_means(states, segments, frequencies) for states in hidden_states], 1
    )
    rows = _scale_min_max(_compute_inverse_dct(coefficients.mT, FINGERPRINT_ROWS)).mT
    # Without the offset, rounding noise from a constant row would be scaled up to the full range.
    coefficients = _compute_dct(rows - rows[..., :1], FINGERPRINT_COLUMNS)
    resampled = _scale_min_max(_compute_inverse_dct(coefficients, FINGERPRINT_COLUMNS))
    return (resampled * MAX_FINGERPRINT_VALUE).to(torch.int8).flatten(1)


def _compute_twiddle_factors(frequency_count: int, size: int, device: torch.device) -> Tensor:
    """Return exp(i pi k / (2 size)) for 0 < k < `frequency_count`: a shift by half a sample."""
    angle = torch.arange(1, frequency_count, device=device) * (math.pi / (2 * size))
    return torch.complex(angle.cos(), angle.sin())


def _compute_dct(x: Tensor, frequency_count: int) -> Tensor:
    """Return coefficients 1 to `frequency_count` - 1 of the DCT-II along the last axis."""
    size = x.shape[-1]
    spectrum = torch.fft.rfft(x, 2 * size)[..., 1:frequency_count]
    return (spectrum / _compute_twiddle_factors(frequency_count, size, x.device)).real


def _compute_inverse_dct(coefficients: Tensor, size: int) -> Tensor:
    """Return the `size` values whose DCT-II is a zero constant term, then `coefficients`."""
    spectrum = coefficients * _compute_twiddle_factors(size, size, coefficients.device)
    return torch.fft.irfft(pad(spectrum, (1, 1)), 2 * size)[..., :size]


def _scale_min_max(x: Tensor) -> Tensor:
    """Map the last axis to the range 0 to 1, or to 0 if it is constant."""
    low, high = x.aminmax(dim=-1, keepdim=True)
    return (x - low) / (high - low).clamp(min=1e-30)
