"""Fits a whole aligner: its network, its PSSM probe, and the null distribution of its scores."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.alignment.inputs import InputEncoder
from dctgpu.alignment.layout import NETWORK_INPUT_COLUMNS
from dctgpu.alignment.low_complexity import compute_low_complexity_bias
from dctgpu.alignment.model import AlignerModel
from dctgpu.alignment.network import AlignerNetwork
from dctgpu.alignment.pairwise import PairwiseAligner
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.alignment.pssm import PssmProbe
from dctgpu.core.config import COSINE_SCALE
from dctgpu.heads.null_model import NullDistribution, compute_all_pair_scores
from dctgpu.kernels.mea_align import NO_KMER
from dctgpu.training.aligner_inputs import EncodedSequences
from dctgpu.training.aligner_network import fit_aligner_network
from dctgpu.training.alignments import AlignedPair, PackedInputs
from dctgpu.training.decoys import make_decoys
from dctgpu.training.fragments import sample_fragments
from dctgpu.training.null_model import DECOY_LABEL, find_negative_pairs, fit_null_distribution
from dctgpu.training.optimization import scale_steps
from dctgpu.training.pssm import fit_pssm_probe

ALIGNER_STEP_COUNT = 900
MAX_FRAGMENT_PAIRS = 1800
FRAGMENT_SAMPLING_FRACTION = 0.3  # of the pairs that training draws
SAME_FAMILY_SAMPLING_WEIGHT = 0.4
GROUP_SIZE_EXPONENT = -0.6  # of a pair's sampling weight; -1 would give all groups the same total

MAX_CALIBRATION_SEQUENCES = 1500
MAX_CALIBRATION_DECOYS = 500
MAX_ALIGNED_NEGATIVE_PAIRS = 20_000  # of each kind; those with the highest structure scores
PROFILE_BATCH_SIZE = 1 << 14  # residues


@dataclass(frozen=True)
class AlignerDataset:
    """The training set, extended by fragments, and the sequences that calibrate the E-values."""

    fragment_sequences: list[str]  # their indices follow those of the whole sequences
    decoy_sequences: list[str]
    pairs: list[AlignedPair]  # of whole sequences, then of fragments
    sampling_weights: Tensor  # (pairs,)
    classes: Tensor  # (whole sequences,)
    folds: Tensor  # (whole sequences + fragments,)
    calibration_indices: Tensor  # of whole sequences


def create_aligner_dataset(
    sequences: list[str], pairs: list[AlignedPair], levels: Tensor, seed: int
) -> AlignerDataset:
    """`levels` is (4, sequences): the class, fold, superfamily and family of each of `sequences`."""
    classes, folds, superfamilies, families = levels
    pair_weights = _compute_sampling_weights(pairs, folds, superfamilies, families)
    fragment_count = min(len(pairs), MAX_FRAGMENT_PAIRS)
    fragments = sample_fragments(pairs, pair_weights, sequences, fragment_count, seed)
    pair_weights = pair_weights / pair_weights.sum() * (1 - FRAGMENT_SAMPLING_FRACTION)
    fragment_weights = torch.full((fragment_count,), FRAGMENT_SAMPLING_FRACTION / fragment_count)
    return AlignerDataset(
        fragment_sequences=fragments.sequences,
        decoy_sequences=make_decoys(sequences, min(len(sequences), MAX_CALIBRATION_DECOYS), seed),
        pairs=pairs + fragments.pairs,
        sampling_weights=torch.cat([pair_weights, fragment_weights]),
        classes=classes,
        folds=torch.cat([folds, folds[fragments.source_indices]]),
        calibration_indices=_sample_calibration_indices(len(sequences), pairs, seed),
    )


def fit_aligner(
    dataset: AlignerDataset,
    input_encoder: InputEncoder,
    real_sequences: EncodedSequences,
    decoys: EncodedSequences,
    step_scale: float,
) -> AlignerModel:
    """Train on the CPU, for `step_scale` times the default number of steps.

    `real_sequences` (the whole sequences, then the fragments) and `decoys` are those of `dataset`,
    encoded with `input_encoder`.
    """
    inputs = PackedInputs(
        real_sequences.input_features[:, NETWORK_INPUT_COLUMNS],
        torch.from_numpy(real_sequences.offsets),
    )
    step_count = scale_steps(ALIGNER_STEP_COUNT, step_scale)
    pairs = dataset.pairs
    weights = dataset.sampling_weights
    network = fit_aligner_network(inputs, pairs, weights, dataset.folds, step_count)
    pssm_probe = fit_pssm_probe(inputs, real_sequences.residue_types, pairs, weights, step_count)

    calibration = real_sequences.take(dataset.calibration_indices).concatenate(decoys)
    decoy_labels = torch.full_like(decoys.lengths, DECOY_LABEL)
    labels = torch.cat([dataset.classes[dataset.calibration_indices], decoy_labels])
    null_distribution = _fit_aligned_null_distribution(network, pssm_probe, calibration, labels)
    return AlignerModel(input_encoder, network, pssm_probe, null_distribution)


def _compute_sampling_weights(
    pairs: list[AlignedPair], folds: Tensor, superfamilies: Tensor, families: Tensor
) -> Tensor:
    """Favor remote pairs, which the aligner is for, and keep any fold from dominating."""
    queries, targets = torch.tensor([pair.sequence_indices for pair in pairs]).T
    sublevels = torch.stack([superfamilies, families])
    shared_level_counts = (sublevels[:, queries] == sublevels[:, targets]).count_nonzero(0)
    # A group has the pairs of one fold with the same number of shared levels.
    groups = (len(sublevels) + 1) * folds[queries] + shared_level_counts
    is_same_family = shared_level_counts == len(sublevels)
    weights = torch.where(is_same_family, SAME_FAMILY_SAMPLING_WEIGHT, 1)
    return weights * groups.bincount()[groups] ** GROUP_SIZE_EXPONENT


def _sample_calibration_indices(sequence_count: int, pairs: list[AlignedPair], seed: int) -> Tensor:
    """Prefer sequences that are in none of the training `pairs`."""
    trained = {index for pair in pairs for index in pair.sequence_indices}
    shuffled = random.Random(seed).sample(range(sequence_count), sequence_count)
    indices = [index for index in shuffled if index not in trained]
    indices += [index for index in shuffled if index in trained]
    return torch.tensor(indices[:MAX_CALIBRATION_SEQUENCES])


def _fit_aligned_null_distribution(
    network: AlignerNetwork, pssm_probe: PssmProbe, sequences: EncodedSequences, labels: Tensor
) -> NullDistribution:
    """Fit the aligned scores of unrelated pairs. `labels` are classes or DECOY_LABEL."""
    scores = compute_all_pair_scores(sequences.structure_vectors, sequences.score_bias)
    scores /= COSINE_SCALE
    profiles = _compute_profiles(network, pssm_probe, sequences)
    for is_negative in find_negative_pairs(labels):
        if not is_negative.any():
            continue
        top_indices = scores[is_negative].argsort(descending=True)[:MAX_ALIGNED_NEGATIVE_PAIRS]
        queries, targets = is_negative.nonzero()[top_indices].T
        aligner = PairwiseAligner(
            network, torch.float32, profiles, profiles, queries.numpy(), targets.numpy()
        )
        alignment_scores = torch.from_numpy(aligner.compute_alignment_score()).float()
        median = alignment_scores.median()  # the estimate for the pairs that were not aligned
        scores[is_negative] += median
        scores[queries, targets] += alignment_scores - median
    return fit_null_distribution(labels, scores)


def _compute_profiles(
    network: AlignerNetwork, pssm_probe: PssmProbe, sequences: EncodedSequences
) -> PackedProfiles:
    batches = sequences.input_features.split(PROFILE_BATCH_SIZE)
    profile = torch.cat([network.compute_profile(batch.float()) for batch in batches])
    pssm = torch.cat([pssm_probe(batch.float()[:, NETWORK_INPUT_COLUMNS]) for batch in batches])
    offsets = sequences.offsets
    bias = compute_low_complexity_bias(
        profile, torch.from_numpy(offsets), network.local_logit_scale
    )
    kmers = torch.full((len(profile), 1), NO_KMER, dtype=torch.int32)
    return PackedProfiles(profile, pssm, kmers, sequences.residue_types, bias, offsets)
