"""Conversions between the kernels' structs and the model's plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import MISSING_BIN, N_BINS, Prediction, Route
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._model.forest import LEAF, Forest

# Unpacked bin sets take 256 bytes a node, so they are handled a batch at a time.
_NODES_PER_BATCH = 1 << 16


@dataclass(frozen=True)
class PackedForest:
    """A forest as the prediction kernels read it. Children are numbered across the forest."""

    edges: NDArray[np.float64]
    routes: NDArray[Any]
    values: NDArray[np.float64]
    roots: NDArray[np.int32]
    depths: NDArray[np.int32]
    base_scores: NDArray[np.float64]

    def describe(self, xp: Arrays, trees: range, **fields: Any) -> Prediction:
        """Point a `Prediction` at these arrays, or at their copies on a device."""
        names = ("routes", "values", "roots", "depths", "base_scores")
        return Prediction(
            n_outputs=len(self.base_scores),
            first_tree=trees.start,
            n_trees=len(trees),
            **{name: xp.ascontiguousarray(getattr(self, name)) for name in names},
            **fields,
        )


def pad_edges(cuts: tuple[NDArray[np.float64], ...]) -> NDArray[np.float64]:
    edges = np.full((len(cuts), N_BINS), np.inf)
    for feature, points in enumerate(cuts):
        edges[feature, : len(points)] = points
    return edges


def pack_forest(forest: Forest) -> PackedForest:
    routes = np.zeros(len(forest.feature), Route.dtype)
    routes["feature"] = np.maximum(forest.feature, 0)
    routes["left"] = forest.left_children()
    routes["right_bins"] = _right_bins(forest)
    depths = np.zeros(len(routes), np.int32)
    for depth, level in enumerate(forest.levels()):
        depths[level] = depth
    return PackedForest(
        edges=pad_edges(forest.cuts),
        routes=routes,
        values=forest.value,
        roots=forest.roots().astype(np.int32),
        depths=np.maximum.reduceat(depths, forest.roots()),
        base_scores=forest.base_scores,
    )


def _right_bins(forest: Forest) -> NDArray[np.uint32]:
    # Row c has the value bins above cut c; the last row, which cut -1 selects, is empty.
    above_cut = np.arange(N_BINS) > np.arange(1, N_BINS + 1)[:, None]
    bits = np.packbits(above_cut, axis=1, bitorder="little")[forest.cut]
    nodes = np.repeat(np.arange(len(bits)), forest.right_level_counts)
    bins = forest.right_levels + 1
    np.bitwise_or.at(bits, (nodes, bins >> 3), (1 << (bins & 7)).astype(np.uint8))
    bits[(forest.feature != LEAF) & ~forest.missing_left, 0] |= 1 << MISSING_BIN
    return bits.view("<u4")


def unpack_trees(
    trees: list[NDArray[Any]],
    base_scores: NDArray[np.float64],
    cuts: tuple[NDArray[np.float64], ...],
    is_categorical: NDArray[np.bool_],
) -> Forest:
    """Make a forest of grown `Node` arrays."""
    nodes = np.concatenate([tree.view(np.uint8) for tree in trees]).view(trees[0].dtype)
    split = nodes["split"]
    is_split = nodes["left"] > 0
    feature = np.where(is_split, split["feature"], LEAF)
    on_levels = is_split & is_categorical[feature]
    right_level_counts = np.zeros(len(nodes), np.int32)
    right_levels = [np.empty(0, np.int32)]
    level_nodes = np.flatnonzero(on_levels)
    for start in range(0, len(level_nodes), _NODES_PER_BATCH):
        batch = level_nodes[start : start + _NODES_PER_BATCH]
        bits = split["right_bins"][batch].view(np.uint8)
        goes_right = np.unpackbits(bits, axis=1, bitorder="little")[:, 1:]
        right_level_counts[batch] = goes_right.sum(axis=1)
        right_levels.append(np.nonzero(goes_right)[1].astype(np.int32))
    return Forest(
        base_scores=base_scores,
        cuts=cuts,
        tree_sizes=np.array([len(tree) for tree in trees], np.int32),
        feature=feature,
        left=nodes["left"].copy(),
        cut=np.where(is_split & ~on_levels, split["last_left_bin"] - 1, -1),
        missing_left=is_split & (split["right_bins"][:, 0] & (1 << MISSING_BIN) == 0),
        right_level_counts=right_level_counts,
        right_levels=np.concatenate(right_levels),
        value=np.where(is_split, 0.0, nodes["value"]),
        gain=np.where(is_split, nodes["gain"], 0.0),
        cover=nodes["cover"].copy(),
    )
