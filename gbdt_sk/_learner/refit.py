"""Fitting twice: with rows held out to find how many rounds to grow, and then on all rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._learner.losses import score_rows
from gbdt_sk._learner.run import Run
from gbdt_sk._learner.task import Task
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.statistics import look_up, make_lookups
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_SHARES = [percent / 100 for percent in range(100, 69, -2)]

# Fits once. The run is None if a warm start left no round to grow.
Fit: TypeAlias = Callable[[Task, dict[str, Any]], tuple[Model, Run | None]]


def stop_and_refit(
    backend: Backend, task: Task, params: dict[str, Any], stop: Fit, refit: Fit
) -> Model:
    """A fit that a callback ends gives the model of the stopping run."""
    if params["refit_shrink"] and task.custom_loss:
        raise ValueError(
            "refit_shrink needs the value of the loss, which a function does not give."
        )
    if params["refit_stride"] > 1 and task.has_schedule:
        raise ValueError("refit_stride must be 1 when a callback sets the learning rate.")
    n_before, stride = task.kept.core.n_rounds if task.kept else 0, params["refit_stride"]

    def in_strides(n_rounds: int) -> int:
        return min(n_rounds, n_before - (n_before - n_rounds) // stride)

    strides = {
        "learning_rate": params["learning_rate"] * stride,
        "n_estimators": in_strides(params["n_estimators"]),
        "small_tree_rounds": in_strides(params["small_tree_rounds"]),
        "refit_stride": 1,
    }
    stopped, run = stop(task, params | strides)
    if run is None or run.was_called_off:
        return stopped

    params = stopped.resolved_params | {name: params[name] for name in strides}
    # More rows bear more rounds, about in proportion.
    n_new = round((run.n_kept - n_before) * stride / (1 - params["validation_fraction"]))
    n_rounds = min(n_before + n_new, params["n_estimators"])
    callbacks = [_Quiet(each) for each in task.callbacks if isinstance(each, Callback)]
    model, run = refit(
        replace(task, eval_metrics=[], callbacks=callbacks),
        params | {"early_stopping": False, "n_estimators": n_rounds},
    )
    if run is None or run.n_run < n_rounds:
        return stopped
    if params["refit_shrink"] and task.kept is None:
        share = _best_share(backend, task, stopped)
        model = replace(model, core=replace(model.forest, value=share * model.forest.value))
    return replace(
        model, resolved_params=params, history=stopped.history, best_score=stopped.best_score
    )


def _best_share(backend: Backend, task: Task, stopped: Model) -> float:
    """Return the share of the trees' sum that has the least loss on the held-out rows."""
    params, forest = stopped.resolved_params, stopped.forest
    data = task.encode(task.train.where(task.hold_out(params)), stopped.schema)
    table = look_up(data.table, make_lookups(stopped.schema, stopped.statistics))
    of_trees = backend.predict(PackedForest(forest), table, RAW_SCORES) - forest.base_scores

    def loss_at(share: float) -> float:
        offsets = share * of_trees + (0.0 if data.offsets is None else data.offsets)
        shrunk = replace(data, offsets=offsets)
        scored = score_rows(backend, shrunk, task.losses(params), forest.base_scores, trains=False)
        scored.evaluate()
        return math.fsum(scored.mean_losses())

    return min(_SHARES, key=loss_at)


@dataclass(frozen=True)
class _Quiet(Callback):
    """A callback has seen the rounds once, with their validation metrics. Only a clock runs on."""

    callback: Callback

    def learning_rate(self, index: int, rate: float | None) -> float | None:
        return self.callback.learning_rate(index, rate)

    def after_round(self, round: Round) -> bool:
        return isinstance(self.callback, TimeBudget) and self.callback.after_round(round)
