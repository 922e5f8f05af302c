"""Sending a node's rows to its children. Sums ignore order, so a partition need not be stable."""

import numpy as np

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.predict.walk import prefetch_row
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import atomic_add
from gbdt_sk._backends.layout import N_BINS, Growth, Node, PackedNode
from gbdt_sk._backends.maths.binning import sparse_side
from gbdt_sk._backends.structs import Int64, Pointer, UInt8, UInt32

SPAN_ROWS = 8192
CURSOR_STRIDE = 8  # a cache line for each node's pair


@inline
def row_list(growth: Growth, node: Node) -> Pointer[UInt32]:
    """Return the list that has the node's rows."""
    return advance(growth.row_lists, (node.depth & 1) * growth.train.n_rows)


@inline
def expand_sides(packed_node: PackedNode, sides: Pointer[UInt8]) -> None:
    """Write 0 (left) or 1 (right) for each bin."""
    for word in range(N_BINS // 32):
        bits = packed_node.right_bins[word]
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
    """Put left rows at the front of what is free in a node's span, and right rows at its end."""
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
    node, packed_node = growth.nodes[span.node], growth.packed_nodes[span.node]
    rows, sparse = advance(row_list(growth, node), span.start), growth.train.sparse
    left_rows, right_rows = stack_array(SPAN_ROWS, np.uint32), stack_array(SPAN_ROWS, np.uint32)
    count = span.stop - span.start
    n_right = 0
    if sparse.n_features:
        for position in range(count):  # writing to both sides avoids a branch
            prefetch_row(sparse, rows, position, count)
            left_rows[position - n_right] = right_rows[n_right] = row = rows[position]
            n_right += sparse_side(sparse, packed_node, growth.category_sets, row)
    else:
        sides = stack_array(N_BINS, np.uint8)
        expand_sides(packed_node, sides)
        column = advance(growth.columns, packed_node.feature * growth.train.n_rows)
        for position in range(count):
            left_rows[position - n_right] = right_rows[n_right] = row = rows[position]
            n_right += sides[column[row]]
    target = row_list(growth, growth.nodes[node.left])
    cursors = advance(grower.cursors, span.cursors)
    place_rows(target, cursors, left_rows, count - n_right, right_rows, count)
