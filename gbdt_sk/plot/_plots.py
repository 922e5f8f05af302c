"""Importances, learning curves, Shapley values and trees, drawn with matplotlib."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._estimators.base import explain, fitted_model, fitted_trees
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._model.fitted import Linear, Model
from gbdt_sk._model.inspection import show_time, tree_table
from gbdt_sk._utils import FloatArray
from gbdt_sk.plot._drawing import as_text, axes_for, choose_output, describe_scores, shorten

_MAX_FEATURES = Allowed((None,), int, 1)
_TOTALS = {"gain": "Total gain", "split": "Splits", "cover": "Total cover"}
_SWARM_BINS = 60
_LINE_CHARACTERS = 26
_COLUMN_INCHES, _LINE_INCHES = 2.7, 0.42
_LEAF_WIDTH = 0.4  # of a column


def plot_importance(
    model: Any, *, kind: str | None = None, max_features: int | None = 20, ax: Any = None
) -> Any:
    """Draw a bar for each of the most important columns.

    Parameters
    ----------
    model : fitted estimator
    kind : {"gain", "split", "cover"}, default=None
        See `get_importances`. None is `feature_importances_`, which a linear model has too.
    max_features : int or None, default=20
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_model(model)
    is_linear = isinstance(fitted.core, Linear)
    if kind is not None and is_linear:
        raise ValueError(f"kind={kind!r} needs trees. A linear model takes kind=None.")
    sizes = model.feature_importances_ if kind is None else model.get_importances(kind)
    ax, columns = _rows_for_columns(fitted, sizes, max_features, ax)
    ax.barh(range(len(columns)), sizes[columns])
    share = "Share of the coefficients' size" if is_linear else "Share of the gain"
    ax.set_xlabel(share if kind is None else _TOTALS[kind])
    return ax


def plot_learning_curve(model: Any, *, metric: str | None = None, ax: Any = None) -> Any:
    """Draw a metric after each round, and mark the best round if the fit stopped early.

    After a refit, these are the rounds of the stopping run.

    Parameters
    ----------
    model : fitted estimator
    metric : str, default=None
        A name in `evals_result_`. None is the first.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_model(model)
    history, params = fitted.history, fitted.resolved_params
    names = tuple(history["train"])
    name = Allowed((None, *names)).check("metric", metric) or names[0]
    ax = axes_for(ax, 6.4, 4)
    for part, metrics in history.items():
        if values := metrics.get(name):
            ax.plot(range(1, len(values) + 1), values, label=part, marker="." * (len(values) < 2))
    for values in history.get("validation", {}).values():
        if fitted.best_score in values:
            best = values.index(fitted.best_score) + 1
            ax.axvline(best, color="0.4", linestyle="--", label=f"best round: {best}")
            break
    has_strides = params.get("refit") and params.get("refit_stride", 1) > 1
    ax.set_xlabel("Round of the stopping run" if has_strides else "Round")
    ax.set_ylabel(name, **as_text([name]))
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def plot_shap_summary(
    model: Any,
    X: Any,
    *,
    output: int | None = None,
    max_features: int | None = 20,
    offset: Any = None,
    ax: Any = None,
) -> Any:
    """Draw each row's Shapley value for each of the columns that matter most.

    A point's colour is its value's rank in the column. Categories and missing values are grey.

    Parameters
    ----------
    model : fitted estimator
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
    output : int, default=None
        The position of a class, target or quantile. None is the last.
    max_features : int or None, default=20
    offset : array-like, default=None
        As in `shap_values`.
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_model(model)
    output = choose_output(fitted, output)
    shap_values, values = explain(model, X, offset)
    shap_values = shap_values.reshape(len(values), -1, fitted.n_outputs)[:, :-1, output]
    ax, columns = _rows_for_columns(fitted, np.abs(shap_values).mean(axis=0), max_features, ax)
    style = {"s": 7, "linewidths": 0, "rasterized": True}
    for place, column in enumerate(columns):
        x = shap_values[:, column]
        y = place + _swarm(x)
        is_grey = np.isnan(values[:, column]) | (fitted.schema.features[column].kind == "category")
        ranks = (rankdata(values[~is_grey, column]) - 0.5) / max((~is_grey).sum(), 1)
        ax.scatter(x[is_grey], y[is_grey], color="0.55", **style)
        colours: dict[str, Any] = {"c": ranks, "vmin": 0, "vmax": 1, "cmap": "plasma"}
        points = ax.scatter(x[~is_grey], y[~is_grey], **colours, **style)
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    bar = ax.figure.colorbar(points, ax=ax, aspect=40)
    bar.set_ticks([0, 1], labels=["Low", "High"])
    bar.set_label("The column's value", labelpad=-12)
    label = f"Effect on the {describe_scores(fitted, output)}"
    ax.set_xlabel(label, **as_text([label]))
    return ax


def plot_tree(model: Any, tree: int = 0, *, max_depth: int | None = 4, ax: Any = None) -> Any:
    """Draw a tree from left to right. Rows that pass a node's test take its upper branch.

    Parameters
    ----------
    model : fitted GBDTRegressor, GBDTClassifier or GBDTRanker
    tree : int, default=0
        Its number in `get_tree_table`, which counts round by round, and then by output.
    max_depth : int or None, default=4
        Deeper parts are shown as their number of leaves.
    ax : matplotlib.axes.Axes, default=None
        At depth 4 the text needs about 12 by 7 inches.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_trees(model, "plot_tree")
    tree = Allowed((), int, 0, len(fitted.forest.tree_sizes)).check("tree", tree)
    max_depth = Allowed((None,), int, 1).check("max_depth", max_depth)
    table = tree_table(fitted, range(tree, tree + 1))
    left, depths = table["left"].tolist(), table["depth"].tolist()
    heights, ends = _lay_out(left, depths, max_depth or math.inf)
    n_leaves = [1] * len(left)
    for node in reversed(range(len(left))):
        if left[node] >= 0:
            n_leaves[node] = n_leaves[left[node]] + n_leaves[left[node] + 1]

    tests = _describe_tests(fitted, tree, table, heights.keys() - ends)
    width = max(depths[node] for node in heights) + _LEAF_WIDTH
    ax = axes_for(ax, max(_COLUMN_INCHES * width, 2), _LINE_INCHES * len(ends) + 0.5)
    style = as_text(tests.values()) | {"fontsize": 8, "va": "center", "ha": "left"}
    for node, height in heights.items():
        if node in tests:
            text, colour = tests[node], "white"
            yes, no = heights[left[node]], heights[left[node] + 1]
            _draw_branches(ax, depths[node], height, yes, no, table["missing_left"][node])
        elif left[node] >= 0:
            text, colour = f"{n_leaves[node]} more leaves", "0.92"
        else:
            value = table["value"][node]
            text, colour = f"{value:+.4g}", "#fde0d0" if value > 0 else "#d5e6f5"
            text += " + linear" if "term_slopes" in table and table["term_slopes"][node] else ""
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "0.5"}
        ax.text(depths[node], height, text, bbox=box, **style)
    ax.set(xlim=(-0.03, width), ylim=(len(ends) - 0.4, -0.7))
    ax.set_axis_off()
    return ax


def _rows_for_columns(
    model: Model, sizes: FloatArray, max_features: int | None, ax: Any
) -> tuple[Any, NDArray[np.intp]]:
    """Label one row of the axes for each of the largest columns. Return the axes and columns."""
    columns = np.argsort(-sizes, kind="stable")[: _MAX_FEATURES.check("max_features", max_features)]
    ax, names = axes_for(ax, 8, 1.3 + 0.3 * len(columns)), model.schema.labels
    labels = [shorten(names[column], 44) for column in columns]
    ax.set_yticks(range(len(columns)), labels, **as_text(labels))
    ax.set_ylim(len(columns) - 0.4, -0.6)
    return ax, columns


def _swarm(x: FloatArray) -> FloatArray:
    """Return offsets that spread the points most where they are densest."""
    bins = ((x - x.min()) / (np.ptp(x) or 1.0) * _SWARM_BINS).astype(np.intp)
    counts = np.bincount(bins)
    jitter = hash_counters(0, np.arange(len(x))) / 2.0**64 - 0.5
    return np.asarray(0.8 * jitter * np.sqrt(counts[bins] / counts.max()))


def _lay_out(
    left: list[int], depths: list[int], max_depth: float
) -> tuple[dict[int, float], set[int]]:
    """Return the height of each node that is shown, and those whose children are not."""
    heights: dict[int, float] = {}
    splits, pending = [], [0]
    while pending:
        node = pending.pop()
        if left[node] < 0 or depths[node] == max_depth:
            heights[node] = len(heights)
        else:
            splits.append(node)
            pending += [left[node] + 1, left[node]]
    ends = set(heights)
    for node in reversed(splits):
        heights[node] = (heights[left[node]] + heights[left[node] + 1]) / 2
    return heights, ends


def _draw_branches(
    ax: Any, depth: int, height: float, yes: float, no: float, missing_left: bool
) -> None:
    fork = depth + 0.7
    for child, answer, has_missing in ((yes, "yes", missing_left), (no, "no", not missing_left)):
        x, y = [depth, fork, fork, depth + 1], [height, height, child, child]
        ax.plot(x, y, color="0.6", linewidth=0.8)
        label = f"{answer}, missing" if has_missing else answer
        ax.text(fork + 0.01, child - 0.04, label, fontsize=7, color="0.25", va="bottom")


def _describe_tests(
    model: Model, tree: int, table: dict[str, Any], nodes: set[int]
) -> dict[int, str]:
    """Return the text of each of these nodes: its column, and its test."""
    features = model.pipeline.inputs.features
    of_nodes, tests = model.forest.feature[model.forest.roots()[tree] :], {}
    for node in nodes:
        feature, threshold = features[of_nodes[node]], table["threshold"][node]
        if feature.kind == "category":
            categories = table["left_levels"][node]
            others = sorted({str(category) for category in feature.categories} - set(categories))
            is_shorter = len(categories) <= len(others)
            test = _list_categories(*(("in", categories) if is_shorter else ("not in", others)))
        elif threshold == math.inf:
            test = "is not missing"
        elif feature.kind in ("number", "text"):
            test = f"≤ {threshold:.7g}"
        else:
            test = f"≤ {show_time(threshold, feature.kind)[:19]}"
        tests[node] = f"{shorten(table['feature'][node], _LINE_CHARACTERS)}\n{test}"
    return tests


def _list_categories(start: str, categories: list[str]) -> str:
    """Name as many as fit on two lines, and count the rest."""
    lines = [f"{start} {{"]
    for index, category in enumerate(categories):
        text, is_last = shorten(category, 18), index + 1 == len(categories)
        if len(lines[-1] + text) > _LINE_CHARACTERS - 4 * (len(lines) > 1 and not is_last):
            if len(lines) > 1:
                return "\n".join(lines) + f"+{len(categories) - index}}}"
            lines.append("")
        lines[-1] += text + ", " * (not is_last)
    return "\n".join(lines) + "}"
