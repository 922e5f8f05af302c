"""One fit of a forest, from labelled rows to a model."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import Bins
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest, unpack_trees
from gbdt_sk._backends.protocol import Backend, TreeProblem
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._learner.accurate import Shape, with_column_share, with_refinements
from gbdt_sk._learner.boosting import Boosting
from gbdt_sk._learner.checkpoints import CheckpointFile, fingerprint, fingerprint_rows
from gbdt_sk._learner.constraints import for_features, make_constraints
from gbdt_sk._learner.cuts import find_cuts
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.journal import Journal
from gbdt_sk._learner.losses import best_constants, score_rows
from gbdt_sk._learner.monitor import Monitor
from gbdt_sk._learner.prediction import round_values
from gbdt_sk._learner.presets import as_when_saved, resolve_tree_params
from gbdt_sk._learner.refit import stop_and_refit
from gbdt_sk._learner.run import Run
from gbdt_sk._learner.target_encoding import choose_columns, fit_encoding, resume_encoding
from gbdt_sk._learner.task import Task
from gbdt_sk._learner.tree_rules import check_layout, count_rows, plan_trees
from gbdt_sk._learner.weights import are_whole
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.statistics import tree_schema
from gbdt_sk._peers import as_keys, from_keys, select_keys
from gbdt_sk.callbacks import Checkpoint

_MIN_QUERIES = 500


def fit_forest(
    backend: Backend, task: Task, params: dict[str, Any], monotonic: Any, interaction: Any
) -> Model:
    """Fit with checked `params`, in which `random_state` is a seed."""
    checkpoint = task.journal or _open_checkpoint(task)
    if checkpoint and checkpoint.saved and task.is_seed_drawn:
        params = params | {"random_state": checkpoint.saved.resolved_params.get("random_state", 0)}
    if checkpoint and checkpoint.saved:
        params = as_when_saved(params, checkpoint.saved.resolved_params)
    params = resolve_tree_params(params, task.first_params, _describe(task))
    grow = partial(_grow_forest, backend, monotonic, interaction)
    if params["refit"] and params["early_stopping"] and task.validation is None:
        fits = partial(grow, checkpoint), partial(grow, checkpoint and checkpoint.for_refit())
        return stop_and_refit(backend, task, params, *fits)
    return grow(checkpoint, task, params)[0]


def _grow_forest(
    backend: Backend,
    monotonic: Any,
    interaction: Any,
    checkpoint: Journal | None,
    task: Task,
    params: dict[str, Any],
) -> tuple[Model, Run | None]:
    """The run is None if a warm start left no round to grow."""
    schema, parts = task.prepare(backend, params, params["max_bin"] - 1, params["min_level_count"])
    params = task.with_huber_delta(params, parts[0])
    params = with_refinements(params, schema, parts[0].spread.n_rows)
    constraints = make_constraints(monotonic, interaction, schema, task.n_classes)
    if finished := task.already_fitted(params):
        return finished, None
    monitor, start, run = Monitor(backend, task, params, parts), task.kept, Run.after(task.kept)
    if checkpoint:
        checkpoint.identify(
            lambda: {
                "the data": fingerprint(
                    schema, [fingerprint_rows(backend, part) for part in parts]
                ),
                "the constraints": fingerprint(*vars(constraints).values()),
                "eval_metric": fingerprint([metric.name for metric in monitor.metrics]),
                "the model of warm_start": fingerprint(task.kept and task.kept.forest.value),
            }
        )
        if checkpoint.saved:
            start = checkpoint.saved
            n_features = len(start.forest.cuts)
            run = checkpoint.resume(with_column_share(params, n_features, task.n_classes))

    past = start.forest if start else None
    losses = task.losses(params)
    base_scores = past.base_scores if past else best_constants(backend, parts[0], losses)
    encode = partial(fit_encoding, backend, parts[0], schema, losses, base_scores, params)
    encoding = (
        resume_encoding(encode, schema, start.statistics)
        if start
        else encode(choose_columns(schema, params, constraints))
    )
    statistics, features = encoding.statistics, tree_schema(schema, encoding.statistics)
    params = with_column_share(params, len(features.features), task.n_classes)
    growing = encoding.for_growing(parts)
    if past is None:
        cuts = find_cuts(backend, growing[0], features, params["max_bin"], params["random_state"])
    else:
        cuts, base_scores, packed = past.cuts, np.zeros(task.n_outputs), PackedForest(past)
        scores = [_scores_so_far(backend, packed, part) for part in encoding.for_scoring(parts)]
        growing = [replace(part, offsets=each) for part, each in zip(growing, scores, strict=True)]
    train, *held = (
        score_rows(backend, part, losses, base_scores, trains=part is growing[0])
        for part in growing
    )
    rules, turns = plan_trees(params, train.data.spread.n_rows, len(cuts), run.n_run)
    problem = TreeProblem(
        train=train,
        validation=held[0] if held else None,
        bins=Bins(cuts),
        is_categorical=np.array([feature.kind == "category" for feature in features.features]),
        rules=rules,
        turns=turns,
        constraints=for_features(constraints, statistics),
        counts=count_rows(params["min_samples_leaf"], train.data),
    )
    check_layout(problem, params["grow_policy"])
    blank = task.blank_model(schema, params, statistics)
    model_of = _ForestMaker(blank, past, base_scores, problem.bins, problem.is_categorical)
    trainer = backend.trainer(problem)
    live_scores = partial(encoding.without_copies, [part.scores for part in problem.parts])
    save = checkpoint.follow(run, params, model_of) if checkpoint else None
    Boosting(task, params, trainer, monitor, live_scores, save=save).advance(run)
    return model_of(run, run.n_kept), run


@dataclass(frozen=True)
class _ForestMaker:
    """See `ModelMaker`."""

    blank: Callable[..., Model]
    past: Forest | None
    base_scores: NDArray[np.float64]
    bins: Bins
    is_categorical: NDArray[np.bool_]

    def __call__(self, run: Run, n_rounds: int) -> Model:
        trees = [tree for index, trees in run.outputs.items() if index < n_rounds for tree in trees]
        if self.past and not trees:
            forest = self.past.first_rounds(n_rounds)
        else:
            forest = unpack_trees(trees, self.base_scores, self.bins, self.is_categorical)
            forest = self.past.followed_by(forest) if self.past else forest
        return self.blank(core=forest, history=run.history, best_score=run.best_score)


def _open_checkpoint(task: Task) -> CheckpointFile | None:
    checkpoints = [each for each in task.callbacks if isinstance(each, Checkpoint)]
    if len(checkpoints) > 1:
        raise ValueError("callbacks may have only one Checkpoint.")
    return CheckpointFile(checkpoints[0]) if checkpoints else None


def _describe(task: Task) -> Shape:
    return Shape(
        n_rows=task.train.spread.n_rows,
        n_columns=task.train.source.n_columns,
        n_classes=task.n_classes,
        n_outputs=task.n_outputs,
        unit_weight=_unit_weight(task.train),
        has_validation=task.validation is not None,
        has_queries=task.train.queries is not None,
        may_hold_out=_may_hold_out(task),
        has_schedule=task.has_schedule,
    )


def _may_hold_out(task: Task) -> bool:
    """Whether rows held out unasked would tell when to stop."""
    if task.custom_loss and not task.eval_metrics:
        return False
    return task.train.queries is None or len(np.unique(task.train.queries)) >= _MIN_QUERIES


def _scores_so_far(backend: Backend, forest: PackedForest, data: Dataset) -> NDArray[np.float64]:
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


def _unit_weight(examples: Examples) -> float:
    """Whole weights count rows; any others are only in proportion to one another."""
    weights, spread = examples.weights, examples.spread
    if weights is None or are_whole(weights, spread.peers):
        return 1.0
    # Neither a few huge weights, nor most classes weighing next to nothing, should decide.
    upper_quartile = math.ceil(0.75 * (spread.n_rows - 1)) + 1
    return float(from_keys(select_keys(spread.peers, as_keys(weights), upper_quartile))[0])
