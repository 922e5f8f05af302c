"""A fit of trees: one run, or a run that finds when to stop and then a refit on all rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._losses import mean_losses
from gbdt_sk._losses.base import Loss
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._training.checkpoints import fingerprint, fingerprint_data, open_checkpoint
from gbdt_sk._training.constraints import make_constraints
from gbdt_sk._training.folds import Fold, make_fold
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.presets import resolve_tree_settings
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.stages import bin_parts, boost, prepare
from gbdt_sk._training.state import ProgressStore, TrainingState
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_SHRINK_FACTORS = [percent / 100 for percent in range(100, 69, -2)]


def fit_forest(backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
    """Fit with an estimator's checked `params`, in which `random_state` is a seed."""
    store = request.store or open_checkpoint(request.callbacks)
    settings, fold = resolve_tree_settings(backend, request, params, store.saved if store else None)
    if finished := request.finished_model(settings):
        return finished
    if not (settings.refit and settings.early_stopping and request.validation is None):
        return _run(backend, request, settings, fold, store)[0]

    _check_refit(request, settings)
    refit_store, limits = store.for_refit() if store else None, fold.limits
    stopped, state = _run(backend, request, _in_strides(request, settings), fold, store)
    if state.stopped_by_callback:
        return stopped
    shrinks = settings.refit_shrink and request.warm_model is None
    factor = _best_shrink_factor(backend, request.losses(settings), fold, stopped) if shrinks else 1
    fold = make_fold(backend, request, limits)
    refit = _for_refit(request, settings, state.n_kept)
    model, state = _run(backend, *refit, fold, refit_store)
    if state.n_run < refit[1].n_estimators:  # a callback ended it
        return stopped
    return replace(
        model,
        core=replace(model.forest, value=factor * model.forest.value),
        resolved_params=settings.as_params(),
        history=stopped.history,
        best_score=stopped.best_score,
    )


def _run(
    backend: Backend,
    request: FitRequest,
    settings: TreeSettings,
    fold: Fold,
    store: ProgressStore | None,
) -> tuple[Model, TrainingState]:
    """Train on one fold, going on from the stored model or the warm start's, if there is one."""
    monitor = Monitor(backend, request, settings, fold.parts)
    start, state = request.warm_model, TrainingState.after(request.warm_model)
    if store:
        store.identify(partial(_fingerprints, backend, request, fold, monitor))
        if store.saved:
            start, state = store.saved, store.resume(settings)

    prepared = prepare(backend, request, settings, fold, start)
    binned = bin_parts(backend, settings, prepared)
    return boost(backend, request, settings, prepared, binned, monitor, state, store), state


def _fingerprints(
    backend: Backend, request: FitRequest, fold: Fold, monitor: Monitor
) -> dict[str, str]:
    warm_model = request.warm_model
    return {
        "the data": fingerprint_data(backend, fold.schema, fold.parts),
        "the constraints": fingerprint(*vars(make_constraints(request, fold.schema)).values()),
        "eval_metric": fingerprint([metric.name for metric in monitor.metrics]),
        "the model of warm_start": fingerprint(warm_model and warm_model.forest.value),
    }


def _check_refit(request: FitRequest, settings: TreeSettings) -> None:
    if settings.refit_shrink and request.custom_loss:
        raise ValueError(
            "refit_shrink needs the value of the loss, which a function does not give."
        )
    if settings.refit_stride > 1 and request.has_schedule:
        raise ValueError("refit_stride must be 1 when a callback sets the learning rate.")


def _in_strides(request: FitRequest, settings: TreeSettings) -> TreeSettings:
    """Return the settings of the stopping run, in which a round stands for `refit_stride`."""
    n_before, stride = request.n_warm_rounds, settings.refit_stride

    def count(n_rounds: int) -> int:
        return min(n_rounds, n_before - (n_before - n_rounds) // stride)

    return replace(
        settings,
        learning_rate=settings.learning_rate * stride,
        n_estimators=count(settings.n_estimators),
        small_tree_rounds=count(settings.small_tree_rounds),
        refit_stride=1,
    )


def _for_refit(
    request: FitRequest, settings: TreeSettings, best_round: int
) -> tuple[FitRequest, TreeSettings]:
    """More rows bear more rounds, about in proportion."""
    n_before, stride = request.n_warm_rounds, settings.refit_stride
    n_new = round((best_round - n_before) * stride / (1 - settings.validation_fraction))
    n_rounds = min(n_before + n_new, settings.n_estimators)
    callbacks = [_RefitCallback(each) for each in request.callbacks if isinstance(each, Callback)]
    return (
        replace(request, eval_metrics=[], callbacks=callbacks),
        replace(settings, early_stopping=False, n_estimators=n_rounds),
    )


def _best_shrink_factor(backend: Backend, losses: list[Loss], fold: Fold, stopped: Model) -> float:
    """Return the factor on the trees' sum that has the least loss on the held-out rows."""
    forest, data = stopped.forest, fold.parts[1]
    table = stopped.pipeline.transform(data.table)
    of_trees = backend.predict(PackedForest(forest), table, RAW_SCORES) - forest.base_scores

    def loss_at(factor: float) -> float:
        offsets = factor * of_trees + (0.0 if data.offsets is None else data.offsets)
        shrunk = replace(data, offsets=offsets)
        return math.fsum(mean_losses(backend, shrunk, losses, forest.base_scores))

    return min(_SHRINK_FACTORS, key=loss_at)


@dataclass(frozen=True)
class _RefitCallback(Callback):
    """A callback during a refit. It has seen the rounds once, so only rates and time limits act."""

    callback: Callback

    def learning_rate(self, index: int, rate: float | None) -> float | None:
        return self.callback.learning_rate(index, rate)

    def after_round(self, round: Round) -> bool:
        return isinstance(self.callback, TimeBudget) and self.callback.after_round(round)
