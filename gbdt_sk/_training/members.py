"""The members of `preset="best"`: what they differ in, how they are weighted, and their sum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import RoundReport
from gbdt_sk._losses import score_rows
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._training.accurate import TINY_ROWS
from gbdt_sk._training.cross_validation import raw_scores
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.presets import Plan
from gbdt_sk._training.refit import in_strides, refit
from gbdt_sk._training.runs import Member, Run, Runner
from gbdt_sk._training.state import ProgressStore, RoundMetrics
from gbdt_sk._utils import FloatArray, cached_property

_N_SHARES = 10
_MANY_ROWS = 200_000
# A first member that stops before so many times its small trees' rounds shows a noisy target.
_NOISY_LENGTH = 1.5
_EXACT_CUTS = {"random_cuts": 0.0}
_SAMPLED_ROWS = {"subsample": 0.7}
_SMALL_TREES = {"max_leaves": 4}
_SYMMETRIC_TREES = {"grow_policy": "symmetric", "max_leaves": 64}
_LARGE_TREES = {
    "grow_policy": "lossguide",
    "max_leaves": 127,
    "small_tree_rounds": 0,
    "random_cuts": 1.0,
}


class _Trained(NamedTuple):
    """A member after its first run."""

    member: Member
    run: Run
    refit_store: ProgressStore | None


@dataclass(frozen=True)
class Members:
    """The members that have a weight. Their sum reports the history of the fit's first run."""

    plan: Plan
    trained: list[_Trained]
    weights: list[float]
    first: Run
    best_score: float | None
    were_stopped: bool  # by a callback

    @cached_property
    def run(self) -> Run:
        """The first runs, summed fold by fold."""
        by_fold = zip(*(each.run.models for each in self.trained), strict=True)
        params = self.first.models[0].resolved_params
        return self.first._replace(models=[self._sum(each, params) for each in by_fold])

    def refit(self, refitter: Runner) -> Model | None:
        """Return the sum of their refits, unless time runs out."""
        models = []
        for member, run, store in self.trained:
            if (model := refit(self.plan, refitter, member, run, store)) is None:
                return None
            models.append(model)
        is_first = self.trained[0].run is self.first
        return self._sum(
            models, models[0].resolved_params if is_first else self.plan.settings.as_params()
        )

    def _sum(self, models: Sequence[Model], params: dict[str, Any]) -> Model:
        model, history = blend(models, self.weights), self.first.models[0].history
        return replace(model, resolved_params=params, history=history, best_score=self.best_score)


def train_members(runner: Runner) -> Members:
    """Give each member its first run, until a callback stops one. Then weigh them."""
    plan, request, store = runner.plan, runner.plan.request, runner.plan.request.store
    count, trained = _count_members(plan), list[_Trained]()
    # All are opened before any run writes, so that the files of another fit are dropped.
    stores = [store, *(store and store.for_run(f"member{at + 1}") for at in range(1, count))]
    refit_stores = [each.for_run("refit") if each and plan.refits else None for each in stores]
    for index in range(count):
        member = _choose_member(plan, index, trained[0].run) if index else Member(plan.settings)
        member = member._replace(title=f"{index + 1} of {count} " if count > 1 else "")
        settings = in_strides(request, member.settings) if plan.refits else member.settings
        run = runner.run(member._replace(settings=settings), stores[index])
        trained.append(_Trained(member, run, refit_stores[index]))
        if run.state.stopped_by_callback:
            break
    first, were_stopped = trained[0].run, run.state.stopped_by_callback
    if len(trained) == 1:
        return Members(plan, trained, [1.0], first, first.state.best_score, were_stopped)
    weights, score = weigh_members(runner, [each.run for each in trained])
    kept = [each for each, weight in zip(trained, weights, strict=True) if weight]
    return Members(plan, kept, weights[weights > 0].tolist(), first, score, were_stopped)


def _count_members(plan: Plan) -> int:
    """There is only one where no held-out rows could weigh them."""
    settings = plan.settings
    if settings.preset != "best" or not settings.early_stopping or plan.request.warm_model:
        return 1
    return 2 if plan.fold.train.n_rows > _MANY_ROWS else 4 if plan.fold.has_arithmetic else 3


def _choose_member(plan: Plan, index: int, first: Run) -> Member:
    """Return a later member. It changes only the parameters that were "auto"."""
    settings = plan.settings
    may_be_symmetric = settings.grow_policy == "mixed" and "max_leaves" in plan.free
    # In a tiny table nothing may depend on single rows, so that weights act as repeats.
    may_sample = plan.fold.train.n_rows >= TINY_ROWS
    is_noisy = (
        first.state.n_kept * settings.refit_stride < _NOISY_LENGTH * settings.small_tree_rounds
    )
    exact = _EXACT_CUTS | (_SYMMETRIC_TREES if may_be_symmetric else {})
    small = _SMALL_TREES | (_SAMPLED_ROWS if may_sample else {})
    # Each one's changes, and whether it reads arithmetic.
    later: list[tuple[dict[str, Any], bool]] = [({}, False)] if plan.fold.has_arithmetic else []
    later += [(exact, False), (small, True) if is_noisy else (_LARGE_TREES, False)]
    changes, reads_arithmetic = later[index - 1]
    changes = {name: value for name, value in changes.items() if name in plan.free}
    seed = (settings.random_state + index) % 2**64
    return Member(replace(settings, random_state=seed, **changes), reads_arithmetic)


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
    forests = [replace(each.with_leaves(partial(mul, w)), gain=w * each.gain) for each, w in pairs]
    progress = np.concatenate([np.arange(each.n_rounds) / each.n_rounds for each in forests])
    by_round = np.arange(len(progress) * forests[0].trees_per_round).reshape(len(progress), -1)
    joined = Forest.followed_by(*forests).take_trees(
        by_round[progress.argsort(kind="stable")].ravel()
    )
    base_scores = np.array([w * each.base_scores for each, w in pairs]).cumsum(axis=0)[-1]
    return replace(models[0], core=replace(joined, base_scores=base_scores))
