"""Derives the profile encoder of a structure head from an aligner's PSSM probe."""

import torch
from torch import Tensor

from dctgpu.alignment.inputs import CONTACT_FEATURE_MEAN, CONTACT_FEATURE_SCALE
from dctgpu.alignment.model import AlignerModel
from dctgpu.heads.profile import (
    NEUTRAL_CODE,
    PROFILE_CODE_COUNT,
    ProfileEncoder,
    find_nearest_codes,
)

CODEBOOK_ITERATIONS = 15


def fold_pssm_probe(aligner: AlignerModel) -> ProfileEncoder:
    """Multiply the aligner's PCA into its linear probe. The result's codebook is all zeros."""
    encoder = aligner.input_encoder
    probe = aligner.pssm_probe
    (weight,) = probe.linear.weights
    (bias,) = probe.linear.biases
    component_weight, contact_weight = weight.float().T.tensor_split([encoder.components.shape[1]])
    channel_weight = encoder.components.float() @ component_weight
    contact_weight = CONTACT_FEATURE_SCALE * contact_weight
    offset = encoder.mean @ channel_weight + CONTACT_FEATURE_MEAN * contact_weight.sum(0)
    return ProfileEncoder(
        layers=encoder.repr_layers,
        weight=torch.cat([channel_weight, contact_weight]),
        bias=bias.float() - offset,
        log_background=probe.log_background,
        codebook=torch.zeros(PROFILE_CODE_COUNT, len(bias)),
    )


def fit_codebook(pssm: Tensor, seed: int = 0) -> Tensor:
    """Cluster the rows of `pssm`, (residues, 20), by k-means. NEUTRAL_CODE's centroid stays zero."""
    generator = torch.Generator().manual_seed(seed)
    codebook = pssm[torch.randperm(len(pssm), generator=generator)[:PROFILE_CODE_COUNT]]
    for _ in range(CODEBOOK_ITERATIONS):
        codebook[NEUTRAL_CODE] = 0
        codes = find_nearest_codes(pssm, codebook)
        counts = codes.bincount(minlength=PROFILE_CODE_COUNT)[:, None]
        sums = torch.zeros_like(codebook).index_add_(0, codes, pssm)
        codebook = torch.where(counts > 0, sums / counts.clamp(min=1), codebook)
    codebook[NEUTRAL_CODE] = 0
    return codebook
