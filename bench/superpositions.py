"""Harder training alignments for the aligner, made by TM-align from training structures.

Foldseek's table has only whole domains with TM-scores from 0.6, most of which ESM-2 recognizes as
related. An aligner that is trained on those alone fails on the pairs that ESM-2 does not recognize.
"""

import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from tmtools import tm_align
from torch.nn.functional import adaptive_avg_pool1d

from bench.datasets import SAMPLED_TM_PAIRS, SCOPE40_TRACES, compute_mean_tm_score, read_tsv
from bench.metrics import truncate_label

MIN_MOTIF_TM_SCORE = 0.47
MIN_REPEAT_TM_SCORE = MIN_MOTIF_TM_SCORE - 0.03
REPEAT_CUT_FRACTIONS = (0.43, 0.5, 0.57)
MOTIF_LENGTHS = range(44, 95, 10)
MOTIF_STRIDE = 4
MAX_MOTIFS_PER_LENGTH = 250
MAX_MOTIF_CANDIDATES = 12 * MAX_MOTIFS_PER_LENGTH
MAX_MOTIFS_PER_DOMAIN = 8
MAX_END_JITTER = 4  # residues
# A region's shape descriptor is the capped distances between this many points along it.
DESCRIPTOR_POINT_COUNT = 14
MAX_DESCRIPTOR_DISTANCE = 22  # angstroms
DESCRIPTOR_BATCH_SIZE = 1000


class Region(NamedTuple):
    domain: str
    start: int
    stop: int


class Superposition(NamedTuple):
    query: Region
    target: Region
    tm_score: float  # the lower of TM-align's two
    cigar: str


class TrainingStructures:
    """The C-alpha traces of the domains in `sequences`; `labels` has their SCOPe classes."""

    def __init__(self, sequences: dict[str, str], labels: dict[str, str]) -> None:
        traces = np.load(SCOPE40_TRACES)
        self.traces = {name: traces[name].astype(float) for name in traces if name in sequences}
        self.sequences = sequences
        self.labels = labels

    def get_sequence(self, region: Region) -> str:
        return self.sequences[region.domain][region.start : region.stop]

    def get_points(self, region: Region) -> np.ndarray:
        return self.traces[region.domain][region.start : region.stop]

    def superpose_regions(self, query: Region, target: Region) -> Superposition:
        result = tm_align(
            self.get_points(query),
            self.get_points(target),
            self.get_sequence(query),
            self.get_sequence(target),
        )
        cigar = "".join(map(_encode_column, result.seqxA, result.seqM, result.seqyA))
        tm_score = min(result.tm_norm_chain1, result.tm_norm_chain2)
        return Superposition(query, target, tm_score, cigar)

    def find_remote_domains(self) -> Iterator[Superposition]:
        """Yield pairs of small domains with a low TM-score."""
        for row in read_tsv(SAMPLED_TM_PAIRS):
            query = Region(row["id1"], 0, len(self.traces.get(row["id1"], ())))
            target = Region(row["id2"], 0, len(self.traces.get(row["id2"], ())))
            is_small = 0 < query.stop <= 200 and 0 < target.stop <= 200
            if is_small and 0.45 <= compute_mean_tm_score(row) < 0.62:
                yield self.superpose_regions(query, target)

    def find_repeats(self) -> Iterator[Superposition]:
        """Yield the two halves of a domain, where they are similar."""
        for name, trace in self.traces.items():
            length = len(trace)
            if not 70 <= length <= 400:
                continue
            cuts = [int(length * fraction) for fraction in REPEAT_CUT_FRACTIONS]
            candidates = [
                self.superpose_regions(Region(name, 0, cut), Region(name, cut, length))
                for cut in cuts
            ]
            best = max(candidates, key=lambda candidate: candidate.tm_score)
            if best.tm_score > MIN_REPEAT_TM_SCORE:
                yield best

    def find_motifs(self) -> Iterator[Superposition]:
        """Yield compact regions of one shape in different superfamilies."""
        rng = random.Random(0)
        seen_pairs = set()
        domain_use_counts: Counter[str] = Counter()
        for length in MOTIF_LENGTHS:
            motif_count = 0
            for query, target in self._find_nearest_regions(length)[:MAX_MOTIF_CANDIDATES]:
                pair = frozenset((query.domain, target.domain))
                use_count = max(domain_use_counts[name] for name in pair)
                if pair in seen_pairs or use_count >= MAX_MOTIFS_PER_DOMAIN:
                    continue
                seen_pairs.add(pair)
                result = self.superpose_regions(
                    self._jitter_ends(query, rng), self._jitter_ends(target, rng)
                )
                if result.tm_score > MIN_MOTIF_TM_SCORE:
                    domain_use_counts.update(pair)
                    yield result
                    motif_count += 1
                    if motif_count == MAX_MOTIFS_PER_LENGTH:
                        break

    def _jitter_ends(self, region: Region, rng: random.Random) -> Region:
        start = region.start + rng.randint(-MAX_END_JITTER, MAX_END_JITTER)
        stop = region.stop + rng.randint(-MAX_END_JITTER, MAX_END_JITTER)
        return Region(region.domain, max(start, 0), min(stop, len(self.traces[region.domain])))

    def _find_nearest_regions(self, length: int) -> list[tuple[Region, Region]]:
        """Pair each compact region with its nearest in another superfamily, closest pair first."""
        regions = [
            Region(name, start, start + length)
            for name, trace in self.traces.items()
            for start in range(0, len(trace) - length + 1, MOTIF_STRIDE)
        ]
        points = torch.from_numpy(np.stack([self.get_points(region) for region in regions]))
        pooled = adaptive_avg_pool1d(points.float().mT, DESCRIPTOR_POINT_COUNT).mT
        rows, columns = torch.triu_indices(DESCRIPTOR_POINT_COUNT, DESCRIPTOR_POINT_COUNT, 1)
        distances = torch.cdist(pooled, pooled)[:, rows, columns]
        compact_indices = distances.mean(1).argsort()[: len(regions) // 2]
        regions = [regions[index] for index in compact_indices]
        descriptors = distances[compact_indices].clamp(max=MAX_DESCRIPTOR_DISTANCE)
        superfamilies = [truncate_label(self.labels[region.domain], 3) for region in regions]
        group_index = torch.from_numpy(np.unique(superfamilies, return_inverse=True)[1])
        minima = []
        for batch in torch.arange(len(regions)).split(DESCRIPTOR_BATCH_SIZE):
            is_same_group = group_index[batch, None] == group_index
            batch_distances = torch.cdist(descriptors[batch], descriptors)
            minima.append(batch_distances.masked_fill_(is_same_group, torch.inf).min(1))
        nearest_distances = torch.cat([minimum.values for minimum in minima])
        nearest_indices = torch.cat([minimum.indices for minimum in minima])
        return [
            (regions[index], regions[nearest_indices[index]])
            for index in nearest_distances.argsort()
        ]


def _encode_column(query_residue: str, mark: str, target_residue: str) -> str:
    """Return the CIGAR operation in Foldseek's convention, where P is a pair within 5 angstroms."""
    if query_residue == "-":
        return "I"
    if target_residue == "-":
        return "D"
    return "P" if mark == ":" else "M"
