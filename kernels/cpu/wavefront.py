"""The forward-backward recurrence for one pair, vectorized along anti-diagonals.

The matrix is processed in strips of LANES rows. Each SIMD lane is one row, and runs one column behind
the lane before it. So the state stays in registers, and only the last row of a strip passes through
memory to the next strip. With the gap open factors of cell (i, j) divided out of `gap_sum`, the
recurrence of `kernels.forward_backward` becomes

    incoming[i, j] = 1 + outgoing[i - 1, j - 1]
    path_sum[i, j] = incoming[i, j] * weights[i, j]
    row_sum[i, j]  = row_sum[i, j - 1] * target_extend[j] + path_sum[i, j]
    gap_sum[i, j]  = gap_sum[i - 1, j] * query_extend[i] + row_sum[i, j]
    outgoing[i, j] = path_sum[i, j] + gap_sum[i, j] * query_transit[i] * target_transit[j]

where weights = 2 ** match, and `path_sum` is alpha or beta. See `_compute_gap_factors` for the rest.

Values use block floating point. Adjacent sums have similar magnitudes, so a lane holds mantissas and
one exponent for all of them, which is updated every RESCALE_INTERVAL steps.

A skewed array has the shape (strip_count, step_count, LANES). Element [strip, step, lane] is the cell
in row `strip * LANES + lane` and column `step - lane - 1`. Read from its end, it is the skewed array
of the flipped matrix, so one loop serves both passes.
"""

import numpy as np

from dctgpu.kernels.cpu.runtime import Array, jit_inline, jit_serial
from dctgpu.kernels.cpu.simd.floats import (
    LANES,
    Vector,
    exp2,
    exp2_integer,
    extract_last_lane,
    fma,
    load,
    log2,
    maximum,
    normalize_mantissa,
    reverse_lanes,
    shift_lanes,
    splat,
    store,
)
from dctgpu.kernels.cpu.simd.tiles import SKEW_TILE_SIZE, read_tile, write_tile
from dctgpu.kernels.forward_backward import LOG_ZERO

RESCALE_INTERVAL = 4  # in steps; within that many, a sum must not grow by more than 127 bits

# The columns of the boundary buffer, which holds the last lane of the previous strip at each step.
_GAP_SUM = 0
_OUTGOING = 1
_EXPONENT = 2
_BOUNDARY_SIZE = 3


@jit_inline
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@jit_serial
def get_skewed_shape(row_count: int, column_count: int) -> tuple[int, int, int]:
    strip_count = round_up(row_count, LANES) // LANES
    step_count = round_up(column_count + LANES + 1, SKEW_TILE_SIZE)
    return strip_count, step_count, LANES


@jit_serial
def write_skewed_weights(match: Array, row_count: int, column_count: int, weights: Array) -> None:
    """Fill the skewed array `weights` with 2 ** match[:row_count, :column_count], and 0 elsewhere."""
    strip_count, step_count, _ = weights.shape
    for strip in range(strip_count):
        for first_step in range(0, step_count, SKEW_TILE_SIZE):
            tile_offset = (strip * step_count + first_step) * LANES
            for lane in range(0, LANES, SKEW_TILE_SIZE):
                tile = (strip * LANES + lane, first_step - lane - 1, row_count, column_count)
                read_tile(match, tile, weights, tile_offset + lane, LOG_ZERO)
            for step in range(SKEW_TILE_SIZE):
                offset = tile_offset + step * LANES
                store(weights, offset, exp2(load(weights, offset)))


@jit_serial
def unskew_matrix(skewed: Array, row_count: int, column_count: int, matrix: Array) -> None:
    """Copy the skewed array `skewed` to matrix[:row_count, :column_count]."""
    strip_count, step_count, _ = skewed.shape
    for strip in range(strip_count):
        for first_step in range(0, step_count, SKEW_TILE_SIZE):
            tile_offset = (strip * step_count + first_step) * LANES
            for lane in range(0, min(LANES, row_count - strip * LANES), SKEW_TILE_SIZE):
                tile = (strip * LANES + lane, first_step - lane - 1, row_count, column_count)
                write_tile(matrix, tile, skewed, tile_offset + lane)


@jit_inline
def get_exponent_offset(offset: int) -> int:
    """Return the offset of the exponents that apply at the flat `offset` of a skewed array."""
    return offset // (RESCALE_INTERVAL * LANES) * LANES


@jit_serial
def run_wavefront(
    weights: Array,
    query_gaps: Array,
    target_gaps: Array,
    backward: bool,
    incoming_mantissas: Array,
    incoming_exponents: Array,
) -> float:
    """Run the forward or the backward pass, and return log2 of the partition function.

    Args:
        weights: From `write_skewed_weights`.
        query_gaps: (2, query_length): gap open and gap close, as in `AlignmentScores`.
        target_gaps: (2, target_length).
        backward: Run the backward pass.
        incoming_mantissas: Receives `incoming`, skewed and flat. If empty, nothing is stored.
        incoming_exponents: Receives its exponents: one vector for every RESCALE_INTERVAL steps.
    """
    strip_count, step_count, _ = weights.shape
    if backward:  # the padding comes first
        first_row = strip_count * LANES - query_gaps.shape[1]
        first_step = step_count - LANES - target_gaps.shape[1]
        offset = weights.size - LANES
        stride = -LANES
    else:
        first_row = 0
        first_step = 1
        offset = 0
        stride = LANES
    query_extend, query_transit = _compute_gap_factors(
        query_gaps, backward, first_row, 1, strip_count * LANES
    )
    # Across the lanes i increases while j decreases, so the target's factors are stored reversed.
    target_extend, target_transit = _compute_gap_factors(
        target_gaps, backward, step_count - first_step, -1, step_count + LANES
    )
    boundary = np.zeros((step_count + LANES, _BOUNDARY_SIZE), np.float32)
    zero = splat(0)
    partition = zero
    partition_exponent = zero

    for strip in range(strip_count):
        strip_extend = load(query_extend, strip * LANES)
        strip_transit = load(query_transit, strip * LANES)
        row_sum = zero
        gap_sum = zero
        outgoing = zero  # of the last step
        previous_outgoing = zero  # of the step before it, which is the diagonal predecessor
        exponent = zero
        scaled_one = splat(1)  # the mantissa of 1, the weight of starting a path
        for block_start in range(0, step_count, RESCALE_INTERVAL):
            magnitude = maximum(maximum(gap_sum, scaled_one), previous_outgoing + outgoing)
            _, exponent_change = normalize_mantissa((magnitude, zero))
            rescale = exp2_integer(zero - exponent_change)
            exponent = exponent + exponent_change
            row_sum = row_sum * rescale
            gap_sum = gap_sum * rescale
            previous_outgoing = previous_outgoing * rescale
            outgoing = outgoing * rescale
            scaled_one = exp2_integer(zero - exponent)

            # Unsigned indices spare numba's check for negative ones.
            boundary_exponent = boundary[np.uint64(block_start + LANES), _EXPONENT]
            boundary[np.uint64(block_start), _EXPONENT] = extract_last_lane(exponent)
            # Converts the mantissas of the row above to this lane's exponent.
            above_scale = exp2_integer(shift_lanes(boundary_exponent, exponent) - exponent)
            scaled_extend = strip_extend * above_scale
            if len(incoming_mantissas):
                exponent_offset = get_exponent_offset(offset)
                store(incoming_exponents, exponent_offset, _orient_lanes(exponent, backward))

            block_partition = zero
            for step in range(block_start, block_start + RESCALE_INTERVAL):
                write_index = np.uint64(step)
                read_index = np.uint64(step + LANES)
                boundary[write_index, _GAP_SUM] = extract_last_lane(gap_sum)
                boundary[write_index, _OUTGOING] = extract_last_lane(previous_outgoing)

                diagonal = shift_lanes(boundary[read_index, _OUTGOING], previous_outgoing)
                incoming = fma(diagonal, above_scale, scaled_one)
                if len(incoming_mantissas):
                    store(incoming_mantissas, offset, _orient_lanes(incoming, backward))
                path_sum = incoming * _orient_lanes(load(weights, offset), backward)
                block_partition += path_sum
                row_sum = fma(row_sum, load(target_extend, step_count - step), path_sum)
                gap_sum_above = shift_lanes(boundary[read_index, _GAP_SUM], gap_sum)
                gap_sum = fma(gap_sum_above, scaled_extend, row_sum)
                transit = strip_transit * load(target_transit, step_count - step)
                previous_outgoing = outgoing
                outgoing = fma(gap_sum, transit, path_sum)
                offset += stride
            partition, partition_exponent = _add_scaled(
                partition, partition_exponent, block_partition, exponent
            )

    lane_log_partitions = np.empty(LANES, np.float32)
    store(lane_log_partitions, 0, log2(normalize_mantissa((partition, partition_exponent))))
    lane_max = lane_log_partitions.max()
    return lane_max + np.log2(np.exp2(lane_log_partitions - lane_max).sum())


@jit_serial
def _compute_gap_factors(
    gaps: Array, backward: bool, start: int, stride: int, size: int
) -> tuple[Array, Array]:
    """Return one sequence's gap factors, in the order in which the pass visits its residues.

        extend[i]  = 2 ** (gap_open[i - 1] - gap_open[i]): the gap continues over residue i
        transit[i] = 2 ** (gap_open[i] + gap_close[i + 1]): a gap that skips no further residue

    Residue i is at index `start + i * stride`. The arrays have at least `size` elements.
    """
    gap_open, gap_close = gaps[::-1, ::-1] if backward else gaps[:, :]
    factors = np.zeros((2, round_up(size, LANES)), np.float32)
    log_extend, log_transit = factors[:, start::stride]
    for i in range(gaps.shape[1] - 1):
        log_extend[i + 1] = gap_open[i] - gap_open[i + 1]
        log_transit[i] = gap_open[i] + gap_close[i + 1]
    for offset in range(0, factors.size, LANES):
        store(factors, offset, exp2(load(factors, offset)))
    return factors[0], factors[1]


@jit_inline
def _add_scaled(
    x: Vector, x_exponent: Vector, y: Vector, y_exponent: Vector
) -> tuple[Vector, Vector]:
    """Return the mantissa and the exponent of x * 2 ** x_exponent + y * 2 ** y_exponent."""
    exponent = maximum(x_exponent, y_exponent)
    return fma(
        x, exp2_integer(x_exponent - exponent), y * exp2_integer(y_exponent - exponent)
    ), exponent


@jit_inline
def _orient_lanes(vector: Vector, backward: bool) -> Vector:
    """Convert between memory order and the order in which the pass visits the rows."""
    return reverse_lanes(vector) if backward else vector
