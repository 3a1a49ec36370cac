"""The learned step that finds domains, from predicted contacts or from those of a structure.

residue signals -> drop disordered regions -> cut at each boundary peak -> merge the fragments
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dctgpu.core.intervals import UNASSIGNED_LABEL
from dctgpu.core.weights import Tensors, add_prefix, select_by_prefix
from dctgpu.segmentation.contact_batch import (
    ContactBatch,
    compute_run_lengths,
    compute_window_means,
    gather_windows,
    mark_run_starts,
)
from dctgpu.segmentation.domain_graph import (
    Agglomeration,
    DomainGraph,
    GraphSignals,
    agglomerate,
)
from dctgpu.segmentation.merge_classifier import MergeClassifier
from dctgpu.segmentation.residue_network import PatchGraph, ResidueNetwork, Signal

# In residues.
PEAK_RADIUS = 8  # a cut has the highest boundary signal within this distance
DISORDER_RADIUS = 5  # of the mean of the disorder signal
MIN_DISORDERED_LENGTH = 15
MIN_DOMAIN_SIZE = 20
MAX_CONTEXT_LENGTH = 800  # few training proteins are longer, so a longer one counts as this long

MIN_PEAK_LOGIT = -5.0


@dataclass(frozen=True)
class DomainAssignment:
    """The domains of a batch. Both shapes are (residues,)."""

    labels: Tensor  # equal within a domain, and distinct between domains; or UNASSIGNED_LABEL
    # That the residue's domain and that of the next assigned residue are separate ones. It is
    # defined where they differ, within a protein.
    confidence: Tensor

    @staticmethod
    def from_agglomeration(labels: Tensor, merged: Agglomeration) -> "DomainAssignment":
        """`labels` are nodes of `merged.graph`. Two domains without an edge are separate for sure."""
        is_assigned = labels != UNASSIGNED_LABEL
        (assigned,) = is_assigned.nonzero(as_tuple=True)
        next_labels = pad(labels[assigned], (0, 1))[is_assigned.cumsum(0)]
        logits = merged.graph.look_up_edges(merged.edge_scores, labels, next_labels, -torch.inf)
        return DomainAssignment(labels, (-logits).sigmoid())


class DomainModel(nn.Module):
    def __init__(
        self,
        feature_mean: Tensor,
        feature_std: Tensor,
        networks: Sequence[ResidueNetwork],
        classifier: MergeClassifier,
    ) -> None:
        """`networks` are an ensemble. The mean and the deviation standardize their input."""
        super().__init__()
        self.feature_mean = nn.Buffer(feature_mean)
        self.feature_std = nn.Buffer(feature_std)
        self.networks = nn.ModuleList(networks)
        self.classifier = classifier

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "DomainModel":
        feature_mean = tensors["feature_mean"]
        sections = (select_by_prefix(tensors, f"networks.{index}") for index in count())
        networks = [ResidueNetwork.from_tensors(section) for section in takewhile(bool, sections)]
        classifier = MergeClassifier.from_tensors(select_by_prefix(tensors, "classifier"))
        return cls(feature_mean, tensors["feature_std"], networks, classifier)

    def to_tensors(self) -> Tensors:
        return {
            "feature_mean": self.feature_mean,
            "feature_std": self.feature_std,
            **add_prefix(self.networks.state_dict(), "networks"),
            **add_prefix(self.classifier.to_tensors(), "classifier"),
        }

    def compute_signals(self, batch: ContactBatch) -> Tensor:
        """Return the ensemble's mean, (residues, Signal)."""
        features = (batch.features - self.feature_mean) / self.feature_std
        patches = PatchGraph.from_batch(batch)
        return torch.stack([network(features, patches) for network in self.networks]).mean(0)

    def forward(self, batch: ContactBatch) -> DomainAssignment:
        return assign_domains(batch, self.compute_signals(batch), self.classifier)


def cut_fragments(batch: ContactBatch, signals: Tensor) -> tuple[Tensor, DomainGraph]:
    """Return each residue's fragment, or UNASSIGNED_LABEL if it is disordered, and their graph."""
    protein_index = batch.protein_index
    disorder = compute_window_means(signals[:, Signal.DISORDER], protein_index, DISORDER_RADIUS)
    is_disordered = disorder > 0
    is_disordered &= compute_run_lengths(is_disordered, protein_index) >= MIN_DISORDERED_LENGTH
    boundary = signals[:, Signal.BOUNDARY]
    window_maxima = gather_windows(boundary, protein_index, PEAK_RADIUS, -torch.inf).amax(1)
    is_peak = (boundary == window_maxima) & (boundary > MIN_PEAK_LOGIT)
    is_start = mark_run_starts(is_disordered, protein_index) | is_peak.roll(1)
    fragment = (is_start.cumsum(0) - 1).masked_fill(is_disordered, UNASSIGNED_LABEL)
    graph_signals = _collect_graph_signals(batch, signals)
    return fragment, DomainGraph.from_residues(
        fragment, protein_index, batch.contacts, graph_signals
    )


def _collect_graph_signals(batch: ContactBatch, signals: Tensor) -> GraphSignals:
    low = batch.contacts.low
    high = batch.contacts.high
    boundary = signals[:, Signal.BOUNDARY, None]
    interface = signals[:, Signal.INTERFACE, None]
    lengths = batch.offsets.diff().clamp(max=MAX_CONTEXT_LENGTH)[batch.protein_index, None]
    return GraphSignals(
        node=torch.cat([signals, boundary.sigmoid(), lengths.log()], 1),
        junction=boundary,
        contact=interface[low] + interface[high],
    )


def assign_domains(
    batch: ContactBatch, signals: Tensor, classifier: MergeClassifier
) -> DomainAssignment:
    """Cut `batch` by its `signals`, and merge the fragments while the `classifier` is positive."""
    fragment, initial = cut_fragments(batch, signals)
    merged = agglomerate(initial, lambda graph: classifier(graph.compute_edge_features()))
    # UNASSIGNED_LABEL indexes the padding.
    labels = pad(merged.root, (0, 1), value=UNASSIGNED_LABEL)[fragment]
    sizes = pad(merged.graph.sizes, (0, 1))[labels]
    labels = labels.masked_fill(sizes < MIN_DOMAIN_SIZE, UNASSIGNED_LABEL)
    return DomainAssignment.from_agglomeration(labels, merged)
