"""A forest in the user's terms."""

import math
from datetime import timedelta
from typing import Any

import numpy as np

from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF
from gbdt_sk._model.plain_form import plain_form
from gbdt_sk._utils import FloatArray, Int64Array

IMPORTANCES = ("gain", "split", "cover")


def total_by_column(model: Model, kind: str) -> FloatArray:
    """Total one of `IMPORTANCES` by column. The columns of a derived input share its splits."""
    forest, n_columns = model.forest, len(model.schema.features)
    is_split = forest.feature != LEAF
    amounts = None if kind == "split" else getattr(forest, kind)[is_split]
    halves = np.bincount(forest.feature[is_split], amounts, len(forest.cuts)) / 2
    halves *= 1 if kind == "gain" else forest.n_leaf_values  # as in `tree_table`
    sources = model.pipeline.sources()
    totals = np.bincount(sources.ravel(), np.repeat(halves, 2), n_columns + 1)
    statistics = target_statistics_of(model.pipeline)
    return totals[:-1] + (totals[-1] * statistics.shares_of_sums(n_columns) if statistics else 0.0)


def output_labels(model: Model) -> list[str]:
    """Name the outputs: by class, by quantile, or else by number."""
    if model.classes is not None and model.n_targets is None:
        return [str(label) for label in model.classes[-model.n_outputs :]]
    if model.responses.quantile_ranks is not None:
        return [str(quantile) for quantile in model.resolved_params["quantile"]]
    if model.responses.has_spread:
        return ["mean", "log(std)"]
    return [str(output) for output in range(model.n_outputs)]


def show_time(microseconds: float, kind: str) -> str:
    """Write a date or a duration as text."""
    if not abs(microseconds) < 2**62:
        return f"{microseconds:g}"
    if kind == "duration":
        return "-" * (microseconds < 0) + str(timedelta(microseconds=abs(microseconds)))
    instant = np.datetime64(math.floor(microseconds), "us")
    return str(np.datetime_as_string(instant, unit="auto")).replace("T", " ")


def tree_table(model: Model, trees: range) -> dict[str, Any]:
    """Return the nodes of some trees, as the columns that `get_tree_table` describes."""
    model = plain_form(model)
    forest, roots = model.forest, model.forest.roots()
    tree = np.repeat(np.array(trees, np.int64), forest.tree_sizes[trees.start : trees.stop])
    nodes = roots[trees.start] + np.arange(len(tree))
    feature, left = forest.feature[nodes], forest.left[nodes]
    labels, is_leaf = [*model.pipeline.labels(output_labels(model)), None], feature == LEAF
    table = {
        "tree": tree,
        "round": tree // forest.trees_per_round,
        "output": tree % forest.n_outputs,
        "node": nodes - roots[tree],
        "depth": forest.depths()[nodes],
        "left": np.where(is_leaf, -1, left),
        "right": np.where(is_leaf, -1, left + 1),
        "feature": [labels[each] for each in feature.tolist()],
        "threshold": forest.thresholds()[nodes],
        "left_levels": _left_categories(model, nodes),
        "missing_left": forest.missing_left[nodes],
        "value": np.where(is_leaf, forest.value[nodes], np.nan),
        "gain": np.where(is_leaf, np.nan, forest.gain[nodes]),
        "cover": forest.cover[nodes],
    }
    if model.resolved_params.get("linear_tree") or len(forest.terms):
        bounds = np.searchsorted(forest.term_leaves(), [nodes, nodes + 1]).T.tolist()
        terms = [forest.terms[start:stop] for start, stop in bounds]
        table["term_features"] = [[labels[at] for at in each["feature"]] for each in terms]
        for name in ("slope", "centre", "stand_in"):
            table[f"term_{name}s"] = [each[name].tolist() for each in terms]
    return table


def _left_categories(model: Model, nodes: Int64Array) -> list[list[str] | None]:
    """As text, so that one column of a frame can hold those of every feature."""
    forest, found = model.forest, list[list[str] | None]([None] * len(nodes))
    listed = forest.listed_by_node()
    for index in np.flatnonzero(forest.splits_on_categories()[nodes]):
        node = nodes[index]
        categories = model.schema.features[forest.feature[node]].categories
        is_listed = np.zeros(len(categories), np.bool_)
        is_listed[listed[int(node)]] = True
        goes_left = is_listed ^ forest.missing_left[node]
        found[index] = [str(categories[at]) for at in np.flatnonzero(goes_left)]
    return found
