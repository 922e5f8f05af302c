"""Prediction with linear leaves, whose kernel reads both the rows' bins and their values."""

import numpy as np

from gbdt_sk._backends.buffers import count_values, describe_block
from gbdt_sk._backends.layout import LinearLeaves
from gbdt_sk._backends.protocol import Backend, PackedTrees
from gbdt_sk._data import Table
from gbdt_sk._utils import FloatArray, spans

_BLOCK_CELLS = 1 << 23


def predict_linear(backend: Backend, forest: PackedTrees, table: Table) -> FloatArray:
    """Return the [row][output] raw scores."""
    xp, scores = backend.arrays, np.tile(forest.base_scores, (table.n_rows, 1))
    prediction = forest.describe(xp, range(len(forest.roots)), not forest.bins.are_bytes)
    terms = forest.terms_by_node
    work = LinearLeaves(width=terms.shape[1], terms=xp.ascontiguousarray(terms.ravel()))
    for rows in spans(table.n_rows, _BLOCK_CELLS // table.n_columns):
        values = backend.linear(count_values(table)).place(table.take(np.r_[rows]))
        backend.bin_whole(prediction, forest.bins, Table.of(values))
        work.update(prediction=prediction, block=describe_block(values))
        work.update(scores=xp.ascontiguousarray(scores[rows].T))
        backend.add_linear_leaves(work)
        scores[rows] = backend.fetch(work.array("scores")).T
    return scores
