"""A linear model's Shapley values: each term's distance from its mean, times its coefficient."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import count_values, spans
from gbdt_sk._backends.design import Terms
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Table, number_levels
from gbdt_sk._learner.randomness import sample_rows
from gbdt_sk._model.linear import Linear

# A larger table's means come from a sample of its rows, so that no fit waits for them.
_MEAN_VALUES, _MIN_MEAN_ROWS = 1 << 20, 1 << 13
_BLOCK_CELLS = 1 << 22


def read_floats(backend: Backend, table: Table, rows: slice) -> NDArray[np.float64]:
    return np.array(read_on_host(backend, table, rows), np.float64, order="C")


def term_means(backend: Backend, data: Dataset, terms: Terms, seed: int) -> NDArray[np.float64]:
    table, weights = data.table, data.weights.values
    weights = np.ones(table.n_rows) if weights is None else weights
    spread, peers = data.spread, data.peers
    n_values = peers.sum(count_values(table))
    n_rows = max(spread.n_rows * _MEAN_VALUES // (n_values + 1), _MIN_MEAN_ROWS)
    if n_rows < spread.n_rows:
        rows = sample_rows(seed, spread, n_rows)
        table, weights = table.take(rows), weights[rows]
    means = peers.sum(_sum_terms(backend, table, terms, weights / peers.sum(weights.sum())))
    return np.append(1.0, means[1:])


def _sum_terms(
    backend: Backend, table: Table, terms: Terms, shares: NDArray[np.float64]
) -> NDArray[np.float64]:
    means = np.zeros(terms.count)
    if (sparse := table.sparse) is not None:
        stored = np.nan_to_num(sparse.data) * np.repeat(shares, np.diff(sparse.indptr))
        means[1:] = np.bincount(sparse.indices, stored, table.n_columns)
        return means
    values, stops = read_floats(backend, table, slice(None)), [*terms.first[1:], terms.count]
    for column in np.flatnonzero(terms.is_categorical):
        first, stop = terms.first[column], stops[column]
        means[first:stop] = np.bincount(number_levels(values[:, column]), shares, 1 + stop - first)[
            1:
        ]
    values[np.isnan(values)] = 0
    values *= shares[:, None]
    means[terms.first[~terms.is_categorical]] = values.sum(axis=0)[~terms.is_categorical]
    return means


def explain_linear(
    backend: Backend, linear: Linear, terms: Terms, table: Table
) -> NDArray[np.float64]:
    """Return [row][column][output]."""
    coefficients, n_columns = linear.coefficients.T, table.n_columns
    column_of_term = np.repeat(np.arange(n_columns), np.diff(terms.first, append=terms.count))
    expected = np.zeros((n_columns, coefficients.shape[1]))
    np.add.at(expected, column_of_term, linear.means[1:, None] * coefficients[1:])
    results = np.empty((table.n_rows, n_columns + 1, coefficients.shape[1]))
    results[:, -1] = coefficients[0] + expected.sum(axis=0)
    for rows in spans(table.n_rows, _BLOCK_CELLS // results[0].size):
        values = read_floats(backend, table, rows)
        if np.isinf(values).any():
            raise ValueError("A linear model cannot use infinity, which X contains.")
        is_level = terms.is_categorical & ~np.isnan(values)
        places = np.where(is_level, values, 0).astype(np.intp) + terms.first
        factors = np.where(terms.is_categorical, is_level, np.nan_to_num(values))
        found = coefficients.take(places, axis=0, mode="clip")  # a column may have no levels
        results[rows, :-1] = factors[..., None] * found - expected
    return results
