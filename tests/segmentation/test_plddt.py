"""Recognizing pLDDT in the B-factor column."""

import numpy as np
import pytest
import torch

from dctgpu.segmentation.plddt import detect_plddt
from tests.helpers.structures import GLOBULE_DEPTH, create_globule


@pytest.mark.parametrize(("median", "is_plddt"), [(85, True), (55, False)])
def test_a_weak_correlation_with_burial_counts_only_among_high_values(median, is_plddt):
    coordinates = np.concatenate([create_globule(30 * index) for index in range(12)])
    values = median + 8 * np.sin(np.arange(1500) / 7) + 2 * np.tile(GLOBULE_DEPTH, 12)
    assert detect_plddt([torch.tensor(values)], [torch.tensor(coordinates)], False) == is_plddt
