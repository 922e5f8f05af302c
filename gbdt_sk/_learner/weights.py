"""Row weights, and sums over rows whose bits do not depend on the order of the rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import REPEATED, SCALED, UNWEIGHTED
from gbdt_sk._backends.scored import Weights

# Exact repeats fill a narrow histogram cell sooner. Within either limit that costs little.
_CHEAP_REPEATS = 16
_MAX_REPEATS, _MAX_ROWS_TIMES_REPEATS = 2**14, 2**23


def are_whole(weights: NDArray[np.float64]) -> bool:
    return bool(weights.max() <= 2**31 and (weights == np.floor(weights)).all())


def describe_weights(values: NDArray[np.float64] | None, n_rows: int) -> Weights:
    if values is None or (values == 1).all():
        return Weights(None, UNWEIGHTED, float(n_rows))
    most = float(values.max())
    is_cheap = most <= _CHEAP_REPEATS or (
        most <= _MAX_REPEATS and most * n_rows <= _MAX_ROWS_TIMES_REPEATS
    )
    if is_cheap and are_whole(values):
        return Weights(values, REPEATED, float(values.sum()))
    return Weights(values, SCALED, weighted_sum(values, Weights(None, UNWEIGHTED, n_rows)))


def as_integers(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return positive integers in proportion to the weights: the weights themselves if whole."""
    if not are_whole(weights):
        weights = np.ceil(np.ldexp(weights, 40 - math.frexp(weights.max())[1]))
    return np.maximum(weights.astype(np.int64), 1)


def weighted_sum(values: NDArray[np.float64], weights: Weights) -> float:
    """Sum values that are not negative, in fixed point."""
    repeats = weights.values if weights.weighting == REPEATED else None
    if weights.values is not None and repeats is None:
        values = values * weights.values
    count = len(values) if repeats is None else int(weights.total)
    exponent = 62 - count.bit_length() - math.frexp(values.max())[1]
    integers = np.ldexp(values, exponent).astype(np.int64)
    if repeats is not None:
        integers *= repeats.astype(np.int64)
    return math.ldexp(int(integers.sum()), -exponent)


def weighted_mean(values: NDArray[np.float64], weights: Weights) -> float:
    least = float(values.min())  # taken off, so that a large shift costs no precision
    return least + weighted_sum(values - least, weights) / weights.total


def summable(weights: Weights, n_rows: int) -> NDArray[np.int64]:
    """Return positive integers in proportion to the weights, whose total fits in 62 bits."""
    if weights.values is None:
        return np.ones(n_rows, np.int64)
    values = weights.values
    if weights.weighting == SCALED:
        values = np.maximum(np.ceil(np.ldexp(values, 61 - math.frexp(weights.total)[1])), 1)
    return values.astype(np.int64)


def weighted_quantile(values: NDArray[np.float64], weights: Weights, quantile: float) -> float:
    """The least value that has this share at or below it; midway to the next if exactly so."""
    if weights.values is None:
        ordered, reached = np.sort(values), np.arange(1, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, reached = values[order], summable(weights, len(values))[order].cumsum()
    wanted = quantile * float(reached[-1])
    low, high = (
        np.searchsorted(reached[:-1], wanted),
        np.searchsorted(reached[:-1], wanted, "right"),
    )
    return float(0.5 * ordered[low] + 0.5 * ordered[high] + 0.0)


def class_totals(labels: NDArray[np.float64], weights: Weights, count: int) -> NDArray[np.int64]:
    """Return integers in proportion to each class's weight."""
    if weights.values is None:
        return np.bincount(labels.astype(np.intp), minlength=count)
    totals = np.zeros(count, np.int64)
    np.add.at(totals, labels.astype(np.intp), summable(weights, len(labels)))
    return totals


def sum_shares(shares: Any) -> float:
    """Sum an array, on either device, whose total is about 1 at most."""
    return int((shares * 2.0**61).astype(np.int64).sum()) / 2**61
