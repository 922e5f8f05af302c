"""The tree estimators."""

from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.parameters import TREE_PARAMETERS, Allowed
from gbdt_sk._estimators.tasks import Classifier, Regressor

Auto: TypeAlias = Literal["auto"]

_fill_docstring = docstrings.fill_docstring(
    parameters=docstrings.TREE_PARAMETERS, attributes=docstrings.TREE_ATTRIBUTES
)


class _TreeBooster(Booster):
    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the leaf that each row reaches in each tree, as its node number.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_iter_), or (n_samples, n_iter_, n_classes) with more than
        two classes
        """
        leaves = self._fitted().apply(self._context(), X)
        n_outputs = self._predictor.model.forest.n_outputs
        return leaves if n_outputs == 1 else leaves.reshape(len(leaves), -1, n_outputs)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the total gain; all zero if no tree has split."""
        gains = self._fitted().model.forest.total_gains()
        return gains / gains.sum() if gains.any() else gains


@_fill_docstring
class GBDTRegressor(Regressor, _TreeBooster):
    """Gradient-boosted trees for regression.

    Parameters
    ----------
    loss : {"squared_error"}, default="squared_error"
        The loss to minimise.
    $parameters

    Attributes
    ----------
    $attributes
    """

    __module__ = "gbdt_sk"  # pickles name only what is public
    _allowed: ClassVar = {"loss": Allowed(("squared_error",)), **TREE_PARAMETERS}

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        preset: str = "accurate",
        n_estimators: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        max_depth: int | Auto | None = "auto",
        max_leaves: int | Auto | None = "auto",
        grow_policy: str = "auto",
        max_bin: int = 256,
        min_child_weight: float | Auto = "auto",
        min_split_gain: float = 0.0,
        reg_lambda: float | Auto = "auto",
        reg_alpha: float = 0.0,
        max_delta_step: float | Auto | None = "auto",
        subsample: float | Auto = "auto",
        colsample_bytree: float | Auto = "auto",
        colsample_bynode: float | Auto = "auto",
        categorical_features: Any = "from_dtype",
        min_level_count: int | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float | Auto = "auto",
        n_iter_no_change: int | Auto = "auto",
        tol: float = 1e-7,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._store_params(locals())


@_fill_docstring
class GBDTClassifier(Classifier, _TreeBooster):
    """Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The loss to minimise. With more than two classes, a round grows a tree for each.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each row, validation rows too, by its label's.
        ``"balanced"`` gives every class the same total weight.
    $parameters

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the rows of positive `sample_weight`, sorted.
    $attributes
    """

    __module__ = "gbdt_sk"
    _allowed: ClassVar = {"loss": Allowed(("log_loss",)), **TREE_PARAMETERS}

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        class_weight: dict[Any, float] | str | None = None,
        preset: str = "accurate",
        n_estimators: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        max_depth: int | Auto | None = "auto",
        max_leaves: int | Auto | None = "auto",
        grow_policy: str = "auto",
        max_bin: int = 256,
        min_child_weight: float | Auto = "auto",
        min_split_gain: float = 0.0,
        reg_lambda: float | Auto = "auto",
        reg_alpha: float = 0.0,
        max_delta_step: float | Auto | None = "auto",
        subsample: float | Auto = "auto",
        colsample_bytree: float | Auto = "auto",
        colsample_bynode: float | Auto = "auto",
        categorical_features: Any = "from_dtype",
        min_level_count: int | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        validation_fraction: float | Auto = "auto",
        n_iter_no_change: int | Auto = "auto",
        tol: float = 1e-7,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self._store_params(locals())
