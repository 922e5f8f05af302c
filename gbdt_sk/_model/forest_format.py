"""A forest in a document. Kernels check no bounds, so reading checks every index."""

import itertools
from typing import Any

import numpy as np

from gbdt_sk._data import Schema
from gbdt_sk._model.fields import array, record, require
from gbdt_sk._model.fitted import MAX_DEPTH
from gbdt_sk._model.forest import LEAF, Forest, level_cuts

_MAX_CUTS = 65_534
_MAX_NODES = 2**31 - 1
_NODE_FIELDS = {
    "feature": np.int32,
    "left": np.int32,
    "cut": np.int32,
    "missing_left": np.bool_,
    "level_counts": np.int32,
    "value": np.float64,
    "gain": np.float64,
    "cover": np.float64,
}
_FIELDS = ("base_scores", "cuts", "tree_sizes", "listed_levels", *_NODE_FIELDS)


def write_forest(forest: Forest) -> dict[str, Any]:
    return {name: getattr(forest, name) for name in _FIELDS} | {"cuts": list(forest.cuts)}


def read_forest(document: Any, schema: Schema, n_outputs: int) -> Forest:
    base_scores, cuts, tree_sizes, listed_levels, *_ = record(document, "forest", *_FIELDS)
    require(type(cuts) is list and len(cuts) == len(schema.features), "a feature lacks its cuts")
    sizes = array(tree_sizes, "tree_sizes", np.int32)
    require(len(sizes) and len(sizes) % n_outputs == 0, "the trees do not make whole rounds")
    n_nodes = int(sizes.sum(dtype=np.int64))
    require(sizes.min() > 0, "a tree has no nodes")
    require(n_nodes <= _MAX_NODES, f"it has more than the limit of {_MAX_NODES:,} nodes")
    forest = Forest(
        base_scores=array(base_scores, "base_scores", np.float64, n_outputs),
        cuts=tuple(array(points, "cuts", np.float64) for points in cuts),
        tree_sizes=sizes,
        listed_levels=array(listed_levels, "listed_levels", np.int32),
        **{name: array(document[name], name, kind, n_nodes) for name, kind in _NODE_FIELDS.items()},
    )
    _check_cuts(forest, schema)
    _check_splits(forest, schema)
    _check_shape(forest)
    return forest


def _check_cuts(forest: Forest, schema: Schema) -> None:
    for points, feature in zip(forest.cuts, schema.features, strict=True):
        require(
            len(points) <= _MAX_CUTS, f"a feature has more than the limit of {_MAX_CUTS:,} cuts"
        )
        require((points[:-1] <= points[1:]).all(), "a feature's cuts are not sorted")
        if feature.kind == "category":
            expected = level_cuts(len(feature.levels))
            require(np.array_equal(points, expected), "a feature's cuts do not match its levels")


def _check_splits(forest: Forest, schema: Schema) -> None:
    feature, cut, counts = forest.feature, forest.cut, forest.level_counts
    require(LEAF <= feature.min() <= feature.max() < len(forest.cuts), "a feature is out of range")
    is_split = feature != LEAF
    on_levels = is_split & np.array([f.kind == "category" for f in schema.features])[feature]
    n_cuts = np.array([len(points) for points in forest.cuts])[feature]
    is_right_cut = np.where(is_split & ~on_levels, (cut >= 0) & (cut <= n_cuts), cut == -1)
    require(is_right_cut.all(), "a cut is out of range")
    require(counts.min() >= 0 and not counts[~on_levels].any(), "a count of levels is wrong")
    levels = forest.listed_levels
    require(counts.sum(dtype=np.int64) == len(levels), "listed_levels does not match its counts")
    n_levels = np.repeat(np.array([len(f.levels) for f in schema.features])[feature], counts)
    require(((levels >= 0) & (levels < n_levels)).all(), "a level is out of range")
    require(forest.gain.min() >= 0 and forest.cover.min() >= 0, "a gain or a cover is negative")


def _check_shape(forest: Forest) -> None:
    """Children follow their parent within its tree, and every node but a root has one parent."""
    is_split = forest.feature != LEAF
    require(not forest.left[~is_split].any(), "a leaf has a child")
    parents = np.flatnonzero(is_split)
    children = forest.left_children()[parents]
    sizes = np.repeat(forest.tree_sizes, forest.tree_sizes)[parents]
    is_in_tree = (children > parents) & (forest.left[parents] < sizes - 1)
    require(is_in_tree.all(), "a child is out of range")
    reached = np.concatenate([forest.roots(), children, children + 1])
    require((np.bincount(reached, minlength=len(is_split)) == 1).all(), "the nodes are no tree")
    too_deep = next(itertools.islice(forest.levels(), MAX_DEPTH + 1, None), None)
    require(too_deep is None, f"a tree is deeper than the limit of {MAX_DEPTH:,}")
