"""The estimator of times to an event."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend, select
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import on_host
from gbdt_sk._data import Source
from gbdt_sk._data.labelled import CheckedData, RawData, outcomes
from gbdt_sk._data.survival import read_bounds
from gbdt_sk._estimators import docstrings
from gbdt_sk._estimators.constructors import parameter, with_parameters
from gbdt_sk._estimators.foreign_names import checks_keywords
from gbdt_sk._estimators.parameters import Auto
from gbdt_sk._estimators.trees import TreeBooster
from gbdt_sk._losses import loss_names
from gbdt_sk._losses.base import SURVIVAL
from gbdt_sk._losses.concordance import concordance
from gbdt_sk._model.fitted import Baseline
from gbdt_sk._predict.survival import median_times, survival_chances
from gbdt_sk._utils import FloatArray


@docstrings.fill_docstring
@with_parameters
class GBDTSurvival(TreeBooster):
    """Gradient-boosted trees for the time to an event, which some rows have not had yet.

    `y` has two columns or fields: whether the event came, and the time at which it came or at
    which the row was last seen. With ``loss="aft"`` they may instead be a ``lower`` and an
    ``upper`` bound on the time. A single column is times of events that all came.

    Parameters
    ----------
    loss : {"cox", "aft"}, default="cox"
        Proportional hazards, or accelerated failure times with a log-logistic distribution.
    aft_scale : float or "auto", default="auto"
        The scale of the logarithm of the time, in training. ``"auto"`` is that of all the rows.
    $tree_parameters
    $context_parameters

    Attributes
    ----------
    $attributes
    $tree_attributes
    """

    loss: str = parameter("cox", choices=loss_names(SURVIVAL))
    aft_scale: float | Auto = parameter("auto", low=1e-10, high=1e10, ends="[]")

    __module__ = "gbdt_sk"
    _accepts_several_targets = False

    @checks_keywords
    def predict(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return each row's risk, or raw score. The higher it is, the sooner the event."""
        return self._predict(X, offset, RAW_SCORES)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[FloatArray]:
        """Yield what `predict` would return after each round."""
        return self._stages(X, offset, RAW_SCORES)

    def predict_survival_function(self, X: Any, times: Any, *, offset: Any = None) -> FloatArray:
        """Return the chance that each row's event comes after each of these times.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        times : float or array-like of shape (n_times,)
            In the unit of `y`. Cox's curves stay level after the last event of the training rows.
        offset : array-like, default=None

        Returns
        -------
        ndarray of shape (n_samples, n_times)
        """
        baseline = self._baseline()
        with self._predictor.scoring(self._context(), X, offset) as (backend, risks):
            times = np.atleast_1d(on_host(backend, times, "times"))
            if (
                times.ndim > 1
                or not times.size
                or times.dtype.kind not in "iuf"
                or np.isnan(times).any()
            ):
                raise ValueError("times must be a number or a list of numbers, none of them NaN.")
            return survival_chances(backend, baseline, risks, times.astype(np.float64))

    def predict_median(self, X: Any, *, offset: Any = None) -> FloatArray:
        """Return the time that each row survives with even odds.

        With ``loss="cox"`` it is infinite if that is after the last event of the training rows.
        """
        baseline = self._baseline()
        with self._predictor.scoring(self._context(), X, offset) as (backend, risks):
            return median_times(backend, baseline, risks)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return Harrell's concordance: how often the earlier event of two has the higher risk.

        A pair weighs the product of its rows' weights. With no such pair, it warns and gives 0.5.
        """
        risks, y, sample_weight = self._predict_beside(X, offset, y=y, sample_weight=sample_weight)
        with select(self._context()) as backend:
            data, on_device = self._with_scores(backend, risks, RawData(X, y, sample_weight, None))
            return concordance(data, backend)(on_device)

    def _baseline(self) -> Baseline:
        if (baseline := self._fitted().model.baseline) is None:
            raise ValueError(
                "This model is from a checkpoint, and so has risks but no survival curves. Call "
                "fit with that Checkpoint to finish it."
            )
        return baseline

    def _read_y(self, backend: Backend, y: Any, name: str, source: Source) -> dict[str, Any]:
        lower, upper = read_bounds(on_host(backend, y, name), name, source)
        return {"targets": lower, "upper_bounds": upper}

    def _encode_targets(
        self, params: dict[str, Any], train: CheckedData, validations: list[CheckedData]
    ) -> tuple[CheckedData, list[CheckedData], None]:
        times = outcomes(train)
        if not np.isfinite(times[:, 1]).any():
            raise ValueError(
                "y has no event among its rows of positive weight. At least one is needed."
            )
        stops = validations and params["early_stopping"] is not False
        if stops and not np.isfinite(outcomes(validations[-1])[:, 1]).any():
            raise ValueError(
                "y_val has no event, so it cannot tell when to stop. Pass other rows, or set "
                "early_stopping=False."
            )
        if params["loss"] == "cox":
            _refuse_intervals(train, "y")
            for each in validations:
                _refuse_intervals(each, "y_val")
            return train, validations, None
        # No distribution of logarithms has an event at time zero, so it came before any other time.
        first = times.min(initial=np.inf, where=times > 0)
        first = first if first < np.inf else 1.0
        train, *validations = (
            replace(
                each, upper_bounds=np.where(each.upper_bounds == 0, first, outcomes(each)[:, 1])
            )
            for each in (train, *validations)
        )
        return train, validations, None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags


def _refuse_intervals(data: CheckedData, name: str) -> None:
    lower, upper = outcomes(data).T
    if ((lower < upper) & (upper < np.inf)).any():
        raise ValueError(f'{name} has events between two bounds, which need loss="aft".')
