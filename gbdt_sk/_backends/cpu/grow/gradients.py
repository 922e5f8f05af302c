"""From real gradients to integers: magnitudes, scales and rounding."""

import numpy as np

from gbdt_sk._backends.cpu.grow.partition import SPAN_ROWS, place_rows
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.losses import total_scale
from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.intrinsics import advance, atomic_add, stack_array
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.layout import (
    DITHER_STREAM,
    HEADROOM,
    MAX_NARROW_PENALTY,
    NARROW_ROWS,
    ROW_STREAM,
    DeviceData,
    Growth,
    Scales,
)
from gbdt_sk._backends.maths.elementary import exponent_above, power_of_two
from gbdt_sk._backends.maths.hashing import dither, splitmix, unit_interval
from gbdt_sk._backends.maths.primitives import float_from_bits, greater, lesser
from gbdt_sk._data.weights import REPEATED


@inline
def _quantity_scales(rows: DeviceData, quantity: int) -> tuple[float, float]:
    """Return the narrow scale, for the sum of a chunk of rows, and the wide one, for all."""
    total = np.float64(rows.totals[quantity]) / total_scale(rows, quantity)
    chunk = lesser(NARROW_ROWS * float_from_bits(rows.peaks[quantity]), total)
    narrow = power_of_two(31 - exponent_above(chunk * HEADROOM))
    return narrow, power_of_two(62 - exponent_above(total))


@inline
def set_scales(scales: Scales, growth: Growth, output: int) -> None:
    rows, rules = growth.train, growth.rules
    gradient, scales.wide_gradient = _quantity_scales(rows, 1 + 2 * output)
    hessian, scales.wide_hessian = _quantity_scales(rows, 2 + 2 * output)
    scales.gradient = gradient
    scales.hessian = hessian
    scales.reg_lambda = lesser(rules.reg_lambda * hessian, MAX_NARROW_PENALTY)
    scales.reg_alpha = lesser(rules.reg_alpha * gradient, MAX_NARROW_PENALTY)
    scales.min_hessian = greater(rules.min_child_weight * hessian, 1.0)
    scales.min_gain = rules.min_split_gain * gradient / hessian * gradient
    scales.max_step = rules.max_delta_step * gradient / hessian
    is_bounded = growth.is_monotonic or rules.max_delta_step != np.inf
    scales.is_plain_newton = rules.reg_alpha == 0.0 and not is_bounded


@Kernel
def quantise(grower: Grower, task: int) -> None:
    """Pack each row's gradient and hessian, and list the rows: sampled ones first.

    A hessian is at least 1, so a bin is empty exactly when its hessian sum is zero.
    """
    growth, rows = grower.growth, grower.growth.train
    start = task * SPAN_ROWS
    count = lesser(SPAN_ROWS, rows.n_rows - start)
    gradients = advance(rows.quantities, (1 + 2 * grower.output) * rows.n_rows + start)
    hessians = advance(gradients, rows.n_rows)
    packed, weights = advance(growth.packed, start), advance(rows.weights, start)
    gradient_scale, hessian_scale = grower.scales.gradient, grower.scales.hessian
    dither_key = splitmix(grower.key, DITHER_STREAM)
    for row in range(count):
        gradient = np.floor(gradients[row] * gradient_scale + dither(dither_key, gradients[row]))
        hessian = greater(np.floor(hessians[row] * hessian_scale + 0.5), 1.0)
        packed[row] = (np.int64(np.int32(gradient)) << 32) + np.int32(hessian)
    if rows.weighting == REPEATED:
        for row in range(count):
            packed[row] *= np.int32(weights[row])

    subsample = growth.rules.subsample
    if subsample < 1.0:
        row_key = splitmix(grower.key, ROW_STREAM)
        for row in range(count):
            number = growth.row_numbers[start + row] if growth.has_row_numbers else start + row
            packed[row] = packed[row] if unit_interval(splitmix(row_key, number)) < subsample else 0
        sampled, left_out = stack_array(SPAN_ROWS, np.uint32), stack_array(SPAN_ROWS, np.uint32)
        n_sampled = 0
        for row in range(count):
            sampled[n_sampled] = start + row
            left_out[row - n_sampled] = start + row
            n_sampled += packed[row] != 0
        place_rows(growth.row_lists, grower.cursors, sampled, n_sampled, left_out, count)
    else:
        row_list = advance(growth.row_lists, start)
        for row in range(count):
            row_list[row] = start + row
        atomic_add(grower.cursors, 0, count)

    sum_gradients = 0
    sum_hessians = 0
    for row in range(count):
        sum_gradients += packed[row] >> 32
        sum_hessians += packed[row] & 0xFFFFFFFF
    atomic_add(grower.root_sums, 0, sum_gradients)
    atomic_add(grower.root_sums, 1, sum_hessians)
