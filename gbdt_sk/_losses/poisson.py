"""The Poisson deviance."""

from gbdt_sk._backends.maths.elementary import exponential, log_clipped
from gbdt_sk._losses.base import LogLinkLoss


class Poisson(LogLinkLoss):
    """Fits the mean of counts."""

    name = "poisson"
    parameter = 1.0
    least_target, refused_targets = 0.0, "negative count"
    xgboost_objective = "count:poisson", "poisson_regression_param"

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        mean = exponential(score)
        deviance = 2.0 * (target * (log_clipped(target) - score) + (mean - target))
        return deviance, mean - target, mean
