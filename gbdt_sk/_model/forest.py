"""A fitted forest as plain arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int32Array, Int64Array

LEAF = -1


@dataclass(frozen=True)
class Forest:
    """Trees laid end to end, round by round and within a round output by output.

    The arrays from `feature` on, but for `listed_categories`, have one entry a node. A raw score is
    the output's base score plus the values of the leaves reached, added in tree order. The sum of
    a linear leaf's terms is added after its value.

    With *vector leaves* one tree serves all outputs, and `value` is [leaf][output].
    """

    base_scores: FloatArray
    # Each feature's sorted cut points; `category_cuts` for a categorical one.
    cuts: tuple[FloatArray, ...]
    tree_sizes: Int32Array
    term_counts: Int32Array  # of each tree
    terms: AnyArray  # of `LeafTerm`, tree by tree and leaf by leaf
    feature: Int32Array  # or LEAF
    left: Int32Array  # counted from the tree's root; the right child is next; 0 in a leaf
    # A value goes left if it is at most `cuts[feature][cut]`; one past the last cut sends every
    # value left. -1 in a leaf and in a categorical split.
    cut: Int32Array
    missing_left: BoolArray
    category_counts: Int32Array
    # The categories that each categorical split sends the other way from missing values, joined.
    listed_categories: Int32Array
    value: FloatArray  # of a leaf, the learning rate applied
    gain: FloatArray
    cover: FloatArray  # the sum of hessians of the training rows
    n_parallel: int = 1  # how many times a round goes through the outputs

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)

    @property
    def n_rounds(self) -> int:
        return len(self.tree_sizes) // self.trees_per_round

    @property
    def has_vector_leaves(self) -> bool:
        return self.value.ndim == 2

    @property
    def n_leaf_values(self) -> int:
        return self.n_outputs if self.has_vector_leaves else 1

    @property
    def trees_per_round(self) -> int:
        return self.n_parallel * self.n_outputs // self.n_leaf_values

    def leaf_numbers(self) -> Int32Array:
        """Return how many leaves come before each node: a vector leaf's row of `value`."""
        is_leaf = self.feature == LEAF
        return np.asarray(is_leaf.cumsum(dtype=np.int32) - is_leaf)

    def by_output(self) -> "Forest":
        """Return an equal forest with a tree for each output. Those share a split's gain."""
        if not self.has_vector_leaves:
            return self
        trees = np.repeat(np.arange(len(self.tree_sizes)), self.n_outputs)
        numbers: AnyArray = self.leaf_numbers()
        numbered = replace(self, value=numbers).take_trees(trees)
        leaves: AnyArray = numbered.value
        outputs = np.repeat(np.arange(len(trees)) % self.n_outputs, numbered.tree_sizes)
        value = np.where(numbered.feature == LEAF, self.value[leaves, outputs], 0.0)
        return replace(numbered, value=value, gain=numbered.gain / self.n_outputs)

    def followed_by(self, *others: "Forest") -> "Forest":
        """Return these trees and then the others', which have the same cuts."""
        forests = self, *others
        joined: Any = {
            name: np.concatenate([getattr(each, name) for each in forests]) for name in _OF_TREES
        }
        return replace(self, **joined)

    def term_leaves(self) -> Int64Array:
        """Return each term's leaf, counted across the forest."""
        return np.asarray(self.roots().repeat(self.term_counts) + self.terms["leaf"])

    def with_leaves(self, change: Callable[[FloatArray], FloatArray]) -> "Forest":
        """Return the forest with its values and its slopes multiplied or divided alike."""
        terms = self.terms.copy()
        terms["slope"] = change(terms["slope"])
        return replace(self, value=change(self.value), terms=terms)

    def scaled(self, factors: FloatArray) -> "Forest":
        """Return the forest with each round multiplied by its factor."""
        by_node = factors.repeat(self.trees_per_round).repeat(self.tree_sizes)
        by_value = by_node[self.feature == LEAF, None] if self.has_vector_leaves else by_node
        terms = self.terms.copy()
        terms["slope"] *= by_node[self.term_leaves()]
        return replace(self, value=self.value * by_value, terms=terms)

    def moved(self, places: AnyArray, cuts: tuple[FloatArray, ...]) -> "Forest":
        """Return the same trees, with each input at a new place, whose cuts include those used."""
        feature, terms = np.append(places, LEAF).astype(np.int32)[self.feature], self.terms.copy()
        terms["feature"] = places[terms["feature"]]
        cut, thresholds, splits = self.cut.copy(), self.thresholds(), np.flatnonzero(self.cut >= 0)
        splits = splits[feature[splits].argsort(kind="stable")]
        used, starts = np.unique(feature[splits], return_index=True)
        for place, nodes in zip(used.tolist(), np.split(splits, starts[1:]), strict=False):
            cut[nodes] = cuts[place].searchsorted(thresholds[nodes])
        return replace(self, cuts=cuts, feature=feature, cut=cut, terms=terms)

    def first_rounds(self, n_rounds: int) -> "Forest":
        return self.some_rounds(0, n_rounds)

    def some_rounds(self, first: int, stop: int) -> "Forest":
        """Return a view of these."""
        trees = [each * self.trees_per_round for each in (first, stop)]
        nodes = [int(self.tree_sizes[:each].sum(dtype=np.int64)) for each in trees]
        listed = [self.category_counts[:each].sum() for each in nodes]
        bounds = {"tree_sizes": trees, "term_counts": trees, "listed_categories": listed}
        bounds["terms"] = [self.term_counts[:each].sum() for each in trees]
        if self.has_vector_leaves:
            bounds["value"] = [int(np.count_nonzero(self.feature[:each] == LEAF)) for each in nodes]
        views = {name: getattr(self, name)[slice(*bounds.get(name, nodes))] for name in _OF_TREES}
        return replace(self, **views)

    def take_trees(self, trees: Int64Array) -> "Forest":
        """Return a forest of these trees, in this order."""
        nodes = _join_runs(self.tree_sizes, trees)
        places = {"tree_sizes": trees, "term_counts": trees}
        places["listed_categories"] = _join_runs(self.category_counts, nodes)
        places["terms"] = _join_runs(self.term_counts, trees)
        if self.has_vector_leaves:
            places["value"] = self.leaf_numbers()[nodes[self.feature[nodes] == LEAF]]
        taken = {name: getattr(self, name)[places.get(name, nodes)] for name in _OF_TREES}
        return replace(self, **taken)

    def roots(self) -> Int64Array:
        """Return each tree's first node."""
        return np.cumsum(self.tree_sizes, dtype=np.int64) - self.tree_sizes

    def left_children(self) -> Int64Array:
        """Return each node's left child, counted across the forest. A leaf's is itself."""
        children = self.left + np.repeat(self.roots(), self.tree_sizes)
        return np.where(self.feature == LEAF, np.arange(len(children)), children)

    def nodes_by_depth(self) -> Iterator[Int64Array]:
        """Yield the nodes of all trees at depth 0, then at depth 1, and so on."""
        nodes, left_children = self.roots(), self.left_children()
        while len(nodes):
            yield nodes
            children = left_children[nodes[self.feature[nodes] != LEAF]]
            nodes = np.concatenate([children, children + 1])

    def depths(self) -> Int32Array:
        depths = np.zeros(len(self.feature), np.int32)
        for depth, nodes in enumerate(self.nodes_by_depth()):
            depths[nodes] = depth
        return depths

    def splits_on_categories(self) -> BoolArray:
        return (self.feature != LEAF) & (self.cut < 0)

    def thresholds(self) -> FloatArray:
        """Return the greatest value that goes left; NaN in a leaf and in a categorical split."""
        joined = np.concatenate([np.append(points, np.inf) for points in self.cuts])
        starts = np.cumsum([0, *(len(points) + 1 for points in self.cuts)])
        return np.where(self.cut < 0, np.nan, joined[starts[self.feature] + self.cut])

    def listed_by_node(self) -> dict[int, Int32Array]:
        """Return the listed categories of each categorical split."""
        nodes = np.flatnonzero(self.splits_on_categories())
        pieces = np.split(self.listed_categories, self.category_counts[nodes].cumsum())
        return dict(zip(nodes.tolist(), pieces, strict=False))


_OF_FOREST = "base_scores", "cuts", "n_parallel"
_OF_TREES = [each.name for each in fields(Forest) if each.name not in _OF_FOREST]


class ForestBuffer:
    """A forest that grows in place, so that it is never held twice."""

    def __init__(self) -> None:
        self._bytes = {name: bytearray() for name in _OF_TREES}

    def append(self, forest: Forest) -> None:
        """No view may be in use."""
        self._last = forest
        for name, held in self._bytes.items():
            held += getattr(forest, name).tobytes()

    def view(self) -> Forest:
        arrays: Any = {}
        for name, held in self._bytes.items():
            like = getattr(self._last, name)
            arrays[name] = np.frombuffer(held, like.dtype).reshape(-1, *like.shape[1:])
        return replace(self._last, **arrays)


def _join_runs(counts: AnyArray, runs: Int64Array) -> Int64Array:
    """Of items that lie in runs of these lengths, return the places of some runs' items."""
    starts, lengths = (counts.cumsum(dtype=np.int64) - counts)[runs], counts[runs]
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
