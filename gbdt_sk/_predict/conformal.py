"""Split conformal prediction: intervals and sets from the errors on rows that a model has not seen.

An *error* is a number that grows as a row's target gets less likely under the prediction. If the
rows are exchangeable, a new row's error is at most the k-th least of n others' with a chance of at
least k / (n + 1). So the targets whose errors would be at most that are an interval, or a set.
"""

import math
from fractions import Fraction

import numpy as np

from gbdt_sk._backends.layout import EXPONENTIALS, LOG_PROBABILITIES, LOGARITHMS, SIGMOIDS
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._losses.normal import LEAST_LOG_SPREAD
from gbdt_sk._model.fitted import Errors, Model
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray

_MAX_ERROR = 1e300
_ROUNDING = 2.0**-40


def measure_errors(
    backend: Backend, model: Model, scores: FloatArray, targets: AnyArray
) -> FloatArray:
    """Return [row][target], from [row][output] raw scores. A class's target is its position."""
    if model.classes is not None:
        rows, classes = np.arange(len(scores)), targets.astype(np.intp)
        return _errors_of_classes(backend, scores)[rows, classes, None]
    low, middle, high, units = _bands(backend, model, scores)
    targets = np.atleast_2d(targets.T).T[:, : low.shape[1]]
    with np.errstate(over="ignore"):
        errors = np.maximum(low - targets, targets - high) / units
    # Every interval holds its middle. Targets of zero often equal theirs.
    return np.where(targets == middle, -_MAX_ERROR, errors).clip(-_MAX_ERROR, _MAX_ERROR)


def summarise(errors: FloatArray, most: int) -> Errors:
    """Keep at most so many of each target's errors, at evenly spaced ranks."""
    n_rows, count = len(errors), min(len(errors), most)
    ranks = -(-np.arange(1, count + 1) * n_rows // count)
    return Errors(n_rows, np.sort(errors, axis=0)[ranks - 1].T.copy() + 0.0)


def find_signed(data: CheckedData, earlier: Model | None) -> tuple[int, ...]:
    """Return the targets that can be negative. The intervals of the others stop at zero."""
    signed = np.flatnonzero(data.source.smallest(data.targets) < 0).tolist()
    return tuple(sorted({*signed, *(earlier.signed_targets if earlier else ())}))


def find_limits(errors: Errors, coverage: float) -> FloatArray:
    """Return each target's highest error to allow: that of the least kept rank that is enough."""
    share, n_rows = Fraction(repr(coverage)), errors.n_rows  # 0.9 means nine tenths
    rank = math.ceil(share * (n_rows + 1))
    if rank > n_rows:
        raise ValueError(
            f"coverage={coverage} needs the errors of at least {math.ceil(share / (1 - share)):,} "
            f"rows, but the model has those of {n_rows:,}. Give more rows to conformalize."
        )
    ranked, place = errors.ranked, (rank - 1) * errors.ranked.shape[1] // n_rows
    # An interval's ends are rounded, which could leave out all the rows that tie with a limit.
    limits, neighbours = ranked[:, place], ranked[:, max(place - 1, 0) : place + 2]
    is_tied = (neighbours == limits[:, None]).sum(axis=1) > 1
    return np.where(is_tied, limits + _ROUNDING * abs(limits), limits)


def find_intervals(
    backend: Backend, model: Model, scores: FloatArray, limits: FloatArray
) -> FloatArray:
    """Return [row][target][low, high]."""
    low, middle, high, units = _bands(backend, model, scores)
    with np.errstate(over="ignore"):
        ends = np.minimum(low - limits * units, middle), np.maximum(high + limits * units, middle)
    least = _least_targets(model, len(limits))[:, None]
    return np.clip(np.stack(ends, axis=-1), least, model.loss_settings.loss_type.greatest_target)


def find_sets(backend: Backend, scores: FloatArray, limits: FloatArray) -> BoolArray:
    return _errors_of_classes(backend, scores) <= limits[0]


def _errors_of_classes(backend: Backend, scores: FloatArray) -> FloatArray:
    """The log-odds against each class. They order as probabilities do, but never saturate."""
    if scores.shape[1] == 1:
        return np.hstack([scores, -scores])
    errors = -backend.link(scores, LOG_PROBABILITIES)
    rows, likeliest, others = np.arange(len(scores)), scores.argmax(axis=1), scores.copy()
    others[rows, likeliest] = -np.inf
    odds = backend.link(others - scores[rows, likeliest, None], EXPONENTIALS).cumsum(axis=1)[:, -1:]
    errors += backend.link(1.0 - backend.link(-errors, EXPONENTIALS), LOGARITHMS)
    errors[rows, likeliest] = backend.link(odds, LOGARITHMS)[:, 0]
    return errors


def _least_targets(model: Model, n_targets: int) -> FloatArray:
    return np.where(np.isin(range(n_targets), model.signed_targets), -np.inf, 0.0)


def _bands(backend: Backend, model: Model, scores: FloatArray) -> tuple[FloatArray, ...]:
    """Return the start, middle and end of what has no error, and the unit of an error.

    Each is [row][target]. A band below zero moves up, since it is no surer than one at zero.
    """
    low, high, units = _predicted_bands(backend, model, scores)
    middle = 0.5 * low + 0.5 * high
    with np.errstate(over="ignore"):
        rise = np.maximum(_least_targets(model, low.shape[1]) - middle, 0.0)
        return low + rise, middle + rise, high + rise, units


def _predicted_bands(backend: Backend, model: Model, scores: FloatArray) -> tuple[FloatArray, ...]:
    responses, loss = model.responses, model.loss_settings.make_losses(0, model.n_targets)[0]
    predicted = responses.respond(backend, scores, responses.predicted)
    if responses.quantile_ranks is not None:
        low, high = predicted.min(axis=1, keepdims=True), predicted.max(axis=1, keepdims=True)
        return low, high, np.ones(1)
    if responses.has_spread:
        return predicted, predicted, spreads(backend, scores)[:, None]
    if loss.link == EXPONENTIALS:  # the variance is a power of the mean
        return predicted, predicted, backend.link(0.5 * loss.parameter * scores, EXPONENTIALS)
    if loss.link == SIGMOIDS:
        return predicted, predicted, np.sqrt(predicted * backend.link(-scores, SIGMOIDS))
    return predicted, predicted, np.ones(1)


def spreads(backend: Backend, scores: FloatArray) -> FloatArray:
    """Return the standard deviations that the normal loss's raw scores stand for."""
    return backend.link(np.maximum(scores[:, 1:], LEAST_LOG_SPREAD), EXPONENTIALS)[:, 0]
