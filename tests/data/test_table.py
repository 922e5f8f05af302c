import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gbdt_sk._data import columns

VALUES = np.arange(40.0).reshape(10, 4)


def chunked(values):
    return pa.table(
        {f"x{j}": pa.chunked_array(np.array_split(c, 3)) for j, c in enumerate(values.T)}
    )


FORMS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "integers": lambda values: values.astype(np.int64),
    "pandas": pd.DataFrame,
    "pandas blocks": lambda values: pd.DataFrame(values).astype({1: np.int64}),
    "pandas nullable": lambda values: pd.DataFrame(values).astype("Float64"),
    "polars": pl.DataFrame,
    "polars chunks": lambda values: pl.from_arrow(chunked(values), rechunk=False),
    "arrow chunks": chunked,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(2, 99), slice(3, 3)])
def test_slices_and_takes_compose(layer, monkeypatch, form, rows):
    monkeypatch.setattr(columns, "WINDOW_ROWS", 3)
    table, expected = layer.table(FORMS[form](VALUES)), VALUES
    for selection in [range(10), [0, 2, 3, 4, 7, 9], [1, 2, 3, 5], [0, 0, 2], []]:
        np.testing.assert_array_equal(table.read(rows, slice(1, 3)), expected[rows, 1:3])
        selection = np.array(selection, np.int64)
        table, expected = table.take(selection), expected[selection]
        assert table.n_rows == len(expected)


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: pd.DataFrame(values, copy=False)])
def test_consecutive_rows_are_a_view(layer, wrap):
    table = layer.table(wrap(VALUES)).take(np.array([0, 4, 5, 6]))
    assert np.shares_memory(table.read(slice(1, 4), slice(2)), VALUES)


def test_categories_are_not_written_into_the_callers_array(layer):
    X = np.array([[0.5, 30], [1.5, 20], [2.5, 30]])
    layer.assert_encodes(X, [[0.5, 1], [1.5, 0], [2.5, 1]], layer.schema(X, [1]))
    assert X[:, 1].tolist() == [30, 20, 30]


@pytest.mark.parametrize("form", FORMS)
def test_reading_a_few_rows_copies_no_column(layer, form):
    values = np.ones((200_000, 4))
    X = FORMS[form](values)
    layer.table(FORMS[form](VALUES)).take(np.array([0, 5])).read(slice(None))  # lazy imports
    tracemalloc.start()
    try:
        table = layer.table(X)
        table.read(slice(1000, 1100))
        table.take(np.arange(0, len(values), 2000)).read(slice(None), slice(1, 3))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values[:, 0].nbytes / 8


@pytest.mark.parametrize("form", FORMS)
def test_threads_read_at_once(layer, form):
    values = np.arange(8000.0).reshape(-1, 4)
    table = layer.table(FORMS[form](values)).take(np.arange(0, 2000, 2))
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(table.read, [slice(i, i + 50) for i in range(0, 1000, 50)]))
    np.testing.assert_array_equal(np.vstack(blocks), values[::2])
