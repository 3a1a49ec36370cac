"""Fits `TmCorrection` to the TM-align scores of a search's hits."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from dctgpu.core.mlp import MLP
from dctgpu.heads.tm_correction import TmCorrection, TmEvidence
from dctgpu.training.optimization import optimize
from dctgpu.training.tm_network import TM_TRAINING

CORRECTION_HIDDEN_WIDTHS = (32, 32)
CORRECTION_STEPS = 2000
CORRECTION_BATCH_SIZE = 512
UNALIGNED_FRACTION = 0.25  # of a batch: the network also serves searches by vectors alone


def fit_tm_correction(evidence: TmEvidence, tm_scores: Tensor) -> TmCorrection:
    """`tm_scores` has the mean of TM-align's two scores for each pair of `evidence`."""
    model = TmCorrection(MLP.from_widths(TmCorrection.INPUT_DIM, *CORRECTION_HIDDEN_WIDTHS, 1))

    def compute_loss() -> Tensor:
        rows = torch.randint(len(tm_scores), (CORRECTION_BATCH_SIZE,))
        batch = evidence.take(rows)
        batch.sequence_score[: int(UNALIGNED_FRACTION * len(rows))] = torch.nan
        predicted = model(batch)
        return smooth_l1_loss(predicted, tm_scores[rows], beta=TM_TRAINING.huber_beta)

    parameter_group = {"params": model.parameters(), "lr": TM_TRAINING.learning_rate}
    optimize(compute_loss, CORRECTION_STEPS, parameter_group)
    return model
