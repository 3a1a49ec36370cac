"""The lookup table of `match_seeds`: for each k-mer, the query positions with a similar one."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

AMINO_ACID_COUNT = 20
UNKNOWN_LETTER = AMINO_ACID_COUNT  # stands for every higher residue code too
PADDING_LETTER = UNKNOWN_LETTER + 1
LETTER_COUNT = PADDING_LETTER + 1  # a k-mer's key has its letters as digits in this base

CONTEXT_LENGTH = 64  # the residues around a seed that the context filter compares
CONTEXT_START = -28  # relative to the seed's first residue
PADDING_LENGTH = CONTEXT_LENGTH + CONTEXT_START  # so that no context reaches another sequence
POSITIONS_PADDING = 32  # zeros after the last entry, so that a backend can load whole registers

# A context code is GROUP_CAPACITY * the index of a letter's group + its index within that group.
GROUP_CAPACITY = 4
UNMATCHED_QUERY_CODE = 128  # of unknown letters and padding; no target code is in its group
UNMATCHED_TARGET_CODE = 192

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class SeedParameters:
    """The parameters of seeding and ungapped extension. Scores are in the matrix's units."""

    pattern: tuple[int, ...]  # the spaced k-mer's ascending offsets, from 0; at most 5 of them
    min_kmer_score: int  # of a neighbor; a k-mer is always its own neighbor
    max_neighbors: int  # per query position; the highest-scoring ones are kept
    max_repeats: int  # positions of one query per key; the first ones are kept
    min_context_score: int
    x_drop: int  # an extension stops when its score is this far below its maximum
    max_extension: int  # residues in each direction
    max_link_shift: int  # between the diagonals of two matches whose scores are summed
    link_penalty: int  # subtracted from that sum
    region_length: int  # each query is divided evenly into regions of about this many residues


@dataclass(frozen=True)
class SeedScoring:
    """How amino acids compare."""

    matrix: Tensor  # (20, 20) int64 substitution scores; the diagonal has each row's maximum
    context_codes: Tensor  # (20,) uint8, below UNMATCHED_QUERY_CODE


@dataclass(frozen=True)
class SeedTable:
    """A batch of queries, on the host. Positions index `letters`."""

    parameters: SeedParameters
    letters: Tensor  # (positions,) uint8; the queries, with padding before and after each
    context_codes: Tensor  # (positions,) uint8
    region_indices: Tensor  # (positions,) int32
    region_queries: Tensor  # (regions,) int64, the query of each region
    key_bitmap: Tensor  # uint8; bit `key % 8` of byte `key // 8`: whether the key has positions
    key_offsets: Tensor  # (keys + 1,) int32, into `positions`
    positions: Tensor  # int32, by key and then ascending; then POSITIONS_PADDING zeros
    matrix: Tensor  # (LETTER_COUNT, LETTER_COUNT) int32; unknown scores 0, and padding -x_drop
    target_codes: Tensor  # (LETTER_COUNT,) uint8, the context code of each target letter

    @property
    def device(self) -> torch.device:
        return self.letters.device


def build_seed_table(
    residues: NDArray[np.uint8], offsets: Ints, scoring: SeedScoring, parameters: SeedParameters
) -> SeedTable:
    """Index the queries `residues[offsets[i]:offsets[i + 1]]`, where `offsets` starts at 0.

    A query's entries do not depend on the other queries.
    """
    lengths = np.diff(offsets)
    query_indices, residue_indices = _expand_counts(lengths)
    positions = np.arange(len(residues)) + PADDING_LENGTH * (query_indices + 1)
    letters = np.full(len(residues) + PADDING_LENGTH * len(offsets), PADDING_LETTER, np.uint8)
    letters[positions] = np.minimum(residues, UNKNOWN_LETTER)

    region_counts = np.maximum(np.rint(lengths / parameters.region_length).astype(np.int64), 1)
    first_regions = np.cumsum(region_counts) - region_counts
    local_regions = residue_indices * region_counts[query_indices] // lengths[query_indices]
    region_indices = np.zeros(len(letters), np.int32)
    region_indices[positions] = first_regions[query_indices] + local_regions
    region_queries, _ = _expand_counts(region_counts)

    matrix = scoring.matrix.numpy()
    keys, seed_positions = _list_entries(letters, positions, matrix, parameters)
    position_queries = region_queries.astype(np.int32)[region_indices]
    is_kept = _limit_repeats(keys, position_queries[seed_positions], parameters.max_repeats)
    key_counts = np.bincount(keys[is_kept], minlength=LETTER_COUNT ** len(parameters.pattern))

    padded_matrix = np.full((LETTER_COUNT, LETTER_COUNT), -parameters.x_drop, np.int32)
    padded_matrix[:PADDING_LETTER, :PADDING_LETTER] = np.pad(matrix, (0, 1))

    def extend_codes(unmatched_code: int) -> NDArray[np.uint8]:
        padding = (0, LETTER_COUNT - AMINO_ACID_COUNT)
        return np.pad(scoring.context_codes.numpy(), padding, constant_values=unmatched_code)

    return SeedTable(
        parameters=parameters,
        letters=torch.from_numpy(letters),
        context_codes=torch.from_numpy(extend_codes(UNMATCHED_QUERY_CODE)[letters]),
        region_indices=torch.from_numpy(region_indices),
        region_queries=torch.from_numpy(region_queries),
        key_bitmap=torch.from_numpy(np.packbits(key_counts > 0, bitorder="little")),
        key_offsets=torch.from_numpy(np.append(0, np.cumsum(key_counts))).int(),
        positions=torch.from_numpy(np.pad(seed_positions[is_kept], (0, POSITIONS_PADDING))),
        matrix=torch.from_numpy(padded_matrix),
        target_codes=torch.from_numpy(extend_codes(UNMATCHED_TARGET_CODE)),
    )


def _list_entries(
    letters: NDArray[np.uint8], positions: Ints, matrix: Ints, parameters: SeedParameters
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the key and the position of each neighbor of each k-mer, sorted in that order."""
    key_shape = (LETTER_COUNT,) * len(parameters.pattern)
    kmers = letters[np.add.outer(parameters.pattern, positions)]
    is_seed = (kmers < UNKNOWN_LETTER).all(0)
    query_keys = np.ravel_multi_index(tuple(kmers[:, is_seed]), key_shape)
    distinct_keys, kmer_indices = np.unique(query_keys, return_inverse=True)
    distinct_kmers = np.stack(np.unravel_index(distinct_keys, key_shape))
    neighbor_keys, neighbor_offsets = _find_neighbors(distinct_kmers, matrix, parameters)

    counts = np.minimum(np.diff(neighbor_offsets), parameters.max_neighbors)[kmer_indices]
    # In-place operations on one array of entries keep the peak memory low.
    entries = np.repeat(neighbor_offsets[kmer_indices] - (np.cumsum(counts) - counts), counts)
    entries += np.arange(len(entries))
    entries = neighbor_keys[entries]
    position_bound = len(letters)
    entries *= position_bound
    entries += np.repeat(positions[is_seed], counts)
    entries.sort()
    return (entries // position_bound).astype(np.int32), (entries % position_bound).astype(np.int32)


def _find_neighbors(kmers: Ints, matrix: Ints, parameters: SeedParameters) -> tuple[Ints, Ints]:
    """Return the keys of the neighbors of `kmers`, (k, count), best first, and their offsets.

    Prefixes grow by one letter a step, as long as their loss against the k-mer's score with itself
    is at most the margin by which that score exceeds `min_kmer_score`.
    """
    self_scores = matrix.diagonal()
    losses = self_scores[:, None] - matrix
    substitutes = losses.argsort(axis=1, kind="stable")
    margins = np.maximum(self_scores[kmers].sum(0) - parameters.min_kmer_score, 0)
    margin_bound = margins.max(initial=0) + 1
    substitute_counts = (losses[:, :, None] <= np.arange(margin_bound)).sum(1)  # [letter, margin]
    kmer_indices = np.arange(kmers.shape[1])
    keys = np.zeros_like(kmer_indices)
    for column in kmers:
        prefix_indices, ranks = _expand_counts(substitute_counts[column[kmer_indices], margins])
        kmer_indices = kmer_indices[prefix_indices]
        query_letters = column[kmer_indices]
        target_letters = substitutes[query_letters, ranks]
        keys = keys[prefix_indices] * LETTER_COUNT + target_letters
        margins = margins[prefix_indices] - losses[query_letters, target_letters]
    order = np.argsort(kmer_indices * margin_bound - margins, kind="stable")
    return keys[order], np.searchsorted(kmer_indices, np.arange(kmers.shape[1] + 1))


def _limit_repeats(
    keys: NDArray[np.int32], query_indices: NDArray[np.int32], max_repeats: int
) -> NDArray[np.bool_]:
    """Return which of the sorted entries are among the first `max_repeats` of their key and query."""
    is_kept = np.ones(len(keys), np.bool_)
    is_kept[max_repeats:] = keys[max_repeats:] != keys[:-max_repeats]
    is_kept[max_repeats:] |= query_indices[max_repeats:] != query_indices[:-max_repeats]
    return is_kept


def _expand_counts(counts: Ints) -> tuple[Ints, Ints]:
    """Return the list of each element, and its index in that list, for lists of sizes `counts`."""
    list_indices = np.repeat(np.arange(len(counts)), counts)
    return list_indices, np.arange(len(list_indices)) - (np.cumsum(counts) - counts)[list_indices]
