"""Sending a node's rows to its children. Sums ignore order, so a partition need not be stable."""

import numpy as np

from gbdt_sk._backends.cpu.entries import entry_side, prefetch_row
from gbdt_sk._backends.cpu.inlining import inline
from gbdt_sk._backends.cpu.intrinsics import advance, atomic_add, stack_array
from gbdt_sk._backends.cpu.jit import Kernel
from gbdt_sk._backends.cpu.state import Grower
from gbdt_sk._backends.layout import N_BINS, Growth, Node, Route
from gbdt_sk._backends.structs import Int64, Pointer, UInt8, UInt32

SPAN_ROWS = 8192
CURSOR_STRIDE = 8  # a cache line for each node's pair


@inline
def row_list(growth: Growth, node: Node) -> Pointer[UInt32]:
    return advance(growth.row_lists, (node.depth & 1) * growth.train.n_rows)


@inline
def expand_sides(route: Route, sides: Pointer[UInt8]) -> None:
    """Write 0 (left) or 1 (right) for each bin."""
    for word in range(N_BINS // 32):
        bits = route.right_bins[word]
        for bit in range(32):
            sides[32 * word + bit] = (bits >> bit) & 1


@inline
def place_rows(
    target: Pointer[UInt32],
    cursors: Pointer[Int64],
    left_rows: Pointer[UInt32],
    n_left: int,
    right_rows: Pointer[UInt32],
    n_rows: int,
) -> None:
    """Reserve room for left rows from the front of a node's span, and right rows from its end."""
    n_right = n_rows - n_left
    left_target = advance(target, atomic_add(cursors, 0, n_left))
    right_target = advance(target, atomic_add(cursors, 1, -n_right) - n_right)
    for position in range(n_left):
        left_target[position] = left_rows[position]
    for position in range(n_right):
        right_target[position] = right_rows[position]


@Kernel
def partition_span(grower: Grower, task: int) -> None:
    growth, span = grower.growth, grower.spans[task]
    node, route = growth.nodes[span.node], growth.routes[span.node]
    rows, entries = advance(row_list(growth, node), span.start), growth.train.entries
    left_rows, right_rows = stack_array(SPAN_ROWS, np.uint32), stack_array(SPAN_ROWS, np.uint32)
    count = span.stop - span.start
    n_right = 0
    if entries.n_features:
        for position in range(count):  # writing to both sides avoids a branch
            prefetch_row(entries, rows, position, count)
            left_rows[position - n_right] = right_rows[n_right] = row = rows[position]
            n_right += entry_side(entries, route, growth.level_sets, row)
    else:
        sides = stack_array(N_BINS, np.uint8)
        expand_sides(route, sides)
        column = advance(growth.columns, route.feature * growth.train.n_rows)
        for position in range(count):
            left_rows[position - n_right] = right_rows[n_right] = row = rows[position]
            n_right += sides[column[row]]
    target = row_list(growth, growth.nodes[node.left])
    cursors = advance(grower.cursors, span.cursors)
    place_rows(target, cursors, left_rows, count - n_right, right_rows, count)
