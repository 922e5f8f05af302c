"""The expectile loss: the squared error, weighted by the residual's sign."""

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses.base import Loss, residuals_of

# Newton's method ends once no row changes sides, which takes a few steps.
_MAX_REWEIGHTINGS = 50


class Expectile(Loss):
    """Targets above the score weigh `2 * parameter`, and the others the rest of 2."""

    name = "expectile"
    parameter_name = "expectile"
    share_of_metric = 0.5
    is_of_residuals = True

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        residual = score - target
        weight = 2.0 * (parameter if residual < 0.0 else 1.0 - parameter)
        return weight * residual * residual, weight * residual, weight

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        residuals, weights = residuals_of(data), data.weights
        centre, last_share = weighted_mean(residuals, weights), 0.0
        for _ in range(_MAX_REWEIGHTINGS):
            factors = np.where(residuals > centre, self.parameter, 1 - self.parameter)
            if (share := weighted_mean(factors, weights)) == last_share:
                break
            centre += weighted_mean(factors * (residuals - centre), weights) / share
            last_share = share
        return [centre]
