"""One fit of a forest, from labelled rows to a model."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import RAW_SCORES, TreeRules
from gbdt_sk._backends.packing import PackedForest, pack_forest, pad_edges, unpack_trees
from gbdt_sk._backends.protocol import Backend, Dataset, TreeProblem
from gbdt_sk._data import Schema
from gbdt_sk._learner.boosting import boost
from gbdt_sk._learner.constraints import make_constraints
from gbdt_sk._learner.examples import Examples
from gbdt_sk._learner.losses import make_loss
from gbdt_sk._learner.prediction import round_values
from gbdt_sk._learner.presets import resolve_tree_params
from gbdt_sk._learner.randomness import sample_rows
from gbdt_sk._learner.task import Task
from gbdt_sk._learner.weights import are_whole, as_integers
from gbdt_sk._model.fitted import MAX_DEPTH, Model
from gbdt_sk._model.forest import Forest, level_cuts

CUT_SAMPLE_ROWS = 2**17
_MAX_LEAVES = 2**24


def fit_forest(
    backend: Backend, task: Task, params: dict[str, Any], monotonic: Any, interaction: Any
) -> Model:
    """Fit with checked `params`, in which `random_state` is a seed."""
    params = resolve_tree_params(
        params,
        task.first_params,
        n_rows=len(task.train),
        unit_weight=_unit_weight(task.train),
        has_validation=task.validation is not None,
    )
    schema, train, validation = task.prepare(
        params, params["max_bin"] - 1, params["min_level_count"]
    )
    constraints = make_constraints(monotonic, interaction, schema, task.n_outputs)
    if finished := task.already_fitted(params):
        return finished
    loss = make_loss(params, task.n_classes)
    past = task.kept.core if task.kept and isinstance(task.kept.core, Forest) else None
    if past is None:
        cuts = _find_cuts(backend, train, schema, params)
        base_scores = np.array(loss.best_constant(train, backend))
    else:
        cuts, base_scores, packed = past.cuts, np.zeros(task.n_outputs), pack_forest(past)
        train = _scored_so_far(backend, packed, train)
        validation = validation and _scored_so_far(backend, packed, validation)
    problem = TreeProblem(
        train=train,
        validation=validation,
        loss=loss.kernel,
        base_scores=base_scores,
        edges=pad_edges(cuts),
        is_categorical=np.array([feature.kind == "category" for feature in schema.features]),
        rules=_tree_rules(params, train.table.n_rows, len(cuts)),
        constraints=constraints,
    )
    run = boost(backend.trainer(problem), task.n_outputs, params, task.verbose, task.kept)
    trees = [tree for trees in run.rounds for tree in trees]
    forest = unpack_trees(trees, base_scores, cuts, problem.is_categorical)
    return task.model(schema, params, run, past.followed_by(forest) if past else forest)


def _scored_so_far(backend: Backend, forest: PackedForest, data: Dataset) -> Dataset:
    """Make the offsets the very scores that one long fit would have by now."""
    if data.offsets is None:
        return replace(data, offsets=backend.predict(forest, data.table, RAW_SCORES))
    # Training adds the offset first, and prediction last.
    scores = data.offsets + forest.base_scores
    for values in round_values(forest, data.table, partial(nullcontext, backend)):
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
    edges = backend.find_edges(table, integers, params["max_bin"] - 1)
    return tuple(
        level_cuts(len(feature.levels)) if feature.kind == "category" else row[np.isfinite(row)]
        for feature, row in zip(schema.features, edges, strict=True)
    )


def _tree_rules(params: dict[str, Any], n_rows: int, n_features: int) -> TreeRules:
    max_depth = min(params["max_depth"] or MAX_DEPTH, MAX_DEPTH)
    reachable_leaves = min(2**max_depth, max(n_rows, 2))
    max_leaves = min(params["max_leaves"] or _MAX_LEAVES, _MAX_LEAVES, reachable_leaves)
    n_tree_features = _share_of(n_features, params["colsample_bytree"])
    return TreeRules(
        learning_rate=params["learning_rate"],
        reg_lambda=params["reg_lambda"],
        reg_alpha=params["reg_alpha"],
        min_child_weight=params["min_child_weight"],
        min_split_gain=params["min_split_gain"],
        max_delta_step=params["max_delta_step"] or math.inf,
        subsample=params["subsample"],
        max_depth=min(max_depth, max_leaves - 1),
        max_leaves=max_leaves,
        # With no limit on leaves both orders grow the same tree, and whole levels are faster.
        best_first=params["grow_policy"] == "lossguide" and max_leaves < reachable_leaves,
        n_tree_features=n_tree_features,
        n_node_features=_share_of(n_tree_features, params["colsample_bynode"]),
    )


def _share_of(count: int, share: float) -> int:
    return max(math.floor(count * share + 0.5), 1)
