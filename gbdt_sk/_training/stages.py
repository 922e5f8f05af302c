"""The three stages of one run of trees: prepare the inputs, bin them, and boost."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.bins import BinCuts, BinnedData, CutRules
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Constraints, Trainer, TreeProblem
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.table import SomeColumns
from gbdt_sk._data.weights import describe_weights
from gbdt_sk._features.category_sums import effect_kinds
from gbdt_sk._features.cuts import find_cuts
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_encoding import TargetEncoder, choose_columns
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._losses import best_constants, mean_losses, score_rows
from gbdt_sk._losses.base import Loss
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.widening import with_schema
from gbdt_sk._predict.forest import add_passes
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._training.batches import Joining
from gbdt_sk._training.boosting import BoostingLoop
from gbdt_sk._training.constraints import for_inputs, make_constraints
from gbdt_sk._training.ensembles import Dropout, SteeredTrainer
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.grown_trees import ForestMaker, finish_forests, make_forests, pack_if_many
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings, has_vector_leaves
from gbdt_sk._training.state import ProgressStore, TrainingState
from gbdt_sk._training.tree_rules import (
    count_rows,
    follow_lightgbm,
    needs_sparse_bins,
    plan_trees,
    splittable_columns,
)
from gbdt_sk._training.watched import join_parts
from gbdt_sk._utils import FloatArray

_MAX_SPREAD_COLUMNS = 1 << 14


@dataclass(frozen=True)
class PreparedData:
    """A fold as the trees read it."""

    pipeline: FeaturePipeline
    parts: list[EncodedData]  # with `past`, the offsets are its scores
    base_scores: FloatArray
    constraints: Constraints  # of the pipeline's inputs
    past: Model | None  # what the run goes on from
    n_copies: int  # of each training row
    bin_rows: int  # see `CutRules`
    output_weights: FloatArray | None  # see `TreeProblem`
    follows_lightgbm: bool  # see `FitRequest`
    joining: Joining | None = None  # if the rows are new to `past`


def plan_encoding(
    request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> TargetEncoder | None:
    """Choose the target statistics, if there are any. Going on from `start` keeps its own."""
    earlier = target_statistics_of(start.pipeline) if start else None
    if start:
        columns = [each.columns for each in earlier.statistics if not each.fold] if earlier else []
    else:
        above, n_pairs = settings.target_encoding_above, settings.target_encoding_pairs
        constraints = make_constraints(request, fold.schema)
        columns = choose_columns(fold.schema, above, n_pairs, constraints)
        columns += (each for each in fold.crosses if each not in columns)
    if not columns:
        return None
    losses = request.losses(settings)
    return TargetEncoder(
        schema=FeaturePipeline.of(fold.schema, fold.derived).inputs,
        columns=columns,
        losses=losses,
        n_effects=request.n_outputs * sum(effect_kinds(losses[0], fold.train)),
        n_joint=request.n_outputs * settings.target_encoding_joint,
        n_copies=settings.target_encoding_copies,
        seed=settings.random_state,
        drops_lone=fold.limits.drops_lone,
        earlier=None if request.has_new_rows else earlier,
    )


def prepare(
    backend: Backend, request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> PreparedData:
    """Find the base scores, and fit the feature pipeline. `start` is a model to go on from."""
    constraints, losses = make_constraints(request, fold.schema), request.losses(settings)
    past, given = start and with_schema(start, fold.schema), fold.parts
    old = request.warm_model if request.has_new_rows else None
    if old:
        old, base_scores = with_schema(old, fold.schema), np.zeros(request.n_outputs)
        fold = replace(fold, parts=[_with_scores(backend, old, fold.train)])
    elif past:
        base_scores = past.forest.base_scores
    elif request.base_score is None:
        base_scores = best_constants(backend, fold.train, losses)
    else:
        base_scores = np.full(request.n_outputs, request.base_score)
    train, has_vectors = fold.train, has_vector_leaves(settings.multi_strategy, request.n_outputs)
    output_weights = _weigh_outputs(backend, train, losses, base_scores) if has_vectors else None
    statistics, hides_inputs = None, False
    if encoder := plan_encoding(request, settings, fold, past):
        statistics, train, hides_inputs = encoder.fit_transform(backend, train, base_scores)
    pipeline = FeaturePipeline.of(fold.schema, fold.derived, statistics)
    joining = Joining.of(old, pipeline) if old else None
    if past:
        base_scores = np.zeros(request.n_outputs)
        if hides_inputs:
            train = replace(train, offsets=_with_scores(backend, past, given[0]).offsets)
        elif not joining:
            train = replace(train, offsets=_scores_so_far(backend, past.forest, train))
        elif past.forest.n_rounds > request.n_warm_rounds:  # it resumes the batch
            resumed = joining.part(past.forest, request.n_warm_rounds)
            train = replace(train, offsets=_scores_so_far(backend, resumed, train))
    return PreparedData(
        pipeline,
        [train, *(_as_inputs(backend, pipeline, past, part) for part in given[1:])],
        base_scores,
        for_inputs(constraints, pipeline),
        past,
        train.n_rows // fold.train.n_rows,
        request.bin_rows,
        output_weights,
        request.follows_lightgbm,
        joining,
    )


def _as_inputs(
    backend: Backend, pipeline: FeaturePipeline, past: Model | None, data: EncodedData
) -> EncodedData:
    """Return rows that are only scored, as the trees read them."""
    data = _with_scores(backend, past, data) if past else data
    return replace(data, table=pipeline.transform(data.table))


def _with_scores(backend: Backend, model: Model, data: EncodedData) -> EncodedData:
    inputs = replace(data, table=model.pipeline.transform(data.table))
    return replace(data, offsets=_scores_so_far(backend, model.forest, inputs))


def _weigh_outputs(
    backend: Backend, data: EncodedData, losses: list[Loss], base_scores: FloatArray
) -> FloatArray:
    """Make every target count alike in the search for splits, whatever its unit."""
    if not losses[0].is_of_residuals:
        return np.ones(len(base_scores))
    spreads = np.sqrt(mean_losses(backend, data, losses, base_scores))
    typical = math.fsum(spreads) / len(spreads)
    return np.divide(typical, spreads, np.zeros(len(spreads)), where=spreads > 0)


def bin_parts(
    backend: Backend, settings: TreeSettings, prepared: PreparedData, shared: BinCuts | None = None
) -> list[BinnedData]:
    """Find cut points on the training rows, and bin every part on the device.

    All but target statistics keep their `shared` cut points, if there are any.
    """
    train, inputs = prepared.parts[0], prepared.pipeline.inputs
    if prepared.past and not prepared.joining:
        cuts = BinCuts(prepared.past.forest.cuts)
    else:
        rules = CutRules(settings.max_bin - 1, settings.preset != "plain", prepared.bin_rows)
        found = find_cuts(backend, train, inputs, rules, settings.random_state)
        if shared:
            step = target_statistics_of(prepared.pipeline)
            encoded = step.sources() if step else {}
            found = tuple(
                each if at in encoded else shared.all_inputs.cuts[at]
                for at, each in enumerate(found)
            )
        cuts = BinCuts(prepared.joining.reuse_cuts(found) if prepared.joining else found)
    sparse = needs_sparse_bins(settings, cuts, [part.table for part in prepared.parts])
    parts = prepared.parts
    if sparse and all(part.table.sparse is not None for part in parts):
        counted = (
            replace(train, weights=describe_weights(None, train.all_rows))
            if prepared.follows_lightgbm
            else train
        )
        cuts = cuts.only(splittable_columns(settings.min_samples_leaf, cuts, counted))
        parts = [replace(part, table=part.table.only_sparse(cuts.inputs)) for part in parts]
    if sparse and train.all_rows.is_distributed:  # whose histograms are summed as those of bytes
        sparse = False
        if len(cuts.cuts) > _MAX_SPREAD_COLUMNS:
            raise ValueError(
                f"The sparse X has {len(cuts.cuts):,} columns that a tree could split on, but on "
                f"several workers the limit is {_MAX_SPREAD_COLUMNS:,}. Raise min_samples_leaf, or "
                "fit on one machine."
            )
    return [backend.bin(part, cuts, sparse=sparse) for part in parts]


class BinnedFold(NamedTuple):
    """What `boost` trains one forest on."""

    prepared: PreparedData
    binned: list[BinnedData]


def bin_fold(
    backend: Backend, request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> BinnedFold:
    prepared = prepare(backend, request, settings, fold, start)
    return BinnedFold(prepared, bin_parts(backend, settings, prepared))


def arithmetic_inputs(fold: Fold, pipeline: FeaturePipeline) -> list[Sequence[int]]:
    """Return the inputs of each item of the fold's `arithmetic`, and then of each cross."""
    inputs = list[Sequence[int]]()
    if fold.arithmetic and fold.derived:
        inputs += fold.derived.positions[-len(fold.arithmetic) :]
    if step := target_statistics_of(pipeline):
        by_columns = dict(
            zip((each.columns for each in step.statistics), step.positions, strict=True)
        )
        inputs += (by_columns[each] for each in fold.crosses)
    return inputs


def without_arithmetic(backend: Backend, fold: Fold, whole: BinnedFold) -> BinnedFold:
    """Return the bins of the other inputs, which keep their numbers in the trees."""
    if not (hidden := list(chain(*arithmetic_inputs(fold, whole.prepared.pipeline)))):
        return whole
    cuts, is_sparse = whole.binned[0].cuts, whole.binned[0].sparse is not None
    cuts = cuts.only(np.delete(cuts.inputs, hidden))
    parts = [
        replace(each.data, table=SomeColumns.over(each.data.table, cuts.inputs))
        for each in whole.binned
    ]
    return whole._replace(binned=[backend.bin(part, cuts, sparse=is_sparse) for part in parts])


def with_watched(backend: Backend, fold: BinnedFold, watched: list[EncodedData]) -> BinnedFold:
    """Put these rows before those of the validation part."""
    (prepared, (train, validation)), parts = fold, []
    cuts = validation.cuts
    for part in watched:
        part = _as_inputs(backend, prepared.pipeline, prepared.past, part)
        if part.table.sparse is not None:
            part = replace(part, table=part.table.only_sparse(cuts.inputs))
        elif len(cuts.inputs) < part.table.n_columns:
            part = replace(part, table=SomeColumns.over(part.table, cuts.inputs))
        parts.append(part)
    joined = join_parts(backend, [*parts, validation.data])
    return fold._replace(
        binned=[train, backend.bin(joined, cuts, sparse=validation.sparse is not None)]
    )


def boost(
    backend: Backend,
    request: FitRequest,
    settings: TreeSettings,
    folds: list[BinnedFold],
    monitor: Monitor,
    state: TrainingState,
    store: ProgressStore | None = None,
) -> list[Model]:
    """Grow the rounds that `state` has left, on all the folds in step. The bins are only read."""
    problems = [_make_problem(backend, request, settings, fold, state.n_run) for fold in folds]
    makers = [
        ForestMaker(
            request.model_template((prepared.joining or prepared).pipeline, settings),
            prepared.past.forest if prepared.past else None,
            prepared.base_scores,
            problem.binned.cuts,
            prepared.pipeline.inputs.features,
            problem.is_categorical,
            settings.num_parallel_tree,
            prepared.joining,
        )
        for (prepared, _), problem in zip(folds, problems, strict=True)
    ]

    def scores() -> list[Any]:
        """Each part's, for all the folds' rows. A training row's are those of its first copy."""
        by_fold = [[part.scores for part in problem.parts] for problem in problems]
        for of_parts, fold in zip(by_fold, folds, strict=True):
            of_parts[0] = backend.xp.ascontiguousarray(of_parts[0][:, :: fold.prepared.n_copies])
        if len(folds) == 1:
            return by_fold[0]
        return [backend.xp.concatenate(part, axis=1) for part in zip(*by_fold, strict=True)]

    trainer, makers = _make_trainer(backend, settings, problems, makers)
    make_models = partial(make_forests, makers)
    to_store = store.follow(state, settings, make_models) if store else None

    def save(state: TrainingState, is_last: bool) -> None:
        if to_store:
            to_store(state, is_last)
        pack_if_many(makers, state)

    BoostingLoop(request, settings, trainer, monitor, scores, save=save).advance(state)
    return finish_forests(makers, state)


def _make_trainer(
    backend: Backend, settings: TreeSettings, problems: list[TreeProblem], makers: list[ForestMaker]
) -> tuple[Trainer, list[ForestMaker]]:
    """Return the trainer of all the folds, and makers that suit it."""
    trainers: Sequence[Trainer]
    pairs = zip(problems, makers, strict=True)
    if settings.drop_rate:
        trainers = dropouts = [Dropout(backend, each, settings, maker) for each, maker in pairs]
        makers = [
            replace(maker, weigh=each.weigh) for maker, each in zip(makers, dropouts, strict=True)
        ]
    elif settings.num_parallel_tree > 1 or settings.linear_tree:
        trainers = [SteeredTrainer(backend, each, settings, maker) for each, maker in pairs]
    elif len(problems) > 1:
        return backend.folds_trainer(problems), makers
    else:
        trainers = [backend.trainer(problems[0])]
    return FoldsTrainer(problems, trainers) if len(problems) > 1 else trainers[0], makers


def _make_problem(
    backend: Backend,
    request: FitRequest,
    settings: TreeSettings,
    fold: BinnedFold,
    first_round: int,
) -> TreeProblem:
    (prepared, binned), losses, parts = fold, request.losses(settings), []
    train = binned[0]
    for part in binned:
        scored = score_rows(backend, part.data, losses, prepared.base_scores, trains=part is train)
        scored.attach(part)
        parts.append(scored)
    if settings.preset != "plain" and _rows_meet_least(settings, train.data, prepared.n_copies):
        settings = replace(settings, min_samples_leaf=None)
    is_categorical = prepared.pipeline.inputs.is_categorical
    if not is_categorical.any():  # counting the rows costs time
        settings = replace(settings, min_data_per_group=None, cat_smooth=0.0)
    rules, turns = plan_trees(
        settings, train.data.n_rows, len(is_categorical), request.n_outputs, first_round
    )
    for each in rules if request.follows_lightgbm else ():
        follow_lightgbm(each, settings)
    counts = (
        None if request.follows_lightgbm else count_rows(settings.highest_least_weight, train.data)
    )
    return TreeProblem(
        parts,
        train,
        is_categorical,
        rules,
        turns,
        prepared.constraints,
        counts,
        prepared.output_weights,
    )


def _rows_meet_least(settings: TreeSettings, data: EncodedData, n_copies: int) -> bool:
    """Whether any one row meets `min_samples_leaf`. One copy of a row must then meet it too."""
    least = settings.min_samples_leaf
    return least is not None and -data.largest(-data.weights.or_ones()) >= least / n_copies


def _scores_so_far(backend: Backend, trees: Forest, data: EncodedData) -> FloatArray:
    """Return the very scores that one long fit would have by now."""
    if not data.table.n_rows:
        return np.empty((0, trees.n_outputs))
    forest = PackedForest(trees)
    if data.offsets is None:
        return backend.predict(forest, data.table, RAW_SCORES)
    # Training adds the offset first, and prediction last.
    scores = data.offsets + forest.base_scores
    for _ in add_passes(scores, forest, data.table, lambda: nullcontext(backend)):
        pass
    return scores
