"""The input of the domain model, from sequences or from structures: contacts and residue features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.segmentation.contacts import CONTACT_WEIGHT_SCALE, Graph

# Bin k of the contact profile has the sequence separations from 6 * 2^k up to twice that.
FIRST_BIN_SEPARATION = 6
SEPARATION_BIN_COUNT = 6  # the first and the last are open-ended
MAX_TERMINUS_DISTANCE = 300  # so that the interior of a long protein looks the same everywhere
CONTACT_FEATURE_COUNT = 3 * SEPARATION_BIN_COUNT + 2  # those that follow the source features


@dataclass(frozen=True)
class ContactBatch:
    """Proteins end to end. A residue's index counts through all of them."""

    offsets: Tensor  # (proteins + 1,) each protein's first residue
    protein_index: Tensor  # (residues,)
    contacts: Graph  # without the backbone
    features: Tensor  # (residues, features)

    @staticmethod
    def from_contacts(
        offsets: Tensor, protein_index: Tensor, contacts: Graph, source_features: Tensor
    ) -> "ContactBatch":
        """The features are `source_features`, the contact profile and the distances to the termini."""
        residue = torch.arange(len(protein_index), device=protein_index.device)
        distances = [residue - offsets[protein_index], offsets[protein_index + 1] - 1 - residue]
        columns = [
            source_features,
            compute_contact_profile(contacts, len(residue)).log1p(),
            torch.stack(distances, 1).clamp(max=MAX_TERMINUS_DISTANCE).float().sqrt(),
        ]
        return ContactBatch(offsets, protein_index, contacts, torch.cat(columns, 1))

    @staticmethod
    def from_protein(contacts: Graph, source_features: Tensor) -> "ContactBatch":
        """Return `from_contacts` for one protein on the host."""
        return ContactBatch.from_contacts(
            *index_protein(len(source_features)), contacts, source_features
        )

    @staticmethod
    def concatenate(batches: Sequence["ContactBatch"]) -> "ContactBatch":
        """Join one or more batches on the host."""
        lengths = torch.cat([batch.offsets.diff() for batch in batches])
        starts = accumulate((len(batch.features) for batch in batches[:-1]), initial=0)
        shifted = list(zip((batch.contacts for batch in batches), starts, strict=True))
        contacts = Graph(
            torch.cat([graph.low + start for graph, start in shifted]),
            torch.cat([graph.high + start for graph, start in shifted]),
            torch.cat([graph.weight for graph, _ in shifted]),
        )
        features = torch.cat([batch.features for batch in batches])
        offsets = pad(lengths.cumsum(0), (1, 0))
        return ContactBatch(offsets, torch.repeat_interleave(lengths), contacts, features)


def index_protein(length: int) -> tuple[Tensor, Tensor]:
    """Return the `offsets` and the `protein_index` of a batch of one protein, on the host."""
    return torch.tensor([0, length]), torch.zeros(length, dtype=torch.int64)


def compute_contact_profile(contacts: Graph, residue_count: int) -> Tensor:
    """Return (residues, 3 x SEPARATION_BIN_COUNT) soft counts of contacts, by sequence separation.

    They are each residue's contacts with later residues, those with earlier ones, and the contacts
    that a cut after the residue would sever. Integer sums are the same on every device.
    """
    device = contacts.weight.device
    bin_edges = FIRST_BIN_SEPARATION << torch.arange(1, SEPARATION_BIN_COUNT, device=device)
    bin_index = torch.bucketize(contacts.high - contacts.low, bin_edges, right=True)
    zeros = contacts.weight.new_zeros(SEPARATION_BIN_COUNT * residue_count)
    forward = zeros.index_add(0, bin_index * residue_count + contacts.low, contacts.weight)
    backward = zeros.index_add(0, bin_index * residue_count + contacts.high, contacts.weight)
    severed = (forward - backward).cumsum(0)
    return torch.cat([forward, backward, severed]).view(-1, residue_count).T / CONTACT_WEIGHT_SCALE


def gather_windows(values: Tensor, protein_index: Tensor, radius: int, fill: float) -> Tensor:
    """Return (residues, 2 x `radius` + 1): the `values` around each, and `fill` outside its protein."""
    width = 2 * radius + 1
    proteins = pad(protein_index, (radius, radius), value=-1).unfold(0, width, 1)
    windows = pad(values, (radius, radius)).unfold(0, width, 1)
    return windows.where(proteins == protein_index[:, None], fill)


def compute_window_means(values: Tensor, protein_index: Tensor, radius: int) -> Tensor:
    """Return the mean of `values` within `radius` of each residue, in its protein."""
    return gather_windows(values, protein_index, radius, torch.nan).nanmean(1)


def mark_run_starts(labels: Tensor, protein_index: Tensor) -> Tensor:
    """Return whether each residue starts a run of equal `labels` within its protein."""
    is_change = (labels[1:] != labels[:-1]) | (protein_index[1:] != protein_index[:-1])
    return pad(is_change, (1, 0), value=True)


def count_group_sizes(group_index: Tensor) -> Tensor:
    """Return the size of each element's group. The indices are from 0 to `len(group_index)` - 1."""
    sizes = torch.zeros_like(group_index).index_add_(0, group_index, torch.ones_like(group_index))
    return sizes[group_index]


def compute_run_lengths(labels: Tensor, protein_index: Tensor) -> Tensor:
    """Return the length of the run of equal `labels` that each residue is in."""
    return count_group_sizes(mark_run_starts(labels, protein_index).cumsum(0) - 1)
