"""The log loss of two classes, or of a softmax over more."""

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import MIN_HESSIAN, PROBABILITIES
from gbdt_sk._backends.maths.elementary import exponential, log_positive
from gbdt_sk._backends.maths.links import softmax_derivatives
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import class_totals, weighted_mean
from gbdt_sk._losses.base import MIN_SHARE, Loss, exact_log
from gbdt_sk._utils import FloatArray

# Boosting mends whatever these leave of the best constant.
_MAX_SCALINGS = 10


class LogLoss(Loss):
    """Fits the classes' probabilities."""

    name = "log_loss"
    estimator_kind = "classifier"

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        """For two classes, where the score is the log-odds of a target of 1."""
        sign = -1.0 if target > 0.0 else 1.0
        wrong_score = sign * score
        odds = exponential(-abs(wrong_score))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier
        loss = log_positive(1.0 + odds) + greater(wrong_score, 0.0)
        gradient = sign * (likelier if wrong_score > 0.0 else rarer)
        return loss, gradient, greater(likelier * rarer, MIN_HESSIAN)

    @property
    def kernel(self) -> LossKernel:
        derivatives = softmax_derivatives if self.n_classes > 2 else self.derivatives
        return LossKernel(derivatives, reads_labels=True)

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        totals = class_totals(data.targets, data.weights, self.n_classes)
        shares = (totals / totals.sum()).tolist()
        logs = _as_scores([exact_log(max(share, MIN_SHARE)) for share in shares])
        if data.offsets is None:
            return list(logs)
        # Scale each class's odds until the mean probabilities are the classes' shares.
        scores = np.zeros(len(logs))
        for _ in range(_MAX_SCALINGS):
            probabilities = backend.link(data.offsets + scores, PROBABILITIES)
            means = [weighted_mean(each, data.weights) for each in probabilities.T]
            change = logs - _as_scores([*map(exact_log, means)])
            scores += change
            if np.abs(change).max() < 1e-6:
                break
        return list(scores)


def _as_scores(logs: list[float]) -> FloatArray:
    return np.array(logs if len(logs) > 2 else [logs[1] - logs[0]])
