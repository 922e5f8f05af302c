"""Cut points from sorted samples, and values to bins.

A value's bin is 1 plus the number of cut points below it; a missing value's is 0.
"""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import pointer_at
from gbdt_sk._backends.layout import Binning, Cutting, SparseBinning
from gbdt_sk._backends.maths.binning import cut_column
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct

BINNING_TASK_ROWS = 512
TASK_COLUMNS = 16


@inline
def sort_indices(
    keys: Pointer[Float64], indices: Pointer[Int32], spare: Pointer[Int32], count: int
) -> Pointer[Int32]:
    """Merge-sort indices by their keys, stably and NaN last. Return the buffer that has them."""
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = lesser(start + width, count), lesser(start + 2 * width, count)
            left, right = start, middle
            while left < middle and right < stop:
                first, second = indices[left], indices[right]
                takes_first = (keys[first] <= keys[second]) | (keys[second] != keys[second])
                spare[left + right - middle] = first if takes_first else second
                left += takes_first
                right += 1 - takes_first
            for rest in range(left, middle):
                spare[rest + stop - middle] = indices[rest]
            for rest in range(right, stop):
                spare[rest] = indices[rest]
        indices, spare, width = spare, indices, 2 * width
    return indices


class Sorting(Struct):
    """Columns of weighted values to sort."""

    n_columns: Int64
    starts: Pointer[Int64]  # [column + 1]
    values: Pointer[Float64]
    weights: Pointer[Int64]
    order: Pointer[Int32]
    spare: Pointer[Int32]
    sorted_values: Pointer[Float64]
    sorted_weights: Pointer[Int64]


@inline
def _sort_column(sorting: Sorting, column: int) -> None:
    start = sorting.starts[column]
    count, order = sorting.starts[column + 1] - start, advance(sorting.order, start)
    for index in range(count):
        order[index] = index
    keys, spare = advance(sorting.values, start), advance(sorting.spare, start)
    order = sort_indices(keys, order, spare, count)
    for index in range(count):
        sorting.sorted_values[start + index] = sorting.values[start + order[index]]
        sorting.sorted_weights[start + index] = sorting.weights[start + order[index]]


@Kernel
def sort_columns(sorting: Sorting, task: int) -> None:
    for column in range(task * TASK_COLUMNS, lesser((task + 1) * TASK_COLUMNS, sorting.n_columns)):
        _sort_column(sorting, column)


@Kernel
def find_cuts(cutting: Cutting, task: int) -> None:
    for column in range(task * TASK_COLUMNS, lesser((task + 1) * TASK_COLUMNS, cutting.n_columns)):
        cut_column(cutting, column)


@inline
def bin_column(
    binning: Binning,
    feature: int,
    cuts: Pointer[Float64],
    start: int,
    count: int,
    below: Pointer[Int64],
) -> None:
    """Write the bins of at most BINNING_TASK_ROWS rows."""
    values, row_stride = stack_array(BINNING_TASK_ROWS, np.float64), binning.row_stride
    address = np.int64(binning.source) + start * row_stride + feature * binning.column_stride
    if binning.is_float32:
        for row in range(count):
            values[row] = pointer_at(address + row * row_stride, np.float32)[0]
    else:
        for row in range(count):
            values[row] = pointer_at(address + row * row_stride, np.float64)[0]

    # One step of the binary search for all rows at a time: no branch, and no row waits.
    step = layout.N_BINS // 2
    while step and cuts[step - 1] == np.inf:
        step >>= 1
    for row in range(count):
        below[row] = 0
    while step:
        for row in range(count):
            below[row] += step * (cuts[below[row] + step - 1] < values[row])
        step >>= 1
    for row in range(count):
        below[row] = below[row] + 1 if values[row] == values[row] else layout.MISSING_BIN


@inline
def locate_bins(
    data: Binning | layout.DeviceData | layout.Prediction, feature: int
) -> tuple[int, int]:
    """Return the place of a feature's first bin, and how far apart its rows are."""
    block_gap = 0 if data.row_bytes else data.n_rows - 1
    first = feature + block_gap * (feature & -layout.BLOCK_FEATURES)
    return first, data.row_bytes or layout.BLOCK_FEATURES


@Kernel
def bin_rows(binning: Binning, task: int) -> None:
    """Bin some dense rows as bytes."""
    start = task * BINNING_TASK_ROWS
    count = lesser(BINNING_TASK_ROWS, binning.n_block_rows - start)
    first_row = binning.first_row + start
    below = stack_array(BINNING_TASK_ROWS, np.int64)
    for feature in range(binning.n_features):
        bin_column(
            binning, feature, advance(binning.cuts, feature * layout.N_BINS), start, count, below
        )
        first, stride = locate_bins(binning, feature)
        bins = advance(binning.bins, first + first_row * stride)
        starts_row = first % stride == 0
        for cell in range(count * stride if starts_row else 0):  # padding is read too
            bins[cell] = layout.MISSING_BIN
        for row in range(count):
            bins[row * stride] = below[row]
        if binning.with_columns:
            column = advance(binning.columns, feature * binning.n_rows + first_row)
            for row in range(count):
                column[row] = below[row]


@Kernel
def bin_entries(binning: SparseBinning, task: int) -> None:
    """Turn some values into the cells of `SparseBins`."""
    sparse, cuts, start = binning.sparse, binning.cuts, task * BINNING_TASK_ROWS
    count = lesser(BINNING_TASK_ROWS, binning.n_values - start)
    cells = advance(sparse.cells, binning.first_entry + start)
    values = stack_array(BINNING_TASK_ROWS, np.float64)
    below, left = stack_array(BINNING_TASK_ROWS, np.int64), stack_array(BINNING_TASK_ROWS, np.int64)
    most_left = 0
    for index in range(count):
        if binning.is_float32:
            values[index] = pointer_at(binning.values, np.float32)[start + index]
        else:
            values[index] = pointer_at(binning.values, np.float64)[start + index]
        place = start + index
        feature = binning.features[place] if binning.is_sparse else place % sparse.n_features
        first_cell = sparse.first_cells[feature]
        below[index] = first_cell - 2 * feature
        left[index] = sparse.first_cells[feature + 1] - first_cell - 1  # bins that it may be in
        most_left = greater(most_left, left[index])
        # What turns a place among the cuts into a cell. NaN is above no cut.
        cells[index] = 2 * feature + (values[index] == values[index])
    while most_left > 1:  # a step for all values at a time, so that their cache misses overlap
        for index in range(count):
            half = left[index] >> 1
            below[index] += half * (cuts[below[index] + greater(half - 1, 0)] < values[index])
            left[index] -= half
        most_left -= most_left >> 1
    for index in range(count):
        cells[index] += below[index]
