"""The host's side of each loss: which kernel computes it, and the best constant scores."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import BINARY_LOG_LOSS, SOFTMAX_LOG_LOSS, SQUARED_ERROR
from gbdt_sk._backends.protocol import Weights
from gbdt_sk._learner.weights import class_totals, weighted_sum

# The share that a class with no weight starts from.
_MIN_SHARE = 1e-15


@dataclass(frozen=True)
class Loss:
    name: str
    kernel: int
    best_constant: Callable[[NDArray[np.float64], Weights], list[float]]


def make_loss(name: str, n_classes: int) -> Loss:
    if name == "squared_error":
        return Loss(name, SQUARED_ERROR, _mean)

    def log_shares(labels: NDArray[np.float64], weights: Weights) -> list[float]:
        totals = class_totals(labels, weights, n_classes)
        logs = [_log(max(share, _MIN_SHARE)) for share in (totals / totals.sum()).tolist()]
        return logs if n_classes > 2 else [logs[1] - logs[0]]

    return Loss(name, SOFTMAX_LOG_LOSS if n_classes > 2 else BINARY_LOG_LOSS, log_shares)


def _mean(targets: NDArray[np.float64], weights: Weights) -> list[float]:
    least = float(targets.min())  # taken off, so that a large offset costs no precision
    return [least + weighted_sum(targets - least, weights) / weights.total]


def _log(value: float) -> float:
    """Correctly rounded, where the last bit of `math.log` depends on the platform."""
    context = Context(prec=40)
    return float(context.create_decimal_from_float(value).ln(context))
