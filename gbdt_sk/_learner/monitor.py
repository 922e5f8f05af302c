"""What is recorded after each round, and which value decides when to stop."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gbdt_sk._backends.protocol import PARTS, Backend, RoundReport
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._learner.custom_metrics import callable_metric, scorer_metric
from gbdt_sk._learner.losses import CUSTOM, best_constants, make_losses, score_rows
from gbdt_sk._learner.metrics import METRIC_NAMES, Metric, named_metric
from gbdt_sk._learner.responses import Responses
from gbdt_sk._learner.run import Reading
from gbdt_sk._learner.task import Task

# Past this, sums of the loss come near to overflowing.
_DIVERGED_LOSS = 1e230
_METRIC_OF_CUSTOM_LOSS = {"regressor": "squared_error", "classifier": "log_loss", "ranker": "ndcg"}


def choose_metrics(task: Task, params: dict[str, Any]) -> list[Metric]:
    """Return none if the losses that a round reports are all that is needed."""
    responses, wanted = Responses.of(params, task.classes, task.n_targets), task.eval_metrics
    if not wanted and params["loss"] == CUSTOM:
        wanted = [_METRIC_OF_CUSTOM_LOSS[task.kind]]
    elif not wanted and (params["loss"] == "ndcg" or responses.quantile_ranks is not None):
        wanted = [params["loss"]]
    metrics: list[Metric] = []
    for each in wanted:
        if isinstance(each, str):
            metric = named_metric(each, task.kind, params, responses)
            metric = metric or scorer_metric(each, responses)
        else:
            metric = callable_metric(each, responses)
        if metric is None:
            raise ValueError(
                f"eval_metric has {each!r}. A {task.kind} takes a callable, the name of a "
                f"scikit-learn scorer, or one of: {', '.join(METRIC_NAMES[task.kind])}."
            )
        name, names, copy = metric.name, [known.name for known in metrics], 1
        while name in names:  # two lambdas, say
            copy += 1
            name = f"{metric.name} {copy}"
        if params["loss"] == CUSTOM and not task.eval_metrics:
            metric = replace(metric, doubt=f"{name} may not suit your loss. Set eval_metric.")
        metrics.append(replace(metric, name=name))
    return metrics


class Monitor:
    """`parts` are the training rows, and the validation rows if there are any."""

    def __init__(
        self, backend: Backend, task: Task, params: dict[str, Any], parts: list[Dataset]
    ) -> None:
        self._loss_name, self.metrics = params["loss"], choose_metrics(task, params)
        self._measures = [[each.bind(data, backend) for each in self.metrics] for data in parts]
        self._scales: list[float] = []
        has_targets = task.classes is None and (task.n_targets or 1) > 1
        if has_targets and params["early_stopping"] and not self.metrics:
            # Each target counts by its share of the best constant's loss, whatever its scale.
            losses = make_losses(params, 0, task.n_targets)
            constants = best_constants(backend, parts[0], losses)
            scored = score_rows(backend, parts[0], losses, constants, trains=False)
            scored.evaluate()
            self._scales = [loss or math.inf for loss in scored.mean_losses()]

    def read(self, index: int, report: RoundReport, scores: Callable[[], list[Any]]) -> Reading:
        """`scores()` gives each part's, and must be those of this round if there are metrics."""
        values = {}
        for part, losses in zip(PARTS, report.losses, strict=False):
            if not all(loss < _DIVERGED_LOSS for loss in losses):
                raise ValueError(
                    f"The {part} loss diverged in round {index + 1}. Lower learning_rate, raise "
                    "reg_lambda, or look for extreme values in the data."
                )
            values[part] = {self._loss_name: math.fsum(losses) / len(losses)}
        if self.metrics:
            for part, measures, of_part in zip(PARTS, self._measures, scores(), strict=False):
                values[part] = {
                    metric.name: _finite(measure(of_part), metric, part, index)
                    for metric, measure in zip(self.metrics, measures, strict=True)
                }
        score = next(iter(values[part].values()))
        if self._scales:
            shares = (loss / scale for loss, scale in zip(losses, self._scales, strict=True))
            return Reading(values, score, math.fsum(shares))
        is_gain = bool(self.metrics) and self.metrics[0].higher_is_better
        return Reading(values, score, -score if is_gain else score)


def _finite(value: float, metric: Metric, part: str, index: int) -> float:
    if not math.isfinite(value):
        raise ValueError(
            f"eval_metric {metric.name} is {value} on the {part} rows in round {index + 1}."
        )
    return value
