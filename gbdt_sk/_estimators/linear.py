"""The linear estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import Backend
from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.constructors import LinearParameters, parameter, with_parameters
from gbdt_sk._estimators.parameters import Auto
from gbdt_sk._estimators.tasks import Classifier, Regressor
from gbdt_sk._linear.fit import fit_linear
from gbdt_sk._linear.predictor import LinearPredictor
from gbdt_sk._losses import loss_names, loss_types
from gbdt_sk._model.fitted import Linear, Model, first_terms, term_names
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray, FloatArray

# Descent needs the loss's curvature.
_SMOOTH_LOSSES = tuple(
    each
    for each in loss_names("regressor")
    if not loss_types()[each].has_quantile_leaves and loss_types()[each].n_scores == 1
)


class _LinearBooster(LinearParameters, Booster):
    """What the linear estimators share."""

    _core_type, _predictor_type = Linear, LinearPredictor

    def _fit_model(self, backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
        return fit_linear(backend, request, params)

    def _own_attributes(self, model: Model) -> dict[str, Any]:
        coefficients = model.linear.coefficients.copy()
        if model.classes is None and model.n_targets is None:
            return {"coef_": coefficients[0, 1:], "intercept_": float(coefficients[0, 0])}
        return {"coef_": coefficients[:, 1:], "intercept_": coefficients[:, 0]}

    @property
    def coef_names_(self) -> AnyArray:
        """The name of each coefficient: a column's, or "column=category"."""
        return np.array(term_names(self._fitted().model.schema), dtype=object)

    def _importances(self, model: Model) -> FloatArray:
        widths = np.diff(first_terms(model.schema))
        sizes = np.abs(model.linear.coefficients[:, 1:]).sum(axis=0)
        columns = np.repeat(np.arange(len(widths)), widths)
        return np.bincount(columns, sizes, len(widths)).astype(np.float64)


@docstrings.fill_docstring
@with_parameters
class LinearBooster(Regressor, _LinearBooster):
    """A penalised linear regression, for one target or several, fitted by coordinate descent.

    It minimises the weighted mean loss + ``reg_alpha * |w|_1 + reg_lambda / 2 * |w|^2``. The
    intercept is free. Missing values count as zero, and categorical columns are one-hot encoded.

    Parameters
    ----------
    loss : str, default="squared_error"
        Half the ``"squared_error"`` or ``"expectile"`` loss, ``"huber"``, ``"cross_entropy"``, or
        with a log link half the ``"poisson"``, ``"gamma"`` or ``"tweedie"`` deviance.
    $loss_shapes
    $linear_parameters
    $context_parameters

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,), or (n_targets, n_terms) if `y` was 2-D
        One for each numeric column and for each category of a categorical one.
    intercept_ : float, or ndarray of shape (n_targets,)
    $linear_attributes
    $attributes
    """

    loss: str = parameter("squared_error", choices=_SMOOTH_LOSSES)
    huber_delta: float | Sequence[float] | Auto = parameter("auto", high=1e100, ends="(]")
    tweedie_power: float = parameter(1.5, low=1, high=2, ends="()")
    expectile: float = parameter(0.5, high=1, ends="()")

    __module__ = "gbdt_sk"


@docstrings.fill_docstring
@with_parameters
class LinearBoosterClassifier(Classifier, _LinearBooster):
    """A penalised logistic regression, for classes or labels, fitted by coordinate descent.

    It minimises the weighted mean log loss + ``reg_alpha * |w|_1 + reg_lambda / 2 * |w|^2``. The
    intercept is free. Missing values count as zero, and categorical columns are one-hot encoded.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The loss to minimise.
    $class_weight
    $linear_parameters
    $context_parameters

    Attributes
    ----------
    $classes
    coef_ : ndarray of shape (1, n_terms), or (n_classes, n_terms) with more than two classes
        One for each numeric column and for each category of a categorical one.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    $linear_attributes
    $attributes
    """

    loss: str = parameter("log_loss", choices=loss_names("classifier"))
    class_weight: dict[Any, float] | str | None = None

    __module__ = "gbdt_sk"
