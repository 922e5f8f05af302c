"""What the plots and the exports read of an estimator."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._estimators.base import Booster
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest


def fitted_model(estimator: Any) -> Model:
    if not isinstance(estimator, Booster):
        raise TypeError(
            f"model must be an estimator of gbdt_sk, not {type(estimator).__name__}. Of a "
            "pipeline, pass the last step; of a search, best_estimator_."
        )
    return estimator._fitted().model


def fitted_trees(estimator: Any, purpose: str) -> Model:
    model = fitted_model(estimator)
    if not isinstance(model.core, Forest):
        raise ValueError(f"{purpose} needs trees, but {type(estimator).__name__} is linear.")
    return model


class Explained(NamedTuple):
    shap_values: NDArray[np.float64]
    values: NDArray[np.float64]  # levels as positions, and times as microseconds


def explain(estimator: Any, X: Any, offset: Any) -> Explained:
    shap_values = estimator.shap_values(X, offset=offset)
    return Explained(shap_values, estimator._fitted().read_values(estimator._context(), X))
