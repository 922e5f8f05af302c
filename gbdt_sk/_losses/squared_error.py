"""The squared error."""

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses.base import Loss, residuals_of


class SquaredError(Loss):
    """Fits the mean."""

    name = "squared_error"
    share_of_metric = 0.5
    is_of_residuals = is_quadratic = True

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        residual = score - target
        return residual * residual, residual, 1.0

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        return [weighted_mean(residuals_of(data), data.weights)]
