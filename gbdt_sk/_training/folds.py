"""Dividing the rows into training and validation rows, and encoding both."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import read_on_host
from gbdt_sk._backends.sampling import HOLDOUT_STREAM, hash_rows
from gbdt_sk._data import Schema, Table, infer_schema
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.messages import column_label, warn_user
from gbdt_sk._peers import RowPartition, select_keys
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray

_MIN_ROWS, _SAMPLE_ROWS, _MAX_COLUMNS = 30, 256, 64
# A column or two may be apart because the rows are ordered in time.
_MIN_COLUMNS_APART = 3


class CategoryLimits(NamedTuple):
    """Which categories a column keeps; see `infer_schema`."""

    max_categories: int
    min_level_count: int
    encoded_above: int | None = None


@dataclass(frozen=True)
class Fold:
    """The rows of one run, encoded by a schema that only its training rows decided."""

    schema: Schema
    parts: list[EncodedData]  # the training rows, and the validation rows if there are any
    limits: CategoryLimits

    @property
    def train(self) -> EncodedData:
        return self.parts[0]


def make_fold(
    backend: Backend, request: FitRequest, limits: CategoryLimits, held_out: BoolArray | None = None
) -> Fold:
    """Validate on the `held_out` training rows, or else on the user's validation rows, if any."""
    train, validation = request.train, request.validation
    if held_out is not None:
        train, validation = train.where(~held_out), train.where(held_out)
    if request.warm_model:
        schema = request.warm_model.schema
    else:
        schema = infer_schema(
            train.source,
            categorical_features=request.categorical_features,
            rows=train.rows,
            repeats=train.repeats(),
            **limits._asdict(),
        )
    shape = request.estimator_name, request.n_outputs, request.n_classes
    parts = [part.encode(schema, *shape) for part in (train, validation) if part is not None]
    if request.validation is not None and not train.all_rows.is_distributed:
        _warn_if_far_apart(backend, schema, parts[0].table, parts[1].table)
    return Fold(schema, parts, limits)


def hold_out(request: FitRequest, seed: int, fraction: float) -> BoolArray:
    """Choose training rows to stop on: a share of each class, or whole queries."""
    train = request.train
    if train.queries is None:
        has_strata = request.classes is not None and request.n_targets is None
        strata = train.targets if has_strata else None
        return choose_validation_rows(seed, train.all_rows, fraction, strata, request.n_classes)
    queries, query_of_row = np.unique(train.queries, return_inverse=True)
    if len(queries) < 2:
        raise ValueError(
            "early_stopping holds out whole queries, but there is only one. Pass qid or X_val, "
            "or set early_stopping=False."
        )
    is_held_out = choose_validation_rows(seed, RowPartition.alone(len(queries)), fraction, None)
    return is_held_out[query_of_row]


def choose_validation_rows(
    seed: int, all_rows: RowPartition, fraction: float, strata: AnyArray | None, n_strata: int = 1
) -> BoolArray:
    """Hold out a share of each stratum, at least one row in all, and never a stratum's last."""
    hashes = hash_rows(seed, HOLDOUT_STREAM, all_rows)
    sizes = np.array([all_rows.n_rows])
    if strata is not None:
        sizes = all_rows.peers.sum(np.bincount(strata, minlength=n_strata))
    counts = np.minimum(np.floor(sizes * fraction + 0.5).astype(np.int64), np.maximum(sizes - 1, 0))
    if not counts.any():
        if sizes.max() < 2:
            raise ValueError(
                f"early_stopping cannot hold out validation rows from only {all_rows.n_rows} "
                "sample(s). Pass X_val, or set early_stopping=False."
            )
        counts[sizes.argmax()] = 1
    last = select_keys(all_rows.peers, hashes, counts, groups=strata)
    of_row = 0 if strata is None else strata
    return np.asarray((hashes <= last[of_row]) & (counts > 0)[of_row])


def _warn_if_far_apart(backend: Backend, schema: Schema, train: Table, validation: Table) -> None:
    """Warn of validation rows that seem not to have been scaled as the training rows were."""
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


def _ranges(backend: Backend, table: Table) -> tuple[FloatArray, FloatArray]:
    rows = np.arange(0, table.n_rows, -(-table.n_rows // _SAMPLE_ROWS))
    sample = read_on_host(backend, table.take(rows), slice(None), slice(0, _MAX_COLUMNS))
    return np.fmin.reduce(sample), np.fmax.reduce(sample)
