"""The three stages of one run of trees: prepare the inputs, bin them, and boost."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.bins import BinCuts, BinnedData
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Constraints, TreeProblem
from gbdt_sk._data import Feature, Schema
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.category_sums import effect_kinds
from gbdt_sk._features.cuts import find_cuts
from gbdt_sk._features.pipeline import FeaturePipeline, StepFitter
from gbdt_sk._features.target_encoding import TargetEncoder, choose_columns
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._losses import best_constants, score_rows
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._predict.forest import round_values
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._training.boosting import BoostingLoop
from gbdt_sk._training.constraints import for_inputs, make_constraints
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.grown_trees import ForestMaker
from gbdt_sk._training.monitor import Monitor
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.state import ProgressStore, TrainingState
from gbdt_sk._training.tree_rules import count_rows, needs_sparse_bins, plan_trees
from gbdt_sk._utils import FloatArray


@dataclass(frozen=True)
class PreparedData:
    """A fold as the trees read it."""

    pipeline: FeaturePipeline
    parts: list[EncodedData]  # with `past`, the offsets are its scores
    base_scores: FloatArray
    constraints: Constraints  # of the pipeline's inputs
    past: Forest | None  # the trees that the run goes on from
    n_copies: int  # of each training row


def plan_features(
    request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> list[StepFitter]:
    """List the steps that make the trees' inputs, in order. Going on from `start` keeps its own."""
    fitters: list[StepFitter] = []
    earlier = target_statistics_of(start.pipeline) if start else None
    if start:
        columns = [each.columns for each in earlier.statistics] if earlier else []
    else:
        above, n_pairs = settings.target_encoding_above, settings.target_encoding_pairs
        constraints = make_constraints(request, fold.schema)
        columns = choose_columns(fold.schema, above, n_pairs, constraints)
    if columns:
        losses, n_added = request.losses(settings), sum(each.n_added for each in fitters)
        encoder = TargetEncoder(
            schema=Schema(fold.schema.features + (Feature("number"),) * n_added),
            columns=columns,
            losses=losses,
            n_effects=request.n_outputs * sum(effect_kinds(losses[0], fold.train)),
            n_joint=request.n_outputs * settings.target_encoding_joint,
            n_copies=settings.target_encoding_copies,
            seed=settings.random_state,
            earlier=earlier,
        )
        fitters.append(encoder)
    return fitters


def prepare(
    backend: Backend, request: FitRequest, settings: TreeSettings, fold: Fold, start: Model | None
) -> PreparedData:
    """Find the base scores, and fit the feature pipeline. `start` is a model to go on from."""
    constraints, past = make_constraints(request, fold.schema), start.forest if start else None
    train, losses = fold.train, request.losses(settings)
    base_scores = past.base_scores if past else best_constants(backend, train, losses)
    steps, hides_inputs = [], False
    for fitter in plan_features(request, settings, fold, start):
        fitted = fitter.fit_transform(backend, train, base_scores)
        steps.append(fitted.step)
        train, hides_inputs = fitted.data, hides_inputs or fitted.hides_inputs
    pipeline = FeaturePipeline(fold.schema, tuple(steps))
    as_new = [replace(part, table=pipeline.transform(part.table)) for part in fold.parts]
    parts = [train, *as_new[1:]]
    if past:
        packed, base_scores = PackedForest(past), np.zeros(request.n_outputs)
        as_read = as_new if hides_inputs else parts
        scores = [_scores_so_far(backend, packed, part) for part in as_read]
        parts = [replace(part, offsets=each) for part, each in zip(parts, scores, strict=True)]
    n_copies = train.n_rows // fold.train.n_rows
    constraints = for_inputs(constraints, pipeline)
    return PreparedData(pipeline, parts, base_scores, constraints, past, n_copies)


def bin_parts(backend: Backend, settings: TreeSettings, prepared: PreparedData) -> list[BinnedData]:
    """Find cut points on the training rows, and bin every part on the device."""
    train, inputs = prepared.parts[0], prepared.pipeline.inputs
    if prepared.past:
        cuts = BinCuts(prepared.past.cuts)
    else:
        cuts = BinCuts(find_cuts(backend, train, inputs, settings.max_bin, settings.random_state))
    sparse = needs_sparse_bins(settings, cuts, [part.table for part in prepared.parts])
    return [backend.bin(part, cuts, sparse=sparse, trains=part is train) for part in prepared.parts]


def boost(
    backend: Backend,
    request: FitRequest,
    settings: TreeSettings,
    prepared: PreparedData,
    binned: list[BinnedData],
    monitor: Monitor,
    state: TrainingState,
    store: ProgressStore | None = None,
) -> Model:
    """Grow the rounds that `state` has left. The prepared and binned rows can serve again."""
    losses, parts, train = request.losses(settings), [], binned[0]
    for part in binned:
        scored = score_rows(backend, part.data, losses, prepared.base_scores, trains=part is train)
        scored.attach(part)
        parts.append(scored)
    inputs = prepared.pipeline.inputs.features
    is_categorical = np.array([each.kind == "category" for each in inputs])
    rules, turns = plan_trees(settings, train.data.n_rows, len(inputs), state.n_run)
    counts = count_rows(settings.min_samples_leaf, train.data)
    problem = TreeProblem(parts, train, is_categorical, rules, turns, prepared.constraints, counts)

    def scores() -> list[Any]:
        """A training row's are those of its first copy."""
        first_copies = backend.xp.ascontiguousarray(parts[0].scores[:, :: prepared.n_copies])
        return [first_copies, *(part.scores for part in parts[1:])]

    template = request.model_template(prepared.pipeline, settings)
    make_model = ForestMaker(
        template, prepared.past, prepared.base_scores, train.cuts, is_categorical
    )
    trainer = backend.trainer(problem)
    save = store.follow(state, settings, make_model) if store else None
    BoostingLoop(request, settings, trainer, monitor, scores, save=save).advance(state)
    return make_model(state, state.n_kept)


def _scores_so_far(backend: Backend, forest: PackedForest, data: EncodedData) -> FloatArray:
    """Return the very scores that one long fit would have by now."""
    if not data.table.n_rows:
        return np.empty((0, len(forest.base_scores)))
    if data.offsets is None:
        return backend.predict(forest, data.table, RAW_SCORES)
    # Training adds the offset first, and prediction last.
    scores = data.offsets + forest.base_scores
    for values in round_values(forest, data.table, lambda: nullcontext(backend)):
        scores += values
    return scores
