"""Runs of boosting on a plan's folds, which are encoded and binned once for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from gbdt_sk._backends import Backend
from gbdt_sk._data.labelled import EncodedData, stack_rows
from gbdt_sk._model.files import require
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.checkpoints import (
    RECIPE,
    CheckpointFile,
    fingerprint,
    fingerprint_data,
    fingerprint_spread,
)
from gbdt_sk._training.constraints import make_constraints
from gbdt_sk._training.cross_validation import bin_split, split_fold
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.presets import Plan
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.stages import (
    BinnedFold,
    bin_fold,
    boost,
    prepare,
    with_watched,
    without_arithmetic,
)
from gbdt_sk._training.state import ProgressStore, TrainingState
from gbdt_sk._training.watched import encode_watched
from gbdt_sk._utils import cached_property


class Member(NamedTuple):
    """One of the forests that a fit trains."""

    settings: TreeSettings
    reads_arithmetic: bool = True
    title: str = ""  # of its progress bar


class Run(NamedTuple):
    """What boosting gave: a model for each fold, and the state that they share."""

    models: list[Model]
    folds: list[Fold]
    state: TrainingState


@dataclass(frozen=True)
class Runner:
    """Trains on the plan's splits, or else on its fold. `whole` is that fold, if it is binned."""

    backend: Backend
    plan: Plan
    whole: BinnedFold | None = None

    @cached_property
    def folds(self) -> list[Fold]:
        return [split_fold(self.plan.fold, each) for each in self.plan.splits] or [self.plan.fold]

    @cached_property
    def pooled(self) -> list[EncodedData]:
        """The training rows of all the folds, and then their validation rows."""
        if not self.plan.splits:
            return self.plan.fold.parts
        by_part = zip(*(each.parts for each in self.folds), strict=True)
        return [stack_rows(part, self.plan.fold.train.table) for part in by_part]

    def run(self, member: Member, store: ProgressStore | None = None) -> Run:
        """Go on from the stored models or the warm start's, if there are any."""
        backend, settings = self.backend, member.settings
        request = replace(self.plan.request, title=member.title)
        monitor = Monitor(backend, request, settings, self.pooled, self._watched)
        state = TrainingState.after(request.warm_model)
        if store:
            store.identify(partial(_fingerprints, backend, self.plan, monitor))
        if store and store.saved:
            state = store.resume(settings)
            require(len(store.saved) == len(self.folds), "a checkpoint lacks a fold")
            binned = self._bin(store.saved)
        else:
            binned = self._binned
        if not member.reads_arithmetic:
            binned = list(map(partial(without_arithmetic, backend), self.folds, binned))
        if self._watched:
            binned = [with_watched(backend, binned[0], self._watched)]
        models = boost(backend, request, settings, binned, monitor, state, store)
        return Run(models, self.folds, state)

    @cached_property
    def _watched(self) -> list[EncodedData]:
        return encode_watched(self.plan.request, self.plan.fold.schema)

    @cached_property
    def _binned(self) -> list[BinnedFold]:
        return self._bin([self.plan.request.warm_model] * len(self.folds))

    def _bin(self, starts: Sequence[Model | None]) -> list[BinnedFold]:
        backend, (request, settings, fold, splits, *_), whole = self.backend, self.plan, self.whole
        if whole and splits:
            prepared = map(partial(prepare, backend, request, settings), self.folds, starts)
            return list(map(partial(bin_split, backend, settings, whole), prepared, splits))
        if whole and starts[0] is None:
            return [whole]
        return [bin_fold(backend, request, settings, fold, starts[0])]


def bin_whole(backend: Backend, plan: Plan) -> BinnedFold | None:
    """Bin all the rows of a plan that has splits, for those and for a refit."""
    return bin_fold(backend, plan.request, plan.settings, plan.fold, None) if plan.splits else None


def _fingerprints(backend: Backend, plan: Plan, monitor: Monitor) -> dict[str, str]:
    request, fold, warm_model = plan.request, plan.fold, plan.request.warm_model
    is_local = isinstance(request.store, CheckpointFile)
    fingerprints = {
        "the data": (fingerprint_data if is_local else fingerprint_spread)(
            backend, fold.schema, fold.parts
        ),
        "the constraints": fingerprint(*vars(make_constraints(request, fold.schema)).values()),
        "eval_metric": fingerprint([metric.name for metric in monitor.metrics]),
        "the model of warm_start": fingerprint(warm_model and warm_model.forest.value),
    }
    if not is_local:
        fingerprints["the use of Dask"] = "yes"
    if request.guards_rows:
        fingerprints[RECIPE] = str(request.recipe)
    if plan.splits:
        fingerprints["cv"] = fingerprint(*chain(*plan.splits)) if is_local else str(request.cv)
    if request.watched:
        watched = encode_watched(request, fold.schema)
        fingerprints["the earlier validation sets"] = fingerprint_data(
            backend, fold.schema, watched
        )
    if request.has_groups and is_local:
        fingerprints["groups"] = fingerprint(fold.train.groups)
    return fingerprints
