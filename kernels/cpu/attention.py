"""Attention with one query in each SIMD lane, so that the softmax needs no sum across lanes.

For a block of LANES queries, all scores of a window fit in the cache, so the softmax is not online:

    S = K Q^T,  E = 2^((S - row_max) log2(e) / sqrt(head_dim)),  out = V^T E / row_sum

S and E have a SIMD vector for each key, and V^T E has one for each channel. `row_max` and `row_sum`
are the maximum of S and the sum of E over the keys. The products read 32-bit words, each of which
holds one float32 or two bfloat16 that are adjacent along the summed dimension.
"""

import math

import numpy as np
from numba import prange
from torch import Tensor

from dctgpu.kernels.add_norm import Residual
from dctgpu.kernels.attention import Rotary
from dctgpu.kernels.contact_sums import ContactSums
from dctgpu.kernels.cpu.products import allocate_scratch, multiply_tiles
from dctgpu.kernels.cpu.runtime import Array, jit_parallel, jit_serial, to_array
from dctgpu.kernels.cpu.simd.floats import (
    LANES,
    fma,
    load,
    maximum,
    narrow,
    reduce_sum,
    splat,
    store,
    widen,
)
from dctgpu.kernels.cpu.simd.words import exp2_for_dtype, store_row_pair
from dctgpu.kernels.cpu.work_queue import NO_TASK, WorkQueue, claim_task, create_work_queue
from dctgpu.kernels.packed_layout import PackedLayout
from dctgpu.kernels.projections import DenseLayer, KernelConfigs, apply_layer

_WORD_BYTES = 4
_MASKED_SCORE = -1e30  # its softmax weight is negligible

# Indices along the Q, K, V dimension.
_QUERY = 0
_KEY = 1
_VALUE = 2

# A tuple's length is part of its numba type. So the kernels receive `head_dim` as the length of a
# tuple, which makes it a compile-time constant.
StaticSize = tuple[int, ...]


def attention(
    residual: Residual,
    projection: DenseLayer,
    rotary: Rotary,
    layout: PackedLayout,
    sums: ContactSums,
    out: Tensor,
    configs: KernelConfigs,
) -> None:
    token_count, head_count, head_dim = out.shape
    qkv = apply_layer(residual.normalized, projection)
    head_group_count = 1 + head_count - len(sums.weight)
    _attention_kernel(
        to_array(qkv.view(token_count, 3, head_count, head_dim)),
        to_array(rotary.table),
        to_array(layout.cu_seqlens),
        to_array(sums.weight),
        to_array(sums.maps),
        to_array(sums.marginals),
        to_array(out),
        (0,) * head_dim,
        create_work_queue(head_group_count * layout.sequence_count),
    )


@jit_parallel
def _attention_kernel(
    qkv: Array,
    rotary_table: Array,
    cu_seqlens: Array,
    contact_weight: Array,
    maps: Array,
    marginals: Array,
    out: Array,
    static_head_dim: StaticSize,
    queue: WorkQueue,
) -> None:
    for _ in prange(queue.worker_count):
        _run_worker(
            qkv,
            rotary_table,
            cu_seqlens,
            contact_weight,
            maps,
            marginals,
            out,
            static_head_dim,
            queue,
        )


@jit_serial
def _run_worker(
    qkv: Array,
    rotary_table: Array,
    cu_seqlens: Array,
    contact_weight: Array,
    maps: Array,
    marginals: Array,
    out: Array,
    static_head_dim: StaticSize,
    queue: WorkQueue,
) -> None:
    """Process tasks until the queue is empty. A task is one group of heads of one sequence.

    Group 0 is all contact heads, because they add to the same map. Each other head is a group.
    """
    sequence_count = len(maps)
    padded_length = maps.shape[1]
    contact_head_count = len(contact_weight)
    head_dim = len(static_head_dim)
    values_per_word = _WORD_BYTES // qkv.itemsize
    head_words = head_dim // values_per_word

    head_buffer = allocate_scratch(3 * padded_length * head_words)
    head_qkv = head_buffer.view(qkv.dtype).reshape(3, padded_length, head_dim)
    query_words = head_qkv[_QUERY].view(np.float32)
    query_block = allocate_scratch(head_words * LANES)  # transposed: a SIMD vector for each word
    scores = allocate_scratch(padded_length * LANES)
    exp_scores = allocate_scratch(padded_length * LANES).view(qkv.dtype)
    inverse_row_sum = allocate_scratch(LANES)
    acc = allocate_scratch(head_dim * LANES)
    column_sums = allocate_scratch(padded_length * LANES)  # for each key, a partial sum per lane

    while True:
        task_index = claim_task(queue)
        if task_index == NO_TASK:
            return
        head_group, sequence = divmod(task_index, sequence_count)
        head_stop = contact_head_count + head_group
        head_start = 0 if head_group == 0 else head_stop - 1
        start = cu_seqlens[sequence]
        length = cu_seqlens[sequence + 1] - start
        key_words = (length + values_per_word - 1) // values_per_word

        for head in range(head_start, head_stop):
            is_contact_head = head < contact_head_count
            _load_head(qkv[start : start + length], rotary_table, head, head_qkv, static_head_dim)
            if is_contact_head:
                column_sums[: length * LANES] = 0

            for first_query in range(0, length, LANES):
                queries = query_words[first_query : first_query + LANES]
                for lane in range(LANES):
                    for word in range(head_words):
                        query_block[word * LANES + lane] = queries[lane, word]
                # S = K Q^T
                multiply_tiles(
                    head_qkv[_KEY], length, head_words, head_words, 1, query_block, scores, LANES
                )
                _exponentiate_scores(
                    scores, length, head_dim, is_contact_head, exp_scores, inverse_row_sum
                )
                # acc = V^T E
                multiply_tiles(
                    head_qkv[_VALUE], head_dim, key_words, 1, head_dim, exp_scores, acc, LANES
                )
                out_rows = out[start + first_query : start + length]
                for lane in range(min(LANES, len(out_rows))):
                    for channel in range(head_dim):
                        value = acc[channel * LANES + lane] * inverse_row_sum[lane]
                        out_rows[lane, head, channel] = narrow(value, out)
                if is_contact_head:
                    _add_contact_sums(
                        scores,
                        inverse_row_sum,
                        first_query,
                        length,
                        contact_weight[head],
                        maps[sequence],
                        marginals[head, sequence],
                        column_sums,
                    )

            if is_contact_head:
                for key in range(1, length - 1):
                    marginals[head, sequence, key] += reduce_sum(load(column_sums, key * LANES))


@jit_serial
def _load_head(
    qkv: Array, rotary_table: Array, head: int, out: Array, static_head_dim: StaticSize
) -> None:
    """Copy one head of one sequence to `out`, and apply the rotary embedding to Q and K.

    qkv: (length, 3, heads, head_dim). out: (3, padded_length, head_dim).
    """
    length = len(qkv)
    head_dim = len(static_head_dim)
    half_dim = head_dim // 2
    for token in range(length):
        for operand in range(_QUERY, _KEY + 1):
            for channel in range(half_dim):
                real = widen(qkv[token, operand, head, channel])
                imaginary = widen(qkv[token, operand, head, half_dim + channel])
                cos = rotary_table[token, channel]
                sin = rotary_table[token, half_dim + channel]
                out[operand, token, channel] = narrow(real * cos - imaginary * sin, out)
                out[operand, token, half_dim + channel] = narrow(imaginary * cos + real * sin, out)

    if qkv.itemsize == _WORD_BYTES:
        for token in range(length):
            for channel in range(head_dim):
                out[_VALUE, token, channel] = qkv[token, _VALUE, head, channel]
        return

    # V^T E sums over tokens, so a word of bfloat16 holds one channel of two consecutive tokens.
    value_pairs = out[_VALUE].reshape(-1, 2 * head_dim)
    for pair in range((length + 1) // 2):
        even_token = 2 * pair
        odd_token = min(even_token + 1, length - 1)  # past the end, its score is masked
        for channel in range(head_dim):
            value_pairs[pair, 2 * channel] = qkv[even_token, _VALUE, head, channel]
            value_pairs[pair, 2 * channel + 1] = qkv[odd_token, _VALUE, head, channel]


@jit_serial
def _exponentiate_scores(
    scores: Array,
    length: int,
    head_dim: int,
    overwrite_scores: bool,
    exp_scores: Array,
    inverse_row_sum: Array,
) -> None:
    """Store the softmax's numerators E in `exp_scores`, and 1 / row_sum in `inverse_row_sum`.

    `exp_scores` is in the working precision. With `overwrite_scores`, `scores` gets E in float32.
    Keys are processed in pairs, since two bfloat16 share a word.
    """
    scale = splat(math.log2(math.e) / math.sqrt(head_dim))
    if length % 2 == 1:
        store(scores, length * LANES, splat(_MASKED_SCORE))
    even_max = splat(_MASKED_SCORE)
    odd_max = splat(_MASKED_SCORE)
    for offset in range(0, length * LANES, 2 * LANES):
        even_max = maximum(load(scores, offset), even_max)
        odd_max = maximum(load(scores, offset + LANES), odd_max)
    row_max = maximum(even_max, odd_max)

    exponent_bias = splat(0) - row_max * scale
    row_sum = splat(0)
    for pair in range((length + 1) // 2):
        offset = 2 * pair * LANES
        even_exp = exp2_for_dtype(exp_scores, fma(load(scores, offset), scale, exponent_bias))
        odd_exp = exp2_for_dtype(
            exp_scores, fma(load(scores, offset + LANES), scale, exponent_bias)
        )
        store_row_pair(exp_scores, pair, even_exp, odd_exp)
        row_sum += even_exp + odd_exp
        if overwrite_scores:
            store(scores, offset, even_exp)
            store(scores, offset + LANES, odd_exp)
    store(inverse_row_sum, 0, splat(1) / row_sum)


@jit_serial
def _add_contact_sums(
    exp_scores: Array,
    inverse_row_sum: Array,
    first_query: int,
    length: int,
    head_weight: float,
    contact_map: Array,
    row_sums: Array,
    column_sums: Array,
) -> None:
    """Accumulate the attention A = E / row_sum of one block of queries; see `ContactSums`.

    Adds head_weight * A^T to `contact_map` and A to `column_sums`, and sets the block's `row_sums`.
    The first and the last token are not residues, and are excluded both as queries and as keys.
    """
    padded_length = len(row_sums)
    for lane in range(LANES):
        if not 0 < first_query + lane < length - 1:
            inverse_row_sum[lane] = 0
    normalizer = load(inverse_row_sum, 0)
    row_sum = splat(0)
    for key in range(1, length - 1):
        weights = load(exp_scores, key * LANES) * normalizer
        offset = key * padded_length + first_query
        store(contact_map, offset, fma(weights, splat(head_weight), load(contact_map, offset)))
        store(column_sums, key * LANES, load(column_sums, key * LANES) + weights)
        row_sum += weights
    store(row_sums, first_query, row_sum)
