"""Cut points, from a sample of the rows."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Schema, Table
from gbdt_sk._learner.randomness import SAMPLE_ROWS, sample_rows
from gbdt_sk._learner.weights import as_integers
from gbdt_sk._model.forest import level_cuts

# Processes pool their samples this many columns at a time.
_POOLED_COLUMNS = 16


def find_cuts(
    backend: Backend, data: Dataset, schema: Schema, max_bin: int, seed: int
) -> tuple[NDArray[np.float64], ...]:
    table, weights, spread = data.table, data.weights.values, data.spread
    if spread.n_rows > SAMPLE_ROWS:
        rows = sample_rows(seed, spread, SAMPLE_ROWS)
        table, weights = table.take(rows), None if weights is None else weights[rows]
    integers = None if weights is None else as_integers(spread.pool(weights))
    if spread.peers.count == 1:
        cuts = backend.find_cuts(table, integers, max_bin - 1)
    else:
        cuts = []
        for columns in spans(table.n_columns, _POOLED_COLUMNS):
            pooled = spread.pool(read_on_host(backend, table, slice(None), columns))
            cuts += backend.find_cuts(Table.of(pooled), integers, max_bin - 1)
    return tuple(
        level_cuts(len(feature.levels)) if feature.kind == "category" else points
        for feature, points in zip(schema.features, cuts, strict=True)
    )
