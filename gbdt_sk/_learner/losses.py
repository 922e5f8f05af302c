"""The host's side of each loss: which kernel computes it, and the best constant scores."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.protocol import Backend, Dataset, Weights
from gbdt_sk._learner.weights import class_totals, weighted_sum

# What a class, or a count, that never occurs starts from.
_MIN_SHARE = 1e-15
# Boosting mends whatever these leave of the best constant.
_MAX_SCALINGS = 10

# What `predict` makes of a regressor's raw scores.
REGRESSION_RESPONSES = {"squared_error": layout.RAW_SCORES, "poisson": layout.EXPONENTIALS}


@dataclass(frozen=True)
class Loss:
    kernel: int
    best_constant: Callable[[Dataset, Backend], list[float]]
    # The kernel reports a familiar metric. The loss that it differentiates is this share of that.
    share_of_metric: float = 1.0
    is_quadratic: bool = False


def make_loss(name: str, n_classes: int) -> Loss:
    if name == "squared_error":
        return Loss(layout.SQUARED_ERROR, _mean_residual, 0.5, is_quadratic=True)
    if name == "poisson":
        return Loss(layout.POISSON, _log_rate, 0.5)
    kernel = layout.SOFTMAX_LOG_LOSS if n_classes > 2 else layout.BINARY_LOG_LOSS
    return Loss(kernel, partial(_log_shares, n_classes))


def _mean(values: NDArray[np.float64], weights: Weights) -> float:
    least = float(values.min())  # taken off, so that a large shift costs no precision
    return least + weighted_sum(values - least, weights) / weights.total


def _mean_residual(data: Dataset, _: Backend) -> list[float]:
    residuals = data.targets if data.offsets is None else data.targets - data.offsets[:, 0]
    return [_mean(residuals, data.weights)]


def _log_rate(data: Dataset, backend: Backend) -> list[float]:
    log_mean = _log(_mean(data.targets, data.weights) or _MIN_SHARE)
    if data.offsets is None:
        return [log_mean]
    highest = float(data.offsets.max())
    exposures = backend.link(data.offsets - highest, layout.EXPONENTIALS)[:, 0]
    return [log_mean - highest - _log(_mean(exposures, data.weights))]


def _log_shares(n_classes: int, data: Dataset, backend: Backend) -> list[float]:
    totals = class_totals(data.targets, data.weights, n_classes)
    logs = _as_scores([_log(max(share, _MIN_SHARE)) for share in (totals / totals.sum()).tolist()])
    if data.offsets is None:
        return list(logs)
    # Scale each class's odds until the mean probabilities are the classes' shares.
    scores = np.zeros(len(logs))
    for _ in range(_MAX_SCALINGS):
        probabilities = backend.link(data.offsets + scores, layout.PROBABILITIES)
        change = logs - _as_scores([_log(_mean(each, data.weights)) for each in probabilities.T])
        scores += change
        if np.abs(change).max() < 1e-6:
            break
    return list(scores)


def _as_scores(logs: list[float]) -> NDArray[np.float64]:
    return np.array(logs if len(logs) > 2 else [logs[1] - logs[0]])


def _log(value: float) -> float:
    """Correctly rounded, where the last bit of `math.log` depends on the platform."""
    context = Context(prec=40)
    return float(context.create_decimal_from_float(value).ln(context))
