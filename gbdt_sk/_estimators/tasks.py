"""What makes a booster a regressor or a classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from gbdt_sk._backends.layout import LOG_PROBABILITIES, PROBABILITIES, RAW_SCORES
from gbdt_sk._estimators import labels
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.targets import with_numeric_targets
from gbdt_sk._learner.examples import Examples


class Regressor(RegressorMixin, Booster):
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the predicted targets, of shape (n_samples,)."""
        return _squeeze(self._predict(X, RAW_SCORES))

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield what `predict` would return after each round."""
        return (_squeeze(scores) for scores in self._stages(X, RAW_SCORES))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions for `X`."""
        return float(super().score(X, *self._for_scoring(y, sample_weight)))

    def _encode_targets(
        self, train: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None, None]:
        train = with_numeric_targets(train, "y")
        return train, validation and with_numeric_targets(validation, "y_val"), None


class Classifier(ClassifierMixin, Booster):
    classes_: NDArray[Any]
    class_weight: Any

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest label of each row, of shape (n_samples,)."""
        return self._likeliest(self._predict(X, RAW_SCORES))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities of `classes_`, of shape (n_samples, n_classes)."""
        return self._predict(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithms of the probabilities, which are always finite."""
        return self._predict(X, LOG_PROBABILITIES)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return raw scores, of shape (n_samples, n_classes); with two classes, the log-odds."""
        return _squeeze(self._predict(X, RAW_SCORES))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield what `predict` would return after each round."""
        return (self._likeliest(scores) for scores in self._stages(X, RAW_SCORES))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield what `predict_proba` would return after each round."""
        return self._stages(X, PROBABILITIES)

    def staged_predict_log_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield what `predict_log_proba` would return after each round."""
        return self._stages(X, LOG_PROBABILITIES)

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield what `decision_function` would return after each round."""
        return (_squeeze(scores) for scores in self._stages(X, RAW_SCORES))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows of `X` whose label is predicted."""
        return float(super().score(X, *self._for_scoring(y, sample_weight)))

    def _likeliest(self, scores: NDArray[np.float64]) -> NDArray[Any]:
        is_binary = scores.shape[1] == 1
        return self.classes_[(scores[:, 0] > 0).view(np.uint8) if is_binary else scores.argmax(1)]

    def _encode_targets(
        self, train: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None, NDArray[Any]]:
        class_weight = labels.check_class_weight(self.class_weight)
        classes, train = labels.find_classes(train)
        validation = validation and labels.match_classes(validation, classes)
        if class_weight is not None:
            of_class = labels.weights_of_classes(class_weight, classes, train)
            train = labels.apply_class_weights(train, of_class)
            validation = validation and labels.apply_class_weights(validation, of_class)
        return train, validation, classes


def _squeeze(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return scores[:, 0] if scores.shape[1] == 1 else scores
