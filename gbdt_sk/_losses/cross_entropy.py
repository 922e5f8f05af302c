"""The log loss of targets that are shares or probabilities."""

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import MIN_HESSIAN, SIGMOIDS
from gbdt_sk._backends.maths.elementary import exponential, log_positive
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses.base import MIN_SHARE, Loss, exact_log

# Boosting mends whatever these leave of the best constant.
_MAX_SCALINGS = 30


class CrossEntropy(Loss):
    """Fits the mean of targets from 0 to 1. The score is its log-odds."""

    name = "cross_entropy"
    link = SIGMOIDS
    least_target, greatest_target, refused_targets = 0.0, 1.0, "value outside [0, 1]"
    xgboost_objective = "reg:logistic", "reg_loss_param"

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        odds = exponential(-abs(score))
        likelier = 1.0 / (1.0 + odds)
        rarer, of_rarer = odds * likelier, 1.0 - target if score > 0.0 else target
        loss = log_positive(1.0 + odds) + of_rarer * abs(score)
        gradient = of_rarer - rarer if score > 0.0 else rarer - of_rarer
        return loss, gradient, greater(likelier * rarer, MIN_HESSIAN)

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        """Scale the odds until the mean prediction is the mean target."""
        wanted = score = _log_odds(weighted_mean(data.targets, data.weights))
        for _ in range(0 if data.offsets is None else _MAX_SCALINGS):
            predicted = backend.link(np.asarray(data.offsets) + score, SIGMOIDS)[:, 0]
            score += (change := wanted - _log_odds(weighted_mean(predicted, data.weights)))
            if abs(change) < 1e-9:
                break
        return [score]


def _log_odds(share: float) -> float:
    return exact_log(max(share, MIN_SHARE) / max(1 - share, MIN_SHARE))
