"""Trees as lists of tests that many rows can take at once, with no branch and no gather.

A tree's leaves are numbered from left to right. Each row has a number, at first 0, which is that of
the first leaf under its node. A test moves the rows that are at `node` and whose bin is in a range.
A split is one test for each run of bins that it sends right, and parents come before children.

If no tree has more than eight distinct splits, as in symmetric trees, each split is taken once, by
all rows. It sets a bit of the number, and the tree has a value for every pattern of bits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import N_BINS, RangeTest
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array, spans

_MAX_BITS = 8
_MAX_LEAVES = 256
# Walking a row down one split costs about as much as this many tests.
_TESTS_PER_STEP = 64
_UNPACKED_NODES = 1 << 16


@dataclass(frozen=True)
class RangeTests:
    """A forest's tests, and the values that the rows' final numbers select."""

    sets_bits: bool
    tests: AnyArray
    first_tests: Int64Array  # [tree + 1]
    first_leaves: Int64Array  # [tree]
    leaf_values: FloatArray  # these three are as in `Tiling`
    has_vectors: bool
    leaf_numbers: Int32Array


def find_range_tests(
    forest: Forest, packed_nodes: AnyArray, used: Int32Array, depths: Int32Array
) -> RangeTests | None:
    """Return the forest as range tests, or None if walking it is faster."""
    distinct, bits = _distinct_splits(forest, packed_nodes)
    n_leaves, sets_bits = (forest.tree_sizes + 1) // 2, bits.max(initial=0) < _MAX_BITS
    if not sets_bits and n_leaves.max() > _MAX_LEAVES:
        return None
    splits = distinct if sets_bits else np.flatnonzero(forest.feature != LEAF)
    nodes, lows, highs = _runs(forest, splits, packed_nodes["right_bins"])
    if len(nodes) > _TESTS_PER_STEP * depths.sum():
        return None
    tests = np.zeros(len(nodes), RangeTest.dtype)
    tests["column"] = np.searchsorted(used, forest.feature[nodes])
    tests["shift"], tests["limit"] = (128 - lows) % N_BINS, (129 + highs - lows) % N_BINS
    first_tests = np.append(np.searchsorted(nodes, forest.roots()), len(nodes))
    if sets_bits:
        tests["right"] = 1 << bits[nodes]
        first_leaves, leaves = _tabulate(forest, bits)
    else:
        numbers, is_leaf = _number_nodes(forest), forest.feature == LEAF
        tests["node"], tests["right"] = numbers[nodes], numbers[packed_nodes["left"][nodes] + 1]
        first_leaves = n_leaves.cumsum(dtype=np.int64) - n_leaves
        leaves = np.empty(n_leaves.sum(), np.int64)
        leaves[np.repeat(first_leaves, n_leaves) + numbers[is_leaf]] = np.flatnonzero(is_leaf)
    has_vectors = forest.has_vector_leaves
    values = forest.value if has_vectors else forest.value[leaves]
    rows = forest.leaf_numbers()[leaves] if has_vectors else np.empty(0, np.int32)
    return RangeTests(sets_bits, tests, first_tests, first_leaves, values, has_vectors, rows)


def _distinct_splits(forest: Forest, packed_nodes: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return a node for each of a tree's distinct splits, and each node's place among those."""
    splits, bits = np.flatnonzero(forest.feature != LEAF), np.zeros(len(packed_nodes), np.int64)
    trees = np.searchsorted(forest.roots(), splits, "right")
    if len(np.unique(forest.cut[: forest.tree_sizes[0]])) > _MAX_BITS + 1:  # spare the sort
        return splits, bits + _MAX_BITS
    keys = packed_nodes[splits]
    keys["left"] = trees
    as_bytes = keys.view(f"V{keys.itemsize}")
    _, firsts, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = np.sort(firsts)
    first_of_tree = np.searchsorted(trees[distinct], trees)
    bits[splits] = np.searchsorted(distinct, firsts)[kinds] - first_of_tree
    return splits[distinct], bits


def _tabulate(forest: Forest, bits: AnyArray) -> tuple[Int64Array, Int64Array]:
    """Return where each tree's table starts, and the tables of nodes."""
    sizes = 2 << np.maximum.reduceat(bits, forest.roots())
    starts, left = sizes.cumsum() - sizes, forest.left_children()
    patterns = np.arange(sizes.sum()) - np.repeat(starts, sizes)
    nodes = np.repeat(forest.roots(), sizes)
    while (is_split := forest.feature[nodes] != LEAF).any():
        nodes = left[nodes] + (patterns >> bits[nodes] & is_split)
    return starts, nodes


def _runs(forest: Forest, splits: AnyArray, right_bins: NDArray[np.uint32]) -> tuple[AnyArray, ...]:
    """Return each run's node, first bin and last bin. Bin 256 stands for the missing one."""
    numeric = splits[forest.cut[splits] >= 0]
    lows, highs = forest.cut[numeric] + 2, N_BINS - forest.missing_left[numeric].astype(np.int32)
    runs: list[Any] = [(numeric[lows <= highs], lows[lows <= highs], highs[lows <= highs])]
    on_categories = splits[forest.cut[splits] < 0]
    for span in spans(len(on_categories), _UNPACKED_NODES):
        sets = right_bins[on_categories[span]].view(np.uint8)
        bits = np.unpackbits(sets, axis=1, bitorder="little")
        missing_last = np.roll(bits, -1, axis=1).view(np.int8)
        steps = np.diff(missing_last, prepend=np.int8(0), append=np.int8(0))
        (places, starts), (_, stops) = np.nonzero(steps > 0), np.nonzero(steps < 0)
        runs.append((on_categories[span][places], starts + 1, stops))
    nodes, lows, highs = map(np.concatenate, zip(*runs, strict=True))
    order = np.argsort(nodes, kind="stable")
    return nodes[order], lows[order], highs[order]


def _number_nodes(forest: Forest) -> Int64Array:
    left = forest.left_children()
    splits = [nodes[forest.feature[nodes] != LEAF] for nodes in forest.nodes_by_depth()]
    n_leaves, numbers = np.ones(len(left), np.int64), np.zeros(len(left), np.int64)
    for nodes in reversed(splits):
        n_leaves[nodes] = n_leaves[left[nodes]] + n_leaves[left[nodes] + 1]
    for nodes in splits:
        numbers[left[nodes]] = numbers[nodes]
        numbers[left[nodes] + 1] = numbers[nodes] + n_leaves[left[nodes]]
    return numbers
