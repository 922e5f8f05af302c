"""The Tweedie deviance."""

from gbdt_sk._backends.maths.elementary import exponential, log_clipped
from gbdt_sk._losses.base import LogLinkLoss


class Tweedie(LogLinkLoss):
    """Fits the mean of amounts that are often zero. `parameter` is the power."""

    name = "tweedie"
    parameter_name = "tweedie_power"
    least_target, refused_targets = 0.0, "negative amount"
    xgboost_objective = "reg:tweedie", "tweedie_regression_param"
    xgboost_parameter = "tweedie_variance_power"

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        low = 1.0 - parameter
        high = 2.0 - parameter
        target_term = target * exponential(low * score)
        mean_term = exponential(high * score)
        at_best = target * exponential(low * log_clipped(target))  # either term, in a perfect fit
        deviance = 2.0 * ((at_best - target_term) / low + (mean_term - at_best) / high)
        return deviance, mean_term - target_term, high * mean_term - low * target_term
