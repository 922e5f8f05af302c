"""Conversions between the kernels' structs and the model's plain arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import Bins
from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.layout import (
    LAST_LEFT_WORD,
    LEVEL_SET_WORD,
    MISSING_BIN,
    N_BINS,
    FewRows,
    Prediction,
    Route,
    ShortRoute,
)
from gbdt_sk._backends.ranges import RangeTests, find_range_tests
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._lazy import cached_property
from gbdt_sk._model.forest import LEAF, Forest

# Sets of bins are unpacked, to a byte a bin, this many bins at a time.
_UNPACKED_BINS = 1 << 24


class PackedForest:
    """A forest as the prediction kernels read it. Children are numbered across the forest."""

    def __init__(self, forest: Forest) -> None:
        self.forest, self.bins = forest, Bins(forest.cuts)
        self.values, self.base_scores = forest.value, forest.base_scores
        self.roots = forest.roots().astype(np.int32)
        self.depths = np.maximum.reduceat(forest.depths(), self.roots)

    def describe(self, xp: Arrays, trees: range, for_entries: bool, **fields: Any) -> Prediction:
        """Point a `Prediction` at these arrays, or at their copies on a device."""
        arrays = self._entry_routes if for_entries else {"routes": self._byte_routes}
        names = ("values", "roots", "depths", "base_scores")
        arrays = arrays | {name: getattr(self, name) for name in names}
        return Prediction(
            n_outputs=len(self.base_scores),
            first_tree=trees.start,
            n_trees=len(trees),
            **{name: xp.ascontiguousarray(array) for name, array in arrays.items()},
            **fields,
        )

    def describe_few(self, xp: Arrays) -> FewRows:
        n_columns, n_outputs = len(self.bins.cuts), len(self.base_scores)
        return FewRows(
            prediction=self.describe(xp, range(len(self.roots)), for_entries=False),
            n_columns=n_columns,
            row_size=n_columns + n_outputs + max(n_outputs, 2) + n_columns // 8 + 1,
            n_used=len(self.used_features),
            used=xp.ascontiguousarray(self.used_features),
            edges=xp.ascontiguousarray(self.used_edges),
        )

    @cached_property
    def used_features(self) -> NDArray[np.int32]:
        return np.unique(self.forest.feature[self.forest.feature != LEAF]).astype(np.int32)

    @cached_property
    def used_edges(self) -> NDArray[np.float64]:
        return self.bins.edges_of(self.used_features)

    @cached_property
    def short_routes(self) -> NDArray[Any]:
        forest, routes = self.forest, np.zeros(len(self.values), ShortRoute.dtype)
        width = np.where(forest.cut < 0, 0, N_BINS - 1 - forest.cut - forest.missing_left)
        routes["left"], routes["feature"] = forest.left_children(), np.maximum(forest.feature, 0)
        routes["low"] = np.where(width, (forest.cut + 2) % N_BINS, forest.feature != LEAF)
        routes["width"] = width
        return routes

    @cached_property
    def ranges(self) -> RangeTests | None:
        return find_range_tests(self.forest, self._byte_routes, self.used_features, self.depths)

    @cached_property
    def _byte_routes(self) -> NDArray[Any]:
        forest, routes = self.forest, self._bare_routes()
        # Row c has the value bins above cut c; the last row, which cut -1 selects, is empty.
        above_cut = np.arange(N_BINS) > np.arange(1, N_BINS + 1)[:, None]
        words = np.packbits(above_cut, axis=1, bitorder="little").view("<u4")[forest.cut]
        self._list_levels(words.reshape(-1), np.arange(len(words)) * words.shape[1])
        words[(routes["right_bins"][:, 0] != 0) & (forest.cut < 0)] ^= np.uint32(0xFFFFFFFF)
        routes["right_bins"] |= words
        return routes

    @cached_property
    def _entry_routes(self) -> dict[str, NDArray[Any]]:
        forest, routes = self.forest, self._bare_routes()
        on_levels = forest.splits_on_levels()
        n_words = np.where(on_levels, count_words(self.bins.counts[forest.feature]), 0)
        starts = n_words.cumsum(dtype=np.int64) - n_words
        level_sets = allocate_level_sets(np, int(n_words.sum(dtype=np.int64)))
        self._list_levels(level_sets, starts)
        routes["right_bins"][:, LAST_LEFT_WORD] = forest.cut + 1
        routes["right_bins"][:, LEVEL_SET_WORD] = np.where(on_levels, 1 + starts, 0)
        return {"routes": routes, "level_sets": level_sets}

    def _bare_routes(self) -> NDArray[Any]:
        """Of the bins, these know only the missing one."""
        forest = self.forest
        routes = np.zeros(len(forest.feature), Route.dtype)
        routes["feature"] = np.maximum(forest.feature, 0)
        routes["left"] = forest.left_children()
        routes["right_bins"][(forest.feature != LEAF) & ~forest.missing_left, 0] = 1 << MISSING_BIN
        return routes

    def _list_levels(self, words: NDArray[np.uint32], starts: NDArray[np.int64]) -> None:
        bins = (self.forest.listed_levels + 1).astype(np.uint32)
        places = np.repeat(starts, self.forest.level_counts) + (bins >> 5)
        np.bitwise_or.at(words, places, np.uint32(1) << (bins & 31))


def count_words(n_bins: Any) -> Any:
    return (n_bins + 31) // 32


def allocate_level_sets(xp: Arrays, n_words: int) -> Any:
    if n_words >= 2**32 - 1:
        raise MemoryError(
            f"The categorical splits need {4 * n_words:,} bytes. Lower max_leaves or max_bin."
        )
    return xp.zeros(n_words, np.uint32)


class GrownTree(NamedTuple):
    nodes: NDArray[Any]
    level_sets: NDArray[np.uint32] | None = None  # [node][word], if it was grown over `Entries`


def unpack_trees(
    trees: list[GrownTree],
    base_scores: NDArray[np.float64],
    bins: Bins,
    is_categorical: NDArray[np.bool_],
) -> Forest:
    nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees]).view(trees[0].nodes.dtype)
    sizes = np.array([len(tree.nodes) for tree in trees], np.int32)
    level_sets = [tree.level_sets for tree in trees if tree.level_sets is not None]
    nodes, sizes = _without_idle_splits(nodes, sizes)
    split, is_split = nodes["split"], nodes["left"] > 0
    feature = np.where(is_split, split["feature"], LEAF)
    on_levels = is_split & is_categorical[feature]
    missing_right = split["right_bins"][:, 0] & (1 << MISSING_BIN) != 0
    sets = np.concatenate(level_sets) if level_sets else split["right_bins"]
    level_nodes = np.flatnonzero(on_levels)
    level_counts, listed_levels = np.zeros(len(nodes), np.int32), [np.empty(0, np.int32)]
    for span in spans(len(level_nodes), _UNPACKED_BINS // (32 * sets.shape[1])):
        batch = level_nodes[span]
        is_listed = np.unpackbits(sets[batch].view(np.uint8), axis=1, bitorder="little").view(bool)
        if not level_sets:
            is_listed ^= missing_right[batch, None] & (
                np.arange(N_BINS) < bins.counts[feature[batch], None]
            )
        level_counts[batch] = is_listed.sum(axis=1)
        listed_levels.append(np.nonzero(is_listed)[1].astype(np.int32) - 1)
    return Forest(
        base_scores=base_scores,
        cuts=bins.cuts,
        tree_sizes=sizes,
        feature=feature,
        left=nodes["left"].copy(),
        cut=np.where(is_split & ~on_levels, split["last_left_bin"] - 1, -1),
        missing_left=is_split & ~missing_right,
        level_counts=level_counts,
        listed_levels=np.concatenate(listed_levels),
        value=np.where(is_split, 0.0, nodes["value"]),
        gain=np.where(is_split, nodes["gain"], 0.0),
        cover=nodes["cover"].copy(),
    )


def _without_idle_splits(
    nodes: NDArray[Any], sizes: NDArray[np.int32]
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """A node of a symmetric tree that cannot take its level's split sends every row left."""
    first_nodes = sizes.cumsum(dtype=np.int64) - sizes
    roots = np.repeat(first_nodes, sizes)
    left, is_split = nodes["left"] + roots, nodes["left"] > 0
    is_idle = is_split & (nodes["sum_hessians"][left + is_split] == 0)
    if not is_idle.any():
        return nodes, sizes
    is_kept = np.zeros(len(nodes), np.bool_)
    is_kept[first_nodes] = is_kept[left[is_split & ~is_idle]] = True
    is_kept[left[is_split & ~is_idle] + 1] = True
    stand_ins = np.flatnonzero(is_kept)
    while is_idle[stand_ins].any():
        stand_ins = np.where(is_idle[stand_ins], left[stand_ins], stand_ins)
    kept, place = nodes[stand_ins], is_kept.cumsum() - 1
    kept["left"] = np.where(is_split, place[left] - place[roots], 0)[stand_ins]
    return kept, np.add.reduceat(is_kept, first_nodes, dtype=np.int32)
