"""Shapley values by tiles of rows: see _predict/shap_paths.py. Twin of cuda/predict/shap.cu."""

from typing import TypeAlias

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline
from gbdt_sk._backends.layout import (
    BLOCK_FEATURES,
    Edge,
    Explanation,
    Intervention,
    PackedNode,
    Prediction,
)
from gbdt_sk._backends.maths.binning import sparse_side
from gbdt_sk._backends.maths.intervention import first_of_set, intervene_in_tree
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Pointer, UInt8

SHAP_ROWS = 128
_PRODUCT, _LEAVES, _SLOPE = range(3)
_FOLLOWS, _SIDE = range(2)

# The task's scratch, its sums from the tile's first row on, that row, and how many rows there are.
Tile: TypeAlias = tuple[Pointer[Float64], Pointer[UInt8], Pointer[Float64], int, int]


@inline
def _floats(work: Explanation, tile: Tile, depth: int, point: int, field: int) -> Pointer[Float64]:
    return advance(tile[0], ((depth * work.max_points + point) * 3 + field) * SHAP_ROWS)


@inline
def _flags(tile: Tile, depth: int, field: int) -> Pointer[UInt8]:
    return advance(tile[1], (2 * depth + field) * SHAP_ROWS)


@inline
def _find_sides(data: Prediction, packed_node: PackedNode, tile: Tile, depth: int) -> None:
    sides, start, count = _flags(tile, depth, _SIDE), tile[3], tile[4]
    if data.sparse.n_features:
        for row in range(count):
            sides[row] = sparse_side(data.sparse, packed_node, data.category_sets, start + row)
        return
    block, lane = packed_node.feature // BLOCK_FEATURES, packed_node.feature % BLOCK_FEATURES
    bins = advance(data.bins, (block * data.n_rows + start) * BLOCK_FEATURES + lane)
    for row in range(count):
        bin = bins[row * BLOCK_FEATURES]
        sides[row] = (packed_node.right_bins[bin >> 5] >> (bin & 31)) & 1


@inline
def _enter(
    work: Explanation, tile: Tile, edge: Edge, side: int, depth: int, n_points: int, value: float
) -> None:
    """Go down an edge, to a node whose `value` is zero unless it is a leaf."""
    follows, sides = _flags(tile, depth, _FOLLOWS), _flags(tile, depth - 1, _SIDE)
    followed, count = _flags(tile, edge.earlier_depth, _FOLLOWS), tile[4]
    for row in range(count):
        follows[row] = followed[row] & (sides[row] ^ side ^ 1)
    share, before = edge.share, edge.earlier_share
    after = before * share
    for point in range(n_points):
        t = work.points[n_points * (n_points - 1) // 2 + point]
        old, new = before + t * (1.0 - before), after + t * (1.0 - after)
        old_slope = (1.0 - before) / old
        stays, stays_slope = new / old, (1.0 - after) / new - old_slope
        parts, parts_slope = after * (1.0 - t) / old, -1.0 / (1.0 - t) - old_slope
        above = _floats(work, tile, depth - 1, point, _PRODUCT)
        here = _floats(work, tile, depth, point, _PRODUCT)
        for row in range(count):
            is_on, was_on = follows[row] != 0, followed[row] != 0
            product = above[row] * (stays if is_on else parts if was_on else share)
            here[row] = product
            here[_LEAVES * SHAP_ROWS + row] = product * value
            off_slope = parts_slope if was_on else 0.0
            here[_SLOPE * SHAP_ROWS + row] = stays_slope if is_on else off_slope


@inline
def _leave(work: Explanation, tile: Tile, edge: Edge, depth: int, n_points: int) -> None:
    """Go back up an edge, crediting its player with the leaves below."""
    n_rows, n_players, count = work.prediction.n_rows, work.n_players, tile[4]
    sums = advance(tile[2], edge.player * n_rows)
    for point in range(n_points):
        weight = work.point_weights[n_points * (n_points - 1) // 2 + point]
        leaves = _floats(work, tile, depth, point, _LEAVES)
        slopes = _floats(work, tile, depth, point, _SLOPE)
        above = _floats(work, tile, depth - 1, point, _LEAVES)
        for row in range(count):
            below = leaves[row]
            sums[row] += weight * slopes[row] * below
            above[row] += below
        other = edge
        for other_depth in range(depth - 1 if work.n_sums > n_players else 0, 0, -1):
            other = work.edges[other.parent]
            if other.player != edge.player:
                pair = advance(tile[2], ((1 + edge.player) * n_players + other.player) * n_rows)
                other_slopes = _floats(work, tile, other_depth, point, _SLOPE)
                for row in range(count):
                    pair[row] += weight * slopes[row] * leaves[row] * other_slopes[row]


@inline
def _explain_tree(work: Explanation, tile: Tile, tree: int) -> None:
    """Visit every node, depth first."""
    data, n_points = work.prediction, work.n_points[tree]
    node, depth, side, packed_nodes = int(data.roots[tree]), 0, 0, data.packed_nodes
    while n_points:
        if packed_nodes[node].left != node:
            _find_sides(data, packed_nodes[node], tile, depth)
            node, depth, side = packed_nodes[node].left, depth + 1, 0
        else:
            while True:
                _leave(work, tile, work.edges[node], depth, n_points)
                parent = work.edges[node].parent
                if node == packed_nodes[parent].left:
                    break
                node, depth = parent, depth - 1
                if depth == 0:
                    return
            node, side = node + 1, 1
        value = data.values[node] if packed_nodes[node].left == node else 0.0
        _enter(work, tile, work.edges[node], side, depth, n_points, value)


@Kernel
def explain_rows(work: Explanation, task: int) -> None:
    """A task has SHAP_ROWS lanes, and takes tiles and groups of trees in turn with the others."""
    n_rows, n_outputs = work.prediction.n_rows, work.prediction.n_outputs
    floats = advance(work.floats, 3 * work.n_depths * work.max_points * SHAP_ROWS * task)
    flags = advance(work.flags, 2 * work.n_depths * SHAP_ROWS * task)
    for row in range(SHAP_ROWS):
        flags[row] = 1
        for point in range(work.max_points):
            floats[3 * point * SHAP_ROWS + row] = 1.0
            floats[(3 * point + _LEAVES) * SHAP_ROWS + row] = 0.0
    n_sets, n_tiles = work.n_groups * n_outputs, (n_rows + SHAP_ROWS - 1) // SHAP_ROWS
    for item in range(task, n_sets * n_tiles, work.n_lanes // SHAP_ROWS):
        first_tree, start = item // n_tiles, item % n_tiles * SHAP_ROWS
        sums = advance(work.sums, first_tree * work.n_sums * n_rows + start)
        tile = floats, flags, sums, start, lesser(SHAP_ROWS, n_rows - start)
        for tree in range(first_tree, work.prediction.n_trees, n_sets):
            _explain_tree(work, tile, tree)


@Kernel
def intervene_in_rows(work: Intervention, task: int) -> None:
    """A task is a lane, and takes tiles of rows and sets of trees in turn with the others."""
    data = work.prediction
    n_tiles = (data.n_rows + SHAP_ROWS - 1) // SHAP_ROWS
    for item in range(task, work.n_sets * n_tiles, work.n_lanes):
        first, start = first_of_set(work, item // n_tiles), item % n_tiles * SHAP_ROWS
        for tree in range(first, data.first_tree + data.n_trees, work.n_sets):
            for row in range(start, lesser(start + SHAP_ROWS, data.n_rows)):
                intervene_in_tree(work, tree, row, row if work.lists_failures else task)
