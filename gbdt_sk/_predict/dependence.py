"""Partial dependence: a table's mean raw score, with one column set to each value of a grid."""

import math
from dataclasses import replace

import numpy as np

from gbdt_sk._backends import Context, sum_dependence
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Table
from gbdt_sk._data.columns import array_module
from gbdt_sk._features.pipeline import FeaturePipeline
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._utils import FloatArray, spans

MAX_GRID_VALUES = 1000  # they go down the trees as one tile
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 1 << 23, 1024


def mean_scores(
    context: Context,
    backend: Backend,
    pipeline: FeaturePipeline,
    packed: PackedForest,
    table: Table,
    column: int,
    grid: FloatArray,
) -> FloatArray:
    """Return [value][output]. `table` has the user's columns, and `grid` is encoded as they are."""

    def with_value(rows: Table, value: FloatArray) -> Table:
        readers = {**rows.readers, column: lambda _: value}
        return pipeline.transform(replace(rows, readers=readers, dtype=np.dtype(np.float64)))

    def by_predicting(value: FloatArray) -> FloatArray:
        scores = backend.predict(packed, with_value(table, value), RAW_SCORES)
        return np.array([math.fsum(each) for each in scores.T.tolist()]) / table.n_rows

    sources, statistics = pipeline.sources(), target_statistics_of(pipeline)
    is_held, has_column = (sources == column).all(axis=1), (sources == column).any(axis=1)
    if statistics and any(column in each.columns for each in statistics.statistics):
        has_column |= sources[:, 0] == table.n_columns
    is_shared = (has_column & ~is_held)[packed.used_features]  # a row and a value decide together
    if (
        is_shared.any()
        or len(packed.forest.terms)
        or not (len(is_shared) and packed.bins.are_bytes)
    ):
        return np.array([*map(by_predicting, grid)])

    def on_host(inputs: Table) -> Table:
        return Table.of(read_on_host(backend, inputs, slice(None))) if inputs.on_gpu else inputs

    spanned = spans(table.n_rows, max(_BLOCK_CELLS // len(sources), _MIN_BLOCK_ROWS))
    blocks = (pipeline.transform(table.take(np.arange(each.start, each.stop))) for each in spanned)
    values = with_value(
        table.take(np.zeros(len(grid), np.int64)),
        array_module(table.matrix).asarray(grid) if table.on_gpu else grid,
    )
    totals = sum_dependence(context, packed, map(on_host, blocks), on_host(values), is_held)
    return packed.base_scores + totals / table.n_rows
