"""What regressors and classifiers share to say how sure a prediction is."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gbdt_sk._backends import select
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import CheckedData, EncodedData, RawData
from gbdt_sk._data.lazy import beside_batches
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.weights import describe_weights
from gbdt_sk._estimators.base import Booster
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._losses.normal import log_spread
from gbdt_sk._predict.conformal import find_limits, find_signed, measure_errors, summarise
from gbdt_sk._training.calibration import shift
from gbdt_sk._utils import FloatArray

_COVERAGE = Allowed((), float, 0, 1, "()")


class Conformal(Booster):
    """Keeps the errors that intervals and sets are made from."""

    def conformalize(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Measure the errors on fresh rows, for `predict_interval` or `predict_set`.

        A new row that is exchangeable with these is then covered with at least the chance asked.
        The predictions do not change, but standard deviations are scaled to suit these rows. The
        model keeps one number for each row and target.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Rows that no fit has seen, not even as `X_val`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        offset : array-like, default=None

        Returns
        -------
        self
        """
        predictor = self._fitted()
        model = predictor.model
        self._refuse_several_labels("conformalize")

        def score(X: Any, offset: Any) -> FloatArray:
            with predictor.scoring(self._context(), X, offset) as (_, scores):
                return scores

        scores, y = beside_batches(X, model.schema.names, offset, score, y=y)
        with select(self._context()) as backend:
            data = self._read_fresh(backend, RawData(scores, y, None, None))
            if model.responses.has_spread:
                rows = EncodedData(
                    Table.of(scores), data.targets[:, 0], describe_weights(None, data.all_rows)
                )
                shifts = np.array(
                    [0.0, log_spread(rows.targets - scores[:, 0], scores[:, 1], rows, backend)]
                )
                model, scores = shift(model, shifts), scores + shifts
            if model.classes is None:
                model = replace(model, signed_targets=find_signed(data, model))
            errors = measure_errors(backend, model, scores, data.targets)
        self._set_model(replace(model, errors=summarise(errors, len(errors))))
        return self

    def _read_fresh(self, backend: Backend, given: RawData) -> CheckedData:
        """Return rows whose targets are as the fit had them."""
        raise NotImplementedError

    def _limits(self, method: str, coverage: Any) -> FloatArray:
        self._refuse_several_labels(method)
        coverage, errors = _COVERAGE.check("coverage", coverage), self._predictor.model.errors
        if errors is None:
            raise ValueError(
                f"{method} needs the model's errors on rows that it was not trained on, and has "
                "none. Call conformalize(X, y) with fresh rows first."
            )
        return find_limits(errors, coverage)

    def _refuse_several_labels(self, method: str) -> None:
        if self._fitted().responses.is_multilabel:
            raise ValueError(f"{method} cannot be used with a multi-label y.")

    def _check_std(self, return_std: bool) -> None:
        if return_std and not self._fitted().responses.has_spread:
            raise ValueError('return_std needs a GBDTRegressor that was fitted with loss="normal".')
        if return_std and self._predictor.model.errors is None:
            warn_user(
                "This fit held no rows out, so its standard deviations are those of its training "
                "rows, and may be far too small. Call conformalize(X, y) with fresh rows, or fit "
                "with early_stopping=True."
            )
