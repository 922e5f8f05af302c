"""Trees as lists of tests that many rows can take at once, with no branch and no gather.

A tree's leaves are numbered from left to right. Each row has a number, at first 0, which is that of
the first leaf under its node. A test moves the rows that are at `node` and whose bin is in a range.
A split is one test for each run of bins that it sends right, and parents come before children.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._backends.structs import Int32, Struct, UInt8
from gbdt_sk._model.forest import LEAF, Forest

_MAX_LEAVES = 256
# Walking a row down one level costs about as much as this many tests.
_TESTS_PER_LEVEL = 64
_UNPACKED_NODES = 1 << 16


class RangeTest(Struct):
    column: Int32  # among the used features
    low: UInt8
    extent: UInt8  # the range is `low` to `low + extent`, and may wrap around to the missing bin
    node: UInt8
    right: UInt8


@dataclass(frozen=True)
class RangeTests:
    tests: NDArray[Any]
    first_tests: NDArray[np.int64]  # [tree + 1]
    first_leaves: NDArray[np.int64]  # [tree]
    leaf_values: NDArray[np.float64]


def find_range_tests(
    forest: Forest, routes: NDArray[Any], used: NDArray[np.int32], depths: NDArray[np.int32]
) -> RangeTests | None:
    """Return None if the trees are better walked."""
    n_leaves = (forest.tree_sizes + 1) // 2
    if n_leaves.max() > _MAX_LEAVES:
        return None
    nodes, lows, highs = _runs(forest, routes["right_bins"])
    if len(nodes) > _TESTS_PER_LEVEL * depths.sum():
        return None
    numbers, is_leaf = _number_nodes(forest), forest.feature == LEAF
    tests = np.empty(len(nodes), RangeTest.dtype)
    tests["column"] = np.searchsorted(used, forest.feature[nodes])
    tests["low"], tests["extent"] = lows % N_BINS, highs - lows
    tests["node"], tests["right"] = numbers[nodes], numbers[routes["left"][nodes] + 1]
    first_leaves = n_leaves.cumsum(dtype=np.int64) - n_leaves
    leaf_values = np.empty(n_leaves.sum())
    leaf_values[np.repeat(first_leaves, n_leaves) + numbers[is_leaf]] = forest.value[is_leaf]
    first_tests = np.append(np.searchsorted(nodes, forest.roots()), len(nodes))
    return RangeTests(tests, first_tests, first_leaves, leaf_values)


def _runs(forest: Forest, right_bins: NDArray[np.uint32]) -> tuple[NDArray[Any], ...]:
    """Return each run's node, first bin and last bin. Bin 256 stands for the missing one."""
    numeric = np.flatnonzero(forest.cut >= 0)
    lows, highs = forest.cut[numeric] + 2, N_BINS - forest.missing_left[numeric].astype(np.int32)
    runs: list[Any] = [(numeric[lows <= highs], lows[lows <= highs], highs[lows <= highs])]
    on_levels = np.flatnonzero((forest.feature != LEAF) & (forest.cut < 0))
    for span in spans(len(on_levels), _UNPACKED_NODES):
        bits = np.unpackbits(right_bins[on_levels[span]].view(np.uint8), axis=1, bitorder="little")
        steps = np.diff(
            np.roll(bits, -1, axis=1).view(np.int8), prepend=np.int8(0), append=np.int8(0)
        )
        (places, starts), (_, stops) = np.nonzero(steps > 0), np.nonzero(steps < 0)
        runs.append((on_levels[span][places], starts + 1, stops))
    nodes, lows, highs = map(np.concatenate, zip(*runs, strict=True))
    order = np.argsort(nodes, kind="stable")
    return nodes[order], lows[order], highs[order]


def _number_nodes(forest: Forest) -> NDArray[np.int64]:
    left = forest.left_children()
    splits = [level[forest.feature[level] != LEAF] for level in forest.levels()]
    n_leaves, numbers = np.ones(len(left), np.int64), np.zeros(len(left), np.int64)
    for level in reversed(splits):
        n_leaves[level] = n_leaves[left[level]] + n_leaves[left[level] + 1]
    for level in splits:
        numbers[left[level]] = numbers[level]
        numbers[left[level] + 1] = numbers[level] + n_leaves[left[level]]
    return numbers
