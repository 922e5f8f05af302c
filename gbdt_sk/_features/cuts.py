"""Cut points, from a sample of the rows."""

from dataclasses import replace

import numpy as np
from scipy.sparse import vstack

from gbdt_sk._backends.bins import CutRules
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.sampling import SAMPLE_ROWS, sample_rows
from gbdt_sk._data import Schema, Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import as_integers
from gbdt_sk._utils import FloatArray, spans

# A sample is pooled among processes, or read from a stream, this many columns at a time.
_POOLED_COLUMNS, _STREAMED_COLUMNS = 16, 128


def find_cuts(
    backend: Backend, data: EncodedData, schema: Schema, rules: CutRules, seed: int
) -> tuple[FloatArray, ...]:
    """Return each input's cut points. A categorical one gets a bin for each category."""
    table, weights, all_rows = data.table, data.weights.values, data.all_rows
    if all_rows.n_rows > SAMPLE_ROWS:
        rows = sample_rows(seed, all_rows, SAMPLE_ROWS)
        table, weights = table.take(rows), None if weights is None else weights[rows]
    integers = None if weights is None else as_integers(all_rows.pool(weights))
    if not (all_rows.is_distributed or table.stream):
        cuts = backend.find_cuts(table, integers, rules)
    elif table.sparse is not None:
        matrix = vstack(all_rows.peers.gather(table.sparse), format="csr")
        pooled_table = replace(table, n_rows=matrix.shape[0], dtype=matrix.dtype, sparse=matrix)
        cuts = backend.find_cuts(pooled_table, integers, rules)
    else:
        cuts, width = [], _POOLED_COLUMNS if all_rows.is_distributed else _STREAMED_COLUMNS
        for columns in spans(table.n_columns, width):
            pooled = all_rows.pool(read_on_host(backend, table, slice(None), columns))
            cuts += backend.find_cuts(Table.of(pooled), integers, rules)
    for column in np.flatnonzero(schema.is_categorical).tolist():
        cuts[column] = category_cuts(len(schema.features[column].categories))
    return tuple(cuts)


def category_cuts(n_categories: int) -> FloatArray:
    """Return the cut points that give each category's position a bin of its own."""
    return np.arange(n_categories - 1, dtype=np.float64) + 0.5
