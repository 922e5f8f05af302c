"""A linear model's raw scores and Shapley values."""

import numpy as np

from gbdt_sk._backends import Backend, Context
from gbdt_sk._backends.buffers import count_values, in_blocks
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._data import Table
from gbdt_sk._linear.design import Design, Terms, read_floats
from gbdt_sk._predict.predictor import Predictor
from gbdt_sk._utils import FloatArray, cached_property, spans

# These bound the memory that a table takes on the device, or converted.
_BLOCK_VALUES, _BLOCK_CELLS = 1 << 25, 1 << 22


class LinearPredictor(Predictor):
    """Predicts with a linear model."""

    @cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.model.schema)

    def _respond(
        self, context: Context, backend: Backend, table: Table, response: int
    ) -> FloatArray:
        coefficients, n_values = self.model.linear.coefficients, count_values(table)
        scores = np.empty((table.n_rows, len(coefficients)))
        block_values = _BLOCK_VALUES * (n_values + 1) // (n_values + scores.size)
        for rows, block in in_blocks(table, block_values):
            design = Design(backend, block, self._terms, "X")
            on_device = backend.arrays.empty((len(coefficients), block.n_rows))
            design.multiply(coefficients, on_device)
            scores[rows] = backend.fetch(on_device).T
            if not np.isfinite(scores[rows]).all():
                design.measure()  # names the column, if the cause is an infinity
                raise ValueError("The prediction overflows: X has values far beyond those of fit.")
        return scores if response == RAW_SCORES else backend.link(scores, response)

    def _explain(
        self, backend: Backend, table: Table, with_pairs: bool, background: Table | None
    ) -> FloatArray:
        results = self._from_training_means(backend, table)
        if background is not None:
            totals = np.zeros(results.shape[1:])
            for rows in spans(background.n_rows, _BLOCK_CELLS // totals.size):
                block = background.take(np.arange(rows.start, rows.stop))
                totals += self._from_training_means(backend, block).cumsum(axis=0)[-1]
            means = totals[:-1] / background.n_rows
            results[:, :-1] -= means
            results[:, -1] += means.cumsum(axis=0)[-1]  # unlike `sum`, in a fixed order
        return results

    def _from_training_means(self, backend: Backend, table: Table) -> FloatArray:
        """A term adds its distance from its mean, times its coefficient."""
        linear, terms = self.model.linear, self._terms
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
            is_category = terms.is_categorical & ~np.isnan(values)
            places = np.where(is_category, values, 0).astype(np.intp) + terms.first
            factors = np.where(terms.is_categorical, is_category, np.nan_to_num(values))
            found = coefficients.take(places, 0, mode="clip")  # a column may have no categories
            results[rows, :-1] = factors[..., None] * found - expected
        return results
