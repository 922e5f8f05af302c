"""Partial dependence, as numbers and as a picture."""

from functools import partial
from typing import Any

import numpy as np
from scipy.stats.mstats import mquantiles
from sklearn.utils import Bunch

from gbdt_sk._data import Feature
from gbdt_sk._data.messages import quote
from gbdt_sk._data.names import find_column
from gbdt_sk._estimators.base import fitted_trees
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.dependence import MAX_GRID_VALUES
from gbdt_sk._utils import FloatArray
from gbdt_sk.plot._drawing import as_text, axes_for, choose_output, describe_scores, shorten

_RESOLUTION = Allowed((), int, 2, MAX_GRID_VALUES, "[]")
_PERCENTILES = Allowed((), float, 0, 1, "[]", lists=True)
_TIME_TYPES = {"datetime": "datetime64[us]", "duration": "timedelta64[us]"}


def partial_dependence(
    model: Any,
    X: Any,
    feature: Any,
    *,
    grid_resolution: int = 50,
    percentiles: tuple[float, float] = (0.05, 0.95),
) -> Bunch:
    """Return the mean raw score of the rows of `X`, with one column set to each value of a grid.

    Raw scores are a classifier's log-odds, logarithms under a log link, and quantiles before they
    are sorted. Otherwise these are the numbers of scikit-learn's ``method="brute"``.

    Parameters
    ----------
    model : fitted estimator of trees
    X : array-like or data frame of shape (n_samples, n_features)
    feature : int or str
        The column's position or name.
    grid_resolution : int, default=50
        The most values, up to 1,000. A column of fewer gives them all, and a categorical one its
        commonest.
    percentiles : pair of float, default=(0.05, 0.95)
        The ends of an evenly spaced grid.

    Returns
    -------
    sklearn.utils.Bunch
        As scikit-learn's: ``grid_values``, a list of one array, and ``average``, of shape
        (n_outputs, n_values).
    """
    fitted, ends = (
        fitted_trees(model, "partial_dependence", is_plain=False),
        _PERCENTILES.check("percentiles", percentiles),
    )
    if np.shape(ends) != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"percentiles must be a lower and a higher one; got {percentiles!r}.")
    column = _find_column(fitted, feature)
    described = fitted.schema.features[column]
    resolution = _RESOLUTION.check("grid_resolution", grid_resolution)
    choose_grid = partial(_choose_grid, described, quote(feature), resolution, ends)
    grid, means = model._fitted().dependence(model._context(), X, column, choose_grid)
    if described.has_categories:
        values = np.array(described.values, object)[grid.astype(np.intp)]
    else:
        values = grid.astype(_TIME_TYPES.get(described.kind, np.float64))
    return Bunch(grid_values=[values], average=means.T)


def plot_partial_dependence(
    model: Any,
    X: Any,
    feature: Any,
    *,
    output: int | None = None,
    grid_resolution: int = 50,
    ax: Any = None,
) -> Any:
    """Draw `partial_dependence`: a line, or a point for each category.

    Parameters
    ----------
    model : fitted estimator of trees
    X : array-like or data frame of shape (n_samples, n_features)
    feature : int or str
        The column's position or name.
    output : int, default=None
        The position of a class, target or quantile. None is the last.
    grid_resolution : int, default=50
    ax : matplotlib.axes.Axes, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_trees(model, "plot_partial_dependence", is_plain=False)
    output, column = choose_output(fitted, output), _find_column(fitted, feature)
    found = partial_dependence(model, X, feature, grid_resolution=grid_resolution)
    (values,), means, ax = found.grid_values, found.average[output], axes_for(ax, 6.4, 4)
    name = shorten((fitted.schema.headers or fitted.schema.labels)[column], 60)
    if fitted.schema.features[column].has_categories:
        labels = [shorten(str(each), 18) for each in values]
        ax.plot(means, "o")
        ax.set_xticks(range(len(labels)), labels, rotation=90, **as_text(labels))
    elif values.dtype.kind == "m":
        ax.plot(values / np.timedelta64(1, "D"), means)
        name += ", in days"
    else:
        ax.plot(values, means)
    label = f"Mean {describe_scores(fitted, output)}"
    ax.set_xlabel(name, **as_text([name]))
    ax.set_ylabel(label, **as_text([label]))
    return ax


def _find_column(model: Model, feature: Any) -> int:
    column = find_column(feature, model.schema.headers, len(model.schema.features))
    if column is None:
        raise ValueError(f"feature must be one column's name or position; got {quote(feature)}.")
    if model.schema.features[column].kind == "text":
        raise ValueError(f"feature {quote(feature)} is free text, which has no grid of values.")
    return column


def _choose_grid(
    feature: Feature, name: str, size: int, ends: list[float], values: FloatArray
) -> FloatArray:
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if not len(distinct):
        raise ValueError(f"feature {name} has no value in X that the model knows.")
    if feature.has_categories or len(distinct) < size:
        return distinct[np.sort(np.argsort(-counts, kind="stable")[:size])]
    low, high = mquantiles(values, ends)
    grid = (
        np.linspace(low, high, size) if low < high else np.linspace(distinct[0], distinct[-1], size)
    )
    return np.asarray(grid if feature.kind == "number" else np.floor(grid))
