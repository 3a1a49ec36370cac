"""Detects pLDDT in a structure's B-factor column, and finds the residues that it supports."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, max_pool1d, pad

from dctgpu.segmentation.contacts import compute_contacts

MAX_PLDDT = 100
MIN_CONFIDENT_PLDDT = 70
MAX_LOOP_LENGTH = 10  # low-pLDDT intervals up to this length inside a chain are loops; even

MIN_FIRST_DECILE_PLDDT = 10
HIGH_MEDIAN_PLDDT = 80
WEAK_BURIAL_CORRELATION = 0.1
CLEAR_BURIAL_CORRELATION = 0.2
MIN_CORRELATION_Z_SCORE = 3
MIN_PLDDT_AUTOCORRELATION = 0.5


def detect_plddt(
    b_factors: Sequence[Tensor], coordinates: Sequence[Tensor], is_declared: bool
) -> bool:
    """Return whether a file's B-factor column holds pLDDT, on a scale to 1 or to 100.

    Buried residues have the highest pLDDT, but the lowest B-factors and coordinate errors.

    Args:
        b_factors: (residues,) for each chain.
        coordinates: (residues, 3) for each chain, in angstroms.
        is_declared: the file declares itself a prediction, so its values need only not
            contradict that.
    """
    values = _scale_to_percent(torch.cat(list(b_factors)))
    if values.max() > MAX_PLDDT or values.quantile(0.1) < MIN_FIRST_DECILE_PLDDT:
        return False
    # Centered by chain, so that differences between the chains do not count.
    deviations = torch.cat([_subtract_mean(chain) for chain in b_factors])
    burial = torch.cat([_subtract_mean(_count_contacts(chain)) for chain in coordinates])
    correlation = float(cosine_similarity(deviations, burial, dim=0))
    if is_declared:
        return bool(deviations.any()) and correlation > -WEAK_BURIAL_CORRELATION
    # Conservation and hydrophobicity also rise with burial, but have a low autocorrelation.
    autocorrelation = float(cosine_similarity(deviations[1:], deviations[:-1], dim=0))
    # A confident model varies little, and B-factors are seldom this high without exceeding 100.
    is_high = values.median() >= HIGH_MEDIAN_PLDDT
    min_correlation = WEAK_BURIAL_CORRELATION if is_high else CLEAR_BURIAL_CORRELATION
    threshold = max(min_correlation, MIN_CORRELATION_Z_SCORE / len(values) ** 0.5)
    return correlation > threshold and autocorrelation > MIN_PLDDT_AUTOCORRELATION


def find_confident_residues(plddt: Tensor) -> Tensor:
    """Return a mask that excludes low-pLDDT tails, and low-pLDDT intervals over MAX_LOOP_LENGTH.

    `plddt` is one chain's, (residues,), on a scale to 1 or to 100.
    """
    is_confident = _scale_to_percent(plddt) >= MIN_CONFIDENT_PLDDT
    # Morphological closing: a dilation, then an erosion.
    window = MAX_LOOP_LENGTH + 1
    padded = pad(is_confident.float(), (MAX_LOOP_LENGTH, MAX_LOOP_LENGTH))
    dilated = max_pool1d(padded[None], window, stride=1)
    eroded = -max_pool1d(-dilated, window, stride=1)
    return eroded[0] > 0


def _count_contacts(coordinates: Tensor) -> Tensor:
    contacts = compute_contacts(coordinates)
    return torch.cat([contacts.low, contacts.high]).bincount(minlength=len(coordinates))


def _subtract_mean(values: Tensor) -> Tensor:
    values = values.double()
    return values - values.mean()


def _scale_to_percent(plddt: Tensor) -> Tensor:
    return plddt * (MAX_PLDDT if plddt.max() <= 1 else 1)
