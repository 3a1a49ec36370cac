"""Fits `PssmProbe` to the amino acids that reference alignments match with each residue."""

import torch
from torch import Tensor

from dctgpu.alignment.pssm import PssmProbe
from dctgpu.alignment.residue_types import AMINO_ACIDS, encode_one_hot
from dctgpu.core.mlp import MLP
from dctgpu.training.alignments import AlignedPair, PackedInputs
from dctgpu.training.optimization import optimize

PSSM_BATCH_SIZE = 2048  # residues
PSSM_OPTIMIZER_OPTIONS = {"lr": 3e-3, "weight_decay": 0.1}
MIN_BACKGROUND_FREQUENCY = 1e-3


def fit_pssm_probe(
    inputs: PackedInputs,
    residue_types: Tensor,
    pairs: list[AlignedPair],
    sampling_weights: Tensor,
    step_count: int,
) -> PssmProbe:
    """Minimize the cross entropy, and return the probe frozen.

    `residue_types` has an entry for each row of `inputs`, and `sampling_weights` for each pair.
    """
    one_hot = encode_one_hot(residue_types)
    counts = torch.zeros(len(residue_types), len(AMINO_ACIDS))
    for pair, weight in zip(pairs, sampling_weights, strict=True):
        query_rows = inputs.offsets[pair.query_index] + pair.positions[0]
        target_rows = inputs.offsets[pair.target_index] + pair.positions[1]
        counts[query_rows] += weight * one_hot[target_rows].float()
        counts[target_rows] += weight * one_hot[query_rows].float()
    (aligned_rows,) = counts.sum(1).nonzero(as_tuple=True)
    background = (counts.sum(0) / counts.sum()).clamp(min=MIN_BACKGROUND_FREQUENCY)
    probe = PssmProbe(MLP.from_widths(inputs.dim, len(AMINO_ACIDS)), background.log())

    def compute_loss() -> Tensor:
        rows = aligned_rows[torch.randint(len(aligned_rows), (PSSM_BATCH_SIZE,))]
        log_odds = probe(inputs.values[rows].float())
        return -(counts[rows] * log_odds).sum() / counts[rows].sum()

    parameters = list(probe.parameters())
    optimize(compute_loss, step_count, {"params": parameters, **PSSM_OPTIMIZER_OPTIONS})
    return probe
