"""Each category's effect net of the other columns': an additive model, fitted by backfitting."""

from collections.abc import Iterator

import numpy as np

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Schema
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.category_sums import CategorySums, Grouping
from gbdt_sk._features.cuts import find_cuts
from gbdt_sk._utils import FloatArray

_N_PASSES, _MAX_BINS = 3, 17  # one is for missing values
# Residuals may grow this many times past the largest slope, and still have exact sums.
_HEADROOM = 16


def bin_other_columns(
    backend: Backend, data: EncodedData, schema: Schema, encoded: set[int], seed: int
) -> Iterator[Grouping]:
    """Bin the columns that are not encoded, so that the additive model can allow for them."""
    for column, cuts in enumerate(find_cuts(backend, data, schema, _MAX_BINS, seed)):
        if column not in encoded:
            values = read_on_host(backend, data.table, slice(None), slice(column, column + 1))[:, 0]
            bins = np.where(np.isnan(values), 0, 1 + np.searchsorted(cuts, values))
            yield Grouping(bins.astype(np.uint16), len(cuts) + 2)


def joint_effects(sums: CategorySums, terms: list[Grouping]) -> list[FloatArray]:
    """Return [view][category] for each term. Those of the fewest categories are fitted first."""
    row_weights = list(sums.weights_by_view())
    residuals = [np.rint(each / _HEADROOM) for each in sums.slopes_by_view()]
    limit = 2.0 ** (52 - sums.n_rows.bit_length())
    terms = [Grouping(np.zeros(len(residuals[0]), np.uint8), 1), *terms]  # the intercept
    weights = [sums.sum_weights(term) for term in terms]
    effects, prior = [np.zeros_like(each) for each in weights], sums.prior(weights[0])
    for index in sorted(range(len(terms)), key=lambda index: terms[index].size) * _N_PASSES:
        categories = Grouping(terms[index].of_row.astype(np.intp), terms[index].size)
        penalty = prior if index else 0.0
        slopes = sums.sum_views(residuals, categories) - penalty * effects[index]
        steps = slopes / np.maximum(weights[index] + penalty, 1.0)
        effects[index] += steps
        for left, weight, step in zip(residuals, row_weights, steps, strict=True):
            taken = step.take(categories.of_row)
            taken *= weight
            left -= np.rint(taken, out=taken)
            left.clip(-limit, limit, out=left)
    return [sums.coarsen(each * _HEADROOM) for each in effects[1:]]
