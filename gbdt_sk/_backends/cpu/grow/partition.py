"""Sending a node's rows to its children. Sums ignore order, so a partition need not be stable."""

import numpy as np

from gbdt_sk._backends.cpu.binning import locate_bins
from gbdt_sk._backends.cpu.grow.state import Grower, Span, run_kernel
from gbdt_sk._backends.cpu.predict.walk import prefetch_row
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import (
    atomic_add,
    call_kernel,
    pointer_at,
    prefetch_far,
    store_selected,
    struct_address,
)
from gbdt_sk._backends.layout import MISSING_BIN, N_BINS, Growth, Node
from gbdt_sk._backends.maths.binning import side_of_bin, sparse_side
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Int64, Pointer, UInt8, UInt32

SPAN_ROWS = 8192  # the most that a task takes
_PREFETCH_ROWS = 96
_CACHED_ROWS = 1 << 16
_LARGE_SHARE = 0.25  # of the rows
_BYTES_TO_BITS = 0x0102040810204080  # moves each byte's lowest bit into the highest byte
CURSOR_STRIDE = 8  # a cache line for each node's pair


@inline
def row_list(growth: Growth, node: Node) -> Pointer[UInt32]:
    """Return the list that has the node's rows."""
    return advance(growth.row_lists, (node.depth & 1) * growth.train.n_rows)


@inline
def _bins_to_sides(growth: Growth, index: int, bins: Pointer[UInt8], count: int) -> None:
    split, right_bins = growth.nodes[index].split, growth.packed_nodes[index].right_bins
    if growth.is_categorical[split.feature] or not right_bins[N_BINS // 32 - 1]:
        side_of = stack_array(N_BINS, np.uint8)
        for bin in range(growth.n_bins[split.feature]):
            side_of[bin] = (right_bins[bin >> 5] >> (bin & 31)) & 1
        for position in range(count):
            bins[position] = side_of[bins[position]]
        return
    last_left, missing_right = np.uint8(split.last_left_bin), right_bins[0] & 1 != 0
    for position in range(count):
        bins[position] = (bins[position] > last_left) | (
            (bins[position] == MISSING_BIN) & missing_right
        )


@subroutine
def place_rows(
    target: Pointer[UInt32],
    cursors: Pointer[Int64],
    rows: Pointer[UInt32],
    sides: Pointer[UInt8],
    count: int,
) -> tuple[int, int]:
    """Put left rows at the front of what is free in a node's span, and right rows at its end.

    Return where the left ones start, and how many they are.
    """
    n_right = np.int32(0)
    for position in range(count):
        n_right = np.int32(n_right + sides[position])
    left = first = atomic_add(cursors, 0, count - n_right)
    right = atomic_add(cursors, 1, -n_right) - n_right
    words, done = pointer_at(sides, np.int64), 0
    last_left, last_right = left + count - n_right - 8, right + n_right - 8
    while (
        left <= last_left and right <= last_right
    ):  # eight rows at once, while that overruns nothing
        mask = (words[done >> 3] * _BYTES_TO_BITS >> 56) & 255
        left += store_selected(advance(target, left), advance(rows, done), mask ^ 255)
        right += store_selected(advance(target, right), advance(rows, done), mask)
        done += 8
    for position in range(done, count):
        side = sides[position]
        target[right if side else left] = rows[position]
        left, right = left + 1 - side, right + side
    return first, int(count - n_right)


@inline
def find_sides(grower: Grower, span: Span, sides: Pointer[UInt8]) -> None:
    """Write 0 (left) or 1 (right) for each row of the span."""
    growth, count = grower.growth, span.stop - span.start
    packed_node, sparse = growth.packed_nodes[span.node], growth.train.sparse
    rows = advance(row_list(growth, growth.nodes[span.node]), span.start)
    if span.mark:
        marks, mark = grower.sparse_histograms.marks, span.mark
        zero_bin = sparse.zero_bins[packed_node.feature]
        unmarked = side_of_bin(packed_node, growth.category_sets, zero_bin)
        for position in range(count):
            sides[position] = unmarked ^ (marks[rows[position]] & mark != 0)
    elif sparse.n_features:
        for position in range(count):
            prefetch_row(sparse, rows, position, count)
            sides[position] = sparse_side(sparse, packed_node, growth.category_sets, rows[position])
    elif not growth.train.has_columns and grower.kept[0].places[packed_node.feature] < 0:
        first, stride = locate_bins(growth.train, int(packed_node.feature))
        column = advance(growth.train.bins, first)
        for position in range(count):
            prefetch_far(column, rows[position + _PREFETCH_ROWS] * stride)
            sides[position] = column[rows[position] * stride]
        _bins_to_sides(growth, span.node, sides, count)
    else:
        columns, place = growth.train.columns, int(packed_node.feature)
        if not growth.train.has_columns:
            columns, place = grower.kept[0].columns, grower.kept[0].places[place]
        column = advance(columns, place * growth.train.n_rows)
        is_far = growth.train.n_rows > _CACHED_ROWS
        for position in range(count if is_far else 0):
            prefetch_far(column, rows[position + _PREFETCH_ROWS])
            sides[position] = column[rows[position]]
        for position in range(0 if is_far else count):
            sides[position] = column[rows[position]]
        _bins_to_sides(growth, span.node, sides, count)


@Kernel
def copy_column(grower: Grower, task: int) -> None:
    data, kept = grower.growth.train, grower.kept[0]
    first, stride = locate_bins(data, kept.feature)
    column = advance(kept.columns, kept.places[kept.feature] * data.n_rows)
    for row in range(task * SPAN_ROWS, lesser((task + 1) * SPAN_ROWS, data.n_rows)):
        column[row] = data.bins[first + row * stride]


@inline
def keep_column(grower: Grower, node: Node) -> None:
    """Copy out the bins that split a large node, if there is room. They will likely split again."""
    kept, n_rows = grower.kept[0], grower.growth.train.n_rows
    is_large = node.stop - node.start >= _LARGE_SHARE * grower.n_sampled
    if kept.n_spare and is_large and kept.places[node.split.feature] < 0:
        kept.n_spare -= 1
        kept.feature, kept.places[node.split.feature] = node.split.feature, kept.n_spare
        run_kernel(grower, kept.copy_kernel, (n_rows + SPAN_ROWS - 1) // SPAN_ROWS)


@Kernel
def partition_span(grower: Grower, task: int) -> None:
    growth, span, sides = grower.growth, grower.spans[task], stack_array(SPAN_ROWS, np.uint8)
    node = growth.nodes[span.node]
    find_sides(grower, span, sides)
    rows, target = row_list(growth, node), row_list(growth, growth.nodes[node.left])
    cursors = advance(grower.cursors, span.cursors)
    place_rows(target, cursors, advance(rows, span.start), sides, span.stop - span.start)


@subroutine
def add_spans(grower: Grower, index: int, cursors: int, n_spans: int) -> int:
    """Cut a node's rows into tasks. Return the new number of those."""
    node = grower.growth.nodes[index]
    for start in range(node.start, node.stop, grower.span_rows):
        span = grower.spans[n_spans]
        span.node = index
        span.start = start
        span.stop = lesser(start + grower.span_rows, node.stop)
        span.cursors = cursors
        span.mark = 0
        n_spans += 1
    return n_spans


@subroutine
def run_spans(grower: Grower, kernel: int, n_spans: int) -> None:
    """Run a kernel that calls `find_sides`."""
    if grower.mark_kernel:
        call_kernel(grower.mark_kernel, struct_address(grower), n_spans)
    run_kernel(grower, kernel, n_spans)
    if grower.mark_kernel:
        call_kernel(grower.mark_kernel, struct_address(grower), n_spans)
