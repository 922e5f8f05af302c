"""Predicting tiles of rows in vector registers, by the tests of _predict/range_tests.py."""

import numpy as np

from gbdt_sk._backends.cpu.binning import bin_column
from gbdt_sk._backends.cpu.predict.walk import add_vector
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import move_by_tests, set_bits_by_tests
from gbdt_sk._backends.layout import N_BINS, TESTED_ROWS, Binning, RangeTest
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt8

TILE_ROWS = TESTED_ROWS
_TREES_AT_ONCE = 4
_LEAF_CELLS = _TREES_AT_ONCE * TILE_ROWS


class Tiling(Struct):
    """A block of rows to bin, and a forest as range tests."""

    binning: Binning  # with the cuts of the used features only
    n_used: Int64
    used: Pointer[Int32]
    n_tasks: Int64
    columns: Pointer[UInt8]  # [task][used feature][row of the tile]
    n_trees: Int64
    n_outputs: Int64
    sets_bits: Int64
    tests: Pointer[RangeTest]
    first_tests: Pointer[Int64]
    first_leaves: Pointer[Int64]
    leaf_values: Pointer[Float64]  # by final number or, of vector leaves, [leaf][output]
    has_vectors: Int64
    leaf_numbers: Pointer[Int32]  # of vector leaves, by final number
    base_scores: Pointer[Float64]
    scores: Pointer[Float64]  # [row][output]


@inline
def take_tests(
    tests: Pointer[RangeTest],
    count: int,
    sets_bits: int,
    columns: Pointer[UInt8],
    stride: int,
    numbers: Pointer[UInt8],
) -> None:
    """Write the number that each row of a tile ends with. The columns are `stride` apart."""
    if sets_bits:
        set_bits_by_tests(tests, count, columns, stride, numbers)
    else:
        move_by_tests(tests, count, columns, stride, numbers)


@inline
def _take_tests(tiling: Tiling, tree: int, columns: Pointer[UInt8], leaves: Pointer[UInt8]) -> None:
    first, stop = tiling.first_tests[tree], tiling.first_tests[tree + 1]
    take_tests(
        advance(tiling.tests, first), stop - first, tiling.sets_bits, columns, TILE_ROWS, leaves
    )


@inline
def _add_vector_trees(
    tiling: Tiling, columns: Pointer[UInt8], scores: Pointer[Float64], count: int
) -> None:
    """Write a tile's scores, where each tree has a value for every output."""
    leaves, n_outputs = stack_array(TILE_ROWS, np.uint8), tiling.n_outputs
    for row in range(count):
        for output in range(n_outputs):
            scores[row * n_outputs + output] = tiling.base_scores[output]
    for tree in range(tiling.n_trees):
        _take_tests(tiling, tree, columns, leaves)
        numbers = advance(tiling.leaf_numbers, tiling.first_leaves[tree])
        for row in range(count):
            own = advance(scores, row * n_outputs)
            add_vector(own, tiling.leaf_values, numbers[leaves[row]], n_outputs)


@inline
def _add_trees(
    tiling: Tiling, output: int, columns: Pointer[UInt8], sums: Pointer[Float64], count: int
) -> None:
    """Add all of one output's trees to a tile's sums, in their order."""
    leaves, n_outputs = stack_array(_LEAF_CELLS, np.uint8), tiling.n_outputs
    values, starts = tiling.leaf_values, advance(tiling.first_leaves, output)
    n_rounds, done = tiling.n_trees // n_outputs, 0
    while done < n_rounds:
        n_trees = _TREES_AT_ONCE if done + _TREES_AT_ONCE <= n_rounds else 1
        for index in range(n_trees):
            tree = (done + index) * n_outputs + output
            _take_tests(tiling, tree, columns, advance(leaves, index * TILE_ROWS))
        first = advance(values, starts[done * n_outputs])
        if n_trees == 1:
            for row in range(count):
                sums[row] += first[leaves[row]]
        else:
            second = advance(values, starts[(done + 1) * n_outputs])
            third = advance(values, starts[(done + 2) * n_outputs])
            fourth = advance(values, starts[(done + 3) * n_outputs])
            for row in range(count):
                total = sums[row] + first[leaves[row]] + second[leaves[TILE_ROWS + row]]
                total += third[leaves[2 * TILE_ROWS + row]]
                sums[row] = total + fourth[leaves[3 * TILE_ROWS + row]]
        done += n_trees


@Kernel
def predict_tiles(tiling: Tiling, task: int) -> None:
    binning, n_rows = tiling.binning, tiling.binning.n_block_rows
    columns = advance(tiling.columns, task * tiling.n_used * TILE_ROWS)
    bins, sums = stack_array(TILE_ROWS, np.int64), stack_array(TILE_ROWS, np.float64)
    for start in range(task * TILE_ROWS, n_rows, tiling.n_tasks * TILE_ROWS):
        count = lesser(TILE_ROWS, n_rows - start)
        for index in range(tiling.n_used):
            cuts = advance(binning.cuts, index * N_BINS)
            column = advance(columns, index * TILE_ROWS)
            bin_column(binning, tiling.used[index], cuts, start, count, bins)
            for row in range(count):
                column[row] = bins[row]
        if tiling.has_vectors:
            _add_vector_trees(
                tiling, columns, advance(tiling.scores, start * tiling.n_outputs), count
            )
            continue
        for output in range(tiling.n_outputs):
            for row in range(count):
                sums[row] = tiling.base_scores[output]
            _add_trees(tiling, output, columns, sums, count)
            for row in range(count):
                tiling.scores[(start + row) * tiling.n_outputs + output] = sums[row]
