"""Shapley values in the shap package's own form."""

from typing import Any

import numpy as np

from gbdt_sk._data import Feature
from gbdt_sk._estimators.base import explain, fitted_model
from gbdt_sk._model.inspection import output_labels, show_time
from gbdt_sk._utils import import_optional


def to_shap(model: Any, X: Any, *, offset: Any = None, background: Any = None) -> Any:
    """Return the Shapley values of these rows as a `shap.Explanation`.

    Parameters
    ----------
    model : fitted estimator
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
    offset : array-like, default=None
        Added to the base values.
    background : array-like, sparse matrix or data frame, default=None
        A reference population; see `shap_values`.

    Returns
    -------
    shap.Explanation
        Its ``data`` has categories as their positions and times as microseconds, and its
        ``display_data`` has them as text. Several outputs are its last axis.
    """
    shap, fitted = import_optional("shap", "shap"), fitted_model(model)
    shap_values, values = explain(model, X, offset, background)
    shown = None if fitted.schema.is_all_numbers else values.astype(object)
    for column, feature in enumerate(fitted.schema.features):
        if shown is not None and feature.kind != "number":
            shown[:, column] = [_show(value, feature) for value in values[:, column].tolist()]
    return shap.Explanation(
        shap_values[:, :-1],
        base_values=shap_values[:, -1],
        data=values,
        display_data=shown,
        feature_names=list(fitted.schema.labels),
        output_names=output_labels(fitted) if shap_values.ndim == 3 else None,
    )


def _show(value: float, feature: Feature) -> str:
    """Return an encoded category or time as text."""
    if np.isnan(value):
        return "missing"
    if feature.kind == "category":
        return str(feature.categories[int(value)])
    return f"{value:.0f} characters" if feature.kind == "text" else show_time(value, feature.kind)
