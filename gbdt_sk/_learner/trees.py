"""One fit of a forest, from labelled rows to a model."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import Bins
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest, unpack_trees
from gbdt_sk._backends.protocol import Backend, TreeProblem
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Schema
from gbdt_sk._learner.boosting import Boosting, Run
from gbdt_sk._learner.checkpoints import CheckpointFile, fingerprint, fingerprint_rows
from gbdt_sk._learner.constraints import make_constraints
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.losses import Loss, best_constants, custom_losses, make_losses, score_rows
from gbdt_sk._learner.monitor import Monitor
from gbdt_sk._learner.prediction import round_values
from gbdt_sk._learner.presets import resolve_tree_params
from gbdt_sk._learner.randomness import sample_rows
from gbdt_sk._learner.task import Task
from gbdt_sk._learner.tree_rules import check_layout, count_rows, make_tree_rules
from gbdt_sk._learner.weights import are_whole, as_integers
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest, level_cuts
from gbdt_sk.callbacks import Checkpoint

CUT_SAMPLE_ROWS = 2**17
_MIN_QUERIES = 500


def fit_forest(
    backend: Backend, task: Task, params: dict[str, Any], monotonic: Any, interaction: Any
) -> Model:
    """Fit with checked `params`, in which `random_state` is a seed."""
    checkpoint = _open_checkpoint(task)
    if checkpoint and checkpoint.saved and task.is_seed_drawn:
        params = params | {"random_state": checkpoint.saved.resolved_params.get("random_state", 0)}
    params = resolve_tree_params(
        params,
        task.first_params,
        n_rows=len(task.train),
        unit_weight=_unit_weight(task.train),
        has_validation=task.validation is not None,
        may_hold_out=_may_hold_out(task),
    )
    schema, parts = task.prepare(params, params["max_bin"] - 1, params["min_level_count"])
    params = task.with_huber_delta(params, parts[0])
    constraints = make_constraints(monotonic, interaction, schema, task.n_classes)
    if finished := task.already_fitted(params):
        return finished
    monitor, start, run = Monitor(backend, task, params, parts), task.kept, Run.after(task.kept)
    if checkpoint:
        checkpoint.fingerprints = {
            "the data": fingerprint(schema, [fingerprint_rows(backend, part) for part in parts]),
            "the constraints": fingerprint(*vars(constraints).values()),
            "eval_metric": fingerprint([metric.name for metric in monitor.metrics]),
            "the model of warm_start": fingerprint(_forest_of(start).value if start else None),
        }
        if checkpoint.saved:
            start, run = checkpoint.saved, checkpoint.resume(params)

    past = _forest_of(start) if start else None
    losses = _losses(task, params)
    if past is None:
        cuts = _find_cuts(backend, parts[0], schema, params)
        base_scores = best_constants(backend, parts[0], losses)
    else:
        cuts, base_scores, packed = past.cuts, np.zeros(task.n_outputs), PackedForest(past)
        parts = [_scored_so_far(backend, packed, part) for part in parts]
    train, *held = (
        score_rows(backend, part, losses, base_scores, trains=part is parts[0]) for part in parts
    )
    problem = TreeProblem(
        train=train,
        validation=held[0] if held else None,
        bins=Bins(cuts),
        is_categorical=np.array([feature.kind == "category" for feature in schema.features]),
        rules=make_tree_rules(params, len(train.data.targets), len(cuts)),
        constraints=constraints,
        counts=count_rows(params["min_samples_leaf"], train.data),
    )
    check_layout(problem)

    def model_of(run: Run, n_rounds: int) -> Model:
        trees = [tree for index, trees in run.outputs.items() if index < n_rounds for tree in trees]
        if past and not trees:
            forest = past.first_rounds(n_rounds)
        else:
            forest = unpack_trees(trees, base_scores, problem.bins, problem.is_categorical)
            forest = past.followed_by(forest) if past else forest
        return task.model(schema, params, forest, run.history, run.best_score)

    def save(run: Run, is_last: bool) -> None:
        if checkpoint and checkpoint.is_due(run, is_last):
            checkpoint.save(run, model_of(run, run.n_run))

    scores = [part.scores for part in problem.parts]
    Boosting(task, params, backend.trainer(problem), monitor, lambda: scores, save=save).advance(
        run
    )
    return model_of(run, run.n_kept)


def _forest_of(model: Model) -> Forest:
    assert isinstance(model.core, Forest)
    return model.core


def _open_checkpoint(task: Task) -> CheckpointFile | None:
    checkpoints = [each for each in task.callbacks if isinstance(each, Checkpoint)]
    if len(checkpoints) > 1:
        raise ValueError("callbacks may have only one Checkpoint.")
    return CheckpointFile(checkpoints[0]) if checkpoints else None


def _losses(task: Task, params: dict[str, Any]) -> list[Loss]:
    if task.custom_loss:
        return custom_losses(task.custom_loss, task.n_classes, task.n_outputs)
    return make_losses(params, task.n_classes, task.n_targets)


def _may_hold_out(task: Task) -> bool:
    """Whether rows held out unasked would tell when to stop."""
    if task.custom_loss and not task.eval_metrics:
        return False
    return task.train.queries is None or len(np.unique(task.train.queries)) >= _MIN_QUERIES


def _scored_so_far(backend: Backend, forest: PackedForest, data: Dataset) -> Dataset:
    """Make the offsets the very scores that one long fit would have by now."""
    if data.offsets is None:
        return replace(data, offsets=backend.predict(forest, data.table, RAW_SCORES))
    # Training adds the offset first, and prediction last.
    scores = data.offsets + forest.base_scores
    for values in round_values(forest, data.table, lambda: nullcontext(backend)):
        scores += values
    return replace(data, offsets=scores)


def _unit_weight(examples: Examples) -> float:
    """Whole weights count rows; any others are only in proportion to one another."""
    if examples.weights is None or are_whole(examples.weights):
        return 1.0
    return float(np.median(examples.weights))


def _find_cuts(
    backend: Backend, data: Dataset, schema: Schema, params: dict[str, Any]
) -> tuple[NDArray[np.float64], ...]:
    table, weights = data.table, data.weights.values
    if table.n_rows > CUT_SAMPLE_ROWS:
        rows = sample_rows(params["random_state"], table.n_rows, CUT_SAMPLE_ROWS)
        table, weights = table.take(rows), None if weights is None else weights[rows]
    integers = None if weights is None else as_integers(weights)
    cuts = backend.find_cuts(table, integers, params["max_bin"] - 1)
    return tuple(
        level_cuts(len(feature.levels)) if feature.kind == "category" else points
        for feature, points in zip(schema.features, cuts, strict=True)
    )
