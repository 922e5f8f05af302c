"""Cut points from sorted samples, and values to bins.

A value's bin is 1 plus the number of cut points below it; a missing value's is 0.
"""

import numpy as np

from gbdt_sk._backends.cpu.runtime.inlining import inline, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import advance, pointer_at, stack_array
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.cpu.runtime.sorting import sort_indices
from gbdt_sk._backends.layout import (
    BLOCK_FEATURES,
    MISSING_BIN,
    N_BINS,
    Binning,
    Cutting,
    SparseBinning,
)
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.maths.trees import cut_between
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct

BINNING_TASK_ROWS = 512


@inline
def _count_at_most(values: Pointer[Float64], limit: float, stop: int) -> int:
    start = 0
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] <= limit:
            start = middle + 1
        else:
            stop = middle
    return start


@inline
def _weight_before(cutting: Cutting, column: int, position: int) -> int:
    if not cutting.is_weighted:
        return position
    cumulative = pointer_at(advance(cutting.cumulative_weights, cutting.starts[column]), np.uint64)
    return int(np.int64(cumulative[position] - cumulative[0]))


@subroutine
def _run_reaching(cutting: Cutting, column: int, weight: int, n_values: int) -> tuple[int, int]:
    """Return the span of equal values in which the cumulative weight reaches `weight`."""
    low, high = 0, n_values - 1
    while low < high:
        middle = (low + high) >> 1
        if _weight_before(cutting, column, middle + 1) < weight:
            low = middle + 1
        else:
            high = middle
    values = advance(cutting.values, cutting.starts[column])
    value = values[low]
    start = 0
    while start < low:
        middle = (start + low) >> 1
        if values[middle] < value:
            start = middle + 1
        else:
            low = middle
    return start, _count_at_most(values, value, n_values)


class Sorting(Struct):
    starts: Pointer[Int64]  # [column + 1]
    values: Pointer[Float64]
    weights: Pointer[Int64]
    order: Pointer[Int32]
    spare: Pointer[Int32]
    sorted_values: Pointer[Float64]
    sorted_weights: Pointer[Int64]


@Kernel
def sort_column(sorting: Sorting, column: int) -> None:
    start = sorting.starts[column]
    count, order = sorting.starts[column + 1] - start, advance(sorting.order, start)
    for index in range(count):
        order[index] = index
    order = sort_indices(
        advance(sorting.values, start), order, advance(sorting.spare, start), count
    )
    for index in range(count):
        sorting.sorted_values[start + index] = sorting.values[start + order[index]]
        sorting.sorted_weights[start + index] = sorting.weights[start + order[index]]


@Kernel
def find_cuts(cutting: Cutting, column: int) -> None:
    """Give each distinct value a bin if they are few enough, else cut at weighted quantiles.

    A value heavier than an even share gets a bin to itself, and the others share the rest.
    """
    values = advance(cutting.values, cutting.starts[column])
    edges = advance(cutting.edges, cutting.edge_starts[column])
    max_bins = cutting.max_value_bins
    n_values = _count_at_most(values, np.inf, cutting.starts[column + 1] - cutting.starts[column])
    for edge in range(cutting.edge_starts[column + 1] - cutting.edge_starts[column]):
        edges[edge] = np.inf

    n_distinct = 0
    position = 0
    while position < n_values and n_distinct <= max_bins:
        position = _count_at_most(values, values[position], n_values)
        n_distinct += 1

    total = _weight_before(cutting, column, n_values)
    heavy_weight = total // max_bins + 1
    light_total = total
    n_heavy = 0
    position = 0
    for probe in range(max_bins if n_distinct > max_bins else 0):
        start, stop = _run_reaching(cutting, column, (probe + 1) * heavy_weight, n_values)
        weight = _weight_before(cutting, column, stop) - _weight_before(cutting, column, start)
        if stop > position and weight >= heavy_weight:
            light_total -= weight
            n_heavy += 1
        position = stop

    position = 0
    for edge in range(max_bins - 1 if n_values else 0):
        used = _weight_before(cutting, column, position)
        if n_distinct <= max_bins:
            position = _count_at_most(values, values[position], n_values)
        else:
            light_bins = greater(max_bins - edge - n_heavy, 1)
            share = lesser(greater((light_total + light_bins - 1) // light_bins, 1), heavy_weight)
            start, stop = _run_reaching(cutting, column, used + share, n_values)
            weight = _weight_before(cutting, column, stop) - _weight_before(cutting, column, start)
            if weight >= heavy_weight and start == position:
                n_heavy -= 1
                position = stop
            else:
                position = start if weight >= heavy_weight else stop
                light_total -= _weight_before(cutting, column, position) - used
        if position == n_values:
            break
        edges[edge] = cut_between(values[position - 1], values[position])


@inline
def bin_column(
    binning: Binning,
    feature: int,
    edges: Pointer[Float64],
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
    step = N_BINS // 2
    while step and edges[step - 1] == np.inf:
        step >>= 1
    for row in range(count):
        below[row] = 0
    while step:
        for row in range(count):
            below[row] += step * (edges[below[row] + step - 1] < values[row])
        step >>= 1
    for row in range(count):
        below[row] = below[row] + 1 if values[row] == values[row] else MISSING_BIN


@Kernel
def bin_rows(binning: Binning, task: int) -> None:
    start = task * BINNING_TASK_ROWS
    count = lesser(BINNING_TASK_ROWS, binning.n_block_rows - start)
    first_row = binning.first_row + start
    below = stack_array(BINNING_TASK_ROWS, np.int64)
    for feature in range(binning.n_features):
        bin_column(binning, feature, advance(binning.edges, feature * N_BINS), start, count, below)
        block, lane = feature // BLOCK_FEATURES, feature % BLOCK_FEATURES
        bins = advance(binning.bins, (block * binning.n_rows + first_row) * BLOCK_FEATURES)
        if lane == 0:  # lanes past the last feature are read too
            for cell in range(count * BLOCK_FEATURES):
                bins[cell] = MISSING_BIN
        for row in range(count):
            bins[row * BLOCK_FEATURES + lane] = below[row]
        if binning.with_columns:
            column = advance(binning.columns, feature * binning.n_rows + first_row)
            for row in range(count):
                column[row] = below[row]


@Kernel
def bin_entries(binning: SparseBinning, task: int) -> None:
    entries, cuts, start = binning.entries, binning.cuts, task * BINNING_TASK_ROWS
    count = lesser(BINNING_TASK_ROWS, binning.n_values - start)
    cells = advance(entries.cells, binning.first_entry + start)
    values = stack_array(BINNING_TASK_ROWS, np.float64)
    below, left = stack_array(BINNING_TASK_ROWS, np.int64), stack_array(BINNING_TASK_ROWS, np.int64)
    most_left = 0
    for index in range(count):
        if binning.is_float32:
            values[index] = pointer_at(binning.values, np.float32)[start + index]
        else:
            values[index] = pointer_at(binning.values, np.float64)[start + index]
        feature = (
            binning.features[start + index]
            if binning.is_sparse
            else (start + index) % entries.n_features
        )
        first_cell = entries.first_cells[feature]
        below[index] = first_cell - 2 * feature
        left[index] = entries.first_cells[feature + 1] - first_cell - 1  # bins that it may be in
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
