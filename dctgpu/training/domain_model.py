"""Fits a domain model to proteins with reference domains, from sequences or from structures."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from dctgpu.core.errors import InputError
from dctgpu.segmentation.contact_batch import CONTACT_FEATURE_COUNT
from dctgpu.segmentation.domain_model import DomainModel
from dctgpu.segmentation.residue_network import PatchGraph
from dctgpu.training.domain_examples import DomainExamples, concatenate_examples
from dctgpu.training.merge_classifier import create_labeled_graph, fit_merge_classifier
from dctgpu.training.residue_network import NetworkTraining, fit_networks

ENSEMBLE_SIZE = 3
STATISTICS_PROTEIN_COUNT = 500  # whose residues give the features' mean and deviation
GRAPH_PROTEIN_COUNT = 200  # proteins in one graph of fragments
MIN_FEATURE_STD = 1e-3
# Of all source features together, so that many of them do not outweigh the contact features.
SOURCE_VARIANCE = 6

SEQUENCE_TRAINING = NetworkTraining(steps=3000, source_dropout=0.7)
COORDINATE_TRAINING = NetworkTraining(steps=3000, source_dropout=0)


def fit_domain_model(
    proteins: Sequence[DomainExamples],
    groups: Sequence[Hashable],
    settings: NetworkTraining,
    step_scale: float,
) -> DomainModel:
    """`step_scale` multiplies the training steps. The result depends on torch's random state.

    The classifier learns from the signals of a network that has seen no protein of the same group,
    since those of a training protein's relatives are better than a new protein's.
    """
    sample = proteins[:: max(len(proteins) // STATISTICS_PROTEIN_COUNT, 1)]
    features = concatenate_examples(sample).batch.features
    mean = features.mean(0)
    std = features.std(0).clamp(min=MIN_FEATURE_STD)
    source_std = std[:-CONTACT_FEATURE_COUNT]
    source_std *= (len(source_std) / SOURCE_VARIANCE) ** 0.5
    splits = split_by_group(proteins, groups)
    networks = fit_networks(splits, mean, std, settings, step_scale)
    graphs = []
    for network, split in zip(networks, splits, strict=True):
        for start in range(0, len(split), GRAPH_PROTEIN_COUNT):
            examples = concatenate_examples(split[start : start + GRAPH_PROTEIN_COUNT])
            batch = examples.batch
            signals = network((batch.features - mean) / std, PatchGraph.from_batch(batch))
            graphs.append(create_labeled_graph(examples, signals))
    return DomainModel(mean, std, networks, fit_merge_classifier(graphs, step_scale))


def split_by_group(
    proteins: Sequence[DomainExamples], groups: Sequence[Hashable]
) -> list[list[DomainExamples]]:
    """Return ENSEMBLE_SIZE splits of about equal size. `groups` has each protein's."""
    proteins_by_group = defaultdict(list)
    for protein, group in zip(proteins, groups, strict=True):
        proteins_by_group[group].append(protein)
    if len(proteins_by_group) < ENSEMBLE_SIZE:
        raise InputError(
            f"training needs the domains of at least {ENSEMBLE_SIZE} distinct proteins"
        )
    splits: list[list[DomainExamples]] = [[] for _ in range(ENSEMBLE_SIZE)]
    for members in sorted(proteins_by_group.values(), key=len, reverse=True):
        min(splits, key=len).extend(members)
    return splits
