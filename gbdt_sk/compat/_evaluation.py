"""Measuring each round on the validation sets, as the libraries report it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from gbdt_sk._backends import select
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses import CUSTOM, LossSettings
from gbdt_sk._losses.responses import Responses
from gbdt_sk._utils import FloatArray
from gbdt_sk.callbacks import Round
from gbdt_sk.compat._metrics import RISING, Measurer, Wanted
from gbdt_sk.compat._rows import Rows

# From y, the predictions, the weights and the queries' sizes: (name, value, is_higher_better).
UserMetric: TypeAlias = Callable[..., list[tuple[str, float, bool]]]


class Result(NamedTuple):
    """One metric on one set."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool

    def is_cv_result(self) -> bool:
        """LightGBM's own callbacks ask."""
        return False


class NoBooster:
    """What a callback is given in place of the library's booster."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A callback asked the booster for {name}, but gbdt_sk has none until the fit ends. "
            "To stop early, use early_stopping_rounds."
        )


class Evaluation:
    """A `ScoreObserver`, and the callback that then measures. A subclass says what follows."""

    def __init__(
        self, sets: list[Rows], metrics: list[Wanted], functions: list[UserMetric]
    ) -> None:
        self.sets, self._metrics, self._functions = sets, metrics, functions
        self.history: dict[str, dict[str, list[float]]] = {}
        self._scores: list[Any] = []
        self._losses: list[float] = []

    def follow_round(self, round: Round, results: list[Result]) -> bool:
        """Return whether to stop."""
        raise NotImplementedError

    def bind(
        self,
        backend: Backend,
        settings: LossSettings,
        responses: Responses,
        parts: list[EncodedData],
    ) -> Callable[[list[Any]], None] | None:
        others = iter(range(1, len(parts)))
        self._bound, self._is_raw = [], settings.loss == CUSTOM
        for rows in self.sets:
            at = 0 if rows.is_training else next(others)
            measurer = Measurer(
                backend, settings, responses, parts[at], partial(self._losses.__getitem__, at)
            )
            self._bound.append((rows, at, measurer, [*map(measurer.measure, self._metrics)]))
        self._scores = [None] * len(parts)
        measurers = (measurer for _, _, measurer, _ in self._bound)
        reads = (each.reads_scores(wanted) for each in measurers for wanted in self._metrics)
        return partial(setattr, self, "_scores") if self._functions or any(reads) else None

    def __call__(self, round: Round) -> bool:
        self._losses[:] = [next(iter(each.values())) for each in round.metrics.values()]
        results = self._measure()
        for dataset, metric, value, _ in results:
            self.history.setdefault(dataset, {}).setdefault(metric, []).append(value)
        return self.follow_round(round, results)

    def measure_once(self, ranker: Any, scores: FloatArray) -> list[Result]:
        """Measure a fitted ranker's scores for the only set."""
        model = ranker._predictor.model
        with select(ranker._context()) as backend:
            data, on_device = ranker._with_scores(backend, scores, self.sets[0].raw())
            self.bind(backend, model.loss_settings, model.responses, [data, data])
            self._scores = [None, on_device[None]]
            return self._measure()

    def _measure(self) -> list[Result]:
        results = []
        for rows, at, measurer, measures in self._bound:
            scores = self._scores[at]
            for wanted, measure in zip(self._metrics, measures, strict=True):
                results.append(
                    Result(rows.name, wanted.label, measure(scores), wanted.name in RISING)
                )
            for function in self._functions:
                y, weights, sizes = rows.for_function(measurer.data.targets)
                found = function(y, measurer.predictions(scores, self._is_raw), weights, sizes)
                results += (
                    Result(rows.name, name, float(value), bool(rises))
                    for name, value, rises in found
                )
        return results
