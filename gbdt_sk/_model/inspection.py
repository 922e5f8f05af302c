"""A forest in the user's terms."""

import math
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF
from gbdt_sk._model.statistics import feature_sources, place_values, shares_of_sums

IMPORTANCES = ("gain", "split", "cover")


def total_by_column(model: Model, kind: str) -> NDArray[np.float64]:
    """The columns that a feature is made of share its splits."""
    forest, n_columns = model.forest, len(model.schema.features)
    is_split = forest.feature != LEAF
    amounts = None if kind == "split" else getattr(forest, kind)[is_split]
    halves = np.bincount(forest.feature[is_split], amounts, len(forest.cuts)) / 2
    sources = feature_sources(n_columns, model.statistics)
    totals = np.bincount(sources.ravel(), np.repeat(halves, 2), n_columns + 1)
    return totals[:-1] + totals[-1] * shares_of_sums(n_columns, model.statistics)


def output_labels(model: Model) -> list[str]:
    params = model.resolved_params
    if model.classes is not None and model.n_targets is None:
        return [str(label) for label in model.classes[-model.n_outputs :]]
    if params["loss"] == "quantile" and isinstance(params["quantile"], list):
        return [str(quantile) for quantile in params["quantile"]]
    return [str(output) for output in range(model.n_outputs)]


def show_time(microseconds: float, kind: str) -> str:
    if not abs(microseconds) < 2**62:
        return f"{microseconds:g}"
    if kind == "duration":
        return "-" * (microseconds < 0) + str(timedelta(microseconds=abs(microseconds)))
    instant = np.datetime64(math.floor(microseconds), "us")
    return str(np.datetime_as_string(instant, unit="auto")).replace("T", " ")


def feature_labels(model: Model) -> list[str]:
    """Name the trees' features, the target statistics among them."""
    names = model.schema.labels
    labels = dict(enumerate(names))
    outputs = [f" on {each}" for each in output_labels(model)] if model.n_outputs > 1 else [""]
    places, sums = place_values(len(names), model.statistics)
    for each, features in zip(model.statistics, places, strict=True):
        columns = ", ".join(names[column] for column in each.columns)
        kinds = ("effect", "rank")[: (each.values.shape[1] - 1 - each.n_joint) // len(outputs)]
        effects = [f"{kind}({columns}){on}" for kind in (*kinds, "joint") for on in outputs]
        labels.update(zip(features, [f"count({columns})", *effects], strict=False))
    labels.update(zip(sums, [f"sum of joint effects{on}" for on in outputs], strict=False))
    return list(labels.values())


def tree_table(model: Model, trees: range) -> dict[str, Any]:
    forest, roots = model.forest, model.forest.roots()
    tree = np.repeat(
        np.arange(trees.start, trees.stop), forest.tree_sizes[trees.start : trees.stop]
    )
    nodes = roots[trees.start] + np.arange(len(tree))
    feature, left = forest.feature[nodes], forest.left[nodes]
    labels, is_leaf = [*feature_labels(model), None], feature == LEAF
    return {
        "tree": tree,
        "round": tree // forest.n_outputs,
        "output": tree % forest.n_outputs,
        "node": nodes - roots[tree],
        "depth": forest.depths()[nodes],
        "left": np.where(is_leaf, -1, left),
        "right": np.where(is_leaf, -1, left + 1),
        "feature": [labels[each] for each in feature.tolist()],
        "threshold": forest.thresholds()[nodes],
        "left_levels": _left_levels(model, nodes),
        "missing_left": forest.missing_left[nodes],
        "value": np.where(is_leaf, forest.value[nodes], np.nan),
        "gain": np.where(is_leaf, np.nan, forest.gain[nodes]),
        "cover": forest.cover[nodes],
    }


def _left_levels(model: Model, nodes: NDArray[np.int64]) -> list[list[str] | None]:
    """As text, so that one column of a frame can hold those of every feature."""
    forest, found = model.forest, list[list[str] | None]([None] * len(nodes))
    listed = forest.listed_by_node()
    for index in np.flatnonzero(forest.splits_on_levels()[nodes]):
        node = nodes[index]
        levels = model.schema.features[forest.feature[node]].levels
        is_listed = np.zeros(len(levels), np.bool_)
        is_listed[listed[int(node)]] = True
        found[index] = [
            str(levels[at]) for at in np.flatnonzero(is_listed ^ forest.missing_left[node])
        ]
    return found
