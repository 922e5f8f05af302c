"""A fit of trees: one run, or a run that finds when to stop and then a refit on all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._losses import mean_losses
from gbdt_sk._losses.base import Loss
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.accurate import RECIPE_VERSION, shorten_refit
from gbdt_sk._training.advice import warn_if_folds_lack_a_class, warn_if_leaked
from gbdt_sk._training.calibration import calibrate
from gbdt_sk._training.checkpoints import (
    CheckpointFile,
    open_checkpoint,
)
from gbdt_sk._training.cross_validation import (
    mean_model,
    out_of_fold_predictions,
    raw_scores,
)
from gbdt_sk._training.derivation import add_arithmetic, derive
from gbdt_sk._training.folds import make_fold, make_joint_fold
from gbdt_sk._training.members import Member, blend, choose_member, count_members, weigh_members
from gbdt_sk._training.monitor import choose_metrics
from gbdt_sk._training.pilots import choose_arithmetic
from gbdt_sk._training.presets import AUTO, Plan, resolve_tree_settings, with_column_share
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.runs import Run, Runner
from gbdt_sk._training.settings import ARITHMETIC, TreeSettings
from gbdt_sk._training.stages import BinnedFold, bin_fold
from gbdt_sk._training.state import ProgressStore
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_NEARLY_BEST = 1.01
_SHRINK_FACTORS = [percent / 100 for percent in range(100, 69, -2)]


def fit_forest(backend: Backend, request: FitRequest, params: dict[str, Any]) -> Model:
    """Fit with an estimator's checked `params`, in which `random_state` is a seed."""
    store = request.store or open_checkpoint(request.callbacks)
    saved = store.saved[0] if store and store.saved else None
    recipe = store.recipe if saved and isinstance(store, CheckpointFile) else RECIPE_VERSION
    request = replace(request, recipe=0 if params["preset"] == "plain" else recipe, store=store)
    plan = resolve_tree_settings(backend, request, params, saved)
    request, settings = plan.request, plan.settings
    if finished := request.finished_model(settings):
        return finished
    if plan.refits:
        _check_refit(request, settings)
    choose_metrics(request, settings)  # to refuse a bad one before any work
    if ARITHMETIC in (settings.derived_features or ()) and not request.warm_model:
        plan = with_column_share(plan._replace(fold=choose_arithmetic(backend, plan)))
    # All the rows are binned once, for the splits and for the refit.
    whole = bin_fold(backend, request, plan.settings, plan.fold, None) if plan.splits else None
    members = _run_members(Runner(backend, plan, whole))
    run = members.blended_run()
    if request.chooses_holdout(settings) and request.guards_rows:
        warn_if_leaked(backend, request, plan.fold, run.state, not request.eval_metrics)
    model, trained, held_out = None, plan.fold.train, []
    if plan.refits and not members.were_stopped:
        refitter = Runner(backend, _plan_refit(backend, plan, whole), whole)
        model, trained = _refit_members(plan, refitter, members), refitter.plan.fold.train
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


class _Trained(NamedTuple):
    """A member after its first run."""

    member: Member
    run: Run
    title: str
    refit_store: ProgressStore | None


class _Members(NamedTuple):
    """The members that have a weight, and what their sum reports."""

    trained: list[_Trained]
    weights: list[float]
    first: Run  # the first member's, whether it has a weight or not
    best_score: float | None
    were_stopped: bool  # by a callback

    def blend(self, models: Sequence[Model], resolved_params: dict[str, Any]) -> Model:
        """Sum a model of each member. The sum has the first's history."""
        reports: Any = {"history": self.first.models[0].history, "best_score": self.best_score}
        return replace(blend(models, self.weights), resolved_params=resolved_params, **reports)

    def blended_run(self) -> Run:
        by_fold = zip(*(each.run.models for each in self.trained), strict=True)
        resolved_params = self.first.models[0].resolved_params
        return self.first._replace(models=[self.blend(each, resolved_params) for each in by_fold])


def _run_members(runner: Runner) -> _Members:
    """Give each member its first run, until a callback stops one. Then weigh them."""
    plan, request, store = runner.plan, runner.plan.request, runner.plan.request.store
    count, trained = count_members(plan), list[_Trained]()
    # All are opened before any run writes, so that the files of another fit are dropped.
    stores = [store, *(store and store.for_run(f"member{at + 1}") for at in range(1, count))]
    refit_stores = [each.for_run("refit") if each and plan.refits else None for each in stores]
    for index in range(count):
        member = choose_member(plan, index, [each.run for each in trained])
        title = f"{index + 1} of {count} " if count > 1 else ""
        settings = _in_strides(request, member.settings) if plan.refits else member.settings
        titled = replace(request, title=title)
        run = runner.run(titled, settings, stores[index], member.reads_arithmetic)
        trained.append(_Trained(member, run, title, refit_stores[index]))
        if run.state.stopped_by_callback:
            break
    first, were_stopped = trained[0].run, run.state.stopped_by_callback
    if len(trained) == 1:
        return _Members(trained, [1.0], first, first.state.best_score, were_stopped)
    weights, score = weigh_members(runner, [each.run for each in trained])
    kept = [each for each, weight in zip(trained, weights, strict=True) if weight]
    return _Members(kept, weights[weights > 0].tolist(), first, score, were_stopped)


def _plan_refit(backend: Backend, plan: Plan, whole: BinnedFold | None) -> Plan:
    """Return a plan to train on all the rows."""
    request, settings, fold = plan.request, plan.settings, plan.fold
    if request.validation is not None:
        joint = derive(backend, request, settings, make_joint_fold(backend, request, fold))
        fold = add_arithmetic(backend, joint, fold.arithmetic, fold.crosses)
    elif whole is None:
        fold = derive(backend, request, settings, make_fold(backend, request, fold.limits))
    callbacks = [_RefitCallback(each) for each in request.callbacks if isinstance(each, Callback)]
    return Plan(replace(request, eval_metrics=[], callbacks=callbacks), settings, fold, [])


def _refit_members(plan: Plan, refitter: Runner, members: _Members) -> Model | None:
    """Train each for as long as its stopping run suggests. Return their sum, if all are done."""
    backend, request, models, resolved = refitter.backend, plan.request, [], None
    for (settings, reads_arithmetic), run, title, store in members.trained:
        shrinks = settings.refit_shrink and settings.early_stopping and request.warm_model is None
        factor = _best_shrink_factor(backend, request.losses(settings), run) if shrinks else 1
        n_rows = refitter.plan.fold.train.n_rows
        if plan.free >= {"learning_rate", "n_estimators", "refit_stride", "small_tree_rounds"}:
            settings = shorten_refit(settings, _count_refit_rounds(request, settings, run, n_rows))
        n_rounds = _count_refit_rounds(request, settings, run, n_rows)
        resolved = resolved or settings.as_params()
        settings = replace(settings, early_stopping=False, n_estimators=n_rounds)
        titled = replace(refitter.plan.request, title=title and f"refit {title}")
        (model,), _, state = refitter.run(titled, settings, store, reads_arithmetic)
        if state.n_run < n_rounds:
            return None
        if factor != 1:  # in place, since no other model has these trees
            np.multiply(model.forest.value, factor, out=model.forest.value)
        models.append(model)
    return members.blend(models, resolved or {})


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


def _count_refit_rounds(request: FitRequest, settings: TreeSettings, run: Run, n_rows: int) -> int:
    """More rows bear more rounds, about in proportion."""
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


def _best_shrink_factor(backend: Backend, losses: list[Loss], run: Run) -> float:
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
