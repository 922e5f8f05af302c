"""Encoding the rows that a run trains and validates on."""

import copy
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import read_on_host
from gbdt_sk._data import Schema, Table, infer_schema
from gbdt_sk._data.encoding import match_columns
from gbdt_sk._data.inference import declared_categories, widen_schema
from gbdt_sk._data.labelled import CheckedData, EncodedData
from gbdt_sk._data.messages import WARNING_RELAY, column_label, warn_user
from gbdt_sk._data.table import Texts
from gbdt_sk._features.derived import Derivation, DerivedColumns, DerivedTable
from gbdt_sk._model.fitted import Model
from gbdt_sk._training.copies import find_copies
from gbdt_sk._training.new_rows import digest_rows, extend_schema
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.watched import join_parts
from gbdt_sk._utils import BoolArray, FloatArray

_MIN_ROWS, _SAMPLE_ROWS, _MAX_COLUMNS = 30, 256, 64
# A column or two may be apart because the rows are ordered in time.
_MIN_COLUMNS_APART = 3


class CategoryLimits(NamedTuple):
    """Which categories a column keeps; see `infer_schema`."""

    max_categories: int
    min_level_count: int
    encoded_above: int | None = None
    drops_lone: bool = False


@dataclass(frozen=True)
class Fold:
    """The rows of one run, encoded by a schema that only its training rows decided."""

    schema: Schema
    parts: list[EncodedData]  # the training rows, and the validation rows if there are any
    limits: CategoryLimits
    arithmetic: tuple[Derivation, ...] = ()  # the last of its derivations
    crosses: tuple[tuple[int, int], ...] = ()  # further pairs of columns to target-encode

    @property
    def has_arithmetic(self) -> bool:
        return bool(self.arithmetic or self.crosses)

    @property
    def derived(self) -> DerivedColumns | None:
        table = self.train.table
        return table.step if isinstance(table, DerivedTable) else None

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
    warm = request.warm_model
    schema = warm.schema if warm else _infer(request, train, limits)
    if warm and request.has_new_rows:
        schema = _extend(request, warm, train, limits)
    shape = request.estimator_name, request.n_outputs, request.n_classes
    parts = [part.encode(schema, *shape) for part in (train, validation) if part is not None]
    if request.validation is not None and not train.all_rows.is_distributed:
        _warn_if_far_apart(backend, schema, parts[0].table, parts[1].table)
    return Fold(schema, parts, limits)


def make_joint_fold(backend: Backend, request: FitRequest, fold: Fold) -> Fold:
    """Join the training rows and the user's validation rows, all to be trained on."""
    assert request.validation is not None
    schema, limits = fold.schema, fold.limits
    checked = [request.train, _as_training_data(request.validation)]
    if request.warm_model is None:
        source = match_columns(checked[1].source, schema, request.estimator_name)
        other = _infer(request, replace(checked[1], source=source), limits)
        schema = widen_schema(schema, other, limits.max_categories, limits.encoded_above)
    shape = request.estimator_name, request.n_outputs, request.n_classes
    parts = [part.encode(schema, *shape) for part in checked]
    data, groups = join_parts(backend, parts), None
    data.table.texts = {at: _join_texts(at, *parts) for at in parts[0].table.texts}
    if request.has_groups and parts[0].groups is not None:  # each validation row is its own group
        groups = np.append(parts[0].groups, parts[1].all_rows.numbers().view(np.uint64))
    elif request.guards_rows and (copies := find_copies(backend, data, None)).are_found:
        groups = copies.keys
    return Fold(schema, [replace(data, groups=groups)], limits)


def _extend(
    request: FitRequest, model: Model, train: CheckedData, limits: CategoryLimits
) -> Schema:
    """A column that was categorical stays so, in whatever type the new rows have it."""
    train = _as_training_data(train)
    source = match_columns(train.source, model.schema, request.estimator_name)
    declared = declared_categories(request.categorical_features, source)
    if declared := declared | {
        at for at, each in enumerate(model.schema.features) if each.categories
    }:
        request = replace(
            request, categorical_features=[at in declared for at in range(source.n_columns)]
        )
    found = _infer(request, replace(train, source=source), limits._replace(encoded_above=0))
    return extend_schema(model, found, source, limits.max_categories)


def digest_training_rows(backend: Backend, request: FitRequest, schema: Schema) -> str | None:
    """Return None if the rows do not suit the schema. Only the fit itself warns of them."""
    shape, silent = (request.estimator_name, request.n_outputs, request.n_classes), copy_context()
    silent.run(WARNING_RELAY.set, lambda *_: None)
    data = None
    with suppress(ValueError):
        data = silent.run(_as_training_data(request.train).encode, schema, *shape)
    return digest_rows(backend, data) if request.given_rows.peers.all(data) and data else None


def are_new_rows(backend: Backend, request: FitRequest) -> bool:
    """Whether a warm start's rows differ from those of its model's last fit, if that is known."""
    if not (warm := request.warm_model) or not warm.rows_digest:
        return False
    return digest_training_rows(backend, request, warm.schema) != warm.rows_digest


def _join_texts(column: int, *parts: EncodedData) -> Texts:
    first, second = (each.table.read_texts(slice(None), column) for each in parts)
    moved = second.codes.astype(np.int64) % len(second.values) + len(first.values)
    return Texts(first.values + second.values, np.concatenate([first.codes, moved]))


def encode_every_category(request: FitRequest) -> EncodedData:
    """Return the training rows as they are compared: with no category dropped, and no warning."""
    train = _as_training_data(request.train)
    if texts := request.text_columns:
        declared = declared_categories(request.categorical_features, train.source) | texts
        request = replace(request, categorical_features=sorted(declared), text_columns=frozenset())
    schema = _infer(request, train, CategoryLimits(train.n_rows, 1))
    return train.encode(schema, request.estimator_name, request.n_outputs, request.n_classes)


def _as_training_data(data: CheckedData) -> CheckedData:
    """Return the rows with a source that draws no warning about untidy or unknown values."""
    source = copy.copy(data.source)
    source.is_training_data = True
    return replace(data, source=source)


def _infer(request: FitRequest, data: CheckedData, limits: CategoryLimits) -> Schema:
    return infer_schema(
        data.source,
        categorical_features=request.categorical_features,
        rows=data.rows,
        repeats=data.repeats(),
        groups=data.groups,
        text_columns=request.text_columns,
        **limits._asdict(),
    )


def _warn_if_far_apart(backend: Backend, schema: Schema, train: Table, validation: Table) -> None:
    """Warn of validation rows that seem not to have been scaled as the training rows were."""
    if min(train.n_rows, validation.n_rows) < _MIN_ROWS or train.sparse is not None or train.stream:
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
