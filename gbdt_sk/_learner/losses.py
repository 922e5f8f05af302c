"""The host's side of each loss: which kernel computes it, and the best constant scores."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Dataset, Fill, LossKernel, Scored
from gbdt_sk._learner.custom_loss import CustomLoss
from gbdt_sk._learner.ranking import pair_losses
from gbdt_sk._learner.weights import class_totals, weighted_mean, weighted_quantile

# What a class, or a count, that never occurs starts from.
_MIN_SHARE = 1e-15
# Boosting mends whatever these leave of the best constant.
_MAX_SCALINGS = 10
_MAX_REWEIGHTINGS = 50
# For normal errors, Huber's 1.345 standard deviations, in median absolute deviations.
_HUBER_DEVIATIONS = 1.345 / 0.6745

# Losses of positive means, whose raw scores are logarithms.
LOG_LINKED = ("poisson", "gamma", "tweedie")
SMOOTH_REGRESSION = ("squared_error", "huber", *LOG_LINKED)
# Losses with no curvature, whose leaves are quantiles.
PINBALL = ("absolute_error", "quantile")
RANKING = ("ndcg", "pairwise")
# What stands for the user's own function wherever only plain values can.
CUSTOM = "custom"


@dataclass(frozen=True)
class Loss:
    """The loss of one head (see `Scored`)."""

    kernel: LossKernel
    best_constant: Callable[[Dataset, Backend], list[float]]
    # The kernel reports a familiar metric. The loss that it differentiates is this share of that.
    share_of_metric: float = 1.0
    is_quadratic: bool = False
    make_fill: Callable[[Dataset, Backend], Fill] | None = None


def make_losses(params: dict[str, Any], n_classes: int, n_targets: int | None) -> list[Loss]:
    """Return a loss for each target. A parameter that is a list has a value for each."""
    name = params["loss"]
    key = {"huber": "huber_delta", "quantile": "quantile", "tweedie": "tweedie_power"}.get(name)
    given = params[key] if key else None
    values = given if isinstance(given, list) else [given] * (n_targets or 1)
    if len(values) != (n_targets or 1):
        raise ValueError(f"{key} has {len(values)} values, for {n_targets or 1} output(s).")
    return [_make_loss(name, value, n_classes) for value in values]


def custom_losses(function: Callable[..., Any], n_classes: int, n_outputs: int) -> list[Loss]:
    custom = CustomLoss(function, n_outputs)
    # The outputs of a softmax cannot be searched one by one.
    best_constant = partial(_log_shares, n_classes) if n_classes > 2 else custom.best_constant
    return [Loss(LossKernel(layout.PREFILLED), best_constant, make_fill=custom.make_fill)]


def best_constants(backend: Backend, data: Dataset, losses: list[Loss]) -> NDArray[np.float64]:
    if len(losses) == 1 and losses[0].make_fill:
        return np.array(losses[0].best_constant(data, backend))
    return np.concatenate(
        [loss.best_constant(data.one_target(head), backend) for head, loss in enumerate(losses)]
    )


def score_rows(
    backend: Backend,
    data: Dataset,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    *,
    trains: bool,
) -> Scored:
    fill = losses[0].make_fill(data, backend) if losses[0].make_fill else None
    kernels = [loss.kernel for loss in losses]
    return Scored(backend, data, kernels, base_scores, trains=trains, fill=fill)


def automatic_huber_delta(data: Dataset) -> float | list[float]:
    if data.targets.ndim == 2:
        columns = map(data.one_target, range(data.targets.shape[1]))
        return [float(np.asarray(automatic_huber_delta(each))) for each in columns]
    residuals, weights = _residuals(data), data.weights
    deviations = np.abs(residuals - weighted_quantile(residuals, weights, 0.5))
    typical = weighted_quantile(deviations, weights, 0.5) or weighted_mean(deviations, weights)
    return _HUBER_DEVIATIONS * typical or 1.0


def _make_loss(name: str, parameter: Any, n_classes: int) -> Loss:
    if name == "squared_error":
        return Loss(LossKernel(layout.SQUARED_ERROR), _mean_residual, 0.5, is_quadratic=True)
    if name == "log_loss":
        code = layout.SOFTMAX_LOG_LOSS if n_classes > 2 else layout.BINARY_LOG_LOSS
        return Loss(LossKernel(code), partial(_log_shares, n_classes))
    if name == "huber":
        return Loss(LossKernel(layout.HUBER, parameter), partial(_huber_centre, parameter))
    if name in PINBALL:
        code, share = (
            (layout.QUANTILE, parameter) if name == "quantile" else (layout.ABSOLUTE_ERROR, 0.5)
        )
        return Loss(LossKernel(code, share), partial(_residual_quantile, share))
    if name in RANKING:
        make_fill = partial(pair_losses, name == "ndcg")
        return Loss(LossKernel(layout.PREFILLED), lambda *_: [0.0], make_fill=make_fill)
    code, power = {
        "poisson": (layout.POISSON, 1.0),
        "gamma": (layout.GAMMA, 2.0),
        "tweedie": (layout.TWEEDIE, parameter),
    }[name]
    return Loss(LossKernel(code, power), partial(_log_mean, power), 0.5)


def _residuals(data: Dataset) -> NDArray[np.float64]:
    return data.targets if data.offsets is None else data.targets - data.offsets[:, 0]


def _mean_residual(data: Dataset, _: Backend) -> list[float]:
    return [weighted_mean(_residuals(data), data.weights)]


def _residual_quantile(quantile: float, data: Dataset, _: Backend) -> list[float]:
    return [weighted_quantile(_residuals(data), data.weights, quantile)]


def _huber_centre(delta: float, data: Dataset, _: Backend) -> list[float]:
    """Reweighted least squares, from the median."""
    residuals, weights = _residuals(data), data.weights
    centre = weighted_quantile(residuals, weights, 0.5)
    for _step in range(_MAX_REWEIGHTINGS):
        errors = residuals - centre
        pull = weighted_mean(np.clip(errors, -delta, delta), weights)
        centre += pull / weighted_mean(delta / np.maximum(np.abs(errors), delta), weights)
        if abs(pull) < 1e-8 * delta:
            break
    return [centre]


def _log_mean(power: float, data: Dataset, backend: Backend) -> list[float]:
    def log_mean(values: Any, exponent: float) -> float:
        """The log of the mean of `values * exp(exponent * offset)`."""
        highest = 0.0
        if data.offsets is not None:
            logs = exponent * data.offsets
            highest = float(data.peers.max(logs.max(initial=-np.inf)))
            values = values * backend.link(logs - highest, layout.EXPONENTIALS)[:, 0]
        return highest + _log(weighted_mean(values, data.weights) or _MIN_SHARE)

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
        change = logs - _as_scores(
            [_log(weighted_mean(each, data.weights)) for each in probabilities.T]
        )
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
