"""Derived columns in a document. Reading checks that each suits the columns that it names."""

from typing import Any

import numpy as np

from gbdt_sk._data import Schema, count_keys
from gbdt_sk._features.arithmetic import DAYS_BETWEEN, OPERATIONS, Arithmetic, RelativeValue
from gbdt_sk._features.dates import PARTS, DateParts
from gbdt_sk._features.derived import Derivation
from gbdt_sk._features.text import TextScores
from gbdt_sk._model.files import array, items, narrowed, record, require

_NUMERIC = {"number", "duration"}


def write_derivation(each: Derivation) -> dict[str, Any]:
    fields: dict[str, Any]
    if isinstance(each, DateParts):
        fields = {"kind": "date", "parts": list(each.parts)}
        fields |= {"changes": each.changes, "offsets": each.offsets}
    elif isinstance(each, TextScores):
        fields = {"kind": "text", "keys": each.keys, "rarities": narrowed(each.rarities)}
        fields |= {"coefficients": each.coefficients.ravel()}
    elif isinstance(each, RelativeValue):
        fields = {"kind": "relative", "means": each.means}
    else:
        assert isinstance(each, Arithmetic)
        fields = {"kind": each.operation}
    return fields | {"columns": list(each.columns)}


def read_derivation(document: Any, schema: Schema, n_outputs: int) -> Derivation:
    kind = document.get("kind") if isinstance(document, dict) else None
    require(type(kind) is str, "a derived column has no kind")

    def read(kinds: list[set[str]], *names: str) -> list[Any]:
        """Return the columns, which must be of these kinds, and then the named fields."""
        _, columns, *fields = record(document, "a derived column", "kind", "columns", *names)
        is_right = len(items(columns, "columns", int)) == len(kinds) and all(
            0 <= at < len(schema.features) and schema.features[at].kind in allowed
            for at, allowed in zip(columns, kinds, strict=True)
        )
        require(is_right, "a derived column is made of the wrong columns")
        return [tuple(columns), *fields]

    if kind == "date":
        columns, parts, changes, offsets = read([{"datetime"}], "parts", "changes", "offsets")
        parts, changes = tuple(items(parts, "parts", str)), array(changes, "changes", np.float64)
        require(parts and parts == tuple(each for each in PARTS if each in parts), "parts is wrong")
        require((changes[:-1] < changes[1:]).all(), "a time zone's changes are not sorted")
        offsets = array(offsets, "offsets", np.float64, len(changes) + 1)
        return DateParts(columns, parts, changes, offsets)
    if kind == "text":
        columns, keys, rarities, values = read([{"text"}], "keys", "rarities", "coefficients")
        keys = array(keys, "keys", np.int64)
        require((keys[:-1] < keys[1:]).all(), "a text's keys are not sorted")
        rarities = array(rarities, "rarities", np.int64, len(keys))
        values = array(values, "coefficients", np.float64, len(keys) * n_outputs)
        return TextScores(columns, keys, rarities, values.reshape(-1, n_outputs))
    if kind == "relative":
        columns, means = read([_NUMERIC, {"category"}], "means")
        return RelativeValue(
            columns, array(means, "means", np.float64, count_keys(schema, columns[1:]))
        )
    require(kind in (*OPERATIONS, DAYS_BETWEEN), "a derived column's kind is unknown")
    (columns,) = read([{"datetime"} if kind == DAYS_BETWEEN else _NUMERIC] * 2)
    return Arithmetic(columns, str(kind))
