"""The host's side of each loss: which kernel computes it, and the best constant scores."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.protocol import Backend, Dataset, LossKernel, Weights
from gbdt_sk._learner.weights import class_totals, weighted_sum

# What a class, or a count, that never occurs starts from.
_MIN_SHARE = 1e-15
# Boosting mends whatever these leave of the best constant.
_MAX_SCALINGS = 10

# Losses of positive means, whose raw scores are logarithms.
LOG_LINKED = ("poisson", "gamma", "tweedie")


@dataclass(frozen=True)
class Loss:
    kernel: LossKernel
    best_constant: Callable[[Dataset, Backend], list[float]]
    # The kernel reports a familiar metric. The loss that it differentiates is this share of that.
    share_of_metric: float = 1.0
    is_quadratic: bool = False


def make_loss(params: dict[str, Any], n_classes: int) -> Loss:
    name = params["loss"]
    if name == "squared_error":
        return Loss(LossKernel(layout.SQUARED_ERROR), _mean_residual, 0.5, is_quadratic=True)
    if name == "log_loss":
        code = layout.SOFTMAX_LOG_LOSS if n_classes > 2 else layout.BINARY_LOG_LOSS
        return Loss(LossKernel(code), partial(_log_shares, n_classes))
    code, power = {
        "poisson": (layout.POISSON, 1.0),
        "gamma": (layout.GAMMA, 2.0),
        "tweedie": (layout.TWEEDIE, params["tweedie_power"]),
    }[name]
    return Loss(LossKernel(code, power), partial(_log_mean, power), 0.5)


def _mean(values: NDArray[np.float64], weights: Weights) -> float:
    least = float(values.min())  # taken off, so that a large shift costs no precision
    return least + weighted_sum(values - least, weights) / weights.total


def _mean_residual(data: Dataset, _: Backend) -> list[float]:
    residuals = data.targets if data.offsets is None else data.targets - data.offsets[:, 0]
    return [_mean(residuals, data.weights)]


def _log_mean(power: float, data: Dataset, backend: Backend) -> list[float]:
    def log_mean(values: Any, exponent: float) -> float:
        """The log of the mean of `values * exp(exponent * offset)`."""
        highest = 0.0
        if data.offsets is not None:
            logs = exponent * data.offsets
            highest = float(logs.max())
            values = values * backend.link(logs - highest, layout.EXPONENTIALS)[:, 0]
        return highest + _log(_mean(values, data.weights) or _MIN_SHARE)

    return [log_mean(data.targets, 1 - power) - log_mean(np.ones_like(data.targets), 2 - power)]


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
