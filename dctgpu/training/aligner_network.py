"""Fits `AlignerNetwork` by the likelihood of reference alignments among all alignments.

    loss = semiglobal NLL + LOCAL_LOSS_WEIGHT * local NLL
           + NEGATIVE_LOSS_WEIGHT * softplus(bit score of unrelated proteins)

NLL is the negative log-likelihood, as in a conditional random field: the log partition function
minus the score of the reference alignment.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import dropout, softplus
from torch.nn.utils.rnn import pad_sequence

from dctgpu.alignment.layout import (
    LOCAL_SELF_SCORE_COLUMN,
    MATCH_FEATURE_COLUMNS,
    MATCH_FEATURE_DIM,
    NETWORK_OUTPUT_DIM,
    SEMIGLOBAL_SELF_SCORE_COLUMN,
    get_term_columns,
)
from dctgpu.alignment.network import MODEL_COUNT, SEMIGLOBAL_MODEL, AlignerNetwork, ScoringInputs
from dctgpu.alignment.pairwise import compute_bit_scores
from dctgpu.core.config import Runtime
from dctgpu.core.device import DTYPES, choose_precision
from dctgpu.core.mlp import MLP
from dctgpu.kernels.forward_backward import AlignmentScores
from dctgpu.training.alignments import AlignedPair, PackedInputs
from dctgpu.training.likelihood import compute_log_partition, compute_path_scores
from dctgpu.training.optimization import optimize

ALIGNER_HIDDEN_DIM = 256
HARMONIC_COUNT = 4
INITIAL_DIAGONAL_AMPLITUDE = 0.15
INITIAL_LOG_LOGIT_SCALE = 1.5
INITIAL_IDENTITY_GAIN = 0.3  # the match features start as the leading principal components
INITIAL_SEMIGLOBAL_SELF_SCORE = -0.3
INITIAL_LOCAL_SELF_SCORE = -0.7

CROP_LENGTH = 128
PAIR_BATCH_SIZE = 24
CROPS_PER_CHIMERA = 8  # divides PAIR_BATCH_SIZE
LOCAL_LOSS_WEIGHT = 0.3
NEGATIVE_LOSS_WEIGHT = 3.0
MIN_PENALIZED_BITS = -10
# Drawn once for each sequence. Without them, the network memorizes the training folds.
INPUT_DROPOUT = 0.3
INPUT_NOISE_STD = 0.4
MATRIX_OPTIMIZER_OPTIONS = {"lr": 2e-3, "weight_decay": 1.0}
VECTOR_OPTIMIZER_OPTIONS = {"lr": 1e-2, "weight_decay": 0}
# Set after training, since the semiglobal model is overconfident on new folds.
SEMIGLOBAL_INVERSE_TEMPERATURE = 0.85


@dataclass(frozen=True)
class _CropProfiles:
    """The network's outputs for the query crops of a batch, or for its target crops."""

    outputs: Tensor  # (crops, max length, NETWORK_OUTPUT_DIM)
    lengths: Tensor  # (crops,)
    starts: Tensor  # (crops,) in the whole sequence
    sequence_lengths: Tensor  # (crops,)

    def get_scoring_inputs(self, is_local: bool) -> ScoringInputs:
        positions = self.starts[:, None] + torch.arange(self.outputs.shape[1])
        relative_positions = (positions + 0.5) / self.sequence_lengths[:, None]
        return ScoringInputs(self.outputs[..., get_term_columns(is_local)], relative_positions)

    def join_chimeras(self, shift: int) -> "_CropProfiles":
        """Join each CROPS_PER_CHIMERA crops into one sequence, and rotate those by `shift`."""
        lengths = self.lengths.view(-1, CROPS_PER_CHIMERA).sum(1)
        is_residue = torch.arange(self.outputs.shape[1]) < self.lengths[:, None]
        chimeras = self.outputs[is_residue].split(lengths.tolist())
        outputs = pad_sequence(list(chimeras), batch_first=True).roll(shift, 0)
        lengths = lengths.roll(shift)
        return _CropProfiles(outputs, lengths, torch.zeros_like(lengths), lengths)


@dataclass(frozen=True)
class _CropPairs:
    """Query crop `n` with target crop `n`."""

    queries: _CropProfiles
    targets: _CropProfiles
    dtype: torch.dtype  # in which the features are multiplied

    @cached_property
    def lengths(self) -> Tensor:
        return torch.stack([self.queries.lengths, self.targets.lengths], 1).int()

    @cached_property
    def feature_products(self) -> Tensor:
        query_features = self.queries.outputs[..., MATCH_FEATURE_COLUMNS].to(self.dtype)
        target_features = self.targets.outputs[..., MATCH_FEATURE_COLUMNS].to(self.dtype)
        return query_features @ target_features.mT

    def compute_scores(self, network: AlignerNetwork, is_local: bool) -> AlignmentScores:
        query = self.queries.get_scoring_inputs(is_local)
        target = self.targets.get_scoring_inputs(is_local)
        scoring = network.create_scoring(query, target, is_local, self.dtype)
        return scoring.compute_scores(self.feature_products, self.lengths)


def fit_aligner_network(
    inputs: PackedInputs,
    pairs: list[AlignedPair],
    sampling_weights: Tensor,
    folds: Tensor,
    step_count: int,
) -> AlignerNetwork:
    """Train a network on the CPU, and return it frozen.

    `sampling_weights`, (pairs,), is proportional to how often a pair is drawn. `folds` is
    (sequences,); sequences of different folds count as unrelated.
    """
    network = _initialize_network(inputs.dim)
    dtype = DTYPES[choose_precision(Runtime(), torch.device("cpu"))]
    all_lengths = inputs.offsets.diff()

    def compute_profiles(
        sequence_indices: Tensor, starts: Tensor, lengths: Tensor
    ) -> _CropProfiles:
        crops = inputs.pad_crops(sequence_indices, starts, lengths).to(dtype)
        outputs = network(_add_noise(crops))
        return _CropProfiles(outputs, lengths, starts, all_lengths[sequence_indices])

    def compute_loss() -> Tensor:
        pair_indices = torch.multinomial(sampling_weights, PAIR_BATCH_SIZE, replacement=True)
        batch = [pairs[index] for index in pair_indices]
        # These three are (pairs, 2): for the query, and for the target.
        sequence_indices = torch.tensor([pair.sequence_indices for pair in batch])
        lengths = all_lengths[sequence_indices].clamp(max=CROP_LENGTH)
        starts = _sample_crop_starts(batch, max_starts=all_lengths[sequence_indices] - lengths)
        queries = compute_profiles(sequence_indices[:, 0], starts[:, 0], lengths[:, 0])
        targets = compute_profiles(sequence_indices[:, 1], starts[:, 1], lengths[:, 1])
        crop_pairs = _CropPairs(queries, targets, dtype)
        columns = _crop_reference_columns(batch, starts, lengths)

        semiglobal_loss = _compute_nll(crop_pairs.compute_scores(network, is_local=False), columns)
        local_loss = _compute_nll(crop_pairs.compute_scores(network, is_local=True), columns)
        negative_loss = _compute_negative_loss(network, crop_pairs, folds[sequence_indices])
        loss = semiglobal_loss + LOCAL_LOSS_WEIGHT * local_loss
        return (loss + NEGATIVE_LOSS_WEIGHT * negative_loss) / CROP_LENGTH

    matrices = [parameter for parameter in network.parameters() if parameter.ndim == 2]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim == 1]
    optimize(
        compute_loss,
        step_count,
        {"params": matrices, **MATRIX_OPTIMIZER_OPTIONS},
        {"params": vectors, **VECTOR_OPTIMIZER_OPTIONS},
    )
    network.inverse_temperatures[SEMIGLOBAL_MODEL] = SEMIGLOBAL_INVERSE_TEMPERATURE
    return network


def _initialize_network(input_dim: int) -> AlignerNetwork:
    linear = MLP.from_widths(input_dim, NETWORK_OUTPUT_DIM)
    with torch.no_grad():
        identity = torch.eye(MATCH_FEATURE_DIM, input_dim)
        linear.weights[0][MATCH_FEATURE_COLUMNS] += INITIAL_IDENTITY_GAIN * identity
        linear.biases[0][SEMIGLOBAL_SELF_SCORE_COLUMN] = INITIAL_SEMIGLOBAL_SELF_SCORE
        linear.biases[0][LOCAL_SELF_SCORE_COLUMN] = INITIAL_LOCAL_SELF_SCORE
    return AlignerNetwork(
        linear=linear,
        mlp=MLP.from_widths(input_dim, ALIGNER_HIDDEN_DIM, NETWORK_OUTPUT_DIM),
        diagonal_amplitudes=torch.full((HARMONIC_COUNT,), INITIAL_DIAGONAL_AMPLITUDE),
        log_logit_scales=torch.full((MODEL_COUNT,), INITIAL_LOG_LOGIT_SCALE),
        inverse_temperatures=torch.ones(MODEL_COUNT),
    )


def _sample_crop_starts(batch: list[AlignedPair], max_starts: Tensor) -> Tensor:
    """Center each pair's two crops on a random match column. The result is (pairs, 2)."""
    centers = [pair.positions[:, torch.randint(pair.column_count, ())] for pair in batch]
    return (torch.stack(centers) - CROP_LENGTH // 2).minimum(max_starts).clamp(min=0)


def _crop_reference_columns(batch: list[AlignedPair], starts: Tensor, lengths: Tensor) -> Tensor:
    """Return the match columns inside the crops: (3, columns) pair index and both crop positions."""
    column_counts = torch.tensor([pair.column_count for pair in batch])
    pair_indices = torch.repeat_interleave(column_counts)
    positions = torch.cat([pair.positions for pair in batch], 1) - starts[pair_indices].T
    is_inside = ((positions >= 0) & (positions < lengths[pair_indices].T)).all(0)
    return torch.cat([pair_indices[None], positions])[:, is_inside]


def _add_noise(crops: Tensor) -> Tensor:
    """Apply one noise vector and one dropout mask to all residues of each crop."""
    ones = torch.ones_like(crops[:, :1])
    noise = INPUT_NOISE_STD * torch.randn_like(ones)
    return torch.addcmul(noise, crops, dropout(ones, INPUT_DROPOUT))


def _compute_nll(scores: AlignmentScores, columns: Tensor) -> Tensor:
    """Return the mean negative log-likelihood, in bits, of the reference `columns`."""
    pair_indices, query_positions, target_positions = columns
    log_partition = compute_log_partition(scores)
    path_scores = compute_path_scores(scores, pair_indices, query_positions, target_positions)
    return (log_partition - path_scores).mean()


def _compute_negative_loss(network: AlignerNetwork, crops: _CropPairs, folds: Tensor) -> Tensor:
    """Penalize the bit scores of unrelated multidomain chimeras. `folds` is (pairs, 2).

    On single domains, the local model would not learn that random matches must score less than
    the gaps between them.
    """
    # The shift pairs each query chimera with the target crops of other pairs.
    queries = crops.queries.join_chimeras(shift=0)
    targets = crops.targets.join_chimeras(shift=1)
    chimeras = _CropPairs(queries, targets, crops.dtype)
    log_partition = compute_log_partition(chimeras.compute_scores(network, is_local=True))
    bits = compute_bit_scores(log_partition, chimeras.lengths)
    query_folds = folds[:, 0].reshape(-1, CROPS_PER_CHIMERA)
    target_folds = folds[:, 1].reshape(-1, CROPS_PER_CHIMERA).roll(1, 0)
    is_unrelated = (query_folds[:, :, None] != target_folds[:, None, :]).flatten(1).all(1)
    return softplus(bits.clamp(min=MIN_PENALIZED_BITS)).where(is_unrelated, 0).mean()
