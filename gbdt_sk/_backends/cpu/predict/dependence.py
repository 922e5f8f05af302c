"""Partial dependence: a table's total raw score, with some inputs *held* at each of some values.

A leaf counts for a value if the value follows the held inputs' splits on the way to it, and it
counts as often as rows follow the other splits. So rows, and then values, go down each tree once,
as sets of bits.
"""

from collections.abc import Iterable

import numpy as np

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import count_bits
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.cpu.tables import CpuBinner
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_BINS, PackedNode, Prediction
from gbdt_sk._backends.maths.primitives import lesser, lowest_bit
from gbdt_sk._backends.protocol import PackedTrees
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct, UInt8
from gbdt_sk._data import Table
from gbdt_sk._utils import BoolArray, FloatArray

_WORDS = 16
_TILE_ROWS = 64 * _WORDS
_MAX_SET_BYTES = 256 << 20


class Dependence(Struct):
    """Binned rows to count at each leaf, or binned values to sum those counts for."""

    prediction: Prediction
    n_nodes: Int64
    n_used: Int64
    used: Pointer[Int32]
    places: Pointer[Int32]  # [feature]: among the used ones
    decides: Pointer[UInt8]  # [feature]: whether its splits turn rows away
    max_tree_size: Int64
    n_tasks: Int64
    above: Pointer[Int64]  # [task][used feature][bin][word]: the rows in that bin or a higher one
    reached: Pointer[Int64]  # [task][node of a tree][word]
    counts: Pointer[Int64]  # [task][node]
    sums_values: Int64
    totals: Pointer[Float64]  # [value][output], and a last row for what all values share


@inline
def _list_rows(work: Dependence, above: Pointer[Int64], start: int, count: int) -> None:
    data = work.prediction
    for place in range(work.n_used):
        sets, feature = advance(above, place * N_BINS * _WORDS), work.used[place]
        block, lane = feature // BLOCK_FEATURES, feature % BLOCK_FEATURES
        bins = advance(data.bins, (block * data.n_rows + start) * BLOCK_FEATURES + lane)
        for word in range(N_BINS * _WORDS):
            sets[word] = 0
        for row in range(count):
            sets[bins[row * BLOCK_FEATURES] * _WORDS + (row >> 6)] |= 1 << (row & 63)
        for bin in range(N_BINS - 1, 0, -1):
            lower = advance(sets, (bin - 1) * _WORDS)
            for word in range(_WORDS):
                lower[word] |= lower[_WORDS + word]


@inline
def _split_rows(
    node: PackedNode, sets: Pointer[Int64], rows: Pointer[Int64], children: Pointer[Int64]
) -> None:
    right, goes_right = stack_array(_WORDS, np.int64), 0
    for word in range(_WORDS):
        right[word] = 0
    for part in range(N_BINS // 32):
        bits = int(np.int64(node.right_bins[part]))
        edges, goes_right = (bits ^ (bits << 1 | goes_right)) & 0xFFFFFFFF, bits >> 31
        while edges:  # the rows from an edge on change sides
            changed = advance(sets, (32 * part + lowest_bit(edges)) * _WORDS)
            for word in range(_WORDS):
                right[word] ^= changed[word]
            edges &= edges - 1
    for word in range(_WORDS):
        right[word] &= rows[word]
    for word in range(_WORDS):
        children[word] = rows[word] ^ right[word]
    for word in range(_WORDS):
        children[_WORDS + word] = right[word]


@inline
def _add_leaf(work: Dependence, tree: int, node: int, row: int) -> None:
    data = work.prediction
    width = data.n_leaf_values
    values = advance(data.values, data.leaf_numbers[node] * width if width > 1 else node)
    totals = advance(
        work.totals, row * data.n_outputs + (0 if width > 1 else tree % data.n_outputs)
    )
    for output in range(width):
        totals[output] += work.counts[node] * values[output]


@Kernel
def follow_sets(work: Dependence, task: int) -> None:
    """Take tiles of rows in turn with the other tasks. Values are at most one tile."""
    data, above = work.prediction, advance(work.above, task * work.n_used * N_BINS * _WORDS)
    reached = advance(work.reached, task * work.max_tree_size * _WORDS)
    for start in range(task * _TILE_ROWS, data.n_rows, work.n_tasks * _TILE_ROWS):
        count = lesser(_TILE_ROWS, data.n_rows - start)
        _list_rows(work, above, start, count)
        for word in range(_WORDS):
            reached[word] = above[word]
        for tree in range(data.n_trees):
            root = data.roots[tree]
            for index in range(
                root, data.roots[tree + 1] if tree + 1 < data.n_trees else work.n_nodes
            ):
                node, rows = data.packed_nodes[index], advance(reached, (index - root) * _WORDS)
                children = advance(reached, (node.left - root) * _WORDS)
                if node.left == index:
                    n_reached = 0
                    for word in range(_WORDS):
                        n_reached += count_bits(rows[word])
                    if not work.sums_values:
                        work.counts[task * work.n_nodes + index] += n_reached
                    elif n_reached == count:
                        _add_leaf(work, tree, index, count)
                    else:
                        for word in range((count + 63) >> 6):
                            bits = rows[word]
                            while bits:
                                _add_leaf(work, tree, index, 64 * word + lowest_bit(bits))
                                bits &= bits - 1
                elif work.decides[node.feature]:
                    _split_rows(
                        node,
                        advance(above, work.places[node.feature] * N_BINS * _WORDS),
                        rows,
                        children,
                    )
                else:
                    for word in range(_WORDS):
                        children[word] = children[_WORDS + word] = rows[word]


def sum_dependence(
    threads: ThreadPool,
    forest: PackedTrees,
    blocks: Iterable[Table],
    grid: Table,
    is_held: BoolArray,
) -> FloatArray:
    """Return [value][output]: the sum of the leaves over the blocks' rows. The bins are bytes."""
    prediction, used = forest.describe(np, range(len(forest.roots)), False), forest.used_features
    n_nodes, n_tasks = (
        len(prediction.array("packed_nodes")),
        min(threads.n_threads, max(_MAX_SET_BYTES // (8 * len(used) * N_BINS * _WORDS), 1)),
    )
    largest, counts = (
        np.diff(forest.roots, append=n_nodes).max(),
        np.zeros((n_tasks, n_nodes), np.int64),
    )
    work = Dependence(
        n_nodes=n_nodes,
        n_used=len(used),
        used=used,
        places=np.searchsorted(used, np.arange(len(is_held))).astype(np.int32),
        decides=(~is_held).view(np.uint8),
        max_tree_size=largest,
        n_tasks=n_tasks,
        above=np.empty((n_tasks, len(used), N_BINS, _WORDS), np.int64),
        reached=np.empty((n_tasks, largest, _WORDS), np.int64),
        counts=counts,
    )
    for block in blocks:
        CpuBinner(threads).bin_whole(prediction, forest.bins, block)
        work.update(prediction=prediction)
        threads.run(follow_sets, work, n_tasks)
    CpuBinner(threads).bin_whole(prediction, forest.bins, grid)
    totals = np.zeros((grid.n_rows + 1, prediction.n_outputs))
    work.update(prediction=prediction, decides=is_held.view(np.uint8), counts=counts.sum(axis=0))
    work.update(sums_values=True, totals=totals)
    follow_sets(work)
    return np.asarray(totals[:-1] + totals[-1])
