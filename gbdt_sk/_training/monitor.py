"""What is recorded after each round, and which value decides when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import PARTS, Backend, RoundReport
from gbdt_sk._backends.scored import ScoredData
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._losses import CUSTOM, best_constants, mean_losses, score_rows
from gbdt_sk._losses.base import SURVIVAL
from gbdt_sk._losses.metrics import Metric, metric_names, named_metric
from gbdt_sk._losses.responses import Responses
from gbdt_sk._losses.user_metrics import callable_metric, scorer_metric
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import Settings
from gbdt_sk._training.state import RoundMetrics

# Past this, sums of the loss come near to overflowing.
_DIVERGED_LOSS = 1e230
_METRIC_OF_CUSTOM_LOSS = {"regressor": "squared_error", "classifier": "log_loss", "ranker": "ndcg"}


def choose_metrics(request: FitRequest, settings: Settings) -> list[Metric]:
    """Return the metrics to measure: none, if the losses that a round reports are enough."""
    responses = Responses.of(settings, request.classes, request.n_targets)
    wanted, kind = request.eval_metrics, request.estimator_kind
    if not wanted and settings.loss == CUSTOM:
        wanted = [_METRIC_OF_CUSTOM_LOSS[kind]]
    elif not wanted and (settings.loss == "ndcg" or responses.quantile_ranks is not None):
        wanted = [settings.loss]
    metrics, has_scorers = list[Metric](), kind != SURVIVAL
    for each in wanted:
        if isinstance(each, str):
            metric = named_metric(each, kind, settings, responses)
            metric = metric or (scorer_metric(each, responses) if has_scorers else None)
        else:
            metric = callable_metric(each, responses)
        if metric is None:
            scorers = ", the name of a scikit-learn scorer," if has_scorers else ""
            raise ValueError(
                f"eval_metric has {each!r}. A {kind} takes a callable{scorers} or one of: "
                f"{', '.join(metric_names(kind))}."
            )
        name, names, copy = metric.name, [known.name for known in metrics], 1
        while name in names:  # two lambdas, say
            copy += 1
            name = f"{metric.name} {copy}"
        if settings.loss == CUSTOM and not request.eval_metrics:
            hint = f"{name} may not suit your loss. Set eval_metric."
            metric = replace(metric, early_stop_hint=hint)
        metrics.append(replace(metric, name=name))
    return metrics


class Monitor:
    """Measures each round, on the training rows and on the validation rows if there are any.

    The scores of the `watched` sets come with those of the validation rows, and before them.
    """

    def __init__(
        self,
        backend: Backend,
        request: FitRequest,
        settings: Settings,
        parts: list[EncodedData],
        watched: Sequence[EncodedData] = (),
    ) -> None:
        self._loss_name, self.metrics = settings.loss, choose_metrics(request, settings)
        self._xp = backend.xp
        self._names = (
            PARTS[0],
            *(f"{PARTS[1]}_{at}" for at in range(len(watched))),
            *PARTS[1 : len(parts)],
        )
        sets = [*watched, *parts[1:]]
        self._bounds = list(pairwise(accumulate((each.table.n_rows for each in sets), initial=0)))
        parts, responses = (
            [parts[0], *sets],
            Responses.of(settings, request.classes, request.n_targets),
        )
        self._measures = [[each.bind(data, backend) for each in self.metrics] for data in parts]
        self._observe = (
            request.observer(backend, settings, responses, parts) if request.observer else None
        )
        self.reads_scores = bool(self.metrics or watched or self._observe)
        losses, zeros = request.losses(settings), np.zeros(request.n_outputs)
        self._scored = [
            score_rows(backend, replace(each, offsets=None), losses, zeros, trains=False)
            for each in (sets if watched and not self.metrics else ())
        ]
        self._scales: list[float] = []
        has_targets = request.classes is None and (request.n_targets or 1) > 1
        if has_targets and settings.early_stopping and not self.metrics:
            # Each target counts by its share of the best constant's loss, whatever its scale.
            constants = best_constants(backend, parts[0], losses)
            at_constants = mean_losses(backend, parts[0], losses, constants)
            self._scales = [loss or math.inf for loss in at_constants]

    def read(
        self, index: int, report: RoundReport, scores: Callable[[], list[Any]]
    ) -> RoundMetrics:
        """Return a round's metrics. `scores()` gives each part's raw scores after that round."""
        values, all_losses = {}, report.losses
        by_set = self._split(scores()) if self.reads_scores else []
        if self._observe:
            self._observe(by_set)
        if self._scored:
            all_losses = [all_losses[0], *map(_losses_at, self._scored, by_set[1:])]
        for part, losses in zip(self._names, all_losses, strict=False):
            if not all(loss < _DIVERGED_LOSS for loss in losses):
                raise ValueError(
                    f"The {part} loss diverged in round {index + 1}. Lower learning_rate, raise "
                    "reg_lambda, or look for extreme values in the data."
                )
            values[part] = {self._loss_name: math.fsum(losses) / len(losses)}
        for part, measures, of_part in zip(self._names, self._measures, by_set, strict=False):
            if measures:
                values[part] = {
                    metric.name: _finite(measure(of_part), metric, part, index)
                    for metric, measure in zip(self.metrics, measures, strict=True)
                }
        score = next(iter(values[part].values()))
        if self._scales:
            shares = (loss / scale for loss, scale in zip(losses, self._scales, strict=True))
            return RoundMetrics(values, score, math.fsum(shares))
        is_gain = bool(self.metrics) and self.metrics[0].higher_is_better
        return RoundMetrics(values, score, -score if is_gain else score)

    def _split(self, scores: list[Any]) -> list[Any]:
        """Return the scores of the training rows, and then of each validation set."""
        of_sets = (scores[1][:, start:stop] for start, stop in self._bounds)
        return [scores[0], *map(self._xp.ascontiguousarray, of_sets)]


def _losses_at(scored: ScoredData, scores: Any) -> list[float]:
    scored.scores[...] = scores
    scored.evaluate()
    return scored.mean_losses()


def _finite(value: float, metric: Metric, part: str, index: int) -> float:
    if not math.isfinite(value):
        raise ValueError(
            f"eval_metric {metric.name} is {value} on the {part} rows in round {index + 1}."
        )
    return value
