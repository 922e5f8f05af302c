"""What every loss has: a link, derivatives, a best constant, valid targets and an export name."""

import math
from dataclasses import dataclass
from decimal import Context
from typing import Any, ClassVar

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS, RAW_SCORES
from gbdt_sk._backends.scored import Fill, LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._utils import FloatArray

# A link of the host's own: the first raw score, of a mean and the logarithm of a spread.
MEANS = -1
SURVIVAL = "survival model"
# What a class, or a count, that never occurs starts from.
MIN_SHARE = 1e-15


@dataclass(frozen=True)
class Loss:
    """The loss of one target, label or quantile, or of all the classes of a softmax.

    A subclass that has a `name`, in any module of this package, is a value of `loss=`.
    """

    name: ClassVar[str]
    estimator_kind: ClassVar[str] = "regressor"  # or "classifier", "ranker" or SURVIVAL
    parameter_name: ClassVar[str | None] = None  # the field of `LossSettings` that shapes it
    link: ClassVar[int] = RAW_SCORES  # from a raw score to a regressor's prediction
    least_target: ClassVar[float] = -math.inf
    greatest_target: ClassVar[float] = math.inf
    refused_targets: ClassVar[str] = ""  # what an error calls the targets beyond those
    n_scores: ClassVar[int] = 1  # raw scores for a regressor's target
    xgboost_objective: ClassVar[tuple[str, str]] = "reg:squarederror", "reg_loss_param"
    xgboost_parameter: ClassVar[str | None] = None  # that objective's name for `parameter`
    # `derivatives` reports a familiar metric, and differentiates this share of it.
    share_of_metric: ClassVar[float] = 1.0
    is_of_residuals: ClassVar[bool] = False  # it depends only on the score less the target
    has_zero: ClassVar[bool] = True  # which a perfect fit would reach
    is_quadratic: ClassVar[bool] = False
    has_quantile_leaves: ClassVar[bool] = False  # with no curvature, `parameter` is their quantile

    parameter: float = 0.0
    n_classes: int = 0

    @staticmethod
    def derivatives(target: float, score: float, parameter: float) -> tuple[float, float, float]:
        """Return a row's loss, gradient and hessian. Write it as `_backends/maths` is written."""
        raise NotImplementedError

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        """Return the raw score of each output that, added to the offsets, has the least loss."""
        raise NotImplementedError

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(self.derivatives, False, self.has_quantile_leaves, self.parameter)

    def for_kernel(self, data: EncodedData, backend: Backend) -> EncodedData:
        """Return the rows with the targets that `derivatives` takes."""
        return data

    def make_fill(self, data: EncodedData, backend: Backend) -> Fill | None:
        """Override this, and `kernel`, where a row's derivatives depend on more than that row."""
        return None

    def select(self, data: EncodedData, head: int) -> EncodedData:
        """Return the rows with only the targets that this loss reads, as head number `head`."""
        return data.one_target(head)


class LogLinkLoss(Loss):
    """A deviance of positive means, with a log link. The variance is `mean ** parameter`."""

    link = EXPONENTIALS
    share_of_metric = 0.5

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        def log_mean(values: Any, exponent: float) -> float:
            """The log of the mean of `values * exp(exponent * offset)`."""
            highest = 0.0
            if data.offsets is not None:
                logs = exponent * data.offsets
                highest = data.largest(logs)
                values = values * backend.link(logs - highest, EXPONENTIALS)[:, 0]
            return highest + exact_log(weighted_mean(values, data.weights) or MIN_SHARE)

        power = self.parameter
        return [log_mean(data.targets, 1 - power) - log_mean(np.ones_like(data.targets), 2 - power)]


def residuals_of(data: EncodedData) -> FloatArray:
    """Return the targets less the offsets."""
    return data.targets if data.offsets is None else data.targets - data.offsets[:, 0]


def exact_power(value: float, exponent: float) -> float:
    """Like `exact_log`, for a positive value's power."""
    context = Context(prec=40)
    return float(context.power(*map(context.create_decimal_from_float, (value, exponent))))


def exact_log(value: float) -> float:
    """Correctly rounded, where the last bit of `math.log` depends on the platform."""
    context = Context(prec=40)
    return float(context.create_decimal_from_float(value).ln(context))
