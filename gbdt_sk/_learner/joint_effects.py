"""Each level's effect net of the other columns': an additive model, fitted by backfitting."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Schema
from gbdt_sk._learner.cuts import find_cuts
from gbdt_sk._learner.pulls import Grouping, Pulls, sum_views

_N_PASSES, _MAX_BINS = 3, 17  # one is for missing values
# Residuals may grow this many times past the largest pull, and still have exact sums.
_HEADROOM = 16


def bin_other_columns(
    backend: Backend, data: Dataset, schema: Schema, encoded: set[int], seed: int
) -> Iterator[Grouping]:
    """Their terms are in the additive model only to take their share off the levels'."""
    for column, cuts in enumerate(find_cuts(backend, data, schema, _MAX_BINS, seed)):
        if column not in encoded:
            values = read_on_host(backend, data.table, slice(None), slice(column, column + 1))[:, 0]
            bins = np.where(np.isnan(values), 0, 1 + np.searchsorted(cuts, values))
            yield Grouping(bins.astype(np.uint16), len(cuts) + 2)


def joint_effects(pulls: Pulls, terms: list[Grouping]) -> list[NDArray[np.float64]]:
    """Return [view][level] for each term. Those of the fewest levels get the first say."""
    row_weights = list(pulls.weights_by_view())
    residuals = [np.rint(each / _HEADROOM) for each in pulls.pulls_by_view()]
    limit = 2.0 ** (52 - pulls.spread.n_rows.bit_length())
    terms = [Grouping(np.zeros(len(residuals[0]), np.uint8), 1), *terms]  # the intercept
    weights = [pulls.sum_weights(term) for term in terms]
    effects, prior = [np.zeros_like(each) for each in weights], pulls.prior(weights[0])
    for index in sorted(range(len(terms)), key=lambda index: terms[index].size) * _N_PASSES:
        levels = Grouping(terms[index].of_row.astype(np.intp), terms[index].size)
        penalty = prior if index else 0.0
        sums = sum_views(residuals, levels, pulls.spread) - penalty * effects[index]
        steps = sums / np.maximum(weights[index] + penalty, 1.0)
        effects[index] += steps
        for left, weight, step in zip(residuals, row_weights, steps, strict=True):
            taken = step.take(levels.of_row)
            taken *= weight
            left -= np.rint(taken, out=taken)
            left.clip(-limit, limit, out=left)
    return [pulls.coarsen(each * _HEADROOM) for each in effects[1:]]
