"""Walking trees over binned rows."""

import numpy as np

from gbdt_sk._backends.cpu.predict.sparse_walk import walk_sparse
from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.intrinsics import advance, stack_array
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.layout import BLOCK_FEATURES, PackedNode, Prediction
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Pointer, UInt8, UInt32

WALK_ROWS = 512


@inline
def walk_rows(
    packed_nodes: Pointer[PackedNode],
    root: int,
    depth: int,
    bins: Pointer[UInt8],
    n_rows: int,
    rows: Pointer[UInt32],
    leaves: Pointer[UInt32],
    count: int,
) -> None:
    """Take all rows down one depth at a time: no branch, and no row waits for another."""
    for position in range(count):
        leaves[position] = root
    for _ in range(depth):
        moved = 0
        for position in range(count):
            packed_node = packed_nodes[leaves[position]]
            block = packed_node.feature // BLOCK_FEATURES
            lane = packed_node.feature % BLOCK_FEATURES
            bin = bins[(block * n_rows + rows[position]) * BLOCK_FEATURES + lane]
            child = packed_node.left + (
                (packed_node.right_bins[np.uint64(bin >> 5)] >> (bin & 31)) & 1
            )
            moved |= child ^ leaves[position]
            leaves[position] = child
        if not moved:
            break


@Kernel
def predict_rows(prediction: Prediction, task: int) -> None:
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
        bins, n_rows = prediction.bins, prediction.n_rows
        packed_nodes, entries = prediction.packed_nodes, prediction.entries
        if entries.n_features:
            walk_sparse(packed_nodes, root, entries, prediction.category_sets, rows, leaves, count)
        else:
            walk_rows(packed_nodes, root, depth, bins, n_rows, rows, leaves, count)
        if prediction.wants_leaves:
            for position in range(count):
                at = (start + position) * prediction.n_trees + index
                prediction.leaves[at] = leaves[position] - root
        else:
            output_scores = advance(scores, tree % n_outputs)
            for position in range(count):
                output_scores[position * n_outputs] += values[leaves[position]]
