"""Predicting a few rows with the least delay. Twin of `predict_few` in cuda/predict/walk.cu."""

import numpy as np

from gbdt_sk._backends.buffers import count_results
from gbdt_sk._backends.cpu.predict.links import link_rows
from gbdt_sk._backends.cpu.runtime.intrinsics import advance, pointer_at, stack_array
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.layout import MISSING_BIN, N_BINS, FewRows
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.protocol import PackedTrees
from gbdt_sk._utils import AnyArray, FloatArray

_TREES_AT_ONCE = 32
_RESPONSE_BITS = 3


@Kernel
def _predict_row(few: FewRows, task: int) -> None:
    """The task is the address of the row's buffer, with the response in its low bits."""
    prediction, n_outputs = few.prediction, few.prediction.n_outputs
    values = pointer_at(task >> _RESPONSE_BITS << _RESPONSE_BITS, np.float64)
    scores = advance(values, few.n_columns)
    bins = pointer_at(advance(values, few.row_size - few.n_columns // 8 - 1), np.uint8)
    bins[0] = MISSING_BIN  # a leaf reads it
    for index in range(few.n_used):
        value, edges, below = values[few.used[index]], advance(few.edges, index * N_BINS), 0
        for power in range(7, -1, -1):
            below += (edges[below + (1 << power) - 1] < value) << power
        bins[few.used[index]] = below + 1 if value == value else MISSING_BIN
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
                child = packed_node.left + (
                    (packed_node.right_bins[np.uint64(bin >> 5)] >> (bin & 31)) & 1
                )
                moved |= child ^ nodes[index]
                nodes[index] = child
        for index in range(count):
            scores[output] += prediction.values[nodes[index]]
            output = output + 1 if output + 1 < n_outputs else 0
    link_rows(scores, 1, n_outputs, task & ((1 << _RESPONSE_BITS) - 1), advance(scores, n_outputs))


class CpuFewRows:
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
