"""FlashAttention-2 (Dao, 2023) over packed sequences, after a product that applies the rotation.

A program takes one tile of queries of one head. For each tile of keys, the online softmax is

    S = Q K^T log2(e) / sqrt(head_dim)
    new_max = max(row_max, max S)
    rescale = 2^(row_max - new_max)
    row_sum = rescale row_sum + sum 2^(S - new_max)
    acc = rescale acc + 2^(S - new_max) V

The output is acc / row_sum, and lse = row_max + log2(row_sum).
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from dctgpu.kernels.add_norm import Residual
from dctgpu.kernels.attention import Rotary
from dctgpu.kernels.contact_sums import ContactSums
from dctgpu.kernels.cuda.configs import ATTENTION_CONFIGS, MATMUL_CONFIGS
from dctgpu.kernels.cuda.matmul import launch_matmul
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import KernelConfigs, Projection

MIN_DOT_SIZE = tl.constexpr(16)  # of each dimension of `tl.dot`


def attention(
    residual: Residual,
    projection: Projection,
    rotary: Rotary,
    layout: PackedLayout,
    sums: ContactSums,
    out: Tensor,
    configs: KernelConfigs,
) -> None:
    qkv = project_qkv(residual, projection, rotary, layout, configs)
    launch_attention(qkv, layout, sums, out, configs)


def project_qkv(
    residual: Residual,
    projection: Projection,
    rotary: Rotary,
    layout: PackedLayout,
    configs: KernelConfigs,
) -> Tensor:
    """Return (tokens, 3 * heads * head_dim): the rotated Q, the rotated K, and V."""
    return launch_matmul(
        "rotary",
        residual.normalized,
        projection,
        residual,
        MATMUL_CONFIGS[configs["qkv"]],
        channel_values=rotary.frequencies,
        position=layout.position,
    )


def launch_attention(
    qkv: Tensor, layout: PackedLayout, sums: ContactSums, out: Tensor, configs: KernelConfigs
) -> None:
    """Compute attention from the result of `project_qkv`, and save the contact heads in `sums`."""
    token_count, head_count, head_dim = out.shape
    config = ATTENTION_CONFIGS[configs["attention"]]
    tile_count = triton.cdiv(layout.padded_length, config.block_m)
    _attention_kernel[(layout.sequence_count * head_count * tile_count,)](
        qkv,
        out,
        layout.cu_seqlens,
        sums.saved_qk,
        sums.saved_lse,
        sums.marginals,
        len(sums.weight),
        token_count,
        layout.sequence_count,
        tile_count,
        layout.padded_length,
        HEAD_COUNT=head_count,
        **get_head_constants(head_dim),
        BLOCK_M=config.block_m,
        BLOCK_N=config.block_n,
        num_warps=config.num_warps,
        num_stages=config.num_stages,
    )


def get_head_constants(head_dim: int) -> dict[str, float]:
    """Return the compile-time arguments that depend on `head_dim`."""
    return {
        "HEAD_DIM": head_dim,
        "BLOCK_D": max(triton.next_power_of_2(head_dim), MIN_DOT_SIZE.value),
        "SCALE": math.log2(math.e) / math.sqrt(head_dim),
    }


@triton.jit
def load_head(
    head_ptr: tl.tensor,
    tokens: tl.tensor,
    length: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    IS_MASKED: tl.constexpr,
) -> tl.tensor:
    """Load (tokens, BLOCK_D) of one head of Q, K or V; if IS_MASKED, zeros from `length` on."""
    channels = tl.arange(0, BLOCK_D)[None, :]
    tile_ptr = head_ptr + tokens[:, None] * ROW_STRIDE + channels
    if IS_MASKED or HEAD_DIM < BLOCK_D:
        return tl.load(tile_ptr, mask=(tokens[:, None] < length) & (channels < HEAD_DIM), other=0.0)
    else:
        return tl.load(tile_ptr)


@triton.jit(
    do_not_specialize=["contact_head_count", "token_count", "sequence_count", "tile_count"],
    do_not_specialize_on_alignment=["saved_lse_ptr"],
)
def _attention_kernel(
    qkv_ptr: tl.tensor,
    out_ptr: tl.tensor,
    cu_seqlens_ptr: tl.tensor,
    saved_qk_ptr: tl.tensor,
    saved_lse_ptr: tl.tensor,
    marginals_ptr: tl.tensor,
    contact_head_count: tl.tensor,
    token_count: tl.tensor,
    sequence_count: tl.tensor,
    tile_count: tl.tensor,
    padded_length: tl.tensor,
    HEAD_COUNT: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = HEAD_COUNT * HEAD_DIM
    STRIDE: tl.constexpr = 3 * WIDTH
    # Consecutive programs share their keys and values, which then come from the L2 cache.
    first_query = tl.program_id(0) % tile_count * BLOCK_M
    head = tl.program_id(0) // tile_count % HEAD_COUNT
    sequence = tl.program_id(0) // tile_count // HEAD_COUNT
    start = tl.load(cu_seqlens_ptr + sequence)
    length = tl.load(cu_seqlens_ptr + sequence + 1) - start
    if first_query >= length:
        return
    q_ptr = qkv_ptr + start.to(tl.int64) * STRIDE + head * HEAD_DIM
    k_ptr = q_ptr + WIDTH
    v_ptr = k_ptr + WIDTH
    queries = first_query + tl.arange(0, BLOCK_M)
    q = load_head(q_ptr, queries, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=True)

    # Only the last tile of keys needs a mask. It goes first, since it has no state to rescale.
    last_tile_start = (length - 1) // BLOCK_N * BLOCK_N
    keys = last_tile_start + tl.arange(0, BLOCK_N)
    k = load_head(k_ptr, keys, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=True)
    v = load_head(v_ptr, keys, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=True)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee")
    scores = tl.where(keys[None, :] < length, scores, -float("inf"))
    row_max = tl.max(scores, 1) * SCALE
    exp_scores = tl.exp2(scores * SCALE - row_max[:, None])
    row_sum = tl.sum(exp_scores, 1)
    acc = tl.dot(exp_scores.to(v.dtype), v, input_precision="ieee")
    for first_key in range(0, last_tile_start, BLOCK_N):
        keys = first_key + tl.arange(0, BLOCK_N)
        k = load_head(k_ptr, keys, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=False)
        v = load_head(v_ptr, keys, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=False)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        new_max = tl.maximum(row_max, tl.max(scores, 1) * SCALE)
        exp_scores = tl.exp2(scores * SCALE - new_max[:, None])
        rescale = tl.exp2(row_max - new_max)
        row_sum = row_sum * rescale + tl.sum(exp_scores, 1)
        acc = tl.dot(exp_scores.to(v.dtype), v, acc * rescale[:, None], input_precision="ieee")
        row_max = new_max

    tokens = start.to(tl.int64) + queries
    channels = tl.arange(0, BLOCK_D)[None, :]
    mask = (queries[:, None] < length) & (channels < HEAD_DIM)
    output = (acc * (1 / row_sum)[:, None]).to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + tokens[:, None] * WIDTH + head * HEAD_DIM + channels, output, mask=mask)

    if head < contact_head_count:
        # An infinite log-sum-exp gives the first and the last token a row of zeros.
        is_residue = (queries > 0) & (queries < length - 1)
        lse = tl.where(is_residue, row_max + tl.log2(row_sum), float("inf"))
        tl.store(saved_lse_ptr + head * token_count + tokens, lse, mask=queries < length)
        saved_q_ptr = (
            saved_qk_ptr + (2 * head * token_count + tokens[:, None]) * HEAD_DIM + channels
        )
        tl.store(saved_q_ptr, q, mask=mask)
        tile_keys = load_head(k_ptr, queries, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=True)
        tl.store(saved_q_ptr + token_count * HEAD_DIM, tile_keys, mask=mask)

        # A row's sum over residues is 1 minus its weights of the first and the last token, which
        # are columns 0 and 1 here. `finish_contact_sums` adds the column sums.
        columns = tl.arange(0, MIN_DOT_SIZE)
        end_tokens = tl.where(columns < 2, columns * (length - 1), length)
        end_keys = load_head(k_ptr, end_tokens, length, STRIDE, HEAD_DIM, BLOCK_D, IS_MASKED=True)
        end_scores = tl.dot(q, tl.trans(end_keys), input_precision="ieee")
        end_weights = tl.where(
            columns[None, :] < 2, tl.exp2(end_scores * SCALE - lse[:, None]), 0.0
        )
        residue_row_sums = tl.maximum(1 - tl.sum(end_weights, 1), 0.0)
        marginals_row = (head * sequence_count + sequence).to(tl.int64)
        tl.store(
            marginals_ptr + marginals_row * padded_length + queries,
            residue_row_sums,
            mask=is_residue,
        )
