"""From the model's plain arrays to the structs that the prediction kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.bins import BinCuts
from gbdt_sk._backends.growth import allocate_category_sets, count_words
from gbdt_sk._backends.layout import FewRows, LeafTerm, PackedNode, Prediction, ShortNode
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._predict.range_tests import RangeTests, find_range_tests
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array, cached_property


class PackedForest:
    """A forest as the prediction kernels read it. Children are numbered across the forest."""

    def __init__(self, forest: Forest) -> None:
        self.forest, self.bins = forest, BinCuts(forest.cuts)
        self.values, self.base_scores = forest.value, forest.base_scores
        self.roots = forest.roots().astype(np.int32)
        self.leaf_numbers = forest.leaf_numbers() if forest.has_vector_leaves else self.roots[:0]
        self.depths = np.maximum.reduceat(forest.depths(), self.roots)

    def describe(
        self, xp: Arrays, trees: range, for_sparse_bins: bool, **fields: Any
    ) -> Prediction:
        """Point a `Prediction` at these arrays, or at their copies on a device."""
        arrays = self._sparse_nodes if for_sparse_bins else {"packed_nodes": self._dense_nodes}
        names = ("values", "roots", "depths", "base_scores", "leaf_numbers")
        arrays = arrays | {name: getattr(self, name) for name in names}
        return Prediction(
            n_outputs=len(self.base_scores),
            n_leaf_values=self.forest.n_leaf_values,
            first_tree=trees.start,
            n_trees=len(trees),
            **{name: xp.ascontiguousarray(array) for name, array in arrays.items()},
            **fields,
        )

    def describe_few(self, xp: Arrays) -> FewRows:
        """The same, for the kernel that predicts a few rows."""
        n_columns, n_outputs = len(self.bins.cuts), len(self.base_scores)
        return FewRows(
            prediction=self.describe(xp, range(len(self.roots)), for_sparse_bins=False),
            n_columns=n_columns,
            row_size=n_columns + n_outputs + max(n_outputs, 2) + n_columns // 8 + 1,
            n_used=len(self.used_features),
            used=xp.ascontiguousarray(self.used_features),
            edges=xp.ascontiguousarray(self.used_edges),
        )

    @cached_property
    def used_features(self) -> Int32Array:
        """The inputs that the trees split on."""
        return np.unique(self.forest.feature[self.forest.feature != LEAF]).astype(np.int32)

    @cached_property
    def used_edges(self) -> FloatArray:
        """Their cut points, padded as the binning kernels need."""
        return self.bins.edges_of(self.used_features)

    @cached_property
    def terms_by_node(self) -> AnyArray:
        """[node][place], padded with slopes of zero. Without linear leaves there are no places."""
        leaves = self.forest.term_leaves()
        places = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        terms = np.zeros((len(self.forest.feature), places.max(initial=-1) + 1), LeafTerm.dtype)
        terms[leaves, places] = self.forest.terms
        return terms

    @cached_property
    def short_nodes(self) -> AnyArray:
        """Every node as a `ShortNode`."""
        forest, packed_nodes = self.forest, np.zeros(len(self.forest.feature), ShortNode.dtype)
        width = np.where(forest.cut < 0, 0, layout.N_BINS - 1 - forest.cut - forest.missing_left)
        packed_nodes["left"] = forest.left_children()
        packed_nodes["feature"] = np.maximum(forest.feature, 0)
        packed_nodes["low"] = np.where(
            width, (forest.cut + 2) % layout.N_BINS, forest.feature != LEAF
        )
        packed_nodes["width"] = width
        return packed_nodes

    @cached_property
    def has_bin_sets(self) -> bool:
        """Whether any split is more than its `ShortNode` can tell."""
        return bool((self.short_nodes["low"][self.short_nodes["width"] == 0]).any())

    @cached_property
    def ranges(self) -> RangeTests | None:
        """The trees as tests that many rows can take at once, if that is faster than a walk."""
        return find_range_tests(self.forest, self._dense_nodes, self.used_features, self.depths)

    @cached_property
    def _dense_nodes(self) -> AnyArray:
        forest, packed_nodes = self.forest, self._bare_nodes()
        # Row c has the value bins above cut c; the last row, which cut -1 selects, is empty.
        above_cut = np.arange(layout.N_BINS) > np.arange(1, layout.N_BINS + 1)[:, None]
        words = np.packbits(above_cut, axis=1, bitorder="little").view("<u4")[forest.cut]
        self._list_categories(words.reshape(-1), np.arange(len(words)) * words.shape[1])
        words[(packed_nodes["right_bins"][:, 0] != 0) & (forest.cut < 0)] ^= np.uint32(0xFFFFFFFF)
        packed_nodes["right_bins"] |= words
        return packed_nodes

    @cached_property
    def _sparse_nodes(self) -> dict[str, AnyArray]:
        forest, packed_nodes = self.forest, self._bare_nodes()
        on_categories = forest.splits_on_categories()
        n_words = np.where(on_categories, count_words(self.bins.counts[forest.feature]), 0)
        starts = n_words.cumsum(dtype=np.int64) - n_words
        category_sets = allocate_category_sets(np, int(n_words.sum(dtype=np.int64)))
        self._list_categories(category_sets, starts)
        packed_nodes["right_bins"][:, layout.LAST_LEFT_WORD] = forest.cut + 1
        packed_nodes["right_bins"][:, layout.CATEGORY_SET_WORD] = np.where(
            on_categories, 1 + starts, 0
        )
        return {"packed_nodes": packed_nodes, "category_sets": category_sets}

    def _bare_nodes(self) -> AnyArray:
        """Of the bins, these know only the missing one."""
        forest = self.forest
        packed_nodes = np.zeros(len(forest.feature), PackedNode.dtype)
        packed_nodes["feature"] = np.maximum(forest.feature, 0)
        packed_nodes["left"] = forest.left_children()
        missing_right = (forest.feature != LEAF) & ~forest.missing_left
        packed_nodes["right_bins"][missing_right, 0] = 1 << layout.MISSING_BIN
        return packed_nodes

    def _list_categories(self, words: NDArray[np.uint32], starts: Int64Array) -> None:
        """Set the bits of each split's listed categories, in the words from its start on."""
        bins = (self.forest.listed_categories + 1).astype(np.uint32)
        places = np.repeat(starts, self.forest.category_counts) + (bins >> 5)
        np.bitwise_or.at(words, places, np.uint32(1) << (bins & 31))
