"""Cuts aligned pairs down to fragments, which are then embedded without their context.

Fragments, repeat units and motifs get poorer embeddings than whole domains, and an aligner that was
trained only on whole domains fails on them.
"""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor

from dctgpu.training.alignments import AlignedPair

# The number of match columns in a fragment, and their largest fraction of the source alignment.
MIN_FRAGMENT_COLUMNS = 35
MAX_FRAGMENT_COLUMNS = 95
MAX_FRAGMENT_FRACTION = 0.8
MAX_FRAGMENT_OVERHANG = 8  # unaligned residues at each end


@dataclass(frozen=True)
class Fragments:
    """New training sequences, whose indices follow those of the whole sequences."""

    pairs: list[AlignedPair]
    sequences: list[str]  # two for each pair
    source_indices: list[int]  # the whole sequence that each was cut from


def sample_fragments(
    pairs: list[AlignedPair], sampling_weights: Tensor, sequences: list[str], count: int, seed: int
) -> Fragments:
    """Draw `count` of `pairs` by their `sampling_weights`, and cut a fragment pair from each."""
    rng = random.Random(seed)
    fragments = Fragments(pairs=[], sequences=[], source_indices=[])
    for pair in rng.choices(pairs, sampling_weights.tolist(), k=count):
        column_count = min(
            rng.randint(MIN_FRAGMENT_COLUMNS, MAX_FRAGMENT_COLUMNS),
            math.ceil(MAX_FRAGMENT_FRACTION * pair.column_count),
        )
        first_column = rng.randint(0, pair.column_count - column_count)
        positions = pair.positions[:, first_column : first_column + column_count]
        query_index = len(sequences) + len(fragments.sequences)
        starts = []
        for source_index, aligned in zip(pair.sequence_indices, positions.tolist(), strict=True):
            start = max(aligned[0] - rng.randint(0, MAX_FRAGMENT_OVERHANG), 0)
            stop = aligned[-1] + 1 + rng.randint(0, MAX_FRAGMENT_OVERHANG)
            starts.append(start)
            fragments.sequences.append(sequences[source_index][start:stop])
            fragments.source_indices.append(source_index)
        fragment_positions = positions - torch.tensor(starts)[:, None]
        fragments.pairs.append(AlignedPair(query_index, query_index + 1, fragment_positions))
    return fragments
