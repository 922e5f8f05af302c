"""Importances, learning curves and Shapley values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._estimators.base import explain, fitted_model
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._model.fitted import Linear, Model
from gbdt_sk._model.inspection import output_labels
from gbdt_sk._utils import FloatArray
from gbdt_sk.plot._drawing import as_text, axes_for, shorten

_MAX_FEATURES = Allowed((None,), int, 1)
_TOTALS = {"gain": "Total gain", "split": "Splits", "cover": "Total cover"}
_SWARM_BINS = 60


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
    output = Allowed((None,), int, 0, fitted.n_outputs).check("output", output)
    output = fitted.n_outputs - 1 if output is None else output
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
        points = ax.scatter(
            x[~is_grey], y[~is_grey], c=ranks, vmin=0, vmax=1, cmap="plasma", **style
        )
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    bar = ax.figure.colorbar(points, ax=ax, aspect=40)
    bar.set_ticks([0, 1], labels=["Low", "High"])
    bar.set_label("The column's value", labelpad=-12)
    label = "Effect on the raw score"
    if fitted.classes is not None or fitted.n_outputs > 1:
        label += f' for "{shorten(output_labels(fitted)[output], 40)}"'
    ax.set_xlabel(label, **as_text([label]))
    return ax


def _rows_for_columns(
    model: Model, sizes: FloatArray, max_features: int | None, ax: Any
) -> tuple[Any, NDArray[np.intp]]:
    """Label a row of the axes for each of the largest, from the top."""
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
