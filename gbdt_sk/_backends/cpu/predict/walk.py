"""Walking trees over binned rows, and linking their scores. Twin of cuda/predict/walk.cu."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.buffers import count_results
from gbdt_sk._backends.cpu.binning import locate_bins
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import pointer_at, prefetch
from gbdt_sk._backends.maths.binning import walk_sparse
from gbdt_sk._backends.maths.links import link_rows
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.protocol import PackedTrees
from gbdt_sk._backends.structs import Float64, Pointer, UInt32
from gbdt_sk._utils import AnyArray, FloatArray

WALK_ROWS = 512
_PREFETCH_ROWS = 8
LINK_TASK_ROWS = 4096
_TREES_AT_ONCE = 32
_RESPONSE_BITS = 3


@inline
def side_of(packed_node: layout.PackedNode, bin: int) -> int:
    """Return 1 if the node sends this bin right, else 0."""
    return (packed_node.right_bins[np.uint64(bin >> 5)] >> (bin & 31)) & 1


@inline
def walk_rows(
    packed_nodes: Pointer[layout.PackedNode],
    root: int,
    depth: int,
    data: layout.DeviceData | layout.Prediction,
    category_sets: Pointer[UInt32],
    rows: Pointer[UInt32],
    leaves: Pointer[UInt32],
    count: int,
) -> None:
    """Write each row's leaf. Dense rows descend together, so that no row waits for another."""
    if data.sparse.n_features:
        for position in range(count):
            row = rows[position]
            leaves[position] = walk_sparse(packed_nodes, root, data.sparse, category_sets, row)
        return
    for position in range(count):
        leaves[position] = root
    for _ in range(depth):
        moved = 0
        for position in range(count):
            packed_node = packed_nodes[leaves[position]]
            first, stride = locate_bins(data, int(packed_node.feature))
            bin = data.bins[first + rows[position] * stride]
            child = packed_node.left + side_of(packed_node, bin)
            moved |= child ^ leaves[position]
            leaves[position] = child
        if not moved:
            break


@inline
def add_vector(scores: Pointer[Float64], values: Pointer[Float64], leaf: int, count: int) -> None:
    for output in range(count):
        scores[output] += values[leaf * count + output]


@Kernel
def predict_rows(prediction: layout.Prediction, task: int) -> None:
    """Write the raw scores, or the leaves reached."""
    start, n_outputs = task * WALK_ROWS, prediction.n_outputs
    count = lesser(WALK_ROWS, prediction.n_rows - start)
    rows, leaves = stack_array(WALK_ROWS, np.uint32), stack_array(WALK_ROWS, np.uint32)
    scores, values = advance(prediction.scores, start * n_outputs), prediction.values
    for position in range(count):
        rows[position] = start + position
        for output in range(0 if prediction.wants_leaves else n_outputs):
            scores[position * n_outputs + output] = prediction.base_scores[output]
    for index in range(prediction.n_trees):
        tree = prediction.first_tree + index
        root, depth = prediction.roots[tree], prediction.depths[tree]
        nodes, category_sets = prediction.packed_nodes, prediction.category_sets
        walk_rows(nodes, root, depth, prediction, category_sets, rows, leaves, count)
        if prediction.wants_leaves:
            for position in range(count):
                at = (start + position) * prediction.n_trees + index
                prediction.leaves[at] = leaves[position] - root
        elif prediction.n_leaf_values > 1:
            for position in range(count):
                leaf = prediction.leaf_numbers[leaves[position]]
                add_vector(advance(scores, position * n_outputs), values, leaf, n_outputs)
        else:
            output_scores = advance(scores, tree % n_outputs)
            for position in range(count):
                output_scores[position * n_outputs] += values[leaves[position]]


@inline
def prefetch_row(
    sparse: layout.SparseBins, rows: Pointer[UInt32], position: int, stop: int
) -> None:
    """Ask for the entries of a row further on in a list, and the start of one further still."""
    prefetch(sparse.row_starts, rows[lesser(position + 2 * _PREFETCH_ROWS, stop - 1)])
    row = rows[lesser(position + _PREFETCH_ROWS, stop - 1)]
    prefetch(sparse.cells, sparse.row_starts[row])
    prefetch(sparse.cells, sparse.row_starts[row + 1] - 1)


@Kernel
def link_scores(linking: layout.Linking, task: int) -> None:
    start, n_outputs = task * LINK_TASK_ROWS, linking.n_outputs
    scores = advance(linking.scores, start * n_outputs)
    results = advance(linking.results, start * linking.n_results)
    count = lesser(LINK_TASK_ROWS, linking.n_rows - start)
    link_rows(scores, count, n_outputs, linking.response, results)


@Kernel
def _predict_row(few: layout.FewRows, task: int) -> None:
    """The task is the address of the row's buffer, with the response in its low bits."""
    prediction, n_outputs = few.prediction, few.prediction.n_outputs
    values = pointer_at(task >> _RESPONSE_BITS << _RESPONSE_BITS, np.float64)
    scores = advance(values, few.n_columns)
    bins = pointer_at(advance(values, few.row_size - few.n_columns // 8 - 1), np.uint8)
    bins[0] = layout.MISSING_BIN  # a leaf reads it
    for index in range(few.n_used):
        value, edges, below = values[few.used[index]], advance(few.edges, index * layout.N_BINS), 0
        for power in range(7, -1, -1):
            below += (edges[below + (1 << power) - 1] < value) << power
        bins[few.used[index]] = below + 1 if value == value else layout.MISSING_BIN
    for output in range(n_outputs):
        scores[output] = prediction.base_scores[output]
    nodes, output = stack_array(_TREES_AT_ONCE, np.int64), 0
    for first in range(0, prediction.n_trees, _TREES_AT_ONCE):
        count, moved = lesser(_TREES_AT_ONCE, prediction.n_trees - first), 1
        for index in range(count):
            nodes[index] = prediction.roots[first + index]
        while moved:  # a depth of every tree at a time, so that no load waits for another
            moved = 0
            for index in range(count):
                packed_node = prediction.packed_nodes[nodes[index]]
                bin = bins[packed_node.feature]
                child = packed_node.left + side_of(packed_node, bin)
                moved |= child ^ nodes[index]
                nodes[index] = child
        for index in range(count if prediction.n_leaf_values > 1 else 0):
            add_vector(scores, prediction.values, prediction.leaf_numbers[nodes[index]], n_outputs)
        for index in range(0 if prediction.n_leaf_values > 1 else count):
            scores[output] += prediction.values[nodes[index]]
            output = output + 1 if output + 1 < n_outputs else 0
    link_rows(scores, 1, n_outputs, task & ((1 << _RESPONSE_BITS) - 1), advance(scores, n_outputs))


class CpuFewRows:
    """Predicts a few rows with the least delay: one kernel call each, and no threads."""

    def __init__(self, forest: PackedTrees) -> None:
        self._few = few = forest.describe_few(np)
        self._predict_row = _predict_row.bind(few)
        self._n_outputs = few.prediction.n_outputs

    def predict(self, X: AnyArray, response: int) -> FloatArray:
        (n_rows, n_columns), size, n_outputs = X.shape, self._few.row_size, self._n_outputs
        buffer = np.empty((n_rows, size))
        buffer[:, :n_columns] = X
        first = buffer.ctypes.data + response
        for task in range(first, first + 8 * size * n_rows, 8 * size):
            self._predict_row(task)
        start = n_columns + n_outputs
        return buffer[:, start : start + count_results(n_outputs, response)].copy()
