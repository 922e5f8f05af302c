"""Running several splits of one table: their bins, their held-out scores and their mean."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.buffers import count_results
from gbdt_sk._backends.layout import PROBABILITIES, RAW_SCORES
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import append_statistics, target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.holdout import RowSplit
from gbdt_sk._training.presets import Plan
from gbdt_sk._training.settings import TreeSettings
from gbdt_sk._training.stages import BinnedFold, PreparedData, bin_parts
from gbdt_sk._utils import FloatArray, spans

# Packing a forest takes several times its memory, so a large one is scored in parts.
_PACKED_NODES, _MAX_PARTS = 1 << 15, 8
_BLOCK_CELLS = 1 << 22


def split_fold(fold: Fold, split: RowSplit) -> Fold:
    return replace(fold, parts=[fold.train.where(mask) for mask in split])


def bin_split(
    backend: Backend,
    settings: TreeSettings,
    whole: BinnedFold,
    prepared: PreparedData,
    split: RowSplit,
) -> BinnedFold:
    """Take a split's bins from those of all the rows, unless it has its own target statistics."""
    all_bins = whole.binned[0]
    if target_statistics_of(prepared.pipeline):
        return BinnedFold(prepared, bin_parts(backend, settings, prepared, all_bins.cuts))
    parts = zip(split, prepared.parts, strict=True)
    return BinnedFold(prepared, [all_bins.where(backend.arrays, *each) for each in parts])


def raw_scores(backend: Backend, model: Model, data: EncodedData) -> FloatArray:
    """Return a model's [row][output] raw scores, with no offset."""
    table = model.pipeline.transform(data.table)
    if not table.n_rows:
        return np.empty((0, model.n_outputs))
    if table.stream is None:
        return _sum_parts(backend, _pack_parts(model.forest), table)
    parts = list(_pack_parts(model.forest))  # so that one pass serves them all
    blocks = (table.read(rows) for rows in spans(table.n_rows, _BLOCK_CELLS // table.n_columns))
    return np.concatenate([_sum_parts(backend, parts, Table.of(each)) for each in blocks])


def _pack_parts(forest: Forest) -> Iterator[PackedForest]:
    n_parts = min(-(-len(forest.feature) // _PACKED_NODES), _MAX_PARTS, forest.n_rounds)
    by_round = np.arange(len(forest.tree_sizes)).reshape(forest.n_rounds, -1)
    for index, trees in enumerate(np.array_split(by_round, n_parts)):
        part = forest.take_trees(trees.ravel()) if n_parts > 1 else forest
        yield PackedForest(replace(part, base_scores=np.zeros(part.n_outputs)) if index else part)


def _sum_parts(backend: Backend, parts: Iterable[PackedForest], table: Table) -> FloatArray:
    return reduce(add, (backend.predict(each, table, RAW_SCORES) for each in parts))


def out_of_fold_predictions(
    backend: Backend, plan: Plan, models: list[Model], folds: list[Fold]
) -> FloatArray:
    """Return `oof_prediction_`: each row's mean prediction by the models that held it out."""
    train, responses = plan.request.train, models[0].responses
    response = responses.predicted if responses.classes is None else PROBABILITIES
    n_results = count_results(
        models[0].n_outputs, response if responses.is_one_link else RAW_SCORES
    )
    n_results = 1 if responses.has_spread else n_results
    sums, counts = np.zeros((train.source.n_rows, n_results)), np.zeros((train.source.n_rows, 1))
    for model, fold, split in zip(models, folds, plan.splits, strict=True):
        scores, offsets = raw_scores(backend, model, fold.parts[1]), fold.parts[1].offsets
        rows = split.held_out if train.rows is None else train.rows[split.held_out]
        if len(scores):
            sums[rows] += responses.respond(
                backend, scores if offsets is None else scores + offsets, response
            )
            counts[rows] += 1
    means = sums / np.where(counts, counts, np.nan)
    return responses.squeeze(plan.request.given_rows.collect(means))


def mean_model(models: list[Model]) -> Model:
    """Return one model whose raw score is the mean of the folds' models'.

    Round r of every fold comes before round r + 1 of any.
    """
    pipeline, forests = _share_inputs(models)
    joined = Forest.followed_by(*forests)
    by_fold = np.arange(len(joined.tree_sizes)).reshape(len(forests), -1, joined.trees_per_round)
    forest = joined.take_trees(by_fold.transpose(1, 0, 2).ravel())
    base_scores = np.array([each.base_scores for each in forests]).cumsum(axis=0)[-1]
    forest = forest.with_leaves(lambda each: each / len(forests))
    core = replace(forest, base_scores=base_scores / len(forests))
    return replace(models[0], core=core, pipeline=pipeline)


def _share_inputs(models: list[Model]) -> tuple[FeaturePipeline, list[Forest]]:
    """Return a pipeline with every fold's target statistics, and forests that read their own."""
    pipeline, forests = models[0].pipeline, [each.forest for each in models]
    if not target_statistics_of(pipeline):
        return pipeline, forests
    cuts, all_places = dict(enumerate(forests[0].cuts)), [np.arange(len(forests[0].cuts))]
    for model in models[1:]:
        pipeline, places = append_statistics(pipeline, model.pipeline)
        cuts = dict(zip(places.tolist(), model.forest.cuts, strict=True)) | cuts
        all_places.append(places)
    all_cuts = tuple(cuts[at] for at in range(len(cuts)))
    return pipeline, [
        each.moved(at, all_cuts) for each, at in zip(forests, all_places, strict=True)
    ]
