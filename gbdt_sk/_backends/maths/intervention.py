"""One row's Shapley values against a background, in one tree. See _predict/background.py."""

from gbdt_sk._backends.layout import BLOCK_FEATURES, MAX_PATH_PLAYERS, Intervention, Prediction
from gbdt_sk._backends.maths.binning import sparse_side
from gbdt_sk._backends.maths.primitives import lowest_bit, quotient


def side_at_node(data: Prediction, index: int, row: int) -> int:
    """Return 1 if a split sends the row right, else 0."""
    node = data.packed_nodes[index]
    if data.sparse.n_features:
        return sparse_side(data.sparse, node, data.category_sets, row)
    block = quotient(node.feature, BLOCK_FEATURES)
    bin = data.bins[(block * data.n_rows + row - block) * BLOCK_FEATURES + node.feature]
    return (node.right_bins[bin >> 5] >> (bin & 31)) & 1


def credit_leaf(work: Intervention, node: int, failed: int, first_sum: int) -> None:
    """Share out a leaf's value, for a row that fails these players on the way to it."""
    value, n_rows = work.prediction.values[work.first_node + node], work.prediction.n_rows
    n_failed, rest = 0, failed
    while rest:
        n_failed, rest = n_failed + 1, rest & (rest - 1)
    weights, players, lost = n_failed * (MAX_PATH_PLAYERS + 1), node * work.n_places, 0.0
    for index in range(work.pattern_starts[node], work.pattern_starts[node + 1]):
        pattern = work.patterns[index]
        if pattern.failed & failed:
            continue
        total, rest = value * pattern.n_rows, pattern.failed
        if failed:
            lost += total * work.weights[weights - MAX_PATH_PLAYERS - 1 + pattern.n_failed]
        gained = total * work.weights[weights + pattern.n_failed - 1] if rest else 0.0
        while rest:
            work.sums[first_sum + work.path_players[players + lowest_bit(rest)] * n_rows] += gained
            rest &= rest - 1
    rest = failed if lost else 0
    while rest:
        work.sums[first_sum + work.path_players[players + lowest_bit(rest)] * n_rows] -= lost
        rest &= rest - 1


def intervene_in_tree(work: Intervention, tree: int, row: int, lane: int) -> None:
    """Find the players that the row fails on the way to each node, and credit the leaves."""
    data, stride = work.prediction, work.node_stride
    root = data.roots[tree]
    origin = lane * work.lane_stride - (work.first_node if work.lists_failures else root) * stride
    first_sum = tree % work.n_sets * work.n_players * data.n_rows + row
    work.failures[origin + root * stride] = 0
    for index in range(root, root + work.sizes[tree]):
        failed, left = work.failures[origin + index * stride], data.packed_nodes[index].left
        if left != index:
            side, bit = side_at_node(data, index, row), 1 << work.places[index - work.first_node]
            work.failures[origin + (left + side) * stride] = failed
            work.failures[origin + (left + 1 - side) * stride] = failed | bit
        elif not work.lists_failures:
            credit_leaf(work, index - work.first_node, failed, first_sum)


def first_of_set(work: Intervention, tree_set: int) -> int:
    """Return a set's first tree among the prediction's. The others follow at `n_sets` apart."""
    first = work.prediction.first_tree
    return first + (tree_set + work.n_sets - first % work.n_sets) % work.n_sets
