"""The match scores of `mea_align`, as tiled matrix products on the tensor cores.

    match = logit_scale * query_features @ target_features' + query_extra @ target_extra'

The second pass adds the k-mer bonus and, in the notation of `kernels.mea_align`,

    contact_weight * (Q @ downstream_support + Q' @ upstream_support)

with downstream_support = P @ T' and upstream_support = P @ T. Q and T are upper triangular, so each
product skips the tiles below the diagonal.

In all three kernels, program (pair, row_tile) computes TILE_SIZE rows of one matrix, tile by tile.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.cuda.ragged_matrices import (
    ROW_ALIGNMENT,
    RaggedMatrices,
    align_rows,
    load_descriptor,
)
from dctgpu.kernels.mea_align import (
    NO_KMER,
    MeaParameters,
    PairBatch,
    ResidueFeatures,
    ScoringScheme,
)

TILE_SIZE = tl.constexpr(64)
_FEATURE_BLOCK_SIZE = tl.constexpr(32)  # features per `tl.dot`
_NO_KMER = tl.constexpr(NO_KMER)


class ContactMaps(NamedTuple):
    """A square, upper triangular matrix for each pair. Tiles below the diagonal are uninitialized."""

    descriptors: Tensor  # of their `RaggedMatrices`
    values: Tensor


class BonusInputs(NamedTuple):
    """The kernel argument from which the second pass computes its bonuses."""

    query_map_descriptors: Tensor
    query_maps: Tensor  # contact_weight * Q
    downstream_support: Tensor
    upstream_support: Tensor
    query_kmers: Tensor
    target_kmers: Tensor
    kmer_match_bonus: float


def write_match_scores(
    batch: PairBatch,
    scoring: ScoringScheme,
    matrices: RaggedMatrices,
    out: Tensor,
    bonus_inputs: BonusInputs | None = None,
) -> None:
    """Fill `out`, a buffer of `matrices`. With `bonus_inputs`, the scores include the bonuses."""
    query_features = align_rows(batch.query.features)
    query_extra_features = align_rows(scoring.query.extra_features)
    _match_scores_kernel[_get_grid(matrices)](
        matrices.descriptors,
        batch.starts.contiguous(),
        query_features,
        align_rows(batch.target.features),
        scoring.logit_scale,
        query_extra_features,
        align_rows(scoring.target.extra_features),
        bonus_inputs,
        out,
        FEATURE_DIM=query_features.shape[1],
        EXTRA_DIM=query_extra_features.shape[1],
        num_stages=2,
    )


def prepare_bonus_inputs(
    batch: PairBatch,
    matrices: RaggedMatrices,
    thresholded_posteriors: Tensor,
    parameters: MeaParameters,
) -> BonusInputs:
    """Build the contact maps, and multiply the target's with `thresholded_posteriors`.

    `thresholded_posteriors` is P, a buffer of `matrices` in the dtype of the features.
    """
    floor = parameters.posterior_floor
    query_maps = _build_contact_maps(
        batch.query, batch.starts[:, 0], batch.lengths[:, 0], floor, scale=parameters.contact_weight
    )
    target_maps = _build_contact_maps(
        batch.target, batch.starts[:, 1], batch.lengths[:, 1], floor, scale=1.0
    )
    downstream_support = torch.empty_like(thresholded_posteriors)
    upstream_support = torch.empty_like(thresholded_posteriors)
    _contact_support_kernel[_get_grid(matrices)](
        matrices.descriptors,
        thresholded_posteriors,
        target_maps.descriptors,
        target_maps.values,
        downstream_support,
        upstream_support,
        num_stages=2,
    )
    return BonusInputs(
        query_map_descriptors=query_maps.descriptors,
        query_maps=query_maps.values,
        downstream_support=downstream_support,
        upstream_support=upstream_support,
        query_kmers=batch.query.kmers,
        target_kmers=batch.target.kmers,
        kmer_match_bonus=float(parameters.kmer_match_bonus),
    )


def _build_contact_maps(
    residues: ResidueFeatures, starts: Tensor, lengths: Tensor, floor: float, scale: float
) -> ContactMaps:
    matrices = RaggedMatrices.from_lengths(lengths[:, None].expand(-1, 2))
    maps = matrices.allocate(residues.features.dtype)
    _contact_maps_kernel[_get_grid(matrices)](
        matrices.descriptors,
        starts.contiguous(),
        residues.contacts.contiguous(),
        float(floor),
        float(scale),
        maps,
        NEIGHBOR_COUNT=residues.contacts.shape[1] // 2,
    )
    return ContactMaps(matrices.descriptors, maps)


def _get_grid(matrices: RaggedMatrices) -> tuple[int, int]:
    return len(matrices), triton.cdiv(matrices.max_row_count, TILE_SIZE.value)


@triton.jit
def _get_tile_offsets(
    row_stride: tl.tensor, row_count: tl.tensor, row_start: tl.tensor, column_start: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets of a tile within its matrix, and their mask."""
    rows = row_start + tl.arange(0, TILE_SIZE)[:, None]
    columns = column_start + tl.arange(0, TILE_SIZE)[None, :]
    return rows * row_stride + columns, (rows < row_count) & (columns < row_stride)


@triton.jit
def _load_tile(
    matrix_ptr: tl.tensor,
    row_stride: tl.tensor,
    row_count: tl.tensor,
    row_start: tl.tensor,
    column_start: tl.tensor,
) -> tl.tensor:
    offsets, mask = _get_tile_offsets(row_stride, row_count, row_start, column_start)
    return tl.load(matrix_ptr + offsets, mask=mask, other=0.0)


@triton.jit
def _store_tile(
    matrix_ptr: tl.tensor,
    row_stride: tl.tensor,
    row_count: tl.tensor,
    row_start: tl.tensor,
    column_start: tl.tensor,
    tile: tl.tensor,
) -> None:
    offsets, mask = _get_tile_offsets(row_stride, row_count, row_start, column_start)
    tl.store(matrix_ptr + offsets, tile.to(matrix_ptr.dtype.element_ty), mask=mask)


@triton.jit
def _contact_maps_kernel(
    descriptors_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    contacts_ptr: tl.tensor,
    floor: tl.tensor,
    scale: tl.tensor,
    maps_ptr: tl.tensor,
    NEIGHBOR_COUNT: tl.constexpr,
) -> None:
    """Expand contact lists: map[i, i + separation] = scale * max(probability - floor, 0)."""
    pair = tl.program_id(0)
    row_start = tl.program_id(1) * TILE_SIZE
    base_offset, row_stride, length, _ = load_descriptor(descriptors_ptr, pair)
    rows = row_start + tl.arange(0, TILE_SIZE)[:, None]
    residues = tl.load(starts_ptr + pair) + tl.minimum(rows, length - 1)
    separations_ptr = contacts_ptr + residues * 2 * NEIGHBOR_COUNT
    probabilities_ptr = separations_ptr + NEIGHBOR_COUNT
    for column_start in range(row_start, length, TILE_SIZE):
        columns = column_start + tl.arange(0, TILE_SIZE)[None, :]
        tile = tl.zeros([TILE_SIZE, TILE_SIZE], tl.float32)
        for k in tl.static_range(NEIGHBOR_COUNT):
            neighbors = rows + tl.load(separations_ptr + k).to(tl.int32)
            weights = tl.maximum(tl.load(probabilities_ptr + k) - floor, 0.0)
            weights = tl.where(neighbors < length, weights, 0.0)
            tile += tl.where(columns == neighbors, weights * scale, 0.0)
        _store_tile(maps_ptr + base_offset, row_stride, length, row_start, column_start, tile)


@triton.jit
def _contact_support_kernel(
    descriptors_ptr: tl.tensor,
    posteriors_ptr: tl.tensor,
    map_descriptors_ptr: tl.tensor,
    maps_ptr: tl.tensor,
    downstream_ptr: tl.tensor,
    upstream_ptr: tl.tensor,
) -> None:
    """downstream = P @ T' and upstream = P @ T, for the target's contact map T.

    Entry (i, j) says how probably query residue i aligns with a later, or an earlier, contact of
    target residue j.
    """
    pair = tl.program_id(0)
    row_start = tl.program_id(1) * TILE_SIZE
    base_offset, row_stride, row_count, column_count = load_descriptor(descriptors_ptr, pair)
    posteriors_ptr += base_offset
    downstream_ptr += base_offset
    upstream_ptr += base_offset
    maps_ptr += load_descriptor(map_descriptors_ptr, pair)[0]  # T has the same row stride as P
    column_end = tl.where(row_start < row_count, column_count, 0)  # the grid fits the longest query
    for column_start in range(0, column_end, TILE_SIZE):
        acc = tl.zeros([TILE_SIZE, TILE_SIZE], tl.float32)
        for k in range(column_start, column_count, TILE_SIZE):
            contacts = tl.trans(_load_tile(maps_ptr, row_stride, column_count, column_start, k))
            posteriors = _load_tile(posteriors_ptr, row_stride, row_count, row_start, k)
            acc = tl.dot(posteriors, contacts, acc, input_precision="ieee")
        _store_tile(downstream_ptr, row_stride, row_count, row_start, column_start, acc)

        acc = tl.zeros([TILE_SIZE, TILE_SIZE], tl.float32)
        for k in range(0, column_start + TILE_SIZE, TILE_SIZE):
            contacts = _load_tile(maps_ptr, row_stride, column_count, k, column_start)
            posteriors = _load_tile(posteriors_ptr, row_stride, row_count, row_start, k)
            acc = tl.dot(posteriors, contacts, acc, input_precision="ieee")
        _store_tile(upstream_ptr, row_stride, row_count, row_start, column_start, acc)


@triton.jit
def _add_dot_products(
    acc: tl.tensor,
    query_ptr: tl.tensor,
    target_ptr: tl.tensor,
    query_residues: tl.tensor,
    target_residues: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Return acc + query[query_residues] @ target[target_residues]'."""
    for k_start in tl.static_range(0, DIM, BLOCK_K):
        k = k_start + tl.arange(0, BLOCK_K)
        query_ptrs = query_ptr + query_residues * DIM + k[None, :]
        query = tl.load(query_ptrs, mask=k[None, :] < DIM, other=0.0)
        target_ptrs = target_ptr + target_residues * DIM + k[:, None]
        target = tl.load(target_ptrs, mask=k[:, None] < DIM, other=0.0)
        acc = tl.dot(query, target, acc, input_precision="ieee")
    return acc


@triton.jit
def _match_scores_kernel(
    descriptors_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    query_features_ptr: tl.tensor,
    target_features_ptr: tl.tensor,
    logit_scale_ptr: tl.tensor,
    query_extra_ptr: tl.tensor,
    target_extra_ptr: tl.tensor,
    bonus_inputs: tl.tuple,
    out_ptr: tl.tensor,
    FEATURE_DIM: tl.constexpr,
    EXTRA_DIM: tl.constexpr,
) -> None:
    """Evaluate the formula of the module docstring. `bonus_inputs` is a `BonusInputs` or None."""
    pair = tl.program_id(0)
    row_start = tl.program_id(1) * TILE_SIZE
    base_offset, row_stride, row_count, column_count = load_descriptor(descriptors_ptr, pair)
    query_start = tl.load(starts_ptr + 2 * pair)
    target_start = tl.load(starts_ptr + 2 * pair + 1)
    column_end = tl.where(row_start < row_count, column_count, 0)  # the grid fits the longest query
    for column_start in range(0, column_end, TILE_SIZE):
        rows = row_start + tl.arange(0, TILE_SIZE)[:, None]
        columns = column_start + tl.arange(0, TILE_SIZE)[None, :]
        query_residues = query_start + tl.minimum(rows, row_count - 1)
        target_residues = target_start + tl.minimum(columns, column_count - 1)
        acc = _add_dot_products(
            tl.zeros([TILE_SIZE, TILE_SIZE], tl.float32),
            query_features_ptr,
            target_features_ptr,
            query_residues,
            target_residues,
            DIM=FEATURE_DIM,
            BLOCK_K=_FEATURE_BLOCK_SIZE,
        )
        acc = _add_dot_products(
            acc * tl.load(logit_scale_ptr),
            query_extra_ptr,
            target_extra_ptr,
            query_residues,
            target_residues,
            DIM=EXTRA_DIM,
            BLOCK_K=ROW_ALIGNMENT,
        )
        if bonus_inputs is not None:
            map_offset, map_stride, _, _ = load_descriptor(bonus_inputs.query_map_descriptors, pair)
            query_kmers = tl.load(bonus_inputs.query_kmers + query_residues)
            # No code is negative, so this excludes _NO_KMER with one comparison per row.
            query_kmers = tl.where(query_kmers == _NO_KMER, -1, query_kmers)
            target_kmers = tl.load(bonus_inputs.target_kmers + target_residues)
            acc += tl.where(query_kmers == target_kmers, bonus_inputs.kmer_match_bonus, 0.0)

            map_ptr = bonus_inputs.query_maps + map_offset
            downstream_ptr = bonus_inputs.downstream_support + base_offset
            upstream_ptr = bonus_inputs.upstream_support + base_offset
            for k in range(row_start, row_count, TILE_SIZE):
                contacts = _load_tile(map_ptr, map_stride, row_count, row_start, k)
                support = _load_tile(downstream_ptr, row_stride, row_count, k, column_start)
                acc = tl.dot(contacts, support, acc, input_precision="ieee")
            for k in range(0, row_start + TILE_SIZE, TILE_SIZE):
                contacts = tl.trans(_load_tile(map_ptr, map_stride, row_count, k, row_start))
                support = _load_tile(upstream_ptr, row_stride, row_count, k, column_start)
                acc = tl.dot(contacts, support, acc, input_precision="ieee")
        _store_tile(out_ptr + base_offset, row_stride, row_count, row_start, column_start, acc)
