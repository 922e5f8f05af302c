"""Linear leaves: their scores, and the moments that fit them. Twin of the .cu file."""

import numpy as np

from gbdt_sk._backends.cpu.predict.walk import WALK_ROWS, walk_rows
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import add_moments, pointer_at, prefetch_far
from gbdt_sk._backends.layout import N_FACTORS, N_MOMENTS, LeafFit, LinearLeaves
from gbdt_sk._backends.maths.linear_leaves import (
    choose_factors,
    moment_scale,
    penalty_of_tree,
    solve_leaf,
    term_of,
)
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.maths.scales import gradient_quantity
from gbdt_sk._backends.structs import Float64, Pointer, UInt32
from gbdt_sk._data.weights import REPEATED

_PREFETCH_ROWS = 64
_TILE_FACTORS = WALK_ROWS * N_FACTORS


@inline
def _find_terms(
    work: LinearLeaves, tree: int, start: int, leaves: Pointer[UInt32], factors: Pointer[Float64]
) -> None:
    """Write a tile's leaves, and its [row][factor] terms after each row's first factor."""
    data, block, rows = work.prediction, work.block, stack_array(WALK_ROWS, np.uint32)
    count = lesser(WALK_ROWS, data.n_rows - start)
    if work.rows.keeps_leaves:
        kept, root = advance(work.rows.leaves, tree * data.n_rows + start), data.roots[tree]
        for row in range(count):
            leaves[row] = root + kept[row]
    else:
        for row in range(count):
            rows[row] = start + row
        root, depth = data.roots[tree], data.depths[tree]
        walk_rows(data.packed_nodes, root, depth, data, data.category_sets, rows, leaves, count)
    width, terms, is_float32 = work.width, work.terms, block.is_float32
    row_stride, column_stride = block.row_stride, block.column_stride
    source = np.int64(block.source) + start * row_stride
    ahead = _PREFETCH_ROWS * row_stride
    for row in range(count):
        own, first = advance(terms, leaves[row] * width), source + row * row_stride
        for place in range(width):
            term = own[place]
            address = first + term.feature * column_stride
            prefetch_far(pointer_at(address, np.uint8), ahead)
            if is_float32:
                value = np.float64(pointer_at(address, np.float32)[0])
            else:
                value = pointer_at(address, np.float64)[0]
            factors[row * N_FACTORS + 1 + place] = term_of(term, value)


@Kernel
def add_linear_leaves(work: LinearLeaves, task: int) -> None:
    data, start, width = work.prediction, task * WALK_ROWS, work.width
    leaves, factors = stack_array(WALK_ROWS, np.uint32), stack_array(_TILE_FACTORS, np.float64)
    count = lesser(WALK_ROWS, data.n_rows - start)
    for tree in range(data.first_tree, data.first_tree + data.n_trees):
        _find_terms(work, tree, start, leaves, factors)
        scores = advance(work.scores, tree % data.n_outputs * data.n_rows + start)
        for row in range(0 if work.rows.keeps_leaves else count):  # training has added them
            scores[row] += data.values[leaves[row]]
        for row in range(count):
            total = 0.0
            for place in range(width):
                total += factors[row * N_FACTORS + 1 + place]
            scores[row] += total


@Kernel
def choose_leaf_factors(fit: LeafFit, tree: int) -> None:
    choose_factors(fit, tree)


@Kernel
def sum_leaf_moments(fit: LeafFit, lane: int) -> None:
    """A lane takes tiles of rows in turn with the others."""
    work, data, train = fit.leaves, fit.leaves.prediction, fit.leaves.rows
    leaves, factors = stack_array(WALK_ROWS, np.uint32), stack_array(_TILE_FACTORS, np.float64)
    moments = advance(fit.moments, lane * fit.n_nodes * N_MOMENTS)
    for cell in range(fit.n_nodes * N_MOMENTS):
        moments[cell] = 0
    for place in range(_TILE_FACTORS):
        factors[place] = 0.0 if place % N_FACTORS else 1.0
    for start in range(lane * WALK_ROWS, data.n_rows, fit.n_lanes * WALK_ROWS):
        for tree in range(data.n_trees):
            _find_terms(work, tree, start, leaves, factors)
            quantity = gradient_quantity(train, tree)
            gradients = advance(train.quantities, quantity * data.n_rows + start)
            gradient_scale = moment_scale(train, quantity)
            hessian_scale = moment_scale(train, quantity + 1)
            for row in range(lesser(WALK_ROWS, data.n_rows - start)):
                repeats = train.weights[start + row] if train.weighting == REPEATED else 1.0
                gradient = gradients[row] * gradient_scale * repeats
                hessian = gradients[data.n_rows + row] * hessian_scale * repeats
                sums = advance(moments, leaves[row] * N_MOMENTS)
                add_moments(sums, advance(factors, row * N_FACTORS), hessian, gradient)


@Kernel
def solve_leaves(fit: LeafFit, tree: int) -> None:
    reg_lambda = penalty_of_tree(fit, tree)
    for index in range(fit.leaves.prediction.roots[tree], fit.leaves.prediction.roots[tree + 1]):
        if not fit.nodes[index].left:
            solve_leaf(fit, tree, index, reg_lambda)
