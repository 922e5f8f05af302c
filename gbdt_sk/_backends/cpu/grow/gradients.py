"""From real gradients to integers, and the sample of rows. Twin of cuda/grow/gradients.cu."""

from typing import Any

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.cpu.grow.partition import SPAN_ROWS, place_rows
from gbdt_sk._backends.cpu.grow.state import Grower, count_spans, run_kernel
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import (
    atomic_add,
    call_kernel,
    interleave,
    pointer_at,
    struct_address,
)
from gbdt_sk._backends.layout import N_GRADES, SKETCH_GRADIENTS, Growth
from gbdt_sk._backends.maths.hashing import dither, quick_draw, splitmix, unit_interval
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.maths.sampling import grade_of, importance_of, plan_sample, reweighted
from gbdt_sk._backends.maths.scales import gradient_quantity
from gbdt_sk._backends.structs import Float64, Int64, Pointer, UInt8, UInt64
from gbdt_sk._data.weights import REPEATED

_SKETCHED_ROWS = 512
_SKETCH_SUMS = (SKETCH_GRADIENTS + 1) * _SKETCHED_ROWS


@inline
def high_half(word: int) -> Any:
    """Return a word's high half, of which a negative low half has borrowed one."""
    return np.int32((word + 0x80000000) >> 32)


@inline
def _round_gradient(key: UInt64, gradient: float, scale: float) -> int:
    return int(np.int64(np.int32(np.floor(gradient * scale + dither(key, gradient)))))


@subroutine
def _pack(
    key: UInt64,
    gradients: Pointer[Float64],
    hessians: Pointer[Float64],
    scales: tuple[float, float],
    packed: Pointer[Int64],
    count: int,
) -> None:
    """A hessian is at least 1, so a bin is empty exactly when its hessian sum is zero."""
    for row in range(count):
        hessian = greater(np.floor(hessians[row] * scales[1] + 0.5), 1.0)
        packed[row] = (_round_gradient(key, gradients[row], scales[0]) << 32) + int(
            np.int32(hessian)
        )
        interleave(4)


@Kernel
def pack_sketch(grower: Grower, task: int) -> None:
    """Sum the outputs' gradients into the sketch's, and pack those."""
    growth, rows, scale = grower.growth, grower.growth.train, grower.scales.sketch_gradient
    sums, key = stack_array(_SKETCH_SUMS, np.float64), splitmix(grower.key, layout.DITHER_STREAM)
    hessians = advance(sums, SKETCH_GRADIENTS * _SKETCHED_ROWS)
    stop = lesser((task + 1) * grower.span_rows, rows.n_rows)
    for start in range(task * grower.span_rows, stop, _SKETCHED_ROWS):
        count = lesser(_SKETCHED_ROWS, stop - start)
        for cell in range(_SKETCH_SUMS):
            sums[cell] = 0.0
        for output in range(growth.n_leaf_values):
            values = advance(rows.quantities, gradient_quantity(rows, output) * rows.n_rows + start)
            gradients = advance(sums, growth.sketch[output].gradient * _SKETCHED_ROWS)
            factor, their_hessians = growth.sketch[output].factor, advance(values, rows.n_rows)
            for row in range(count):
                gradients[row] += factor * values[row]
                hessians[row] += their_hessians[row]
        packed = advance(growth.packed, start)
        _pack(key, sums, hessians, (scale, grower.scales.sketch_hessian), packed, count)
        for plane in range(1, growth.n_planes):
            highs = advance(sums, (2 * plane - 1) * _SKETCHED_ROWS)
            packed = advance(growth.packed, plane * rows.n_rows + start)
            for row in range(count):
                low = _round_gradient(key, highs[_SKETCHED_ROWS + row], scale)
                packed[row] = (_round_gradient(key, highs[row], scale) << 32) + low


@subroutine
def _grade(grower: Grower, start: int, count: int, grades: Pointer[UInt8]) -> None:
    growth, hessian_importance = grower.growth, grower.scales.hessian_importance
    others, packed = stack_array(SPAN_ROWS, np.float64), advance(growth.packed, start)
    for row in range(count if growth.n_planes > 1 else 0):
        others[row] = 0.0
    for plane in range(1, growth.n_planes):
        words = advance(packed, plane * growth.train.n_rows)
        for row in range(count):
            others[row] += abs(float(high_half(words[row]))) + abs(float(np.int32(words[row])))
    has_others = growth.n_planes > 1
    for row in range(count):
        gradients = abs(float(np.int32(packed[row] >> 32))) + (others[row] if has_others else 0.0)
        grades[row] = grade_of(gradients, float(np.int32(packed[row])), hessian_importance)


@inline
def _row_numbers(growth: Growth, start: int, count: int, spare: Pointer[Int64]) -> Pointer[Int64]:
    """Return what sampling hashes: each row's number in the whole table."""
    for row in range(count):
        spare[row] = start + row
    return advance(growth.row_numbers, start) if growth.has_row_numbers else spare


@inline
def _add_to_root(grower: Grower, packed: Pointer[Int64], count: int) -> None:
    sum_gradients = 0
    sum_hessians = 0
    for row in range(count):
        sum_gradients += packed[row] >> 32
        sum_hessians += packed[row] & 0xFFFFFFFF
    atomic_add(grower.root_sums, 0, sum_gradients)
    atomic_add(grower.root_sums, 1, sum_hessians)


@Kernel
def quantise(grower: Grower, task: int) -> None:
    """Pack each row's gradient and hessian. List the rows, unless they are yet to be sampled."""
    growth, rows, start = grower.growth, grower.growth.train, task * grower.span_rows
    count = lesser(grower.span_rows, rows.n_rows - start)
    packed, weights = advance(growth.packed, start), advance(rows.weights, start)
    if grower.sketch_kernel:
        call_kernel(grower.sketch_kernel, struct_address(grower), task)
    else:
        first = gradient_quantity(rows, grower.output) * rows.n_rows + start
        gradients, key = advance(rows.quantities, first), splitmix(grower.key, layout.DITHER_STREAM)
        scales = grower.scales.gradient, grower.scales.hessian
        _pack(key, gradients, advance(gradients, rows.n_rows), scales, packed, count)
    for plane in range(growth.n_planes if rows.weighting == REPEATED else 0):
        for row in range(count):
            packed[plane * rows.n_rows + row] *= np.int32(weights[row])
    if grower.sample_rows_kernel:
        call_kernel(grower.sample_rows_kernel, struct_address(grower), task)
        return
    row_list = advance(growth.row_lists, start)
    for row in range(count):
        row_list[row] = start + row
    atomic_add(grower.cursors, 0, count)
    _add_to_root(grower, packed, count)


@Kernel
def sample_uniformly(grower: Grower, task: int) -> None:
    """List the sampled rows, and clear the others' gradients."""
    growth, start = grower.growth, task * grower.span_rows
    count = lesser(grower.span_rows, growth.train.n_rows - start)
    packed, subsample = advance(growth.packed, start), growth.rules.subsample
    key, sides = splitmix(grower.key, layout.ROW_STREAM), stack_array(SPAN_ROWS, np.uint8)
    rows = stack_array(SPAN_ROWS, np.uint32)
    numbers = _row_numbers(growth, start, count, stack_array(SPAN_ROWS, np.int64))
    for row in range(count):
        rows[row], sides[row] = start + row, unit_interval(splitmix(key, numbers[row])) >= subsample
    for row in range(count):
        packed[row] &= np.int64(sides[row]) - 1
    place_rows(growth.row_lists, grower.cursors, rows, sides, count)
    _add_to_root(grower, packed, count)


@Kernel
def count_grades(grower: Grower, task: int) -> None:
    """Count the rows by grade, and keep each one's in `leaf_of_row`."""
    growth, start = grower.growth, task * grower.span_rows
    count = lesser(grower.span_rows, growth.train.n_rows - start)
    grades = pointer_at(advance(growth.leaf_of_row, start), np.uint8)
    counts, words = stack_array(N_GRADES, np.int64), pointer_at(grades, np.uint64)
    _grade(grower, start, count, grades)
    for grade in range(N_GRADES):
        counts[grade] = 0
    for index in range(count >> 3):
        word = np.int64(words[index])
        for byte in range(8):
            counts[(word >> 8 * byte) & 255] += 1
    for row in range(count & -8, count):
        counts[grades[row]] += 1
    for grade in range(N_GRADES):
        if counts[grade]:
            atomic_add(growth.grade_counts, grade, counts[grade])


@Kernel
def draw_by_grades(grower: Grower, task: int) -> None:
    """List the sampled rows and weight them, and clear the others' gradients."""
    growth, scales, start = grower.growth, grower.scales, task * grower.span_rows
    count, n_rows = lesser(grower.span_rows, growth.train.n_rows - start), growth.train.n_rows
    grades = pointer_at(advance(growth.leaf_of_row, start), np.uint8)
    key, least_certain = splitmix(grower.key, layout.ROW_STREAM), scales.least_certain
    packed, offset_key = advance(growth.packed, start), splitmix(key, 0)
    sides, rows = stack_array(SPAN_ROWS, np.uint8), stack_array(SPAN_ROWS, np.uint32)
    numbers = _row_numbers(growth, start, count, stack_array(SPAN_ROWS, np.int64))
    for row in range(count):
        sides[row] = quick_draw(key, numbers[row]) * least_certain >= importance_of(grades[row])
        rows[row] = start + row
    for row in range(count):
        packed[row] &= np.int64(sides[row]) - 1
    first, n_sampled = place_rows(growth.row_lists, grower.cursors, rows, sides, count)
    sampled = advance(growth.row_lists, first)
    for position in range(n_sampled):
        row = sampled[position] - start
        weight = greater(least_certain / importance_of(grades[row]), 1.0)
        factor, offset = weight * scales.sampled_gradient, quick_draw(offset_key, numbers[row])
        for plane in range(growth.n_planes):
            word = packed[plane * n_rows + row]
            low = reweighted(word, factor if plane else weight * scales.sampled_hessian, offset)
            high = reweighted(high_half(word), factor, offset)
            packed[plane * n_rows + row] = (high << 32) + (low if plane else greater(low, 1))
    _add_to_root(grower, packed, count)


@Kernel
def sample_by_gradient(grower: Grower, _: int) -> None:
    """Draw the sample, once the rows are counted by grade."""
    if grower.grades_callback:
        call_kernel(grower.grades_callback, struct_address(grower), 0)
    plan_sample(grower.scales, grower.growth)
    run_kernel(grower, grower.draw_kernel, count_spans(grower, grower.growth.train.n_rows))
