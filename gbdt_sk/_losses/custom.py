"""The user's own loss: calling it on the device's arrays, and checking what it returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import MIN_HESSIAN, DeviceData
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Fill, LossKernel
from gbdt_sk._data import is_on_gpu
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses import CUSTOM
from gbdt_sk._losses.base import Loss
from gbdt_sk._losses.log_loss import LogLoss
from gbdt_sk._peers import Peers
from gbdt_sk._utils import FloatArray

# Beyond this, sums of squares could overflow.
_MAX_DERIVATIVE = 1e100
_MAX_CONSTANT_CALLS = 200


class _UnusableValuesError(ValueError):
    """The right shape, but values that no step can be taken from."""


@dataclass
class _RootSearch:
    """A search for the zero of a slope: Newton steps while they halve it, then bisection."""

    trial: float = 0.0
    is_done: bool = False
    low: float = -math.inf
    high: float = math.inf
    last: float = 0.0
    last_slope: float = math.inf

    @property
    def is_bracketed(self) -> bool:
        return math.isfinite(self.high - self.low)

    def advance(self, slope: float, curvature: float) -> None:
        """Take in the derivatives at `trial`, and choose the next trial."""
        here, length = self.trial, abs(slope) / curvature if curvature > 0 else 1.0
        self.is_done |= slope == 0 or min(length, self.high - self.low) <= 1e-12 * abs(here)
        if self.is_done:
            return
        self.low, self.high = (self.low, here) if slope > 0 else (here, self.high)
        is_working = abs(slope) <= 0.5 * abs(self.last_slope)
        if not (is_working or self.is_bracketed):
            length = max(length, 4 * abs(here - self.last))
        self.trial = here - math.copysign(min(length, _MAX_DERIVATIVE), slope)
        if self.is_bracketed and not (is_working and self.low < self.trial < self.high):
            self.trial = 0.5 * (self.low + self.high)
        self.last, self.last_slope = here, slope

    def retreat(self) -> None:
        """Go most of the way back, from a trial whose derivatives were unusable."""
        if not self.is_done:
            self.trial = self.last + (self.trial - self.last) / 16


@dataclass(frozen=True)
class CustomLoss(Loss):
    """The user's function, which derives all the outputs at once."""

    name = CUSTOM
    estimator_kind = "any"

    function: Any = None
    n_outputs: int = 1

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(None)

    def select(self, data: EncodedData, head: int) -> EncodedData:
        return data

    def make_fill(self, data: EncodedData, backend: Backend) -> Fill:
        targets = backend.arrays.ascontiguousarray(data.targets)

        def fill(rows: DeviceData) -> None:
            if rows.n_quantities > 1:
                quantities = rows.array("quantities")
                scores = rows.array("scores").T
                gradients, hessians = self._derive(backend, data.all_rows.peers, targets, scores)
                # Zero hessians must not divide a step; those of a tiny scale must keep it.
                floor = MIN_HESSIAN * min(data.largest(np.array(_highest(hessians))), 1.0)
                quantities[0] = 0
                quantities[1::2] = gradients.T
                quantities[2::2] = backend.xp.maximum(hessians, floor).T

        return fill

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        """Find where each output's mean gradient changes sign."""
        if self.n_classes > 2:  # the outputs of a softmax cannot be searched one by one
            return LogLoss(n_classes=self.n_classes).best_constant(data, backend)
        upload = backend.arrays.ascontiguousarray
        targets = upload(data.targets)
        offsets = np.zeros((len(targets), self.n_outputs)) if data.offsets is None else data.offsets

        def means(constant: FloatArray) -> list[FloatArray]:
            scores = upload(offsets + constant)
            derivatives = self._derive(backend, data.all_rows.peers, targets, scores)
            return [
                np.array([weighted_mean(column, data.weights) for column in backend.fetch(each).T])
                for each in derivatives
            ]

        searches = [_RootSearch() for _ in range(self.n_outputs)]
        for call in range(_MAX_CONSTANT_CALLS):
            try:
                with np.errstate(all="ignore"):
                    slopes, curvatures = means(np.array([search.trial for search in searches]))
            except _UnusableValuesError:
                if call == 0:
                    raise
                for search in searches:
                    search.retreat()
                continue
            sums = slopes.tolist(), curvatures.tolist()
            for search, slope, curvature in zip(searches, *sums, strict=True):
                search.advance(slope, curvature)
            if all(search.is_done for search in searches):
                break
        return [each.trial if each.is_done or each.is_bracketed else 0.0 for each in searches]

    def _derive(self, backend: Backend, peers: Peers, targets: Any, scores: Any) -> tuple[Any, Any]:
        """Return [row][output] gradients and hessians. If any process cannot, all raise."""
        fault, gradients, hessians = "", scores, scores
        try:
            if len(scores):
                gradients, hessians = self._call(backend, targets, scores)
        except _UnusableValuesError as error:
            fault = str(error)
        if fault := peers.merge(fault, max):
            raise _UnusableValuesError(fault)
        if not peers.any(hessians.any()):
            raise _UnusableValuesError(
                "loss returned a hessian of zero for every row. With no curvature, return ones."
            )
        return gradients, hessians

    def _call(self, backend: Backend, targets: Any, scores: Any) -> tuple[Any, Any]:
        """Call the function on copies, since it may change its arguments."""
        shape = scores.shape
        scores = scores[:, 0] if self.n_outputs == 1 and targets.ndim == 1 else scores
        arguments = targets.astype(np.float64, order="C"), scores.copy(order="C")
        if is_on_gpu(scores):  # this waits for them: another library may read on its own stream
            backend.adopt(scores, "raw_score")
        result = self.function(*arguments)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"loss must return a pair, (gradient, hessian), not {type(result).__name__}."
            )
        gradients, hessians = (
            _checked(backend, values, name, scores.shape).reshape(shape)
            for values, name in zip(result, ("gradient", "hessian"), strict=True)
        )
        if hessians.min() < 0:
            raise _UnusableValuesError(
                "loss returned a negative hessian. Clip it at zero, or return an upper bound."
            )
        return gradients, hessians


def _highest(hessians: Any) -> float:
    return float(hessians.max()) if len(hessians) else 0.0


def _checked(backend: Backend, values: Any, name: str, shape: tuple[int, ...]) -> Any:
    on_gpu = is_on_gpu(values)
    values = backend.adopt(values, f"The loss's {name}") if on_gpu else np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"loss returned a {name} of dtype {values.dtype}, instead of real numbers.")
    if values.shape != shape:
        raise ValueError(
            f"loss returned a {name} of shape {values.shape}, but the raw scores have {shape}."
        )
    values = values.astype(np.float64, copy=False)
    if not (abs(values) <= _MAX_DERIVATIVE).all():
        raise _UnusableValuesError(
            f"loss returned a {name} that is NaN, infinite or beyond {_MAX_DERIVATIVE:g}."
        )
    return values if on_gpu else backend.arrays.ascontiguousarray(values)
