"""Other views of the training domains: inside their whole chains, and truncated.

ESM-2 embeds a domain differently in each. The segments that RecCut finds in them are further
examples of the domain's fold.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dctgpu.core.config import MIN_LENGTH
from dctgpu.training.examples import SegmentExamples

MIN_VIEW_OVERLAP = 0.5  # the intersection over union of a segment and the domain that it stands for


@dataclass(frozen=True)
class Truncation:
    max_count: int = 900
    source_lengths: tuple[int, int] = (60, 250)  # in residues, inclusive
    retained_fractions: tuple[float, float] = (0.5, 0.85)


TRUNCATION = Truncation()


class Occurrence(NamedTuple):
    """The residues `start:stop` of the sequence `sequence_index` are a view of a domain."""

    sequence_index: int
    start: int
    stop: int
    domain_index: int


@dataclass(frozen=True)
class Views:
    sequences: list[str]
    occurrences: list[Occurrence]


def find_domains_in_chains(domains: Sequence[str], chains: Sequence[str]) -> Views:
    """Return the `chains` that hold one of `domains` as an exact, proper substring."""
    domains_by_prefix = defaultdict(list)
    for index, domain in enumerate(domains):
        domains_by_prefix[domain[:MIN_LENGTH]].append(index)
    views = Views([], [])
    for chain in chains:
        occurrences = [
            Occurrence(len(views.sequences), start, start + len(domains[index]), index)
            for start in range(len(chain))
            for index in domains_by_prefix.get(chain[start : start + MIN_LENGTH], ())
            if len(domains[index]) < len(chain) and chain.startswith(domains[index], start)
        ]
        if occurrences:
            views.sequences.append(chain)
            views.occurrences.extend(occurrences)
    return views


def sample_truncations(domains: Sequence[str], seed: int) -> Views:
    """Return a random region of each of some `domains`."""
    rng = random.Random(seed)
    min_length, max_length = TRUNCATION.source_lengths
    indices = [
        index for index, domain in enumerate(domains) if min_length <= len(domain) <= max_length
    ]
    views = Views([], [])
    for index in rng.sample(indices, min(len(indices), TRUNCATION.max_count)):
        length = round(len(domains[index]) * rng.uniform(*TRUNCATION.retained_fractions))
        start = rng.randint(0, len(domains[index]) - length)
        views.occurrences.append(Occurrence(len(views.sequences), 0, length, index))
        views.sequences.append(domains[index][start : start + length])
    return views


class ViewExamples(NamedTuple):
    """A row for each segment that stands for a training domain."""

    features: Tensor
    domain_index: Tensor


def select_view_examples(views: Views, examples: SegmentExamples) -> ViewExamples:
    """`examples` has the segments of `views.sequences`."""
    interval_segment = torch.repeat_interleave(examples.interval_count)
    sequence_starts = torch.searchsorted(
        examples.sequence[interval_segment], torch.arange(len(views.sequences) + 1)
    ).tolist()
    rows = []
    domain_indices = []
    for sequence_index, start, stop, domain_index in views.occurrences:
        span = slice(*sequence_starts[sequence_index : sequence_index + 2])
        segments, segment_index = interval_segment[span].unique(return_inverse=True)
        overlaps = examples.intervals[span].clamp(start, stop).diff()[:, 0]
        intersection = torch.zeros_like(segments).index_add_(0, segment_index, overlaps)
        union = examples.size[segments] + stop - start - intersection
        selected = segments[intersection >= MIN_VIEW_OVERLAP * union].tolist()
        rows += selected
        domain_indices += [domain_index] * len(selected)
    return ViewExamples(examples.features[rows], torch.tensor(domain_indices, dtype=torch.int64))
