"""Tables for the linear boosters, and their objective in plain NumPy."""

import numpy as np
from scipy.special import logsumexp, xlogy

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from tests.tables import to_classes, uniform

LOSSES = ["squared_error", "poisson", "binary", "multinomial"]


def problem(loss, n_rows=400, n_columns=12):
    """Return correlated columns on different scales, half zeros, with a target and weights."""
    X = (uniform(0, n_rows, n_columns) + uniform(1, n_rows, 1)) * (1 + np.arange(n_columns) % 4)
    X[uniform(2, n_rows, n_columns) < 0.5] = 0
    signal = X[:, 0] - 0.5 * X[:, 1 % n_columns] + 0.2 * X[:, -1] + 2 * uniform(3, n_rows)
    y = {
        "squared_error": signal,
        "poisson": np.floor(np.maximum(signal, 0) ** 2),
        "binary": to_classes(signal, 2),
        "multinomial": to_classes(signal, 3),
    }[loss]
    return X, y, 0.5 + uniform(4, n_rows)


def booster(loss, **params):
    if loss in ("binary", "multinomial"):
        return LinearBoosterClassifier(**params)
    return LinearBooster(loss=loss, **params)


def coefficients(model):
    return np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])


def objective(loss, model, X, y, weights, l1, l2):
    scores = X @ model.coef_.T + model.intercept_
    if loss == "squared_error":
        losses = (y - scores) ** 2 / 2
    elif loss == "poisson":
        losses = xlogy(y, y) - y * scores - y + np.exp(scores)
    else:
        scores = np.hstack([0 * scores, scores]) if loss == "binary" else scores
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
    penalty = l1 * np.abs(model.coef_).sum() + l2 / 2 * np.sum(model.coef_**2)
    return np.average(losses, weights=weights) + penalty
