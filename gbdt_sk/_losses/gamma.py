"""The gamma deviance."""

import math

from gbdt_sk._backends.maths.elementary import exponential, log_clipped
from gbdt_sk._losses.base import LogLinkLoss


class Gamma(LogLinkLoss):
    """Fits the mean of positive amounts."""

    name = "gamma"
    parameter = 2.0
    least_target, refused_targets = math.ulp(0.0), "zero or negative amount"
    xgboost_objective = "reg:gamma", "reg_loss_param"

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        log_ratio = log_clipped(target) - score
        ratio = exponential(log_ratio)
        return 2.0 * ((ratio - 1.0) - log_ratio), 1.0 - ratio, ratio
