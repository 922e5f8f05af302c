"""Cox's partial likelihood, with Breslow's rule for ties."""

from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS, LOGARITHMS, MIN_HESSIAN, DeviceData
from gbdt_sk._backends.scored import Fill, LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses.base import SURVIVAL, Loss

_SHIFT = 64.0  # no event's loss is below the logarithm of its share of the weight
_SEQUENTIAL_SUMS = 4096


class Cox(Loss):
    """The score is the logarithm of a hazard, over one that is common to all rows.

    An event's loss is the logarithm of the hazard of the rows still at risk, over its own. Their
    weights count as shares of all rows', so that the loss does not grow with the table.
    """

    name = "cox"
    estimator_kind = SURVIVAL
    has_zero = False

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(None, shift=_SHIFT)

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        return [0.0]

    def make_fill(self, data: EncodedData, backend: Backend) -> Fill:
        sets, xp = RiskSets(data, backend), backend.xp

        def fill(rows: DeviceData) -> None:
            scores, quantities = rows.array("scores")[0], rows.array("quantities")
            scores = scores - scores.max()
            hazards = _link(backend, scores, EXPONENTIALS)
            at_risk = sets.at_risk(hazards)
            losses = sets.by_row(_link(backend, at_risk, LOGARITHMS))
            losses -= scores
            losses *= sets.is_event
            losses += _SHIFT
            xp.maximum(losses, 0.0, out=quantities[0])
            if rows.n_quantities > 1:
                hazards *= sets.by_row(sets.cumulative_hazards(at_risk))  # the expected events
                xp.subtract(hazards, sets.is_event, out=quantities[1])
                xp.maximum(hazards, MIN_HESSIAN, out=quantities[2])  # bounds the curvature

        return fill


class RiskSets:
    """The rows that are at risk at each time of an event. Weights are shares of their total."""

    def __init__(self, data: EncodedData, backend: Backend) -> None:
        upload, is_event = backend.arrays.ascontiguousarray, data.targets == data.upper_bounds
        order = np.argsort(data.targets, kind="stable")
        times, shares = data.targets[order], data.weights.or_ones()[order] / data.weights.total
        is_first = np.diff(times, prepend=-1.0) != 0
        of_time = np.bincount(is_first.cumsum() - 1, shares * is_event[order])
        firsts = np.flatnonzero(is_first)[of_time > 0]
        n_passed = np.empty(len(order), np.intp)
        n_passed[order] = np.bincount(firsts, minlength=len(order)).cumsum()
        self.times, self.is_event = times[firsts], upload(is_event.astype(np.float64))
        self._backend, self._events = backend, upload(of_time[of_time > 0])
        self._latest_first, self._shares = upload(order[::-1]), upload(shares[::-1])
        self._lasts, self._n_passed = upload(len(order) - 1 - firsts), upload(n_passed)

    def at_risk(self, hazards: Any) -> Any:
        """Return, for each time, the weighted sum of the hazards of the rows that reached it."""
        terms = hazards.take(self._latest_first)
        terms *= self._shares
        sums = _running_sums(self._backend, terms).take(self._lasts)
        return self._backend.xp.maximum(sums, 1e-290, out=sums)

    def cumulative_hazards(self, at_risk: Any) -> Any:
        """Return Breslow's estimate, for each time."""
        return _running_sums(self._backend, self._events / at_risk)

    def by_row(self, by_time: Any) -> Any:
        """Give each row the value of the last time that it reached, or else zero."""
        xp = self._backend.xp
        return xp.concatenate([xp.zeros(1), by_time]).take(self._n_passed)


def _link(backend: Backend, values: Any, response: int) -> Any:
    return backend.link_on_device(values[:, None], response)[:, 0] if len(values) else values


def _running_sums(backend: Backend, values: Any) -> Any:
    """Like `cumsum`, but in an order that is the same on any device: by pairs, and their pairs."""
    if len(values) <= _SEQUENTIAL_SUMS:
        return backend.xp.asarray(backend.fetch(values).cumsum())
    sums = backend.xp.empty_like(values)
    sums[:1] = values[:1]
    sums[1::2] = of_pairs = _running_sums(backend, values[:-1:2] + values[1::2])
    backend.xp.add(of_pairs[: (len(values) - 1) // 2], values[2::2], out=sums[2::2])
    return sums
