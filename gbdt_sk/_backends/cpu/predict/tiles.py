"""Predicting tiles of rows in vector registers, by the tests of _predict/range_tests.py."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gbdt_sk._backends.cpu.binning import BINNING_TASK_ROWS, bin_column
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.layout import N_BINS, Binning, RangeTest
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt8

TILE_ROWS = BINNING_TASK_ROWS
_TREES_AT_ONCE = 4
_LEAF_CELLS = _TREES_AT_ONCE * TILE_ROWS
_BYTE, _WORD, _INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)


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
    leaf_values: Pointer[Float64]
    base_scores: Pointer[Float64]
    scores: Pointer[Float64]  # [row][output]


def _test_taker(sets_bits: bool) -> Any:
    """Return a function that writes the number that each row of a tile ends with."""

    def take(typing: Any, tests: Any, count: Any, columns: Any, leaves: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            tests, count, columns, leaves = args
            # As many rows at once as eight of the machine's registers hold.
            features = context.codegen().magic_tuple()[2]
            n_lanes = 512 if "+avx512bw" in features else 256 if "+avx2" in features else 128
            with cgutils.for_range(builder, _INDEX(TILE_ROWS // n_lanes)) as part:
                first_row = builder.mul(part.index, _INDEX(n_lanes))
                rows = [builder.gep(each, [first_row]) for each in (columns, leaves)]
                _emit_tests(builder, ir.VectorType(_BYTE, n_lanes), sets_bits, tests, count, *rows)

        return types.void(tests, types.int64, columns, leaves), generate

    return intrinsic(take)


def _emit_tests(
    builder: Any, vector: Any, sets_bits: bool, tests: Any, count: Any, columns: Any, leaves: Any
) -> None:
    fields: Any = RangeTest.dtype.fields
    numbers = cgutils.alloca_once_value(builder, vector(None))
    with cgutils.for_range(builder, count) as loop:
        test = builder.bitcast(builder.gep(tests, [loop.index]), _BYTE.as_pointer())

        def load(name: str, item_type: Any) -> Any:
            address = builder.gep(test, [_INDEX(fields[name][1])])
            return builder.load(builder.bitcast(address, item_type.as_pointer()))

        def broadcast(name: str) -> Any:
            first = builder.insert_element(vector(None), load(name, _BYTE), _WORD(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_WORD, vector.count)(None))

        column = builder.mul(builder.zext(load("column", _WORD), _INDEX), _INDEX(TILE_ROWS))
        address = builder.bitcast(builder.gep(columns, [column]), vector.as_pointer())
        bins = builder.load(address, align=1)
        above_low = builder.sub(bins, broadcast("low"))
        moves = builder.icmp_unsigned("<=", above_low, broadcast("extent"))
        before, change = builder.load(numbers), broadcast("right")
        if not sets_bits:
            moves = builder.and_(moves, builder.icmp_unsigned("==", before, broadcast("node")))
            change = builder.xor(change, broadcast("node"))
        builder.store(builder.xor(before, builder.select(moves, change, vector(None))), numbers)
    builder.store(builder.load(numbers), builder.bitcast(leaves, vector.as_pointer()), align=1)


_move_rows, _set_bits = _test_taker(sets_bits=False), _test_taker(sets_bits=True)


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
            bounds = advance(tiling.first_tests, (done + index) * n_outputs + output)
            tests = advance(tiling.tests, bounds[0])
            if tiling.sets_bits:
                _set_bits(tests, bounds[1] - bounds[0], columns, advance(leaves, index * TILE_ROWS))
            else:
                of_tree = advance(leaves, index * TILE_ROWS)
                _move_rows(tests, bounds[1] - bounds[0], columns, of_tree)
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
        for output in range(tiling.n_outputs):
            for row in range(count):
                sums[row] = tiling.base_scores[output]
            _add_trees(tiling, output, columns, sums, count)
            for row in range(count):
                tiling.scores[(start + row) * tiling.n_outputs + output] = sums[row]
