"""Finds ungapped matches between queries and targets, from seeds of similar spaced k-mers."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.kernels.dispatch import kernel
from dctgpu.kernels.seed_table import (
    CONTEXT_LENGTH,
    CONTEXT_START,
    GROUP_CAPACITY,
    LETTER_COUNT,
    PADDING_LENGTH,
    PADDING_LETTER,
    UNKNOWN_LETTER,
    SeedTable,
)

# The columns of `out`.
REGION_COLUMN = 0
TARGET_COLUMN = 1
SCORE_COLUMN = 2
MATCH_COLUMN_COUNT = 3


class Match(NamedTuple):
    """The result of extending one seed."""

    score: int
    region: int
    diagonal: int  # query position - target position, plus any constant
    target_midpoint: int
    target_stop: int


@kernel
def match_seeds(
    table: SeedTable, residues: Tensor, offsets: Tensor, min_scores: Tensor, out: Tensor
) -> int:
    """List the best ungapped match of each query region and target, if it reaches `min_scores`.

    Seed and extend, as in BLAST (Altschul et al., 1990), by ascending target position:

    1. A seed is a query position that `table` lists for the key of the target's k-mer.
    2. Its context scores 2 for each identical pair and 1 for each other pair from one group, over
       CONTEXT_LENGTH residues of the diagonal. It must reach `min_context_score`.
    3. Unless the last match on its diagonal covers it, it is extended both ways with an X-drop.
       The match belongs to the region that holds its midpoint.
    4. The anchor is the best earlier match of the same query and target. If the midpoint follows
       the anchor's end in both sequences, at most `max_link_shift` diagonals away, then the better
       of the two matches also gets the sum of their scores minus `link_penalty`.

    residues: uint8. Target i is `residues[offsets[i]:offsets[i + 1]]`; `offsets` is int64.
    min_scores: (regions,) int32, positive.
    out: (capacity, MATCH_COLUMN_COUNT) int32. Receives the matches, in any order.
    Returns the number of matches. If that exceeds the capacity, the contents of `out` are undefined.
    """
    matches = [
        (region, target, score)
        for target, (start, stop) in enumerate(pairwise(offsets.tolist()))
        for region, score in _score_regions(table, residues[start:stop].numpy()).items()
        if score >= min_scores[region]
    ]
    if 0 < len(matches) <= len(out):
        out[: len(matches)] = out.new_tensor(matches)
    return len(matches)


def _score_regions(table: SeedTable, residues: NDArray[np.uint8]) -> dict[int, int]:
    """Return the best score of each region that has a match with one target."""
    anchors: dict[int, Match] = {}  # by query
    best_scores: dict[int, int] = {}
    for match in _find_matches(table, residues):
        best_scores[match.region] = max(best_scores.get(match.region, 0), match.score)
        query_index = int(table.region_queries[match.region])
        anchor = anchors.setdefault(query_index, match)
        if anchor is match:
            continue
        better_match = match if match.score > anchor.score else anchor
        shift = match.diagonal - anchor.diagonal
        follows_anchor = match.target_midpoint + min(shift, 0) >= anchor.target_stop
        if follows_anchor and abs(shift) <= table.parameters.max_link_shift:
            score = match.score + anchor.score - table.parameters.link_penalty
            best_scores[better_match.region] = max(best_scores[better_match.region], score)
        anchors[query_index] = better_match
    return best_scores


def _find_matches(table: SeedTable, residues: NDArray[np.uint8]) -> Iterator[Match]:
    """Yield the matches with one target, in the order of their seeds."""
    parameters = table.parameters
    letters = np.pad(
        residues.clip(max=UNKNOWN_LETTER), PADDING_LENGTH, constant_values=PADDING_LETTER
    )
    target_codes = table.target_codes.numpy()[letters]
    query_codes = table.context_codes.numpy()
    key_offsets = table.key_offsets.numpy()
    key_shape = (LETTER_COUNT,) * len(parameters.pattern)
    context = np.arange(CONTEXT_LENGTH) + CONTEXT_START
    match_stops: dict[int, int] = {}  # by diagonal
    for target_position in range(PADDING_LENGTH, PADDING_LENGTH + len(residues)):
        kmer = letters[np.add(parameters.pattern, target_position)]
        key = np.ravel_multi_index(tuple(kmer), key_shape)
        for query_position in table.positions[key_offsets[key] : key_offsets[key + 1]].tolist():
            query_context = query_codes[query_position + context]
            target_context = target_codes[target_position + context]
            is_similar = query_context // GROUP_CAPACITY == target_context // GROUP_CAPACITY
            context_score = np.sum(query_context == target_context) + np.sum(is_similar)
            diagonal = query_position - target_position
            is_covered = target_position < match_stops.get(diagonal, 0)
            if context_score < parameters.min_context_score or is_covered:
                continue
            query = table.letters.numpy()
            right_score, right_length = _extend(
                table, query[query_position:], letters[target_position:]
            )
            left_score, left_length = _extend(
                table, query[:query_position][::-1], letters[:target_position][::-1]
            )
            match_stops[diagonal] = target_position + right_length
            midpoint_offset = (right_length - left_length) // 2
            yield Match(
                score=left_score + right_score,
                region=int(table.region_indices[query_position + midpoint_offset]),
                diagonal=diagonal,
                target_midpoint=target_position + midpoint_offset,
                target_stop=target_position + right_length,
            )


def _extend(
    table: SeedTable, query: NDArray[np.uint8], target: NDArray[np.uint8]
) -> tuple[int, int]:
    """Return the score and the length of the best pair of prefixes before the X-drop."""
    length = min(len(query), len(target), table.parameters.max_extension)
    scores = np.append(0, table.matrix.numpy()[query[:length], target[:length]].cumsum())
    has_dropped = np.maximum.accumulate(scores) - scores >= table.parameters.x_drop
    scores = scores[~np.logical_or.accumulate(has_dropped)]
    return int(scores.max()), int(scores.argmax())
