"""Huber's loss."""

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean, weighted_quantile
from gbdt_sk._losses.base import Loss, residuals_of

# Boosting mends whatever these leave of the best constant.
_MAX_REWEIGHTINGS = 50
# For normal errors, Huber's 1.345 standard deviations, in median absolute deviations.
_HUBER_DEVIATIONS = 1.345 / 0.6745


class Huber(Loss):
    """The squared error up to a residual of `parameter`, and linear beyond it."""

    name = "huber"
    parameter_name = "huber_delta"
    is_of_residuals = True

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        """The hessian is that of the parabola above the loss, so that no step overshoots."""
        residual = score - target
        clipped = lesser(greater(residual, -parameter), parameter)
        hessian = parameter / greater(abs(residual), parameter)
        return clipped * (residual - 0.5 * clipped), clipped, hessian

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        """Reweighted least squares, from the median."""
        residuals, weights, delta = residuals_of(data), data.weights, self.parameter
        centre = weighted_quantile(residuals, weights, 0.5)
        for _step in range(_MAX_REWEIGHTINGS):
            errors = residuals - centre
            slope = weighted_mean(np.clip(errors, -delta, delta), weights)
            centre += slope / weighted_mean(delta / np.maximum(np.abs(errors), delta), weights)
            if abs(slope) < 1e-8 * delta:
                break
        return [centre]


def automatic_huber_delta(data: EncodedData) -> float | list[float]:
    if data.targets.ndim == 2:
        columns = map(data.one_target, range(data.targets.shape[1]))
        return [float(np.asarray(automatic_huber_delta(each))) for each in columns]
    residuals, weights = residuals_of(data), data.weights
    deviations = np.abs(residuals - weighted_quantile(residuals, weights, 0.5))
    typical = weighted_quantile(deviations, weights, 0.5) or weighted_mean(deviations, weights)
    return _HUBER_DEVIATIONS * typical or 1.0
