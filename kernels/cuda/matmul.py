"""A matrix product whose epilogue applies the bias and one elementwise operation.

With s and m the reciprocal standard deviation and the mean of a row x, and g and b the weight and
the bias of its layer norm, W layer_norm(x) = s (W (g x) - m W g) + W b. So the product reads g x,
and the epilogue finishes the norm.

The same kernel also runs the epilogue alone, after cuBLAS, where that is faster.
"""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from dctgpu.kernels.add_norm import LAYER_NORM_EPSILON, Residual
from dctgpu.kernels.cuda.configs import CUBLAS, MatmulConfig
from dctgpu.kernels.cuda.fast_math import compute_cos_sin, gelu
from dctgpu.kernels.projections import Projection

Epilogue = Literal["rotary", "gelu", "add_norm"]


def launch_matmul(
    epilogue: Epilogue,
    x: Tensor,
    projection: Projection,
    residual: Residual,
    config: MatmulConfig,
    *,
    out: Tensor | None = None,
    channel_values: Tensor | None = None,
    position: Tensor | None = None,
) -> Tensor:
    """Return epilogue(projection(x)), of shape (tokens, outputs), in `out` if that is given.

    epilogue: "rotary" and "gelu" first finish the deferred layer norm of `residual`. "add_norm" adds
        the product to `residual`, and defers the next norm.
    channel_values: the frequencies for "rotary", and the norm's weight for "add_norm".
    position: (tokens,) each token's position in its sequence, for "rotary".
    """
    if out is None:
        out = x.new_empty(len(x), len(projection.weight))
    uses_cublas = config is CUBLAS
    launch_matmul_kernel(
        epilogue,
        torch.mm(x, projection.weight.T, out=out) if uses_cublas else x,
        residual,
        config,
        weight=None if uses_cublas else projection.weight,
        bias=projection.bias,
        out=out,
        mean_weight=projection.mean_weight,
        channel_values=channel_values,
        position=position,
    )
    return out


def launch_matmul_kernel(
    epilogue: Epilogue,
    x: Tensor,
    residual: Residual,
    config: MatmulConfig,
    *,
    weight: Tensor | None,
    bias: Tensor,
    out: Tensor,
    mean_weight: Tensor | None = None,
    channel_values: Tensor | None = None,
    position: Tensor | None = None,
) -> None:
    """With the CUBLAS configuration, `weight` is None and `x` is the product, which may be `out`."""
    row_count, column_count = out.shape

    def to_operand(matrix: Tensor | None, *block_shape: int) -> Tensor | TensorDescriptor | None:
        if matrix is None or not config.uses_tma:
            return matrix
        return TensorDescriptor.from_tensor(matrix, list(block_shape))

    residual_values = residual.values if epilogue == "add_norm" else None
    tile_count = triton.cdiv(row_count, config.block_m) * triton.cdiv(column_count, config.block_n)
    _matmul_kernel[(tile_count,)](
        to_operand(x, config.block_m, config.block_k),
        to_operand(weight, config.block_n, config.block_k),
        to_operand(out, config.block_m, config.block_n),
        to_operand(residual_values, config.block_m, config.block_n),
        bias,
        mean_weight,
        residual.moments,
        channel_values,
        position,
        row_count,
        N=column_count,
        K=residual.values.shape[1] if weight is None else weight.shape[1],
        EPILOGUE=epilogue,
        EPSILON=LAYER_NORM_EPSILON,
        MOMENT_BLOCK_COUNT=len(residual.moments),
        CHANNEL_VALUE_COUNT=0 if channel_values is None else len(channel_values),
        IS_EXACT=out.dtype == torch.float32,
        USES_TMA=config.uses_tma,
        BLOCK_M=config.block_m,
        BLOCK_N=config.block_n,
        BLOCK_K=config.block_k,
        num_warps=config.num_warps,
        num_stages=config.num_stages,
    )


@triton.jit(do_not_specialize=["row_count"])
def _matmul_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    residual: tl.tensor,
    bias_ptr: tl.tensor,
    mean_weight_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    channel_values_ptr: tl.tensor,
    position_ptr: tl.tensor,
    row_count: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    EPILOGUE: tl.constexpr,
    EPSILON: tl.constexpr,
    MOMENT_BLOCK_COUNT: tl.constexpr,
    CHANNEL_VALUE_COUNT: tl.constexpr,
    IS_EXACT: tl.constexpr,
    USES_TMA: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """out = epilogue(x weight^T + bias), with a program for each BLOCK_M x BLOCK_N tile of `out`.

    x: (row_count, K). weight: (N, K). out and residual: (row_count, N). These four are descriptors
    if USES_TMA, and otherwise pointers. If BLOCK_K is 0, `x` is the (row_count, N) product, and K is
    only the width of the layer norm.
    """
    # Consecutive programs share their rows of x, which then come from the L2 cache.
    column_block = tl.program_id(0) % tl.cdiv(N, BLOCK_N)
    first_row = tl.program_id(0) // tl.cdiv(N, BLOCK_N) * BLOCK_M
    first_column = column_block * BLOCK_N
    rows = first_row + tl.arange(0, BLOCK_M)
    columns = first_column + tl.arange(0, BLOCK_N)
    # Indices past the end wrap around, so that loads need no mask.
    load_rows = rows % row_count
    load_columns = columns % N

    if EPILOGUE != "add_norm":
        sums = tl.zeros([BLOCK_M], tl.float32)
        square_sums = tl.zeros([BLOCK_M], tl.float32)
        for block in tl.static_range(MOMENT_BLOCK_COUNT):
            sums += tl.load(moments_ptr + 2 * block * row_count + load_rows)
            square_sums += tl.load(moments_ptr + (2 * block + 1) * row_count + load_rows)
        mean = sums / K
        inverse_std = tl.rsqrt(tl.maximum(square_sums / K - mean * mean, 0.0) + EPSILON)
        acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    else:  # starting from the residual needs no second tile of registers
        acc = _load_tile(
            residual, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N, USES_TMA
        )

    if BLOCK_K == 0:
        acc += _load_tile(x, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N, False)
    else:
        for first_k in range(0, K, BLOCK_K):
            if USES_TMA:
                x_tile = x.load([first_row, first_k])
                weight_tile = weight.load([first_column, first_k])
            else:
                x_tile = _load_operand(x, load_rows.to(tl.int64), first_k, K, BLOCK_K)
                weight_tile = _load_operand(weight, load_columns, first_k, K, BLOCK_K)
            acc = tl.dot(x_tile, tl.trans(weight_tile), acc, input_precision="ieee")

    bias = tl.load(bias_ptr + load_columns)[None, :]
    if EPILOGUE == "add_norm":
        acc += bias
        _store_tile(
            residual, acc, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N, USES_TMA
        )
        if N % BLOCK_N != 0:
            acc = tl.where(columns[None, :] < N, acc, 0.0)
        sums_ptr = moments_ptr + 2 * column_block * row_count + rows
        tl.store(sums_ptr, tl.sum(acc, 1), mask=rows < row_count)
        tl.store(sums_ptr + row_count, tl.sum(acc * acc, 1), mask=rows < row_count)
        acc *= tl.load(channel_values_ptr + load_columns)[None, :]
    else:
        acc -= mean[:, None] * tl.load(mean_weight_ptr + load_columns)[None, :]
        acc = acc * inverse_std[:, None] + bias
    if EPILOGUE == "gelu":
        acc = gelu(acc, IS_EXACT)
    if EPILOGUE == "rotary":  # noqa: SIM102  (the first condition is a compile-time one)
        if first_column < N // 3 * 2:  # the tile has channels of Q or K
            pairs = first_column // 2 + tl.arange(0, BLOCK_N // 2)
            # The channels of V are rotated by an angle of 0.
            frequencies = tl.load(
                channel_values_ptr + pairs % CHANNEL_VALUE_COUNT, mask=pairs < N // 3, other=0.0
            )
            positions = tl.load(position_ptr + load_rows).to(tl.float32)
            cos, sin = compute_cos_sin(positions[:, None] * frequencies[None, :], IS_EXACT)
            real, imaginary = tl.split(tl.reshape(acc, [BLOCK_M, BLOCK_N // 2, 2]))
            rotated = tl.join(real * cos - imaginary * sin, imaginary * cos + real * sin)
            acc = tl.reshape(rotated, [BLOCK_M, BLOCK_N])
    _store_tile(out, acc, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N, USES_TMA)


@triton.jit
def _load_operand(
    matrix_ptr: tl.tensor,
    rows: tl.tensor,
    first_k: tl.tensor,
    K: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    k = tl.arange(0, BLOCK_K)[None, :]
    tile_ptr = matrix_ptr + (rows[:, None] * K + k) + first_k
    if K % BLOCK_K == 0:
        return tl.load(tile_ptr)
    else:
        return tl.load(tile_ptr, mask=k < K - first_k, other=0.0)


@triton.jit
def _compute_tile_pointers(
    matrix_ptr: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    row_count: tl.tensor,
    N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return pointers and mask. Offsets from the tile's corner are constants, to save registers."""
    rows = tl.arange(0, BLOCK_M)[:, None]
    columns = tl.arange(0, BLOCK_N)[None, :]
    corner_ptr = matrix_ptr + (first_row.to(tl.int64) * N + first_column)
    mask = rows < row_count - first_row
    if N % BLOCK_N != 0:
        mask &= columns < N - first_column
    return corner_ptr + (rows * N + columns), mask


@triton.jit
def _load_tile(
    matrix: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    row_count: tl.tensor,
    N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    USES_TMA: tl.constexpr,
) -> tl.tensor:
    if USES_TMA:
        return matrix.load([first_row, first_column])
    else:
        tile_ptr, mask = _compute_tile_pointers(
            matrix, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N
        )
        return tl.load(tile_ptr, mask=mask, other=0.0)


@triton.jit
def _store_tile(
    matrix: tl.tensor,
    tile: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    row_count: tl.tensor,
    N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    USES_TMA: tl.constexpr,
) -> None:
    if USES_TMA:
        matrix.store([first_row, first_column], tile.to(matrix.dtype))
    else:
        tile_ptr, mask = _compute_tile_pointers(
            matrix, first_row, first_column, row_count, N, BLOCK_M, BLOCK_N
        )
        tl.store(tile_ptr, tile.to(matrix.dtype.element_ty), mask=mask)
