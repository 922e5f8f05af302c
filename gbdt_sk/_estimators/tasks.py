"""What makes a booster a regressor or a classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from gbdt_sk._backends.layout import EXPONENTIALS, LOG_PROBABILITIES, PROBABILITIES, RAW_SCORES
from gbdt_sk._estimators import labels
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.targets import with_numeric_targets
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.losses import LOG_LINKED


class Regressor(RegressorMixin, Booster):
    def predict(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Return the predicted targets, shaped as `y` was. `offset` is added to the raw scores."""
        return self._predict(X, offset, self._response())

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions for `X`."""
        return self._score("r2_score", self.predict(X, offset=offset), y, sample_weight)

    def _response(self) -> int:
        loss = self._fitted().model.resolved_params["loss"]
        return EXPONENTIALS if loss in LOG_LINKED else RAW_SCORES

    def _encode_targets(
        self, train: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None, None]:
        train = with_numeric_targets(train, "y", self.loss)
        if self.loss in LOG_LINKED and not train.targets.any(axis=0).all():
            raise ValueError(f'loss="{self.loss}" needs a positive target, but y is all zero.')
        if validation is not None:
            validation = with_numeric_targets(validation, "y_val", self.loss)
            if validation.targets.shape[1:] != train.targets.shape[1:]:
                raise ValueError("y_val must have as many columns as y.")
        return train, validation, None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss in LOG_LINKED
        return tags


class Classifier(ClassifierMixin, Booster):
    classes_: NDArray[Any]
    class_weight: Any

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        """Return the likeliest label of each row. `offset` is added to the raw scores."""
        return self._likeliest(self._predict(X, offset, RAW_SCORES))

    def predict_proba(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Return the probabilities of `classes_`, of shape (n_samples, n_classes)."""
        return self._predict(X, offset, PROBABILITIES)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Return the logarithms of the probabilities, which are always finite."""
        return self._predict(X, offset, LOG_PROBABILITIES)

    def decision_function(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Return raw scores, of shape (n_samples, n_classes); with two classes, the log-odds."""
        return self._predict(X, offset, RAW_SCORES)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the share of the rows of `X` whose label is predicted."""
        return self._score("accuracy_score", self.predict(X, offset=offset), y, sample_weight)

    def _likeliest(self, scores: NDArray[np.float64]) -> NDArray[Any]:
        return self.classes_[(scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(1)]

    def _encode_targets(
        self, train: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None, NDArray[Any]]:
        class_weight = labels.check_class_weight(self.class_weight)
        kept = self._kept_model()
        if kept is None or kept.classes is None:
            classes, train = labels.find_classes(train)
        else:
            classes, train = kept.classes, labels.keep_classes(train, kept.classes)
        validation = validation and labels.match_classes(validation, classes)
        if class_weight is not None:
            of_class = labels.weights_of_classes(class_weight, classes, train)
            train = labels.apply_class_weights(train, of_class)
            validation = validation and labels.apply_class_weights(validation, of_class)
        return train, validation, classes
