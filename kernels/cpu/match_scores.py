"""The terms of one pair's match scores, as defined in `kernels.mea_align`.

Matrices are padded to a multiple of TILE rows and of LANES columns. A word is 32 bits: one float32
feature, or two bfloat16 features.
"""

from typing import NamedTuple

import numpy as np

from dctgpu.kernels.cpu.products import allocate_scratch, multiply_tiles
from dctgpu.kernels.cpu.runtime import Array, jit_inline, jit_serial
from dctgpu.kernels.cpu.simd.floats import LANES, load, maximum, reduce_sum, splat, store
from dctgpu.kernels.cpu.wavefront import round_up
from dctgpu.kernels.mea_align import NO_KMER

_KMER_HASH_SIZE = 16381  # a prime

_DOWNSTREAM = 0
_UPSTREAM = 1
_DIRECTION_COUNT = 2


class ContactLists(NamedTuple):
    """A contact map in compressed sparse row format.

    List `residue * _DIRECTION_COUNT + direction` holds the residue's contacts in that direction.
    """

    offsets: Array  # (list_count + 1,) int32
    neighbors: Array  # uint32
    weights: Array  # float32: the contact probability minus the floor


@jit_serial
def multiply_features(query_features: Array, target_features: Array, products: Array) -> None:
    """products[i, j] = dot(query_features[i], target_features[j])"""
    row_count, row_stride = products.shape
    query_words = query_features.view(np.float32).ravel()
    word_count = len(query_words) // len(query_features)  # per residue
    target_panels = _pack_panels(target_features)
    padded_query = allocate_scratch(row_count * word_count)
    for index in range(len(query_words)):
        padded_query[index] = query_words[index]
    for column in range(0, row_stride, LANES):
        multiply_tiles(
            padded_query.view(query_features.dtype),
            row_count,
            word_count,
            word_count,
            1,
            target_panels[column * word_count :],
            products.ravel()[column:],
            row_stride,
        )


@jit_serial
def _pack_panels(features: Array) -> Array:
    """Transpose each LANES residues into a (word_count, LANES) panel. Returns the panels, flat."""
    words = features.view(np.float32)
    residue_count, word_count = words.shape
    panels = allocate_scratch(round_up(residue_count, LANES) * word_count)
    for residue in range(residue_count):
        panel_offset = residue // LANES * LANES * word_count
        lane = panels[panel_offset + residue % LANES :]
        for word in range(word_count):
            lane[word * LANES] = words[residue, word]
    return panels


@jit_serial
def write_match_scores(
    feature_products: Array,
    logit_scale: float,
    query_extra: Array,
    target_extra: Array,
    match: Array,
) -> None:
    """match[i, j] = logit_scale * feature_products[i, j] + dot(query_extra[i], target_extra[j])"""
    multiply_features(query_extra, target_extra, match)
    for offset in range(0, match.size, LANES):
        scaled_products = load(feature_products, offset) * splat(logit_scale)
        store(match, offset, load(match, offset) + scaled_products)


@jit_serial
def add_contact_bonus(
    match: Array,
    posteriors: Array,
    query_contacts: Array,
    target_contacts: Array,
    contact_weight: float,
    posterior_floor: float,
) -> None:
    """match += contact_weight * (Q @ P @ T' + Q' @ P @ T), as sparse products.

    Q, T and P are the contacts and the posteriors, minus `posterior_floor` and clamped at 0. Each
    cell (i, j) of P adds to the cells that pair a contact of i with one of j in the same direction.
    """
    query_offsets, query_neighbors, query_weights = _build_contact_lists(
        query_contacts, posterior_floor
    )
    target_offsets, target_neighbors, target_weights = _build_contact_lists(
        target_contacts, posterior_floor
    )
    target_length = len(target_contacts)
    floor = np.float32(posterior_floor)
    # Unsigned indices spare numba's check for negative ones.
    nonzero_columns = np.empty(target_length + 1, np.uint32)
    support_columns = np.empty(target_contacts.size, np.uint32)
    support_values = np.empty(target_contacts.size, np.float32)
    for i in range(len(query_contacts)):
        row = posteriors[i]
        nonzero_count = 0
        for block_start in range(0, target_length, LANES):
            if reduce_sum(maximum(load(row, block_start) - splat(floor), splat(0))):
                for j in range(block_start, min(block_start + LANES, target_length)):
                    # Branch-free stream compaction: a branch here would often be mispredicted.
                    nonzero_columns[np.uint64(nonzero_count)] = j
                    nonzero_count += int(row[np.uint64(j)] > floor)

        for direction in range(_DIRECTION_COUNT):
            query_list = i * _DIRECTION_COUNT + direction
            if query_offsets[query_list] == query_offsets[query_list + 1]:
                continue
            # Row i of P @ T or P @ T', in coordinate format. All contacts of residue i reuse it.
            support_count = np.uint64(0)
            for j in nonzero_columns[:nonzero_count]:
                target_list = j * _DIRECTION_COUNT + direction
                for entry in range(target_offsets[target_list], target_offsets[target_list + 1]):
                    support_columns[support_count] = target_neighbors[entry]
                    support_values[support_count] = (row[j] - floor) * target_weights[entry]
                    support_count += np.uint64(1)
            for entry in range(query_offsets[query_list], query_offsets[query_list + 1]):
                match_row = match[query_neighbors[entry]]
                scale = np.float32(contact_weight) * query_weights[entry]
                for index in range(support_count):
                    match_row[support_columns[index]] += scale * support_values[index]


@jit_serial
def _build_contact_lists(contacts: Array, floor: float) -> ContactLists:
    """Counting-sort one sequence's `ResidueFeatures.contacts`, each under both of its residues."""
    length = len(contacts)
    neighbor_count = contacts.shape[1] // 2
    counts = np.zeros(length * _DIRECTION_COUNT + 1, np.int32)  # list n is counted at n + 1
    for residue in range(length):
        for slot in range(neighbor_count):
            neighbor, weight = _read_contact(contacts, residue, slot, floor)
            if weight > 0 and neighbor < length:
                counts[residue * _DIRECTION_COUNT + _DOWNSTREAM + 1] += 1
                counts[neighbor * _DIRECTION_COUNT + _UPSTREAM + 1] += 1
    offsets = counts.cumsum().astype(np.int32)

    cursors = offsets.copy()
    neighbors = np.empty(contacts.size, np.uint32)
    weights = np.empty(contacts.size, np.float32)
    for residue in range(length):
        for slot in range(neighbor_count):
            neighbor, weight = _read_contact(contacts, residue, slot, floor)
            if weight > 0 and neighbor < length:
                downstream_list = residue * _DIRECTION_COUNT + _DOWNSTREAM
                upstream_list = neighbor * _DIRECTION_COUNT + _UPSTREAM
                for list_index, other in ((downstream_list, neighbor), (upstream_list, residue)):
                    neighbors[cursors[list_index]] = other
                    weights[cursors[list_index]] = weight
                    cursors[list_index] += 1
    return ContactLists(offsets, neighbors, weights)


@jit_inline
def _read_contact(contacts: Array, residue: int, slot: int, floor: float) -> tuple[int, float]:
    """Return the contact's other residue, and its probability minus `floor`."""
    neighbor_count = contacts.shape[1] // 2
    return residue + int(contacts[residue, slot]), contacts[residue, neighbor_count + slot] - floor


@jit_serial
def add_kmer_bonus(match: Array, query_kmers: Array, target_kmers: Array, bonus: float) -> None:
    """match[i, j] += bonus, where query_kmers[i] == target_kmers[j] != NO_KMER."""
    # Few k-mers are shared, so a hash filter skips most rows.
    is_in_target = np.zeros(_KMER_HASH_SIZE, np.bool_)
    for kmer in target_kmers:
        is_in_target[kmer % _KMER_HASH_SIZE] = True
    for i, kmer in enumerate(query_kmers):
        if kmer != NO_KMER and is_in_target[kmer % _KMER_HASH_SIZE]:
            for j in range(len(target_kmers)):
                if target_kmers[j] == kmer:
                    match[i, j] += bonus
