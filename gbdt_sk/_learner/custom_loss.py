"""The user's own loss: calling it on the device's arrays, and checking what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import MIN_HESSIAN, Rows
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Dataset, Fill
from gbdt_sk._data import is_on_gpu
from gbdt_sk._learner.weights import weighted_mean

# Beyond this, sums of squares could overflow.
_MAX_DERIVATIVE = 1e100
_MAX_CONSTANT_CALLS = 60


class _UnusableValuesError(ValueError):
    """The right shape, but values that no step can be taken from."""


@dataclass(frozen=True)
class CustomLoss:
    function: Callable[[Any, Any], Any]
    n_outputs: int

    def make_fill(self, data: Dataset, backend: Backend) -> Fill:
        targets = backend.arrays.ascontiguousarray(data.targets)

        def fill(rows: Rows) -> None:
            if rows.n_planes > 1:
                planes = rows.array("planes")
                gradients, hessians = self._derive(backend, targets, rows.array("scores").T)
                # Zero hessians must not divide a step; those of a tiny scale must keep it.
                floor = MIN_HESSIAN * min(float(hessians.max()), 1.0)
                planes[1::2], planes[2::2] = gradients.T, backend.xp.maximum(hessians, floor).T

        return fill

    def best_constant(self, data: Dataset, backend: Backend) -> list[float]:
        """Newton steps from zero, each halved until the mean gradient does not grow."""
        upload = backend.arrays.ascontiguousarray
        targets = upload(data.targets)
        offsets = np.zeros((len(targets), self.n_outputs)) if data.offsets is None else data.offsets

        def means(constant: NDArray[np.float64]) -> list[NDArray[np.float64]]:
            derivatives = self._derive(backend, targets, upload(offsets + constant))
            return [
                np.array([weighted_mean(column, data.weights) for column in backend.fetch(each).T])
                for each in derivatives
            ]

        constant, length = np.zeros(self.n_outputs), 1.0
        slope, bend = means(constant)
        for _ in range(_MAX_CONSTANT_CALLS):
            step = -length * slope / np.where(bend > 0, bend, np.inf)
            if (np.abs(step) <= 1e-10 * np.abs(constant)).all():
                break
            try:
                with np.errstate(all="ignore"):
                    new_slope, new_bend = means(constant + step)
            except _UnusableValuesError:
                length /= 16
                continue
            if np.abs(new_slope).max() > np.abs(slope).max():
                length /= 2
            else:
                constant, slope, bend, length = constant + step, new_slope, new_bend, 1.0
        return list(constant)

    def _derive(self, backend: Backend, targets: Any, scores: Any) -> tuple[Any, Any]:
        """Return [row][output] gradients and hessians. The function may change its arguments."""
        shape = scores.shape
        scores = scores[:, 0] if self.n_outputs == 1 and targets.ndim == 1 else scores
        result = self.function(targets.copy(), scores.copy(order="C"))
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
        if not hessians.any():
            raise _UnusableValuesError(
                "loss returned a hessian of zero for every row. With no curvature, return ones."
            )
        return gradients, hessians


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
