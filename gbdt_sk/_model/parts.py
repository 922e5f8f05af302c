"""A model's parts in a document: the forest, the linear model and the feature pipeline.

Kernels check no bounds, so reading checks every index.
"""

from typing import Any

import numpy as np

from gbdt_sk._backends.layout import MAX_TERMS, LeafTerm
from gbdt_sk._data import Schema, count_keys
from gbdt_sk._features.cuts import category_cuts
from gbdt_sk._features.derived import DerivedColumns
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import Statistic, TargetStatistics, target_statistics_of
from gbdt_sk._model.derived import read_derivation, write_derivation
from gbdt_sk._model.files import array, items, narrowed, record, require
from gbdt_sk._model.fitted import MAX_CUTS, MAX_DEPTH, Linear, first_terms
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._utils import AnyArray, Int64Array

_MAX_NODES = 2**31 - 1
# Each field's type, and what a leaf has in it.
_SPLIT_FIELDS = {
    "feature": (np.int32, LEAF),
    "cut": (np.int32, -1),
    "missing_left": (np.bool_, False),
    "level_counts": (np.int32, 0),
    "gain": (np.float64, 0.0),
}
_FIELDS: tuple[str, ...] = (
    "base_scores",
    "cuts",
    "tree_sizes",
    "listed_levels",
    "left",
    "value",
    "cover",
)
_FIELDS += tuple(_SPLIT_FIELDS)
_STATISTIC_FIELDS = "columns", "keys", "values", "has_joint", "fold"
# The format calls a category a level.
_RENAMED = {"level_counts": "category_counts", "listed_levels": "listed_categories"}
_ATTRIBUTES = {name: _RENAMED.get(name, name) for name in _FIELDS}


def write_forest(forest: Forest) -> dict[str, Any]:
    """Only splits have the fields of a split, and only leaves have a value and a cover."""
    is_split, cover = forest.feature != LEAF, forest.cover
    arrays = {name: getattr(forest, attribute) for name, attribute in _ATTRIBUTES.items()}
    arrays |= {name: arrays[name][is_split] for name in _SPLIT_FIELDS}
    arrays["value"] = forest.value.ravel() if forest.has_vector_leaves else forest.value[~is_split]
    left = forest.left_children()[is_split]
    if np.array_equal(cover[is_split], cover[left] + cover[left + 1]):
        arrays["cover"] = cover[~is_split]
    arrays = {
        name: narrowed(each) if name != "cuts" else list(each) for name, each in arrays.items()
    }
    terms = {name: narrowed(forest.terms[name].copy()) for name in LeafTerm.fields}
    terms["counts"] = narrowed(forest.term_counts)
    has_vectors, has_terms = forest.has_vector_leaves, len(forest.terms) > 0
    return arrays | {"has_vector_leaves": has_vectors, "terms": terms if has_terms else None}


def read_forest(document: Any, schema: Schema, n_outputs: int, n_parallel: Any) -> Forest:
    fields = record(document, "forest", "has_vector_leaves", *_FIELDS, "terms")
    has_vectors, base_scores, cuts, tree_sizes, listed_categories, left, value, cover, *_ = fields
    require(
        has_vectors is False or (has_vectors is True and n_outputs > 1),
        "has_vector_leaves is wrong",
    )
    require(type(cuts) is list and len(cuts) == len(schema.features), "a feature lacks its cuts")
    sizes = array(tree_sizes, "tree_sizes", np.int32)
    require(type(n_parallel) is int and n_parallel > 0, "num_parallel_tree is wrong")
    is_whole = len(sizes) % (n_parallel * (1 if has_vectors else n_outputs)) == 0
    require(len(sizes) and is_whole, "the trees do not make whole rounds")
    n_nodes = int(sizes.sum(dtype=np.int64))
    require(sizes.min() > 0, "a tree has no nodes")
    require(n_nodes <= _MAX_NODES, f"it has more than the limit of {_MAX_NODES:,} nodes")
    left = array(left, "left", np.int32, n_nodes)
    splits, leaves = np.flatnonzero(left != 0), np.flatnonzero(left == 0)
    if has_vectors:
        values = array(value, "value", np.float64, len(leaves) * n_outputs).reshape(-1, n_outputs)
    else:
        values = _by_node(value, "value", n_nodes, leaves, np.float64, 0.0)
    covers = array(cover, "cover", np.float64)
    forest = Forest(
        base_scores=array(base_scores, "base_scores", np.float64, n_outputs),
        cuts=tuple(array(points, "cuts", np.float64) for points in cuts),
        tree_sizes=sizes,
        **_read_terms(document["terms"], len(sizes)),
        listed_categories=array(listed_categories, "listed_levels", np.int32),
        left=left,
        n_parallel=n_parallel,
        value=values,
        cover=_by_node(covers, "cover", n_nodes, leaves, np.float64, 0.0),
        **{
            _ATTRIBUTES[name]: _by_node(document[name], name, n_nodes, splits, *kind)
            for name, kind in _SPLIT_FIELDS.items()
        },
    )
    _check_cuts(forest, schema)
    _check_splits(forest, schema, splits)
    by_depth = _check_shape(forest, splits)
    _check_terms(forest, schema)
    if len(covers) < n_nodes:
        with np.errstate(over="ignore"):
            for parents, children in reversed(by_depth):
                forest.cover[parents] = forest.cover.take(children) + forest.cover[1:].take(
                    children
                )
        require(np.isfinite(forest.cover).all(), "cover is not finite")
    return forest


def _read_terms(document: Any, n_trees: int) -> dict[str, Any]:
    counts, terms = np.zeros(n_trees, np.int32), np.zeros(0, LeafTerm.dtype)
    if document is not None:
        counts, *columns = record(document, "terms", "counts", *LeafTerm.fields)
        counts = array(counts, "the terms' counts", np.int32, n_trees)
        n_terms = int(counts.sum(dtype=np.int64))
        require(counts.min() >= 0, "the terms' counts are wrong")
        named = zip(LeafTerm.fields, columns, strict=True)
        read = [array(each, f"a term's {name}", terms.dtype[name], n_terms) for name, each in named]
        terms = np.asarray(np.rec.fromarrays(read, dtype=LeafTerm.dtype)).view(LeafTerm.dtype)
    return {"term_counts": counts, "terms": terms}


def _check_terms(forest: Forest, schema: Schema) -> None:
    if not len(terms := forest.terms):
        return
    require(not forest.has_vector_leaves, "vector leaves have terms")
    sizes, leaves = forest.tree_sizes.repeat(forest.term_counts), forest.term_leaves()
    require(((terms["leaf"] >= 0) & (terms["leaf"] < sizes)).all(), "a term's leaf is out of range")
    require((forest.feature[leaves] == LEAF).all(), "a split has a term")
    require((leaves[:-1] <= leaves[1:]).all(), "the terms are not sorted")
    require(np.bincount(leaves).max() <= MAX_TERMS, f"a leaf has more than {MAX_TERMS} terms")
    numeric = [at for at, each in enumerate(schema.features) if not each.has_categories]
    is_right = np.isin(terms["feature"], np.intersect1d(numeric, forest.feature))
    require(is_right.all(), "a term's feature is wrong")


def _by_node(
    listed: Any, name: str, n_nodes: int, nodes: Int64Array, dtype: Any, otherwise: Any
) -> AnyArray:
    """Read a field that has an item for these nodes or, as it did before version 6, for all."""
    values = array(listed, name, dtype)
    if len(values) == n_nodes:
        return values
    require(len(values) == len(nodes), f"{name} has {len(values)} items instead of {len(nodes)}")
    by_node = np.full(n_nodes, otherwise, dtype)
    by_node[nodes] = values
    return by_node


def _check_cuts(forest: Forest, schema: Schema) -> None:
    for points, feature in zip(forest.cuts, schema.features, strict=True):
        require(len(points) <= MAX_CUTS, f"a feature is over the limit of {MAX_CUTS:,} cuts")
        require((points[:-1] <= points[1:]).all(), "a feature's cuts are not sorted")
        if feature.kind == "category":
            expected = category_cuts(len(feature.categories))
            require(np.array_equal(points, expected), "a feature's cuts do not suit its categories")


def _check_splits(forest: Forest, schema: Schema, splits: Int64Array) -> None:
    lowest, highest = forest.feature.min(), forest.feature.max()
    require(LEAF <= lowest <= highest < len(forest.cuts), "a feature is out of range")
    feature, cut = forest.feature.take(splits), forest.cut.take(splits)
    require((feature != LEAF).all(), "a leaf has a child")
    require(np.count_nonzero(forest.feature != LEAF) == len(splits), "a child is out of range")
    on_categories = schema.is_categorical.take(feature)
    n_cuts = np.array([len(points) for points in forest.cuts], np.int32).take(feature)
    is_right_cut = np.where(on_categories, cut == -1, (cut >= 0) & (cut <= n_cuts))
    has_idle_cuts = np.count_nonzero(forest.cut != -1) > np.count_nonzero(cut != -1)
    require(is_right_cut.all() and not has_idle_cuts, "a cut is out of range")
    counts, categories = forest.category_counts[splits[on_categories]], forest.listed_categories
    has_idle_counts = np.count_nonzero(forest.category_counts) > np.count_nonzero(counts)
    require((counts >= 0).all() and not has_idle_counts, "level_counts is wrong")
    require(counts.sum(dtype=np.int64) == len(categories), "listed_levels has the wrong length")
    n_categories = np.array([len(f.categories) for f in schema.features], np.int32)
    limits = n_categories[feature[on_categories]].repeat(counts)
    require(((categories >= 0) & (categories < limits)).all(), "a category is out of range")
    require(forest.gain.min() >= 0 and forest.cover.min() >= 0, "a gain or a cover is negative")


def _check_shape(forest: Forest, splits: Int64Array) -> list[tuple[Int64Array, Int64Array]]:
    """Children follow their parent within its tree, and every node but a root has one parent.

    Return each depth's splits, and their left children.
    """
    roots, left, n_nodes = forest.roots(), forest.left, len(forest.left)
    n_splits = np.diff(np.searchsorted(splits, roots), append=len(splits))
    within = left.take(splits)
    children = within + roots.repeat(n_splits)
    is_in_tree = (children > splits) & (within < (forest.tree_sizes - 1).repeat(n_splits))
    require(is_in_tree.all(), "a child is out of range")
    is_reached = np.zeros(n_nodes, np.bool_)
    is_reached[roots] = is_reached[children] = is_reached[1:][children] = True
    require(len(roots) + 2 * len(splits) == n_nodes and is_reached.all(), "the nodes are no tree")
    child_of, nodes, by_depth = np.zeros(n_nodes, np.int32), roots, list[Any]()
    child_of[splits] = children
    while len(inner := np.flatnonzero((children := child_of.take(nodes)) != 0)):
        require(len(by_depth) < MAX_DEPTH, f"a tree is deeper than the limit of {MAX_DEPTH:,}")
        parents, children = nodes.take(inner), children.take(inner).astype(np.intp)
        by_depth.append((parents, children))
        nodes = np.concatenate([children, children + 1])
    return by_depth


def write_linear(linear: Linear) -> dict[str, Any]:
    flat = linear.coefficients.ravel()
    return {"coefficients": flat, "n_rounds": linear.n_rounds, "means": linear.means}


def read_linear(document: Any, schema: Schema, n_outputs: int) -> Linear:
    coefficients, n_rounds, means = record(document, "linear", "coefficients", "n_rounds", "means")
    require(type(n_rounds) is int and n_rounds > 0, "n_rounds is not a positive integer")
    n_terms = int(first_terms(schema)[-1])
    flat = array(coefficients, "coefficients", np.float64, n_outputs * n_terms)
    means = np.zeros(n_terms) if means is None else array(means, "means", np.float64, n_terms)
    return Linear(flat.reshape(n_outputs, -1), n_rounds, means)


def write_pipeline(pipeline: FeaturePipeline) -> dict[str, Any]:
    derivations = pipeline.derived.derivations if pipeline.derived else ()
    return {
        "derived": [*map(write_derivation, derivations)],
        "statistics": _write_statistics(target_statistics_of(pipeline)),
    }


def read_pipeline(derived: Any, statistics: Any, schema: Schema, n_outputs: int) -> FeaturePipeline:
    require(type(derived) is list, "derived is not a list")
    derivations = tuple(read_derivation(each, schema, n_outputs) for each in derived)
    step = DerivedColumns(len(schema.features), derivations) if derivations else None
    widened = FeaturePipeline.of(schema, step).inputs
    return FeaturePipeline.of(schema, step, _read_statistics(statistics, widened, n_outputs))


def _write_statistics(step: TargetStatistics | None) -> list[dict[str, Any]]:
    return [
        {
            "columns": list(each.columns),
            "keys": narrowed(each.keys),
            "values": narrowed(each.values.ravel()),
            "has_joint": bool(each.n_joint),
            "fold": each.fold,
        }
        for each in (step.statistics if step else ())
    ]


def _read_statistics(document: Any, schema: Schema, n_outputs: int) -> TargetStatistics | None:
    require(type(document) is list, "statistics is not a list")
    categorical = {place for place, each in enumerate(schema.features) if each.kind == "category"}
    statistics = []
    for each in document:
        columns, keys, values, has_joint, fold = record(each, "a statistic", *_STATISTIC_FIELDS)
        is_right = type(has_joint) is bool and has_joint == document[0]["has_joint"]
        require(is_right, "has_joint is not true in every statistic, or false in every one")
        columns, keys = tuple(items(columns, "columns", int)), array(keys, "keys", np.int64)
        is_right = len(columns) in (1, 2) and list(columns) == sorted(categorical & set(columns))
        require(is_right, "a statistic's columns are wrong")
        require(len(keys) and (keys[:-1] < keys[1:]).all(), "a statistic's keys are not sorted")
        require(keys[0] >= 0 and keys[-1] < count_keys(schema, columns), "a key is out of range")
        values = array(values, "a statistic's values", np.float64)
        n_joint = n_outputs * has_joint
        widths = 1 + n_outputs + n_joint, 1 + 2 * n_outputs + n_joint
        require(len(values) / len(keys) in widths, "a statistic's values do not match its keys")
        require(type(fold) is int, "a statistic's fold is not a number")
        statistics.append(Statistic(columns, keys, values.reshape(len(keys), -1), n_joint, fold))
    listed = [(each.fold, each.columns) for each in statistics]
    first = list(dict.fromkeys(columns for _, columns in listed))
    expected = [(fold, each) for fold in range(len(listed) // max(len(first), 1)) for each in first]
    require(listed == expected, "a statistic is repeated, or a fold lacks one")
    return TargetStatistics(schema, tuple(statistics)) if statistics else None
