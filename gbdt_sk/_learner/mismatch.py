"""Noticing validation rows that were not prepared as the training rows were."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Schema, Table
from gbdt_sk._data.messages import column_label, warn_user

_MIN_ROWS, _SAMPLE_ROWS, _MAX_COLUMNS = 30, 256, 64
# A column or two may be apart because the rows are ordered in time.
_MIN_COLUMNS_APART = 3


def warn_if_far_apart(backend: Backend, schema: Schema, train: Table, validation: Table) -> None:
    if min(train.n_rows, validation.n_rows) < _MIN_ROWS or train.sparse is not None:
        return
    (low, high), (other_low, other_high) = _ranges(backend, train), _ranges(backend, validation)
    varies = [each.kind == "number" for each in schema.features[:_MAX_COLUMNS]] & (low < high)
    apart = np.flatnonzero(varies & ((other_high < low) | (other_low > high)))
    if len(apart) >= max(_MIN_COLUMNS_APART, varies.sum() / 3):
        warn_user(
            f"In {len(apart)} columns, such as {column_label('X_val', schema.names, int(apart[0]))}"
            ", the values lie outside the range of X. Was only X scaled? In a Pipeline, route "
            'X_val as metadata and pass transform_input=["X_val"].'
        )


def _ranges(backend: Backend, table: Table) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rows = np.arange(0, table.n_rows, -(-table.n_rows // _SAMPLE_ROWS))
    sample = read_on_host(backend, table.take(rows), slice(None), slice(0, _MAX_COLUMNS))
    return np.fmin.reduce(sample), np.fmax.reduce(sample)
