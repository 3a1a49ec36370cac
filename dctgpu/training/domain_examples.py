"""Proteins with reference domains, and the targets that the domain model learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.segmentation.contact_batch import (
    ContactBatch,
    compute_run_lengths,
    compute_window_means,
    gather_windows,
)
from dctgpu.segmentation.contacts import CONTACT_WEIGHT_SCALE, Graph
from dctgpu.segmentation.residue_network import Signal

UNLISTED_LABEL = -1  # in a domain that the reference lacks, or in none
DISORDERED_LABEL = -2

# An unlisted residue is labeled by the contacts per residue in windows around it. Only distant
# contacts count, because the model predicts close ones in disordered regions too.
DENSITY_RADIUS = 15
MIN_DENSITY_SEPARATION = 12
MAX_DISORDERED_DENSITY = 0.04  # of any window that holds the residue
MIN_ORDERED_DENSITY = 0.4  # of the window that is centered on it

MIN_UNLISTED_LENGTH = 30  # a shorter run is a linker or a tail, and joins the nearest domain
BOUNDARY_WIDTH = 4  # the boundary target is exp(-(distance / BOUNDARY_WIDTH)^2)
BOUNDARY_RADIUS = 3 * BOUNDARY_WIDTH
TYPICAL_DOMAIN_SIZE = 150


@dataclass(frozen=True)
class DomainExamples:
    """One protein, or several end to end."""

    batch: ContactBatch
    labels: Tensor  # (residues,) the index of its domain in its protein, or a negative label
    targets: Tensor  # (residues, Signal); NaN where unknown

    @staticmethod
    def from_reference(protein: ContactBatch, reference: Tensor) -> "DomainExamples":
        """`reference` has each residue's domain index, UNLISTED_LABEL or DISORDERED_LABEL."""
        contacts = protein.contacts
        density = _compute_contact_density(protein)
        windows = gather_windows(density, protein.protein_index, DENSITY_RADIUS, torch.inf)
        is_unlisted = reference == UNLISTED_LABEL
        is_sparse = windows.amin(1) < MAX_DISORDERED_DENSITY
        labels = reference.masked_fill(is_unlisted & is_sparse, DISORDERED_LABEL)
        is_disordered = labels == DISORDERED_LABEL
        is_order_known = (labels != UNLISTED_LABEL) | (density > MIN_ORDERED_DENSITY)
        labels = _attach_short_runs(labels, protein.protein_index)

        domain_index = labels.clamp(min=0)
        sizes = domain_index.bincount(weights=(labels >= 0).float())[domain_index]
        is_crossing = labels[contacts.low] != labels[contacts.high]
        degrees = _sum_contacts(contacts, contacts.weight, len(reference))
        crossing_degrees = _sum_contacts(contacts, contacts.weight * is_crossing, len(reference))
        targets = torch.empty(len(labels), len(Signal))
        targets[:, Signal.BOUNDARY] = _compute_boundary_target(labels, protein.protein_index)
        targets[:, Signal.DISORDER] = is_disordered.float().where(is_order_known, torch.nan)
        log_sizes = (sizes / TYPICAL_DOMAIN_SIZE).log()
        targets[:, Signal.DOMAIN_SIZE] = log_sizes.where(labels >= 0, torch.nan)
        targets[:, Signal.INTERFACE] = (crossing_degrees / degrees).where(labels >= 0, torch.nan)
        # Half precision halves the memory of a training set.
        return DomainExamples(replace(protein, features=protein.features.half()), labels, targets)


def concatenate_examples(proteins: Sequence[DomainExamples]) -> DomainExamples:
    """Join examples of one protein each. The features become float32."""
    lengths = torch.tensor([len(protein.labels) for protein in proteins])
    offsets = pad(lengths.cumsum(0), (1, 0))
    graphs = [protein.batch.contacts for protein in proteins]
    shifts = offsets[:-1].repeat_interleave(torch.tensor([len(graph.low) for graph in graphs]))
    contacts = Graph(
        torch.cat([graph.low for graph in graphs]) + shifts,
        torch.cat([graph.high for graph in graphs]) + shifts,
        torch.cat([graph.weight for graph in graphs]),
    )
    features = torch.cat([protein.batch.features for protein in proteins]).float()
    return DomainExamples(
        ContactBatch(offsets, torch.repeat_interleave(lengths), contacts, features),
        torch.cat([protein.labels for protein in proteins]),
        torch.cat([protein.targets for protein in proteins]),
    )


def _compute_contact_density(protein: ContactBatch) -> Tensor:
    contacts = protein.contacts
    is_distant = contacts.high - contacts.low >= MIN_DENSITY_SEPARATION
    degrees = _sum_contacts(contacts, contacts.weight * is_distant, len(protein.protein_index))
    return compute_window_means(degrees, protein.protein_index, DENSITY_RADIUS)


def _sum_contacts(contacts: Graph, weight: Tensor, residue_count: int) -> Tensor:
    """Return the sum of `weight` over each residue's contacts, as a soft count."""
    residues = torch.cat([contacts.low, contacts.high])
    sums = weight.new_zeros(residue_count).index_add_(0, residues, weight.repeat(2))
    return sums / CONTACT_WEIGHT_SCALE


def _attach_short_runs(labels: Tensor, protein_index: Tensor) -> Tensor:
    """Give each residue of a short unlisted run the nearest other label of its protein."""
    is_unlisted = labels == UNLISTED_LABEL
    (labeled,) = (~is_unlisted).nonzero(as_tuple=True)
    if len(labeled) == 0:
        return labels
    is_short = is_unlisted & (compute_run_lengths(labels, protein_index) < MIN_UNLISTED_LENGTH)
    midpoints = (labeled[1:] + labeled[:-1]) // 2
    nearest = labeled[torch.searchsorted(midpoints, torch.arange(len(labels)))]
    return labels[nearest].where(is_short, labels)


def _compute_boundary_target(labels: Tensor, protein_index: Tensor) -> Tensor:
    """The end of a listed domain is a boundary unless a disordered region follows."""
    is_between_domains = labels[1:].minimum(labels[:-1]) != DISORDERED_LABEL
    is_boundary = pad((labels.diff() != 0) & is_between_domains, (0, 1))
    distances = torch.arange(-BOUNDARY_RADIUS, BOUNDARY_RADIUS + 1)
    kernel = (-((distances / BOUNDARY_WIDTH) ** 2)).exp()
    target = (gather_windows(is_boundary.float(), protein_index, BOUNDARY_RADIUS, 0) * kernel).amax(
        1
    )
    return target.where((labels >= 0) | (target > 0), torch.nan)
