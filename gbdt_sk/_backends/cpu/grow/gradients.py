"""From real gradients to integers. Twin of cuda/grow/gradients.cu."""

import numpy as np

from gbdt_sk._backends.cpu.grow.partition import SPAN_ROWS, place_rows
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import atomic_add
from gbdt_sk._backends.layout import DITHER_STREAM, ROW_STREAM
from gbdt_sk._backends.maths.hashing import dither, splitmix, unit_interval
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._data.weights import REPEATED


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
