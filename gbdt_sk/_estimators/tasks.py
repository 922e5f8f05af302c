"""What makes a booster a regressor or a classifier."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gbdt_sk._backends.layout import EXPONENTIALS, LOG_PROBABILITIES, PROBABILITIES, RAW_SCORES
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import CheckedData, RawData, offset_means_alone
from gbdt_sk._data.names import headers_of, match_headers
from gbdt_sk._data.targets import only_column, read_numeric_targets
from gbdt_sk._estimators import labels
from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.parameters import check_eval_metric
from gbdt_sk._estimators.uncertainty import Conformal
from gbdt_sk._losses import loss_types
from gbdt_sk._predict.conformal import find_intervals, find_sets, spreads
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray


class Regressor(RegressorMixin, Conformal):
    """Reads `y` as numbers, and predicts them."""

    @checks_keywords
    def predict(self, X: Any, *, offset: Any = None, return_std: bool = False) -> Any:
        """Return the predicted targets, shaped as `y` was. `offset` is added to the raw scores.

        With ``loss="normal"``, `return_std` gives a pair: those, and their standard deviations.
        """
        if not return_std:
            return self._predict(X, offset, self._response())
        self._check_std(return_std)
        with self._predictor.scoring(self._context(), X, offset) as (backend, scores):
            return scores[:, 0].copy(), spreads(backend, scores)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> FloatArray:
        """Return intervals that hold this share of new rows' targets.

        They come from the errors on the rows that `fit` held out, or that `conformalize` was given.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        coverage : float, default=0.9
        offset : array-like, default=None

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_targets, 2) if `y` was 2-D
            The lower and the upper ends.
        """
        limits, model = self._limits("predict_interval", coverage), self._predictor.model
        with self._predictor.scoring(self._context(), X, offset) as (backend, scores):
            intervals = find_intervals(backend, model, scores, limits)
        return intervals if model.responses.has_targets else intervals[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R² for the rows of `X`; with several quantiles, the mean D² pinball score."""
        predicted, y, sample_weight = self._predict_beside(
            X, offset, y=y, sample_weight=sample_weight
        )
        params = self._predictor.model.resolved_params
        if self._predictor.responses.quantile_ranks is None:
            return self._score("r2_score", predicted, y, sample_weight)
        return fmean(
            self._score("d2_pinball_score", column, y, sample_weight, alpha=quantile)
            for column, quantile in zip(predicted.T, params["quantile"], strict=True)
        )

    def _read_fresh(self, backend: Backend, given: RawData) -> CheckedData:
        model = self._predictor.model
        data = with_numeric_targets(
            self._check_data(backend, "", given), "y", [("loss", model.resolved_params["loss"])]
        )
        targets = data.targets.reshape(data.n_rows, -1)
        if targets.shape[1] != model.responses.n_intervals:
            raise ValueError(f"y must have {model.responses.n_intervals} column(s), as in fit.")
        order = match_headers("y", headers_of(given.y), model.target_names)
        return replace(data, targets=targets if order is None else targets[:, order])

    def _response(self) -> int:
        return self._fitted().responses.predicted

    def _encode_targets(
        self, params: dict[str, Any], train: CheckedData, validations: list[CheckedData]
    ) -> tuple[CheckedData, list[CheckedData], None]:
        loss, quantiles = params["loss"], params.get("quantile")
        uses = [("loss", loss), *(("eval_metric", m) for m in check_eval_metric(self.eval_metric))]
        train = with_numeric_targets(train, "y", uses)
        has_log_link = loss_types()[loss].link == EXPONENTIALS
        adds_trees = "preset" in params and self._warm_model()
        if has_log_link and not adds_trees and not train.source.largest(train.targets).all():
            raise ValueError(f'loss="{loss}" needs a positive target, but y is all zero.')
        validations = [with_numeric_targets(each, "y_val", uses) for each in validations]
        _check_same_columns(train, validations)
        if loss_types()[loss].n_scores > 1:
            train, *validations = (_for_mean_and_spread(each) for each in (train, *validations))
        if isinstance(quantiles, list):
            if loss != "quantile":
                raise ValueError('A list for quantile needs loss="quantile".')
            if len(set(quantiles)) < len(quantiles):
                raise ValueError(f"quantile has a value twice: {quantiles}.")
            train = _for_each_quantile(train, len(quantiles))
            validations = [_for_each_quantile(each, len(quantiles)) for each in validations]
        return train, validations, None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        loss = loss_types().get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = loss is not None and loss.least_target >= 0
        return tags


class Classifier(ClassifierMixin, Conformal):
    """Reads `y` as labels, and predicts them and their probabilities."""

    classes_: AnyArray
    class_weight: Any

    @checks_keywords
    def predict(self, X: Any, *, offset: Any = None) -> AnyArray:
        """Return the likeliest label of each row. `offset` is added to the raw scores."""
        return self._likeliest(self._predict(X, offset, RAW_SCORES))

    @checks_keywords
    def predict_proba(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return the probabilities of `classes_`, or of each of several labels, a column each."""
        return self._predict(X, offset, PROBABILITIES)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return the logarithms of the probabilities, which are always finite."""
        return self._predict(X, offset, LOG_PROBABILITIES)

    @checks_keywords
    def decision_function(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return raw scores, of shape (n_samples, n_classes); with two classes, the log-odds."""
        return self._predict(X, offset, RAW_SCORES)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the share of the rows of `X` whose label is predicted."""
        found, y, sample_weight = self._predict_beside(X, offset, y=y, sample_weight=sample_weight)
        return self._score("accuracy_score", found, y, sample_weight)

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> BoolArray:
        """Return sets of classes that hold this share of new rows' labels.

        They come from the errors on the rows that `fit` held out, or that `conformalize` was given.
        If the model is right more often than `coverage`, its least sure rows get empty sets.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        coverage : float, default=0.9
        offset : array-like, default=None

        Returns
        -------
        ndarray of bool, of shape (n_samples, n_classes)
            Whether each of `classes_` is in the row's set.
        """
        limits = self._limits("predict_set", coverage)
        with self._predictor.scoring(self._context(), X, offset) as (backend, scores):
            return find_sets(backend, scores, limits)

    def _read_fresh(self, backend: Backend, given: RawData) -> CheckedData:
        data = _flatten(self._check_data(backend, "", given), "y")
        if data.targets.ndim > 1:
            raise ValueError("y must have 1 column, as in fit.")
        return labels.keep_classes(data, self.classes_, "conformalize")

    def _likeliest(self, scores: FloatArray) -> AnyArray:
        return self._predictor.responses.likeliest(scores)

    def _encode_targets(
        self, params: dict[str, Any], train: CheckedData, validations: list[CheckedData]
    ) -> tuple[CheckedData, list[CheckedData], AnyArray]:
        class_weight = labels.check_class_weight(self.class_weight)
        train, validations = _flatten(train, "y"), [_flatten(each, "y_val") for each in validations]
        _check_same_columns(train, validations)
        if train.targets.ndim == 2:
            if class_weight is not None:
                raise ValueError("class_weight cannot be used with a multi-label y.")
            classes, train = labels.read_indicators(train, "y")
            return (
                train,
                [labels.read_indicators(each, "y_val")[1] for each in validations],
                classes,
            )
        warm, caller = self._warm_model(), "partial_fit" if self._batch else "warm_start"
        known = warm.classes if warm else None
        if self._batch and self._batch.classes is not None:
            known = labels.declare_classes(self._batch.classes, known, train)
        if known is None:
            classes, train = labels.find_classes(train)
        else:
            classes, train = known, labels.keep_classes(train, known, caller)
        validations = [labels.match_classes(each, classes) for each in validations]
        if class_weight is not None:
            of_class = labels.weights_of_classes(class_weight, classes, train)
            train = labels.apply_class_weights(train, of_class)
            validations = [labels.apply_class_weights(each, of_class) for each in validations]
        return train, validations, classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.classifier_tags.multi_label = True
        return tags


def _flatten(data: CheckedData, name: str) -> CheckedData:
    if data.targets.shape[1:] != (1,):
        return data
    return replace(data, targets=only_column(data.targets, name))


def _check_same_columns(train: CheckedData, validations: list[CheckedData]) -> None:
    if any(each.targets.shape[1:] != train.targets.shape[1:] for each in validations):
        raise ValueError("y_val must have as many columns as y.")


def _for_mean_and_spread(data: CheckedData) -> CheckedData:
    if data.targets.shape[1:] not in ((), (1,)):
        raise ValueError('loss="normal" cannot be used with several targets.')
    return replace(data, targets=data.targets.reshape(-1), offsets=offset_means_alone(data.offsets))


def _for_each_quantile(data: CheckedData, count: int) -> CheckedData:
    """Each quantile is fitted as a target of its own."""
    if data.targets.shape[1:] not in ((), (1,)):
        raise ValueError("A list for quantile cannot be used with several targets.")
    column = data.targets.reshape(-1, 1)
    return replace(data, targets=np.broadcast_to(column, (len(column), count)))


def with_numeric_targets(data: CheckedData, name: str, uses: list[tuple[str, Any]]) -> CheckedData:
    """Read the targets as numbers. `uses` has each (parameter, loss) that must accept them."""
    targets = read_numeric_targets(data.targets, name, data.source)
    least, greatest = data.source.smallest(targets).min(), data.source.largest(targets).max()
    for parameter, value in uses:
        loss = loss_types().get(value) if isinstance(value, str) else None
        if loss and not loss.least_target <= least <= greatest <= loss.greatest_target:
            found = least if least < loss.least_target else greatest
            raise ValueError(
                f'{parameter}="{value}" takes no {loss.refused_targets}, but {name} has {found}.'
            )
    return replace(data, targets=targets)
