"""A forest as XGBoost's JSON."""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import EXPONENTIALS, SIGMOIDS
from gbdt_sk._data import Category, Feature, Schema
from gbdt_sk._estimators.base import fitted_trees
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._utils import FloatArray, replace_file

# JSON has no infinity, but this becomes one when it is read as a float32.
_BEYOND_FLOAT32 = 1e39
_NO_PARENT = 2**31 - 1
_MAX_CATEGORY = 2**24 - 1  # it must be exact in float32
_INT64 = 15  # in XGBoost's list of types


def to_xgboost(model: Any, path: str | os.PathLike[str]) -> dict[str, list[Category]]:
    """Write a model of trees as XGBoost's JSON. Every float32 input takes the same branches.

    Parameters
    ----------
    model : fitted GBDTRegressor, GBDTClassifier or GBDTRanker
    path : str or path-like
        XGBoost expects it to end in ``.json``.

    Returns
    -------
    dict
        Each categorical column's categories, in the order of their codes. Give XGBoost any other
        category as a missing value.

    Raises
    ------
    ValueError
        If the format cannot hold the model.
    """
    fitted = fitted_trees(model, "to_xgboost")
    if fitted.pipeline.derived:
        raise ValueError(
            "XGBoost's format cannot hold derived columns. Fit with derived_features=None and "
            "without text_features, or use to_onnx."
        )
    if target_statistics_of(fitted.pipeline):
        raise ValueError(
            "XGBoost's format cannot hold target statistics. Fit with target_encoding_above=None, "
            "or use to_onnx."
        )
    if fitted.responses.quantile_ranks is not None:
        raise ValueError(
            "XGBoost's format cannot hold the sorting that keeps several quantiles from crossing. "
            "Fit with one number for quantile, or use to_onnx."
        )
    if len(fitted.forest.terms):
        raise ValueError("XGBoost's format cannot hold the leaves of linear_tree. Use to_onnx.")
    if fitted.responses.has_spread:
        raise ValueError('XGBoost has no objective for loss="normal". Use to_onnx.')
    # XGBoost reads no \u escape.
    text = json.dumps(_document(fitted), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if any(escape in text.replace("\\\\", "") for escape in ("\\u", "\\b", "\\f")):
        raise ValueError("XGBoost cannot read a column name that has a control character.")
    replace_file(path, text.encode())
    columns = zip(fitted.schema.labels, fitted.schema.features, strict=True)
    return {name: list(each.categories) for name, each in columns if each.kind == "category"}


def _document(model: Model) -> dict[str, Any]:
    forest, schema = model.forest, model.schema
    objective, base_score = _objective(model)
    n_classes = model.n_outputs if objective["name"] == "multi:softprob" else 0
    n_trees = len(forest.tree_sizes)
    booster = {
        "gbtree_model_param": {
            "num_parallel_tree": str(forest.n_parallel),
            "num_trees": str(n_trees),
        },
        "iteration_indptr": list(range(0, n_trees + 1, forest.trees_per_round)),
        "tree_info": list(range(model.n_outputs)) * (n_trees // model.n_outputs),
        "trees": _trees(forest, schema),
    }
    has_categories = any(each.kind == "category" for each in schema.features)
    if has_categories and not _categories_are_codes(schema):
        booster["cats"] = _category_names(schema)
    learner = {
        "attributes": {},
        "feature_names": list(schema.names or ()),
        "feature_types": ["c" if each.kind == "category" else "float" for each in schema.features],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": str(base_score),
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(len(schema.features)),
            "num_target": str(1 if n_classes else model.n_outputs),
        },
        "objective": objective,
    }
    return {"learner": learner, "version": [3, 0, 0]}


def _objective(model: Model) -> tuple[dict[str, Any], float]:
    """Return the objective, and the `base_score` that its link turns into a raw score of 0."""
    if model.classes is None:
        loss = model.loss_settings.make_losses(0, model.n_outputs)[0]
        name, section = loss.xgboost_objective
        options = {loss.xgboost_parameter: str(loss.parameter)} if loss.xgboost_parameter else {}
        return {"name": name, section: options}, {EXPONENTIALS: 1.0, SIGMOIDS: 0.5}.get(
            loss.link, 0.0
        )
    if len(model.classes) == 2:
        return {"name": "binary:logistic", "reg_loss_param": {}}, 0.5
    classes = {"num_class": str(len(model.classes))}
    return {"name": "multi:softprob", "softmax_multiclass_param": classes}, 0.0


def _categories_are_codes(schema: Schema) -> bool:
    """Whether the model was fitted on an array, whose values XGBoost takes as the codes."""
    categories = [category for each in schema.features for category in each.categories]
    if schema.names is not None or any(isinstance(category, str) for category in categories):
        return False
    if not all(isinstance(each, int) and 0 <= each <= _MAX_CATEGORY for each in categories):
        raise ValueError(
            f"In an array, XGBoost takes only the whole numbers 0 to {_MAX_CATEGORY:,} as "
            "categories. Code the categorical_features so, or fit on a data frame."
        )
    return True


def _category_names(schema: Schema) -> dict[str, Any]:
    """Return the tables with which XGBoost matches a frame's categories by value."""
    columns, orders = zip(*map(_name_categories, schema.features), strict=True)
    return {
        "enc": columns,
        "feature_segments": np.cumsum([0, *map(len, orders)]).tolist(),
        "sorted_idx": [position for order in orders for position in order],
    }


def _name_categories(feature: Feature) -> tuple[dict[str, Any], list[int]]:
    """Return a column's categories as XGBoost stores them, and their sorted order."""
    keys: list[Any] = list(feature.categories)
    if keys and all(type(category) is int and abs(category) < 2**63 for category in keys):
        column = {"type": _INT64, "values": keys}
    else:  # XGBoost orders text by signed bytes
        keys = [np.frombuffer(str(category).encode(), np.int8).tolist() for category in keys]
        offsets = np.cumsum([0, *map(len, keys)]).tolist() if keys else []
        column = {"offsets": offsets, "values": [byte for key in keys for byte in key]}
    return column, sorted(range(len(keys)), key=keys.__getitem__)


def _to_float32(values: FloatArray, name: str) -> NDArray[np.float32]:
    peak, limits = np.abs(values).max(), np.finfo(np.float32)
    if peak > limits.max or 0 < peak < limits.tiny / limits.eps:
        raise ValueError(
            f"XGBoost's format is float32, which cannot hold {name} of {peak:g}. Rescale y or the "
            "weights."
        )
    return values.astype(np.float32)


def _least_above(thresholds: FloatArray) -> NDArray[np.float32]:
    """For a float32 x, `x <= threshold` is `x <` the least float32 above the threshold."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))


def _trees(forest: Forest, schema: Schema) -> list[dict[str, Any]]:
    """Return each tree as XGBoost's arrays of nodes. The first round holds the base scores."""
    is_leaf = forest.feature == LEAF
    on_categories = forest.splits_on_categories()
    roots = forest.roots()
    thresholds, left = forest.thresholds(), forest.left_children()
    # XGBoost's listed categories go right, and no strict test sends infinity left.
    is_swapped = (on_categories & ~forest.missing_left) | (thresholds == np.inf)
    node_at = np.arange(len(left))
    node_at[left[is_swapped]] += 1
    node_at[left[is_swapped] + 1] -= 1

    values = np.where(is_leaf, forest.value, 0.0)
    n_first = int(forest.tree_sizes[: forest.n_outputs].sum())
    values[:n_first] += np.repeat(forest.base_scores, forest.tree_sizes[: forest.n_outputs])
    leaves = _to_float32(values * is_leaf, "a leaf value")
    conditions = np.where(is_swapped, -np.inf, _least_above(thresholds)).astype(np.float64)
    conditions = conditions.clip(-_BEYOND_FLOAT32, _BEYOND_FLOAT32)
    fields = {
        "base_weights": leaves,
        "default_left": (forest.missing_left ^ is_swapped).astype(int),
        "left_children": np.where(is_leaf, -1, forest.left),
        "loss_changes": np.minimum(forest.gain, np.finfo(np.float32).max).astype(np.float32),
        "right_children": np.where(is_leaf, -1, forest.left + 1),
        "split_conditions": np.where(is_leaf | on_categories, leaves, conditions),
        "split_indices": np.maximum(forest.feature, 0),
        "split_type": on_categories.astype(int),
        "sum_hessian": _to_float32(forest.cover, "a cover"),
    }
    listed, are_codes = forest.listed_by_node(), _categories_are_codes(schema)

    def codes_of(node: int) -> list[int]:
        categories = schema.features[forest.feature[node]].categories
        return sorted(int(categories[at]) if are_codes else at for at in listed[node].tolist())

    trees = []
    for index, nodes in enumerate(np.split(node_at, roots[1:])):
        parents, splits = np.full(len(nodes), _NO_PARENT), np.flatnonzero(~is_leaf[nodes])
        parents[forest.left[nodes[splits]]] = parents[forest.left[nodes[splits]] + 1] = splits
        sets = [codes_of(node) for node in nodes[on_categories[nodes]].tolist()]
        shape = {"num_feature": str(len(forest.cuts)), "num_nodes": str(len(nodes))}
        trees.append(
            {name: array[nodes].tolist() for name, array in fields.items()}
            | {
                "id": index,
                "parents": parents.tolist(),
                "categories": [code for each in sets for code in each],
                "categories_nodes": np.flatnonzero(on_categories[nodes]).tolist(),
                "categories_segments": np.cumsum([0, *map(len, sets)])[:-1].tolist(),
                "categories_sizes": [len(each) for each in sets],
                "tree_param": shape | {"num_deleted": "0", "size_leaf_vector": "1"},
            }
        )
    return trees
