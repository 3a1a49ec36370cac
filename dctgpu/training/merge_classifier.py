"""Fits the classifier that merges fragments into domains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dctgpu.core.errors import InputError
from dctgpu.core.intervals import UNASSIGNED_LABEL
from dctgpu.core.mlp import MLP
from dctgpu.segmentation.domain_graph import ContactColumn, DomainGraph, agglomerate
from dctgpu.segmentation.domain_model import cut_fragments
from dctgpu.segmentation.merge_classifier import MergeClassifier
from dctgpu.training.domain_examples import DISORDERED_LABEL, UNLISTED_LABEL, DomainExamples
from dctgpu.training.optimization import optimize, scale_steps


@dataclass(frozen=True)
class MergeTraining:
    # The first examples: each protein is merged correctly, in a random order.
    base_priority: int = 30  # added to an edge's contact weight
    priority_noise: float = 0.7  # the standard deviation of a log-normal factor
    # Each further round adds the edges that the classifier itself meets, and fits it again (DAgger).
    round_count: int = 3
    logit_noise: float = 1  # a standard deviation, which varies the order of those merges
    multidomain_weight: float = 3  # in the sampling; a protein with one domain has 1
    # The classifier.
    hidden_width: int = 64
    steps: int = 1000
    interim_steps: int = 250  # in the rounds before the last
    batch_size: int = 512
    input_noise: float = 0.1  # a standard deviation
    learning_rate: float = 1e-2
    weight_decay: float = 0.1


MERGE_TRAINING = MergeTraining()


class LabeledGraph(NamedTuple):
    graph: DomainGraph  # its payload counts each node's unlisted residues, then each domain's
    protein_length: Tensor  # (nodes,)
    is_multidomain: Tensor  # (nodes,)


class _EdgeExamples(NamedTuple):
    features: Tensor  # (edges, features)
    target: Tensor  # (edges,) the probability that residues of the two nodes share a domain
    weight: Tensor  # (edges,)


def create_labeled_graph(examples: DomainExamples, signals: Tensor) -> LabeledGraph:
    """Return the graph of the fragments that `signals`, (residues, Signal), give."""
    batch = examples.batch
    fragment, graph = cut_fragments(batch, signals)
    is_counted = (fragment != UNASSIGNED_LABEL) & (examples.labels != DISORDERED_LABEL)
    node = fragment[is_counted]
    labels = examples.labels[is_counted]
    counts = node.new_zeros(len(graph.sizes), max(int(examples.labels.max()), 0) + 2)
    counts.index_put_((node, labels - UNLISTED_LABEL), torch.ones_like(node), accumulate=True)
    protein = torch.zeros_like(graph.sizes).scatter_(0, node, batch.protein_index[is_counted])
    lengths = batch.offsets.diff()
    domain_counts = counts.new_zeros(len(lengths), counts.shape[1]).index_add_(0, protein, counts)
    is_multidomain = domain_counts.count_nonzero(1) > 1
    return LabeledGraph(replace(graph, payload=counts), lengths[protein], is_multidomain[protein])


def fit_merge_classifier(graphs: Sequence[LabeledGraph], step_scale: float) -> MergeClassifier:
    """`step_scale` multiplies the training steps."""
    settings = MERGE_TRAINING

    def score_by_reference(graph: DomainGraph, _features: Tensor) -> Tensor:
        """Only correct merges score above 0. Small nodes with many contacts tend to go first."""
        priority = graph.edges.contacts[:, ContactColumn.WEIGHT] + settings.base_priority
        noise = (settings.priority_noise * torch.randn(len(priority))).exp()
        return priority.where(_compute_targets(graph) > 0.5, 0) / _get_smaller_sizes(graph) * noise

    def score_by_classifier(_graph: DomainGraph, features: Tensor) -> Tensor:
        return classifier(features) + settings.logit_noise * torch.randn(len(features))

    edges: list[_EdgeExamples] = []
    classifier: MergeClassifier
    for round_index in range(settings.round_count):
        score_edges = score_by_classifier if round_index else score_by_reference
        for graph in graphs:
            edges += _collect_edges(graph, score_edges)
        is_last = round_index == settings.round_count - 1
        steps = settings.steps if is_last else settings.interim_steps
        classifier = _fit_mlp(edges, scale_steps(steps, step_scale))
    return classifier


def _compute_targets(graph: DomainGraph) -> Tensor:
    """Return each edge's target, or NaN if the reference does not decide it."""
    fractions = graph.payload / graph.payload.sum(1, keepdim=True)
    products = fractions[graph.edges.low] * fractions[graph.edges.high]
    undecided = products[:, 0]
    return (products[:, 1:].sum(1) / (1 - undecided)).where(undecided < 0.5, torch.nan)


def _get_smaller_sizes(graph: DomainGraph) -> Tensor:
    return graph.sizes[graph.edges.low].minimum(graph.sizes[graph.edges.high])


def _collect_edges(
    labeled: LabeledGraph,
    score_edges: Callable[[DomainGraph, Tensor], Tensor],
) -> list[_EdgeExamples]:
    """Return the new edges of each round, while `score_edges` of their features guides the merging."""
    rounds = []
    previous_sizes = torch.zeros_like(labeled.graph.sizes)
    protein_weight = torch.where(labeled.is_multidomain, MERGE_TRAINING.multidomain_weight, 1.0)

    def record_and_score_edges(graph: DomainGraph) -> Tensor:
        low = graph.edges.low
        high = graph.edges.high
        has_grown = graph.sizes != previous_sizes
        previous_sizes.copy_(graph.sizes)
        features = graph.compute_edge_features()
        target = _compute_targets(graph)
        # A wrong decision costs about the smaller node's fraction of the protein.
        weight = _get_smaller_sizes(graph) / labeled.protein_length[low] * protein_weight[low]
        mask = (has_grown[low] | has_grown[high]) & (low != high) & ~target.isnan()
        rounds.append(_EdgeExamples(features[mask], target[mask], weight[mask]))
        return score_edges(graph, features)

    agglomerate(labeled.graph, record_and_score_edges)
    return rounds


def _fit_mlp(rounds: Sequence[_EdgeExamples], steps: int) -> MergeClassifier:
    settings = MERGE_TRAINING
    edges = _EdgeExamples(*map(torch.cat, zip(*rounds, strict=True)))
    features = edges.features
    if len(features) == 0:
        raise InputError("the reference domains give no example of a cut; list more proteins")
    mlp = MLP.from_widths(features.shape[1], settings.hidden_width, 1)
    classifier = MergeClassifier(
        features.mean(0), features.std(0, correction=0).clamp(min=1e-3), mlp
    )
    inputs = classifier.standardize(features)
    cumulative_weight = edges.weight.double().cumsum(0)

    def compute_loss() -> Tensor:
        draws = torch.rand(settings.batch_size, dtype=torch.float64) * cumulative_weight[-1]
        rows = torch.searchsorted(cumulative_weight, draws)
        batch = inputs[rows]
        logits = mlp(batch + settings.input_noise * torch.randn_like(batch))[:, 0]
        return binary_cross_entropy_with_logits(logits, edges.target[rows])

    optimize(
        compute_loss,
        steps,
        {
            "params": mlp.parameters(),
            "lr": settings.learning_rate,
            "weight_decay": settings.weight_decay,
        },
    )
    return classifier
