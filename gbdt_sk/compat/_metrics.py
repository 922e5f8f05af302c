"""The libraries' metrics, by our own where they are the same but for a constant."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from gbdt_sk._backends.layout import LOGARITHMS, PROBABILITIES, RAW_SCORES
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import weighted_mean
from gbdt_sk._losses import LossSettings
from gbdt_sk._losses.metrics import Measure, named_metric
from gbdt_sk._losses.responses import Responses
from gbdt_sk._utils import FloatArray

RISING = {"auc", "weighted_auc", "average_precision", "r2", "ndcg", "map"}
_OF_CLASSIFIERS = {"log_loss", "error", "auc", "weighted_auc", "average_precision"}
_OF_RANKERS = {"ndcg", "map"}
_DEVIANCES = {
    "poisson",
    "poisson_nll",
    "gamma",
    "gamma_deviance",
    "total_gamma_deviance",
    "tweedie",
}
_OF_REGRESSORS = _DEVIANCES | {"quantile", "huber"}


class Wanted(NamedTuple):
    """A metric, under the name that the library reports it by."""

    label: str
    name: str
    parameter: float | None = None  # a threshold, a depth, a quantile, a slope or a power
    empty_query: float = 1.0  # what a query with no relevant row counts as

    def suits(self, kind: str) -> bool:
        owners = {"classifier": _OF_CLASSIFIERS, "ranker": _OF_RANKERS, "regressor": _OF_REGRESSORS}
        return all(kind == owner for owner, names in owners.items() if self.name in names)


@dataclass(frozen=True)
class Measurer:
    """Makes the measures of one set of rows. Each reads [output][row] scores on the device."""

    backend: Backend
    settings: LossSettings
    responses: Responses
    data: EncodedData
    own_loss: Callable[[], float]  # the fit's loss on these rows, in the latest round

    def reads_scores(self, wanted: Wanted) -> bool:
        """Whether the measure needs more than the loss that each round reports anyway."""
        name = "squared_error" if wanted.name == "rmse" else wanted.name
        is_usual = name in ("squared_error", "log_loss") and self.data.queries is None
        return not (is_usual and name == self.settings.loss)

    def measure(self, wanted: Wanted) -> Measure:
        name, parameter, is_regressor = (
            wanted.name,
            wanted.parameter,
            self.responses.classes is None,
        )
        if name in _DEVIANCES:
            return self._likelihood(name, parameter)
        if name in _OF_RANKERS:
            return self._of_queries(wanted)
        if name == "weighted_auc" and self.responses.n_classes > 2:
            return self._weighted_auc()
        if name in ("auc", "weighted_auc", "average_precision"):
            return self._ours(name if name == "average_precision" else "roc_auc")
        if name == "error" and parameter is None and not self.responses.is_multilabel:
            return self._ours("error_rate")
        if name in ("quantile", "huber"):
            changes = (
                {}
                if parameter is None
                else {"quantile" if name == "quantile" else "huber_delta": parameter}
            )
            return self._ours(name, **changes)
        if name in ("rmse", "rmsle"):
            squares = self.measure(
                wanted._replace(name={"rmse": "squared_error"}.get(name, "squared_log"))
            )
            return lambda scores: math.sqrt(squares(scores))
        if name == "r2":
            targets, squares = (
                self.data.targets,
                self.measure(wanted._replace(name="squared_error")),
            )
            variance = self._mean(np.square(targets - self._mean(targets)))
            return lambda scores: 1 - squares(scores) / variance if variance else 0.0
        is_loss = (
            name in ("squared_error", "absolute_error")
            and is_regressor
            and self.data.queries is None
        )
        return self._ours(name) if is_loss or name == "log_loss" else self._of_rows(wanted)

    def predictions(self, scores: Any, is_raw: bool = False) -> FloatArray:
        """Return what the libraries give a metric: of two classes, the second's probability."""
        responses = self.responses
        response = (
            RAW_SCORES if is_raw else PROBABILITIES if responses.n_classes else responses.predicted
        )
        results = responses.respond(self.backend, self.backend.fetch(scores).T.copy(), response)
        return results[:, -1] if len(scores) == 1 else results

    def _ours(self, name: str, **changes: Any) -> Measure:
        settings = replace(self.settings, **changes)
        if name == settings.loss and settings == self.settings and name != "ndcg":
            return lambda _: self.own_loss()
        kind = (
            "ranker"
            if self.data.queries is not None
            else "classifier"
            if self.responses.n_classes
            else "regressor"
        )
        metric = named_metric(name, kind, settings, self.responses)
        assert metric is not None
        return metric.bind(self.data, self.backend)

    def _mean(self, values: FloatArray) -> float:
        by_output = values.reshape(len(values), -1).T
        return math.fsum(weighted_mean(each, self.data.weights) for each in by_output) / len(
            by_output
        )

    def _likelihood(self, name: str, power: float | None) -> Measure:
        """Half the deviance, plus what a perfect fit would leave."""
        y, factor, rest = self.data.targets, 0.5, 0.0
        if name == "tweedie":
            power = power or self.settings.tweedie_power
            deviance = self._ours(name, tweedie_power=power)
            rest = self._mean(y ** (2 - power) * (1 / (2 - power) - 1 / (1 - power)))
        else:
            deviance = self._ours("poisson" if "poisson" in name else "gamma")
        if "poisson" in name:
            rest = self._mean(y - xlogy(y, y) + (gammaln(y + 1) if name == "poisson_nll" else 0))
        elif name == "gamma":
            rest = self._mean(1 + np.log(y))
        elif "deviance" in name:
            factor = self.data.weights.total if "total" in name else 1.0
        return lambda scores: factor * deviance(scores) + rest

    def _of_rows(self, wanted: Wanted) -> Measure:
        if self.responses.n_classes > 2:
            raise ValueError(f"The metric {wanted.label} does not suit more than two classes.")
        y, parameter = self.data.targets.astype(np.float64).squeeze(), wanted.parameter

        def log1p(values: FloatArray) -> FloatArray:
            return self.backend.link((1 + values).reshape(-1, 1), LOGARITHMS).reshape(values.shape)

        slope = parameter or 1.0
        by_name: dict[str, Callable[[Any], Any]] = {
            "squared_error": lambda p: np.square(p - y),
            "absolute_error": lambda p: np.abs(p - y),
            "squared_log": lambda p: np.square(log1p(p) - log1p(y)),
            "mape": lambda p: np.abs(p - y) / np.maximum(np.abs(y), parameter or 1e-100),
            "mphe": lambda p: slope * slope * (np.sqrt(1 + np.square((p - y) / slope)) - 1),
            "error": lambda p: 1.0 * ((p > (0.5 if parameter is None else parameter)) != y),
        }
        return lambda scores: self._mean(
            np.atleast_1d(by_name[wanted.name](self.predictions(scores)))
        )

    def _weighted_auc(self) -> Measure:
        """Each class against the rest, weighted by its rows."""
        data, binary = self.data, replace(self.responses, classes=np.arange(2))
        weights = np.bincount(data.targets, data.weights.or_ones()).tolist()
        areas = {
            at: replace(
                self, responses=binary, data=replace(data, targets=data.targets == at)
            )._ours("roc_auc")
            for at, weight in enumerate(weights)
            if weight
        }

        def measure(scores: Any) -> float:
            columns = self.backend.arrays.ascontiguousarray(self.predictions(scores).T)
            return math.fsum(
                weights[at] * area(columns[at][None]) for at, area in areas.items()
            ) / math.fsum(weights)

        return measure

    def _of_queries(self, wanted: Wanted) -> Measure:
        assert self.data.queries is not None
        _, queries, sizes = np.unique(self.data.queries, return_inverse=True, return_counts=True)
        is_relevant, depth = self.data.targets > 0, int(wanted.parameter or sizes.max())
        n_relevant, weights = (
            np.bincount(queries, is_relevant),
            np.bincount(queries, self.data.weights.or_ones()) / sizes,
        )
        weights /= math.fsum(weights)
        of_empty = wanted.empty_query * math.fsum(weights[n_relevant == 0])
        if wanted.name == "ndcg":
            ndcg = self._ours(f"ndcg@{depth}")
            return lambda scores: ndcg(scores) + of_empty
        ranks = 1 + np.arange(len(queries)) - (sizes.cumsum() - sizes).repeat(sizes)
        before = (n_relevant.cumsum() - n_relevant).repeat(sizes)
        shares = (weights / np.clip(n_relevant, 1, depth)).repeat(sizes) * (ranks <= depth) / ranks

        def mean_average_precision(scores: Any) -> float:
            hits = is_relevant[np.lexsort((-self.backend.fetch(scores)[0], queries))]
            return math.fsum(((hits.cumsum() - before) * shares)[hits]) + of_empty

        return mean_average_precision
