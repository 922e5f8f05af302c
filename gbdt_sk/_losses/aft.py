"""Accelerated failure times, whose logarithms follow a logistic distribution."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS, LOGARITHMS, MIN_HESSIAN, SIGMOIDS
from gbdt_sk._backends.maths.elementary import exponential, log_positive
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._backends.sampling import at_most
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses.base import SURVIVAL, Loss
from gbdt_sk._utils import FloatArray

_FAR = 1e150  # stands for the logarithm of an infinite bound
_FITTED_ROWS, _MAX_STEPS, _MAX_HALVINGS = 20_000, 50, 40
_PENALTY = 1e-4  # on leaving the start, or else times that are all equal would have no optimum


class Odds(NamedTuple):
    """The log-odds that the event has come by a time, as a line in its logarithm and the score."""

    constant: float
    per_log_time: float
    per_score: float


class Aft(Loss):
    """The log-odds that the event has come by time t are `log(t) / parameter + score`.

    The loss leaves out the terms of the negative log likelihood that no score can change. What
    remains is the same for an exact time and for an interval.
    """

    name = "aft"
    estimator_kind = SURVIVAL
    parameter_name = "aft_scale"
    has_zero = False

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        """The target and the parameter are the two bounds, as `for_kernel` gives them."""
        early, late = target + score, -(parameter + score)
        early_odds, late_odds = exponential(-abs(early)), exponential(-abs(late))
        early_likelier, late_likelier = 1.0 / (1.0 + early_odds), 1.0 / (1.0 + late_odds)
        early_rarer, late_rarer = early_odds * early_likelier, late_odds * late_likelier
        loss = log_positive((1.0 + early_odds) * (1.0 + late_odds))
        loss += greater(early, 0.0) + greater(late, 0.0)
        gradient = early_likelier if early > 0.0 else early_rarer
        gradient -= late_likelier if late > 0.0 else late_rarer
        hessian = early_likelier * early_rarer + late_likelier * late_rarer
        return loss, gradient, greater(hessian, MIN_HESSIAN)

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(self.derivatives, reads_bounds=True)

    def for_kernel(self, data: EncodedData, backend: Backend) -> EncodedData:
        lower, upper = _log_bounds(backend, data) / self.parameter
        return replace(data, targets=lower, upper_bounds=upper)

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        return [fit_odds(backend, data, self.parameter, 1).constant]


def automatic_scale(backend: Backend, data: EncodedData) -> float:
    """Return the likeliest scale of the times, if nothing told the rows apart."""
    return 1 / fit_odds(backend, data, 1.0, 2).per_log_time


def fit_odds(backend: Backend, data: EncodedData, scale: float, n_free: int) -> Odds:
    """Find the first `n_free` coefficients by Newton's method. The offsets are the scores."""
    likelihood = _Likelihood(backend, at_most(_FITTED_ROWS, data, 0), scale)
    point, least = likelihood.start, likelihood.loss(likelihood.start)
    for _ in range(_MAX_STEPS):
        gradient, hessian = likelihood.derivatives(point)
        step = np.zeros(3)
        step[:n_free] = _solve(hessian[:n_free, :n_free], gradient[:n_free])
        trials = (point - step * 0.5**count for count in range(_MAX_HALVINGS))
        tried = ((each, likelihood.loss(each)) for each in trials if each[1] > 0)
        point, least = next((each for each in tried if each[1] <= least + 1e-12), (point, least))
        if np.abs(step).max() < 1e-7:
            break
    constant, per_log_time, per_score = point.tolist()
    constant -= per_log_time * likelihood.mean_log + per_score * likelihood.mean_score
    return Odds(constant, per_log_time, per_score)


class _Likelihood:
    """The whole negative log likelihood, which is convex in `Odds`. Its terms are centred."""

    def __init__(self, backend: Backend, data: EncodedData, scale: float) -> None:
        self._backend, self._weights, logs = backend, data.weights, _log_bounds(backend, data)
        self._is_known, self.start = np.abs(logs) < _FAR, np.array([0.0, 1 / scale, 1.0])
        scores = np.zeros(len(data.targets)) if data.offsets is None else data.offsets[:, 0]
        self.mean_log = self._mean(
            np.where(self._is_known[0], logs[0], logs[1] * self._is_known[1])
        )
        self.mean_score, self._is_exact = self._mean(scores), logs[0] == logs[1]
        self._is_interval = self._is_known.all(axis=0) & ~self._is_exact
        self._widths = np.where(self._is_interval, logs[1] - logs[0], 1.0)
        terms = np.broadcast_arrays(1.0, logs - self.mean_log, scores - self.mean_score)
        self._terms = np.array(terms) * self._is_known * [[1.0], [-1.0]]  # [term][bound][row]

    def loss(self, point: FloatArray) -> float:
        logits = self._logits(point)
        tails = self._link(1.0 + self._link(-np.abs(logits), EXPONENTIALS), LOGARITHMS)
        early, late = (tails + np.maximum(logits, 0.0)) * self._is_known
        inside = np.where(
            self._is_interval, self._inside(point), np.where(self._is_exact, point[1], 1)
        )
        penalty = 0.5 * _PENALTY * math.fsum(np.square(point - self.start))
        return self._mean(early + late - self._link(inside, LOGARITHMS)) + penalty

    def derivatives(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        chances, terms = self._link(self._logits(point), SIGMOIDS), self._terms
        gradient = np.array([self._mean((chances * each).sum(axis=0)) for each in terms])
        curved = terms * (chances * (1.0 - chances))
        hessian = np.array([[self._mean((a * b).sum(axis=0)) for a in curved] for b in terms])
        inside = self._inside(point)
        slopes = np.where(self._is_interval, self._widths / inside, self._is_exact / point[1])
        outside = np.where(self._is_interval, 1.0 - inside, 1.0)
        gradient[1] -= self._mean(slopes * outside)
        hessian[1, 1] += self._mean(slopes * slopes * outside)
        return gradient + _PENALTY * (point - self.start), hessian + _PENALTY * np.eye(3)

    def _logits(self, point: FloatArray) -> FloatArray:
        """Of an event before the lower bound, and of one after the upper bound."""
        first, second, third = self._terms * point[:, None, None]
        return np.asarray(first + second + third)

    def _inside(self, point: FloatArray) -> FloatArray:
        """An interval's chance, over the product of those of not missing it on either side."""
        widths = point[1] * self._widths
        return np.where(widths < 1e-8, widths, 1.0 - self._link(-widths, EXPONENTIALS))

    def _link(self, values: FloatArray, response: int) -> FloatArray:
        return self._backend.link(values.reshape(-1, 1), response).reshape(values.shape)

    def _mean(self, values: FloatArray) -> float:
        return weighted_mean(values, self._weights)


def _log_bounds(backend: Backend, data: EncodedData) -> FloatArray:
    """Return [lower, upper][row]."""
    bounds = np.array([data.targets, data.upper_bounds])
    logs = backend.link(np.minimum(bounds, _FAR).reshape(-1, 1), LOGARITHMS).reshape(2, -1)
    return np.where(bounds == 0, -_FAR, np.where(bounds == np.inf, _FAR, logs))


def _solve(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Gauss-Jordan on a positive definite matrix. LAPACK's last bits depend on the platform."""
    rows = np.column_stack([matrix, vector])
    for at in range(len(rows)):
        pivot = rows[at] / max(rows[at, at], _PENALTY)
        rows -= np.outer(rows[:, at], pivot)
        rows[at] = pivot
    return rows[:, -1]
