"""A fit of trees: one run, or a run that finds when to stop and then a refit on all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import EncodedData, stack_rows
from gbdt_sk._losses import mean_losses
from gbdt_sk._losses.base import Loss
from gbdt_sk._model.files import require
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.accurate import RECIPE_VERSION
from gbdt_sk._training.advice import warn_if_folds_lack_a_class, warn_if_leaked
from gbdt_sk._training.calibration import calibrate
from gbdt_sk._training.checkpoints import (
    RECIPE,
    CheckpointFile,
    fingerprint,
    fingerprint_data,
    open_checkpoint,
)
from gbdt_sk._training.constraints import make_constraints
from gbdt_sk._training.cross_validation import (
    bin_split,
    mean_model,
    out_of_fold_predictions,
    raw_scores,
    split_fold,
)
from gbdt_sk._training.folds import Fold, make_fold, make_joint_fold
from gbdt_sk._training.monitor import Monitor, choose_metrics
from gbdt_sk._training.presets import AUTO, Plan, resolve_tree_settings
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.stages import BinnedFold, bin_parts, boost, prepare
from gbdt_sk._training.state import ProgressStore, TrainingState
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_NEARLY_BEST = 1.01
_SHRINK_FACTORS = [percent / 100 for percent in range(100, 69, -2)]


class _Run(NamedTuple):
    """What boosting gave: a model for each fold, and the state that they share."""

    models: list[Model]
    folds: list[Fold]
    state: TrainingState


def fit_forest(backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
    """Fit with an estimator's checked `params`, in which `random_state` is a seed."""
    store = request.store or open_checkpoint(request.callbacks)
    saved = store.saved[0] if store and store.saved else None
    recipe = store.recipe if saved and isinstance(store, CheckpointFile) else RECIPE_VERSION
    request = replace(request, recipe=0 if params["preset"] == "plain" else recipe)
    request, settings, fold, splits = plan = resolve_tree_settings(backend, request, params, saved)
    if finished := request.finished_model(settings):
        return finished
    refits = settings.refit and (settings.early_stopping or bool(splits))
    if refits:
        _check_refit(request, settings)
    refit_store = store.for_refit() if store and refits else None
    choose_metrics(request, settings)  # to refuse a bad one before any work
    # All the rows are binned once, for the splits and for the refit.
    whole = _bin_fold(backend, request, settings, fold, None) if splits else None

    first_settings = _in_strides(request, settings) if refits else settings
    run = _run(backend, plan._replace(settings=first_settings), whole, store)
    if request.chooses_holdout(settings) and request.guards_rows:
        warn_if_leaked(backend, request, fold, run.state, not request.eval_metrics)
    model, trained, held_out = None, fold.train, []
    if refits and not run.state.stopped_by_callback:
        model, trained = _refit(backend, plan, whole, run, refit_store)
        held_out = list(zip(run.models, run.folds, strict=True))
    elif len(run.folds[0].parts) == 1:
        # Given rounds must equal a warm start's, which would go on from the moved scores.
        is_free = params["n_estimators"] == AUTO and not params["warm_start"]
        model = run.models[0] if is_free else None
    if model and request.guards_rows:
        model = calibrate(backend, model, request.losses(settings), trained, held_out)
    if request.cv is None:
        return model or run.models[0]
    if model is None:
        warn_if_folds_lack_a_class(request, run.folds)
        model = mean_model(run.models)
    return replace(model, oof_prediction=out_of_fold_predictions(backend, plan, *run[:2]))


def _bin_fold(
    backend: Backend, request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> BinnedFold:
    prepared = prepare(backend, request, settings, fold, start)
    return BinnedFold(prepared, bin_parts(backend, settings, prepared))


def _run(
    backend: Backend, plan: Plan, whole: BinnedFold | None, store: ProgressStore | None
) -> _Run:
    """Train on the plan's splits, or else on its fold. `whole` is that fold, if it is binned.

    Go on from the stored models or the warm start's, if there are any.
    """
    request, settings, fold, splits = plan
    folds = [split_fold(fold, each) for each in splits] or [fold]
    by_part = zip(*(each.parts for each in folds), strict=True)
    pooled = [stack_rows(part, fold.train.table) for part in by_part] if splits else fold.parts
    monitor = Monitor(backend, request, settings, pooled)
    starts: Sequence[Model | None] = [request.warm_model] * len(folds)
    state = TrainingState.after(request.warm_model)
    if store:
        store.identify(partial(_fingerprints, backend, plan, monitor))
        if store.saved:
            starts, state = store.saved, store.resume(settings)
            require(len(starts) == len(folds), "a checkpoint lacks a fold")

    if whole and splits:
        prepared = map(partial(prepare, backend, request, settings), folds, starts)
        binned = list(map(partial(bin_split, backend, settings, whole), prepared, splits))
    elif whole and starts[0] is None:
        binned = [whole]
    else:
        binned = [_bin_fold(backend, request, settings, fold, starts[0])]
    return _Run(boost(backend, request, settings, binned, monitor, state, store), folds, state)


def _refit(
    backend: Backend, plan: Plan, whole: BinnedFold | None, run: _Run, store: ProgressStore | None
) -> tuple[Model | None, EncodedData]:
    """Train for as long as the stopping run suggests. Return the model, if done, and its rows."""
    request, settings, fold, _ = plan
    shrinks = settings.refit_shrink and settings.early_stopping and request.warm_model is None
    factor = _best_shrink_factor(backend, request.losses(settings), run) if shrinks else 1
    if request.validation is not None:
        fold = make_joint_fold(backend, request, fold)
    elif whole is None:
        fold = make_fold(backend, request, fold.limits)
    n_rounds = _count_refit_rounds(plan, run, fold.train.n_rows)
    callbacks = [_RefitCallback(each) for each in request.callbacks if isinstance(each, Callback)]
    refit = Plan(
        replace(request, eval_metrics=[], callbacks=callbacks),
        replace(settings, early_stopping=False, n_estimators=n_rounds),
        fold,
        [],
    )
    (model,), _, state = _run(backend, refit, whole, store)
    if state.n_run < n_rounds:
        return None, fold.train
    if factor != 1:  # in place, since no other model has these trees
        np.multiply(model.forest.value, factor, out=model.forest.value)
    refitted = replace(
        model,
        resolved_params=settings.as_params(),
        history=run.models[0].history,
        best_score=run.state.best_score,
    )
    return refitted, fold.train


def _fingerprints(backend: Backend, plan: Plan, monitor: Monitor) -> dict[str, str]:
    request, fold, warm_model = plan.request, plan.fold, plan.request.warm_model
    fingerprints = {
        "the data": fingerprint_data(backend, fold.schema, fold.parts),
        "the constraints": fingerprint(*vars(make_constraints(request, fold.schema)).values()),
        "eval_metric": fingerprint([metric.name for metric in monitor.metrics]),
        "the model of warm_start": fingerprint(warm_model and warm_model.forest.value),
    }
    if request.guards_rows:
        fingerprints[RECIPE] = str(request.recipe)
    if plan.splits:
        fingerprints["cv"] = fingerprint(*chain(*plan.splits))
    if request.has_groups:
        fingerprints["groups"] = fingerprint(fold.train.groups)
    return fingerprints


def _check_refit(request: FitRequest, settings: TreeSettings) -> None:
    if settings.refit_shrink and request.custom_loss:
        raise ValueError(
            "refit_shrink needs the value of the loss, which a function does not give."
        )
    if settings.refit_stride > 1 and request.has_schedule:
        raise ValueError("refit_stride must be 1 when a callback sets the learning rate.")


def _in_strides(request: FitRequest, settings: TreeSettings) -> TreeSettings:
    """Return the settings of the stopping run, in which a round stands for `refit_stride`."""
    n_before = request.n_warm_rounds
    stride = settings.refit_stride if settings.early_stopping else 1

    def count(n_rounds: int) -> int:
        return min(n_rounds, n_before - (n_before - n_rounds) // stride)

    return replace(
        settings,
        learning_rate=settings.learning_rate * stride,
        n_estimators=count(settings.n_estimators),
        small_tree_rounds=count(settings.small_tree_rounds),
        refit_stride=1,
    )


def _count_refit_rounds(plan: Plan, run: _Run, n_rows: int) -> int:
    """More rows bear more rounds, about in proportion."""
    request, settings = plan.request, plan.settings
    if not settings.early_stopping:
        return settings.n_estimators
    trained_share = 1 - settings.validation_fraction
    if request.cv is not None or request.validation is not None:
        trained_share = sum(each.train.n_rows for each in run.folds) / (len(run.folds) * n_rows)
    n_before, n_kept = request.n_warm_rounds, run.state.n_kept
    if request.rows_recur and not (request.eval_metrics or request.custom_loss or n_before):
        # More rounds gain on the rows that recur, so take those that cost the others little.
        losses = np.array(next(iter(run.state.history["validation"].values())))
        n_kept = 1 + int(np.flatnonzero(losses <= _NEARLY_BEST * losses.min())[-1])
    n_new = round((n_kept - n_before) * settings.refit_stride / trained_share)
    return min(n_before + n_new, settings.n_estimators)


def _best_shrink_factor(backend: Backend, losses: list[Loss], run: _Run) -> float:
    """Return the factor on the trees' sum that has the least loss on the held-out rows."""
    totals = np.zeros(len(_SHRINK_FACTORS))
    for model, fold in zip(run.models, run.folds, strict=True):
        data, base_scores = fold.parts[1], model.forest.base_scores
        of_trees = raw_scores(backend, model, data) - base_scores
        share = data.weights.total / run.folds[0].parts[1].weights.total
        for index, factor in enumerate(_SHRINK_FACTORS):
            offsets = factor * of_trees + (0.0 if data.offsets is None else data.offsets)
            shrunk = replace(data, offsets=offsets)
            totals[index] += share * math.fsum(mean_losses(backend, shrunk, losses, base_scores))
    return _SHRINK_FACTORS[totals.argmin()]


@dataclass(frozen=True)
class _RefitCallback(Callback):
    """A callback during a refit. It has seen the rounds once, so only rates and time limits act."""

    callback: Callback

    def learning_rate(self, index: int, rate: float | None) -> float | None:
        return self.callback.learning_rate(index, rate)

    def after_round(self, round: Round) -> bool:
        return isinstance(self.callback, TimeBudget) and self.callback.after_round(round)
