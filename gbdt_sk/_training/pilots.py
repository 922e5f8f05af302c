"""Choosing arithmetic by three short fits on a sample of the rows.

The first finds the columns that matter. The second has all their combinations, and finds those that
its trees use most. The third has only those, which are kept if its held-out loss is clearly lower.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.sampling import PILOT_STREAM, hash_rows
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.arithmetic import OPERATIONS, Arithmetic, RelativeValue
from gbdt_sk._features.derived import Derivation
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF
from gbdt_sk._model.inspection import total_by_column
from gbdt_sk._peers import Peers
from gbdt_sk._training.constraints import make_constraints
from gbdt_sk._training.derivation import add_arithmetic
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.holdout import deal_splits
from gbdt_sk._training.presets import Plan, with_column_share
from gbdt_sk._training.runs import Member, Run, Runner, bin_whole
from gbdt_sk._training.stages import arithmetic_inputs, plan_encoding
from gbdt_sk._utils import FloatArray
from gbdt_sk.callbacks import Callback, Round, TimeBudget

_N_NUMBERS, _N_CATEGORIES, _N_RELATIVE_NUMBERS, _N_KEPT = 9, 4, 3, 16
_MAX_ROWS, _MAX_COLUMNS = 30_000, 2048
# The choice has seen the held-out rows, so noise gains up to this over the root of their number.
_CHANCE_GAIN = 0.3
_HELD_OUT_SHARE = 0.25
_SHARE_OF_BUDGET = 0.25
_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.2,
    "n_estimators": 150,
    "early_stopping": True,
    "n_iter_no_change": 10,
    "grow_policy": "lossguide",
    "max_leaves": 16,
    "small_tree_rounds": 0,
    "subsample": 1.0,
    "target_encoding_joint": False,
    "target_encoding_copies": 1,
}

Cross = tuple[int, int]


def choose_arithmetic(backend: Backend, plan: Plan, saved: Model | None) -> Fold:
    """Return the plan's fold with the arithmetic that helps, or with a resumed model's."""
    request, fold = plan.request, plan.fold
    if saved:
        return add_arithmetic(backend, fold, *_arithmetic_of(saved, plan))
    is_wide = request.bin_rows or len(fold.schema.features) > _MAX_COLUMNS
    if is_wide or not (plan.may_hold_out or plan.settings.early_stopping):
        return fold
    pilots = _Pilots.of(backend, plan)
    first = pilots.run((), ())
    importances = sum(total_by_column(each, "gain") for each in first.models)
    candidates, crosses = _list_candidates(plan, first, np.asarray(importances))
    if first.state.stopped_by_callback or not (candidates or crosses):
        return fold
    second = pilots.run(candidates, crosses)
    gains = _count_gains(second, candidates, crosses)
    kept = [at for at in np.argsort(-gains, kind="stable")[:_N_KEPT].tolist() if gains[at] > 0]
    crosses = [crosses[at - len(candidates)] for at in kept if at >= len(candidates)]
    candidates = [candidates[at] for at in kept if at < len(candidates)]
    third = pilots.run(candidates, crosses)
    before, held_out = first.state.least_loss, [each.parts[1] for each in first.folds]
    n_held_out = sum(
        each.weights.count if request.weights_are_rows else each.n_rows for each in held_out
    )
    helps = third.state.least_loss < before - abs(before) * _CHANCE_GAIN / math.sqrt(n_held_out)
    return add_arithmetic(backend, fold, candidates, crosses) if helps else fold


def _arithmetic_of(model: Model, plan: Plan) -> tuple[Sequence[Derivation], list[Cross]]:
    """Return what a model has beyond the plan's own derived columns and target statistics."""
    if model.schema.features != plan.fold.schema.features:
        return [], []  # resuming will say that the data differs
    derived, own = model.pipeline.derived, plan.fold.derived
    added = derived.derivations[len(own.derivations) if own else 0 :] if derived else ()
    encoder = plan_encoding(plan.request, plan.settings, plan.fold, None)
    step = target_statistics_of(model.pipeline)
    listed = [each.columns for each in step.statistics] if step else []
    pairs = listed[len(encoder.columns) if encoder else 0 :]
    return added, [(each[0], each[-1]) for each in pairs]


@dataclass(frozen=True)
class _Pilots:
    """Short fits that differ only in their inputs."""

    backend: Backend
    plan: Plan

    @classmethod
    def of(cls, backend: Backend, plan: Plan) -> "_Pilots":
        request, settings, fold, splits, *_ = plan
        if len(fold.parts) == 1 and not splits:
            splits = deal_splits(request, settings.random_state, _HELD_OUT_SHARE, 1)
        if fold.train.n_rows > _MAX_ROWS and splits:
            fold, splits = replace(fold, parts=[fold.train.where(each) for each in splits[-1]]), []
        if not splits:
            fold = replace(
                fold, parts=[_sample(each, settings.random_state) for each in fold.parts]
            )
        budgets = (each for each in request.callbacks if isinstance(each, TimeBudget))
        callbacks = [_ShareOfBudget(each.seconds, fold.train.all_rows.peers) for each in budgets]
        metrics = request.eval_metrics if request.custom_loss else []
        quiet = replace(request, verbose=0, callbacks=callbacks, eval_metrics=metrics, watched=())
        return cls(backend, Plan(quiet, replace(settings, **_SETTINGS), fold, splits, plan.free))

    def run(self, candidates: Sequence[Derivation], crosses: Sequence[Cross]) -> Run:
        fold = add_arithmetic(self.backend, self.plan.fold, candidates, crosses)
        plan = with_column_share(self.plan._replace(fold=fold))
        return Runner(self.backend, plan, bin_whole(self.backend, plan)).run(Member(plan.settings))


def _sample(data: EncodedData, seed: int) -> EncodedData:
    """Keep about `_MAX_ROWS` rows, and queries whole."""
    if data.n_rows <= _MAX_ROWS:
        return data
    has_queries = data.queries is not None and data.queries.any()
    hashes = hash_rows(seed, PILOT_STREAM, data.all_rows, data.queries if has_queries else None)
    least = int(data.all_rows.peers.min(hashes.min(initial=2**64 - 1)))
    return data.where(hashes <= max(2**64 // data.n_rows * _MAX_ROWS, least))


def _list_candidates(
    plan: Plan, first: Run, importances: FloatArray
) -> tuple[list[Derivation], list[Cross]]:
    """Combine the most important columns, as far as the constraints allow."""
    schema, constraints = plan.fold.schema, make_constraints(plan.request, plan.fold.schema)
    ranked = [
        at
        for at in np.argsort(-importances, kind="stable").tolist()
        if not constraints.directions[at]
    ]
    numbers = [at for at in ranked if schema.features[at].kind in ("number", "duration")]
    categories = [at for at in ranked if len(schema.features[at].categories) > 1][:_N_CATEGORIES]
    pairs = filter(constraints.may_combine, combinations(sorted(numbers[:_N_NUMBERS]), 2))
    candidates: list[Derivation] = [Arithmetic(*each) for each in product(pairs, OPERATIONS)]
    relatives = filter(constraints.may_combine, product(numbers[:_N_RELATIVE_NUMBERS], categories))
    candidates += (RelativeValue(each, np.empty(0)) for each in relatives)
    if plan.settings.target_encoding_above is None:
        return candidates, []
    encoded = target_statistics_of(first.models[0].pipeline)
    known = {each.columns for each in encoded.statistics} if encoded else set()
    crosses = filter(constraints.may_combine, combinations(sorted(categories), 2))
    return candidates, [each for each in crosses if each not in known]


def _count_gains(run: Run, candidates: list[Derivation], crosses: list[Cross]) -> FloatArray:
    """Return the gain of each candidate and then of each cross, over all the folds' trees."""
    forests, pipeline = [each.forest for each in run.models], run.models[0].pipeline
    by_input = np.zeros(len(forests[0].cuts))
    for forest in forests:
        is_split = forest.feature != LEAF
        by_input += np.bincount(forest.feature[is_split], forest.gain[is_split], len(by_input))
    inputs = arithmetic_inputs(run.folds[0], pipeline)
    return np.array([math.fsum(by_input[list(each)]) for each in inputs])


@dataclass(frozen=True)
class _ShareOfBudget(Callback):
    """Ends the pilots once they have had their share of a time budget."""

    seconds: float
    peers: Peers

    def after_round(self, round: Round) -> bool:
        return self.peers.any(round.seconds >= _SHARE_OF_BUDGET * self.seconds)
