"""Training on all the rows, for as long as a stopping run on some of them suggests."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._losses import mean_losses
from gbdt_sk._losses.base import Loss
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.accurate import shorten_refit
from gbdt_sk._training.cross_validation import (
    raw_scores,
)
from gbdt_sk._training.derivation import add_arithmetic, derive
from gbdt_sk._training.folds import make_fold, make_joint_fold
from gbdt_sk._training.presets import STRIDDEN, Plan
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.runs import Member, Run, Runner
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.stages import BinnedFold
from gbdt_sk._training.state import ProgressStore
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_NEARLY_BEST = 1.01
_SHRINK_FACTORS = [percent / 100 for percent in range(100, 69, -2)]


def check_refit(request: FitRequest, settings: TreeSettings) -> None:
    if settings.refit_shrink and request.custom_loss:
        raise ValueError(
            "refit_shrink needs the value of the loss, which a function does not give."
        )
    if settings.refit_stride > 1 and request.has_schedule:
        raise ValueError("refit_stride must be 1 when a callback sets the learning rate.")


def in_strides(request: FitRequest, settings: TreeSettings) -> TreeSettings:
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


def plan_refit(backend: Backend, plan: Plan, whole: BinnedFold | None) -> Plan:
    """Return a plan to train on all the rows."""
    request, settings, fold = plan.request, plan.settings, plan.fold
    if request.validation is not None:
        joint = derive(backend, request, settings, make_joint_fold(backend, request, fold))
        fold = add_arithmetic(backend, joint, fold.arithmetic, fold.crosses)
    elif whole is None:
        fold = derive(backend, request, settings, make_fold(backend, request, fold.limits))
    callbacks = [_RefitCallback(each) for each in request.callbacks if isinstance(each, Callback)]
    return Plan(
        replace(request, eval_metrics=[], callbacks=callbacks, watched=()), settings, fold, []
    )


def refit(
    plan: Plan, refitter: Runner, member: Member, stopped: Run, store: ProgressStore | None
) -> Model | None:
    """Return a member's model of the refitter's rows, unless time runs out."""
    request, settings, n_rows = plan.request, member.settings, refitter.plan.fold.train.n_rows
    shrinks = settings.refit_shrink and settings.early_stopping and request.warm_model is None
    factor = (
        _best_shrink_factor(refitter.backend, request.losses(settings), stopped) if shrinks else 1
    )
    if plan.free >= STRIDDEN:
        settings = shorten_refit(settings, _count_refit_rounds(request, settings, stopped, n_rows))
    n_rounds = _count_refit_rounds(request, settings, stopped, n_rows)
    to_the_end = replace(settings, early_stopping=False, n_estimators=n_rounds)
    title = member.title and f"refit {member.title}"
    (model,), _, state = refitter.run(member._replace(settings=to_the_end, title=title), store)
    if state.n_run < n_rounds:
        return None
    if factor != 1:  # in place, since no other model has these trees
        np.multiply(model.forest.value, factor, out=model.forest.value)
        model.forest.terms["slope"] *= factor
    return replace(model, resolved_params=settings.as_params())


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
