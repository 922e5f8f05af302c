"""The pinball loss, and the absolute error, which is twice that of the median."""

from typing import ClassVar

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_quantile
from gbdt_sk._losses.base import Loss, residuals_of


class Quantile(Loss):
    """Fits a quantile. The hessian stands in for the row's weight."""

    name = "quantile"
    parameter_name: ClassVar[str | None] = "quantile"
    is_of_residuals = has_quantile_leaves = True

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        residual = score - target
        slope = 1.0 - parameter if residual > 0.0 else -parameter if residual < 0.0 else 0.0
        return slope * residual, slope, 1.0

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        return [weighted_quantile(residuals_of(data), data.weights, self.parameter)]


class AbsoluteError(Quantile):
    """Fits the median."""

    name = "absolute_error"
    parameter_name = None
    parameter = 0.5

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        residual = score - target
        slope = 1.0 if residual > 0.0 else -1.0 if residual < 0.0 else 0.0
        return slope * residual, slope, 1.0
