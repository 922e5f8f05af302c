"""Validation sets before the last. Their rows are scored with the last one's, as one part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import vstack

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Schema, Table
from gbdt_sk._data.labelled import EncodedData, stack_rows
from gbdt_sk._training.request import FitRequest


def encode_watched(request: FitRequest, schema: Schema) -> list[EncodedData]:
    shape = request.estimator_name, request.n_outputs, request.n_classes
    return [each.encode(schema, *shape) for each in request.watched]


def join_parts(backend: Backend, parts: Sequence[EncodedData]) -> EncodedData:
    """Return the parts' rows end to end, in a new table on the host."""
    tables = [each.table for each in parts]
    if all(each.sparse is not None for each in tables):
        joined = vstack([each.sparse for each in tables], format="csr")
        table = replace(tables[0], n_rows=joined.shape[0], sparse=joined, dtype=joined.dtype)
    else:
        table = Table.of(
            np.concatenate([read_on_host(backend, each, slice(None)) for each in tables])
        )
    return stack_rows(parts, table)
