"""The linear estimators."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Backend
from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.parameters import (
    LINEAR_CLASS_LOSS,
    LINEAR_PARAMETERS,
    LINEAR_REGRESSION_LOSS,
    Auto,
)
from gbdt_sk._estimators.tasks import Classifier, Regressor
from gbdt_sk._learner.linear.fit import fit_linear
from gbdt_sk._learner.task import Task
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.linear import Linear, first_terms, term_names


class _LinearBooster(Booster):
    _core_type = Linear

    def _fit_model(self, backend: Backend, task: Task, params: dict[str, Any]) -> Model:
        return fit_linear(backend, task, params)

    def _own_attributes(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.core, Linear)
        coefficients = model.core.coefficients.copy()
        if model.classes is None and model.n_targets is None:
            return {"coef_": coefficients[0, 1:], "intercept_": float(coefficients[0, 0])}
        return {"coef_": coefficients[:, 1:], "intercept_": coefficients[:, 0]}

    @property
    def coef_names_(self) -> NDArray[Any]:
        """The name of each coefficient: a column's, or "column=level"."""
        return np.array(term_names(self._fitted().model.schema), dtype=object)

    def _importances(self, model: Model) -> NDArray[np.float64]:
        assert isinstance(model.core, Linear)
        widths = np.diff(first_terms(model.schema))
        sizes = np.abs(model.core.coefficients[:, 1:]).sum(axis=0)
        columns = np.repeat(np.arange(len(widths)), widths)
        return np.bincount(columns, sizes, len(widths)).astype(np.float64)


@docstrings.fill_docstring
class LinearBooster(Regressor, _LinearBooster):
    """A penalised linear regression, for one target or several, fitted by coordinate descent.

    It minimises the weighted mean loss + ``reg_alpha * |w|_1 + reg_lambda / 2 * |w|^2``. The
    intercept is free. Missing values count as zero, and categorical columns are one-hot encoded.

    Parameters
    ----------
    loss : {"squared_error", "huber", "poisson", "gamma", "tweedie"}, default="squared_error"
        Half the squared error, Huber's loss, or half that deviance with a log link.
    $loss_shapes
    $linear_parameters
    $context_parameters

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,), or (n_targets, n_terms) if `y` was 2-D
        One for each numeric column and for each level of a categorical one.
    intercept_ : float, or ndarray of shape (n_targets,)
    $linear_attributes
    $attributes
    """

    __module__ = "gbdt_sk"
    _allowed: ClassVar = {**LINEAR_REGRESSION_LOSS, **LINEAR_PARAMETERS}

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        huber_delta: float | Sequence[float] | Auto = "auto",
        tweedie_power: float = 1.5,
        n_estimators: int | Auto = "auto",
        learning_rate: float | Auto | None = "auto",
        reg_alpha: float = 0.0,
        reg_lambda: float | Auto = "auto",
        feature_selector: str = "cyclic",
        top_k: int | None = None,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float | Auto = "auto",
        n_iter_no_change: int | Auto = "auto",
        tol: float = 1e-7,
        eval_metric: Any = None,
        callbacks: Any = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._store_params(locals())


@docstrings.fill_docstring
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
        One for each numeric column and for each level of a categorical one.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    $linear_attributes
    $attributes
    """

    __module__ = "gbdt_sk"
    _allowed: ClassVar = {**LINEAR_CLASS_LOSS, **LINEAR_PARAMETERS}

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        class_weight: dict[Any, float] | str | None = None,
        n_estimators: int | Auto = "auto",
        learning_rate: float | Auto | None = "auto",
        reg_alpha: float = 0.0,
        reg_lambda: float | Auto = "auto",
        feature_selector: str = "cyclic",
        top_k: int | None = None,
        categorical_features: Any = "from_dtype",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float | Auto = "auto",
        n_iter_no_change: int | Auto = "auto",
        tol: float = 1e-7,
        eval_metric: Any = None,
        callbacks: Any = None,
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._store_params(locals())
