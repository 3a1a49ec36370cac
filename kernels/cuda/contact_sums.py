"""Recomputes each contact head's attention, A = 2^(Q K^T - lse), from what its layer saved.

A program computes one tile of a map, and adds all heads to it in registers. No float is added
atomically, so results do not depend on scheduling.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.contact_sums import ContactSums
from dctgpu.kernels.cuda.attention import get_head_constants, load_head
from dctgpu.kernels.packed_layout import PackedLayout

KEYS_PER_TILE = 64
QUERIES_PER_TILE = 64


def create_contact_sums(
    weight: Tensor, layout: PackedLayout, head_dim: int, dtype: torch.dtype
) -> ContactSums:
    return ContactSums(
        weight,
        maps=weight.new_empty(layout.sequence_count, layout.padded_length, layout.padded_length),
        marginals=weight.new_zeros(len(weight), layout.sequence_count, layout.padded_length),
        saved_qk=weight.new_empty(len(weight), 2, layout.token_count, head_dim, dtype=dtype),
        saved_lse=weight.new_empty(len(weight), layout.token_count),
    )


def finish_contact_sums(sums: ContactSums, layout: PackedLayout) -> tuple[Tensor, Tensor]:
    head_count, _, token_count, head_dim = sums.saved_qk.shape
    key_tile_count = triton.cdiv(layout.padded_length, KEYS_PER_TILE)
    query_tile_count = triton.cdiv(layout.padded_length, QUERIES_PER_TILE)
    column_sums = sums.marginals.new_zeros(query_tile_count, *sums.marginals.shape)
    _contact_sums_kernel[(layout.sequence_count * key_tile_count * query_tile_count,)](
        sums.saved_qk,
        sums.saved_lse,
        sums.weight,
        layout.cu_seqlens,
        sums.maps,
        column_sums,
        head_count,
        token_count,
        layout.sequence_count,
        layout.padded_length,
        **get_head_constants(head_dim),
        BLOCK_M=KEYS_PER_TILE,
        BLOCK_N=QUERIES_PER_TILE,
        num_warps=4,
        num_stages=2,
    )
    return sums.maps, column_sums.sum(0).add_(sums.marginals)


@triton.jit(do_not_specialize=["head_count", "token_count", "sequence_count"])
def _contact_sums_kernel(
    saved_qk_ptr: tl.tensor,
    saved_lse_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    cu_seqlens_ptr: tl.tensor,
    maps_ptr: tl.tensor,
    column_sums_ptr: tl.tensor,
    head_count: tl.tensor,
    token_count: tl.tensor,
    sequence_count: tl.tensor,
    padded_length: tl.tensor,
    HEAD_DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """maps[key, query] = sum over heads of weight * A[query, key].

    column_sums: (query tiles, heads, sequences, padded_length), each head's A summed over a tile.
    """
    query_tile_count = tl.cdiv(padded_length, BLOCK_N)
    key_tile_count = tl.cdiv(padded_length, BLOCK_M)
    query_tile = tl.program_id(0) % query_tile_count
    first_key = tl.program_id(0) // query_tile_count % key_tile_count * BLOCK_M
    sequence = tl.program_id(0) // query_tile_count // key_tile_count
    start = tl.load(cu_seqlens_ptr + sequence)
    length = tl.load(cu_seqlens_ptr + sequence + 1) - start
    keys = first_key + tl.arange(0, BLOCK_M)
    queries = query_tile * BLOCK_N + tl.arange(0, BLOCK_N)
    is_residue = (keys > 0) & (keys < length - 1)
    is_empty = tl.maximum(first_key, query_tile * BLOCK_N) >= length

    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for head in range(tl.where(is_empty, 0, head_count)):
        head_start = token_count.to(tl.int64) * head
        q_ptr = saved_qk_ptr + (2 * head_start + start) * HEAD_DIM
        k_ptr = q_ptr + token_count * HEAD_DIM
        q = load_head(q_ptr, queries, length, HEAD_DIM, HEAD_DIM, BLOCK_D, IS_MASKED=True)
        k = load_head(k_ptr, keys, length, HEAD_DIM, HEAD_DIM, BLOCK_D, IS_MASKED=True)
        lse_ptr = saved_lse_ptr + head_start + start + queries
        lse = tl.load(lse_ptr, mask=queries < length, other=float("inf"))
        weights = tl.exp2(tl.dot(k, tl.trans(q), input_precision="ieee") * SCALE - lse[None, :])
        acc += weights * tl.load(weight_ptr + head)
        sums_row = ((query_tile * head_count + head) * sequence_count + sequence).to(tl.int64)
        tl.store(
            column_sums_ptr + sums_row * padded_length + keys, tl.sum(weights, 1), mask=is_residue
        )

    offsets = (sequence.to(tl.int64) * padded_length + keys[:, None]) * padded_length + queries[
        None, :
    ]
    mask = (keys[:, None] < padded_length) & (queries[None, :] < padded_length)
    tl.store(maps_ptr + offsets, tl.where(is_residue[:, None], acc, 0.0), mask=mask)
