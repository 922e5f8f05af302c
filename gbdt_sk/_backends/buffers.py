"""Sizes and allocation of the shared structs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import Binning, Explanation, Linking
from gbdt_sk._backends.structs import Arrays, address_of
from gbdt_sk._data import Table
from gbdt_sk._utils import spans


def count_blocks(n_features: int) -> int:
    return -(-n_features // layout.BLOCK_FEATURES)


def aligned(xp: Arrays, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Return an empty array that starts on a cache line."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    memory = xp.empty(size + 64 // itemsize, dtype)
    skipped = -address_of(memory) % 64 // itemsize
    return memory[skipped : skipped + size].reshape(shape)


def empty_bins(xp: Arrays, n_rows: int, n_features: int, row_bytes: int = 0) -> Any:
    """Return [block][row][feature in block] bytes. With `row_bytes`, one block has them all."""
    shape = count_blocks(n_features), n_rows, layout.BLOCK_FEATURES
    shape = (1, n_rows, row_bytes) if row_bytes else shape
    size = math.prod(shape)  # the CPU may read a block's width from any row
    return aligned(xp, (size + layout.BLOCK_FEATURES,), np.uint8)[:size].reshape(shape)


def count_training_bytes(n_rows: int, n_features: int, on_gpu: bool) -> int:
    """Return the least that growing trees holds: each row's bins, score, quantities and places."""
    n_bins = count_blocks(n_features) * layout.BLOCK_FEATURES if on_gpu else n_features
    return n_rows * (n_bins + 40)


def empty_columns(xp: Arrays, n_rows: int, n_features: int) -> Any:
    """Return [feature][row] bytes. The CPU may read a whole tile of rows from any of them."""
    size = n_features * n_rows
    return xp.empty(size + layout.TESTED_ROWS, np.uint8)[:size].reshape(n_features, n_rows)


def describe_block(values: Any, **fields: Any) -> Binning:
    """Point a `Binning` at a 2-D array, which the caller keeps alive."""
    return Binning(
        source=address_of(values),
        row_stride=values.strides[0],
        column_stride=values.strides[1],
        is_float32=values.dtype == np.float32,
        n_block_rows=values.shape[0],
        n_features=values.shape[1],
        **fields,
    )


def count_results(n_outputs: int, response: int) -> int:
    """Return how many values a response has for each row: one log-odds gives two classes."""
    is_by_class = response in (layout.PROBABILITIES, layout.LOG_PROBABILITIES)
    return max(n_outputs, 2) if is_by_class else n_outputs


def describe_link(xp: Arrays, scores: Any, response: int) -> Linking:
    """Set up turning scores on the device into a response."""
    n_rows, n_outputs = scores.shape
    n_results = count_results(n_outputs, response)
    return Linking(
        n_rows=n_rows,
        n_outputs=n_outputs,
        n_results=n_results,
        response=response,
        scores=scores,
        results=xp.empty((n_rows, n_results)),
    )


def in_blocks(table: Table, n_values: int) -> Iterator[tuple[slice, Table]]:
    """Yield runs of rows that have about this many stored values."""
    step = table.n_rows * n_values // max(count_values(table) + table.n_rows, 1)
    for rows in spans(table.n_rows, step):
        is_whole = rows.stop - rows.start == table.n_rows
        yield rows, table if is_whole else table.take(np.arange(rows.start, rows.stop))


def count_values(table: Table) -> int:
    """Return how many values the table stores."""
    return table.n_rows * table.n_columns if table.sparse is None else int(table.sparse.nnz)


def allocate_shap_sums(xp: Arrays, explanation: Explanation, n_lanes: int) -> None:
    """Allocate the sums and the scratch memory for the rows that `explanation.prediction` has."""
    prediction, n_depths = explanation.prediction, explanation.n_depths
    shape = explanation.n_groups, prediction.n_outputs, explanation.n_sums, prediction.n_rows
    explanation.update(
        prediction=prediction,
        sums=xp.zeros(shape),
        n_lanes=n_lanes,
        floats=xp.empty(3 * n_depths * explanation.max_points * n_lanes),
        flags=xp.empty(2 * n_depths * n_lanes, np.uint8),
    )
