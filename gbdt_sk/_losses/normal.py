"""The normal distribution's negative log likelihood, of a mean and the logarithm of a spread."""

import math

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS, DeviceData
from gbdt_sk._backends.scored import Fill, LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses.base import MEANS, Loss, exact_log

_HALF_LOG_TWO_PI = 0.9189385332046727
LEAST_LOG_SPREAD = -256.0
_MAX_DEVIATIONS = 1e50


class Normal(Loss):
    """The mean follows the squared error, and the spread the likelihood of what that leaves.

    The likelihood's own gradient would weigh each row by its precision. Rows that are fitted well
    would then be fitted ever better, and the others be given up.
    """

    name = "normal"
    link = MEANS
    n_scores = 2
    has_zero = False

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(None, shift=-LEAST_LOG_SPREAD)

    def make_fill(self, data: EncodedData, backend: Backend) -> Fill:
        targets, xp = backend.arrays.ascontiguousarray(data.targets), backend.xp

        def fill(rows: DeviceData) -> None:
            (means, logs), quantities = rows.array("scores"), rows.array("quantities")
            logs, residuals = xp.maximum(logs, LEAST_LOG_SPREAD), means - targets
            deviations = abs(residuals) * backend.link_on_device(-logs[:, None], EXPONENTIALS)[:, 0]
            squares = xp.square(xp.minimum(deviations, _MAX_DEVIATIONS))
            quantities[0] = (logs + (_HALF_LOG_TWO_PI - LEAST_LOG_SPREAD)) + 0.5 * squares
            if rows.n_quantities > 1:
                quantities[1], quantities[2] = residuals, 1.0
                # The mean of the observed and the expected curvature keeps each step within 1.
                quantities[3], quantities[4] = 1.0 - squares, 1.0 + squares

        return fill

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        offsets = np.zeros((len(data.targets), 2)) if data.offsets is None else data.offsets
        residuals = data.targets - offsets[:, 0]
        mean = weighted_mean(residuals, data.weights)
        return [mean, log_spread(residuals - mean, offsets[:, 1], data, backend)]

    def select(self, data: EncodedData, head: int) -> EncodedData:
        return data


def log_spread(
    residuals: np.ndarray, logs: np.ndarray, data: EncodedData, backend: Backend
) -> float:
    """Return what to add to these logarithms of the spreads, for the highest likelihood."""
    deviations = np.abs(residuals) * backend.link(-logs[:, None], EXPONENTIALS)[:, 0]
    unit = math.ldexp(1.0, math.frexp(data.largest(deviations))[1])  # so that no square overflows
    variance = weighted_mean(np.square(deviations / unit), data.weights)
    return exact_log(unit * math.sqrt(variance)) if variance else LEAST_LOG_SPREAD
