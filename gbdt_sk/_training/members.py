"""The members of `preset="best"`: what they differ in, how they are weighted, and their sum."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import RoundReport
from gbdt_sk._losses import score_rows
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._training.cross_validation import raw_scores
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.presets import Plan
from gbdt_sk._training.runs import Run, Runner
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.state import RoundMetrics
from gbdt_sk._utils import FloatArray

_N_SHARES = 10
_MANY_ROWS = 200_000
# A first member that stops before so many times its small trees' rounds shows a noisy target.
_NOISY_LENGTH = 1.5
_EXACT_CUTS = {"random_cuts": 0.0, "grow_policy": "symmetric", "max_leaves": 64}
_SMALL_TREES = {"max_leaves": 4, "subsample": 0.7}
_LARGE_TREES = {
    "grow_policy": "lossguide",
    "max_leaves": 127,
    "small_tree_rounds": 0,
    "random_cuts": 1.0,
}


class Member(NamedTuple):
    """One forest of a model."""

    settings: TreeSettings
    reads_arithmetic: bool = True


def count_members(plan: Plan) -> int:
    """There is only one where no held-out rows could weigh them."""
    settings = plan.settings
    if settings.preset != "best" or not settings.early_stopping or plan.request.warm_model:
        return 1
    return 2 if plan.fold.train.n_rows > _MANY_ROWS else 3 + _has_arithmetic(plan)


def choose_member(plan: Plan, index: int, runs: Sequence[Run]) -> Member:
    """Return the next member, given the runs of those before it. Given values are kept in all."""
    settings = plan.settings
    if index == 0:
        return Member(settings)
    exact = dict(_EXACT_CUTS)
    if settings.grow_policy != "mixed" or "max_leaves" not in plan.free:
        del exact["grow_policy"], exact["max_leaves"]  # symmetric trees have their limits
    n_rounds = runs[0].state.n_kept * settings.refit_stride
    is_noisy = n_rounds < _NOISY_LENGTH * settings.small_tree_rounds
    others: list[tuple[dict[str, Any], bool]] = [({}, False)] * _has_arithmetic(plan)
    others += [(exact, False), (_SMALL_TREES, True) if is_noisy else (_LARGE_TREES, False)]
    changes, reads_arithmetic = others[index - 1]
    changes = {name: value for name, value in changes.items() if name in plan.free}
    seed = (settings.random_state + index) % 2**64
    return Member(replace(settings, random_state=seed, **changes), reads_arithmetic)


def _has_arithmetic(plan: Plan) -> bool:
    return bool(plan.fold.arithmetic or plan.fold.crosses)


def weigh_members(runner: Runner, runs: list[Run]) -> tuple[FloatArray, float]:
    """Return the members' weights, and their sum's score on the held-out rows.

    Each share of the weight in turn goes to the member that then gives the least loss.
    """
    backend, (request, settings, *_), held_out = runner.backend, runner.plan, runner.pooled[1]
    monitor, losses = Monitor(backend, request, settings, [held_out]), request.losses(settings)
    scores = [_held_out_scores(backend, run) for run in runs]

    def measure(shares: FloatArray) -> RoundMetrics:
        total: Any = sum(
            share / shares.sum() * each for share, each in zip(shares, scores, strict=True)
        )
        rows = replace(
            held_out, offsets=total + (0 if held_out.offsets is None else held_out.offsets)
        )
        scored = score_rows(backend, rows, losses, np.zeros(request.n_outputs), trains=False)
        scored.evaluate()
        return monitor.read(0, RoundReport([], [scored.mean_losses()]), lambda: [scored.scores])

    shares = np.zeros(len(runs))
    for _ in range(_N_SHARES):
        shares = min(shares + np.eye(len(runs)), key=lambda each: measure(each).to_minimise)
    return shares / _N_SHARES, measure(shares).score


def _held_out_scores(backend: Backend, run: Run) -> FloatArray:
    pairs = zip(run.models, run.folds, strict=True)
    return np.concatenate([raw_scores(backend, model, fold.parts[1]) for model, fold in pairs])


def blend(models: Sequence[Model], weights: Sequence[float]) -> Model:
    """Return one model whose raw score is the weighted sum of these, which have the same inputs.

    Their rounds are interleaved, so that each is as far along as the others at any stage.
    """
    if len(models) == 1:
        return models[0]
    pairs = list(zip((each.forest for each in models), weights, strict=True))
    forests = [replace(each, value=w * each.value, gain=w * each.gain) for each, w in pairs]
    progress = np.concatenate([np.arange(each.n_rounds) / each.n_rounds for each in forests])
    by_round = np.arange(len(progress) * forests[0].trees_per_round).reshape(len(progress), -1)
    joined = Forest.followed_by(*forests).take_trees(
        by_round[progress.argsort(kind="stable")].ravel()
    )
    base_scores = np.array([w * each.base_scores for each, w in pairs]).cumsum(axis=0)[-1]
    return replace(models[0], core=replace(joined, base_scores=base_scores))
