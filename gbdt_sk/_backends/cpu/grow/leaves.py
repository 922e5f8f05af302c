"""Finishing a tree: each row's leaf, leaf values from wide sums, and the new scores."""

import numpy as np

from gbdt_sk._backends.cpu.grow.partition import SPAN_ROWS, expand_sides, row_list
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.predict.walk import WALK_ROWS, prefetch_row, walk_rows
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import atomic_add
from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._backends.maths.binning import sparse_side
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._data.weights import REPEATED

_LOCAL_SUMS = 8192


@Kernel
def label_span(grower: Grower, task: int) -> None:
    """Note the leaf of each row in a leaf, or in a last split, whose rows were not partitioned."""
    growth, span = grower.growth, grower.spans[task]
    packed_node = growth.packed_nodes[span.node]
    rows, leaf_of_row = row_list(growth, growth.nodes[span.node]), growth.leaf_of_row
    left = packed_node.left
    if left == span.node:
        for position in range(span.start, span.stop):
            leaf_of_row[rows[position]] = left
        return
    if growth.train.sparse.n_features:
        for position in range(span.start, span.stop):
            prefetch_row(growth.train.sparse, rows, position, span.stop)
            row = rows[position]
            side = sparse_side(growth.train.sparse, packed_node, growth.category_sets, row)
            leaf_of_row[row] = left + side
        return
    sides = stack_array(N_BINS, np.uint8)
    expand_sides(packed_node, sides)
    column = advance(growth.columns, packed_node.feature * growth.train.n_rows)
    for position in range(span.start, span.stop):
        row = rows[position]
        leaf_of_row[row] = left + sides[column[row]]


@inline
def count_walks(n_rows: int) -> int:
    return (n_rows + WALK_ROWS - 1) // WALK_ROWS


@Kernel
def walk_other_rows(grower: Grower, task: int) -> None:
    """Add the tree to the rows that it was not grown on: those left out, then validation rows."""
    growth = grower.growth
    n_left_out = growth.train.n_rows - grower.n_sampled
    is_validation = task >= count_walks(n_left_out)
    data = growth.validation if is_validation else growth.train
    start = (task - count_walks(n_left_out) if is_validation else task) * WALK_ROWS
    count = lesser(WALK_ROWS, (data.n_rows if is_validation else n_left_out) - start)
    rows, leaves = stack_array(WALK_ROWS, np.uint32), stack_array(WALK_ROWS, np.uint32)
    left_out = advance(growth.row_lists, grower.n_sampled + start)
    for position in range(count):
        rows[position] = start + position if is_validation else left_out[position]
    walk_rows(growth.packed_nodes, 0, grower.depth, data, growth.category_sets, rows, leaves, count)
    scores, values = advance(data.scores, grower.output * data.n_rows), growth.values
    for position in range(count):
        scores[rows[position]] += values[leaves[position]]


@Kernel
def sum_leaves(grower: Grower, task: int) -> None:
    """Add some rows' gradients and hessians to their leaves, in the wide scale."""
    growth, rows = grower.growth, grower.growth.train
    start = task * SPAN_ROWS
    gradients = advance(rows.quantities, (1 + 2 * grower.output) * rows.n_rows + start)
    hessians = advance(gradients, rows.n_rows)
    packed, weights = advance(growth.packed, start), advance(rows.weights, start)
    leaf_of_row, leaf_sums = advance(growth.leaf_of_row, start), growth.leaf_sums
    gradient_scale, hessian_scale = grower.scales.wide_gradient, grower.scales.wide_hessian
    is_repeated, is_sampled = rows.weighting == REPEATED, grower.n_sampled < rows.n_rows
    n_local = lesser(2 * grower.n_nodes, _LOCAL_SUMS)
    local_sums = stack_array(_LOCAL_SUMS, np.int64)
    for cell in range(n_local):
        local_sums[cell] = 0
    for row in range(lesser(SPAN_ROWS, rows.n_rows - start)):
        repeats = np.int32(weights[row]) if is_repeated else 1
        cell = 2 * leaf_of_row[row]
        if is_sampled:  # a row left out has no leaf yet
            repeats *= packed[row] != 0
            cell *= packed[row] != 0
        gradient = np.int64(gradients[row] * gradient_scale) * repeats
        hessian = greater(np.int64(hessians[row] * hessian_scale), 1) * repeats
        if cell < _LOCAL_SUMS:
            local_sums[cell] += gradient
            local_sums[cell + 1] += hessian
        else:
            atomic_add(leaf_sums, cell, gradient)
            atomic_add(leaf_sums, cell + 1, hessian)
    for cell in range(n_local):
        if local_sums[cell]:
            atomic_add(leaf_sums, cell, local_sums[cell])


@Kernel
def add_leaves(grower: Grower, task: int) -> None:
    """Add the tree to the scores of the rows that it was grown on."""
    growth, rows = grower.growth, grower.growth.train
    start = task * SPAN_ROWS
    scores, values = advance(rows.scores, grower.output * rows.n_rows + start), growth.values
    packed, leaf_of_row = advance(growth.packed, start), advance(growth.leaf_of_row, start)
    is_sampled = grower.n_sampled < rows.n_rows
    for row in range(lesser(SPAN_ROWS, rows.n_rows - start)):
        if not is_sampled or packed[row] != 0:
            scores[row] += values[leaf_of_row[row]]
