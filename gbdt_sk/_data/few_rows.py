"""Encode a few records, or rows of a frame, value by value. That is quicker than by columns.

It takes only values that `encoding.py` would take in silence, and leaves any other rows to that.
"""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe

from gbdt_sk._data.profiles import FEWEST_RENAMED_ROWS
from gbdt_sk._data.records import parse_time
from gbdt_sk._data.scalars import content_of_type, has_zone, to_number
from gbdt_sk._data.table import Feature, Schema
from gbdt_sk._utils import FloatArray

_MAX_ROWS = FEWEST_RENAMED_ROWS - 1  # more rows may draw a warning together
_NUMBERS = frozenset(
    {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}
)
_TIMES = {"datetime": (dt.date,), "duration": (dt.timedelta, dt.time)}


class FewRowsEncoder:
    """Encodes for one schema, which has names."""

    def __init__(self, schema: Schema) -> None:
        self._names, self._times = list(schema.names or ()), schema.times
        self._has_durations = any(each.kind == "duration" for each in schema.features)
        self._take_values = itemgetter(*self._names, self._names[0])  # so always a tuple
        self._converters: list[tuple[int, Callable[[Any], float | None]]] = [
            (at, partial(_find_category if each.has_categories else _convert_time, each))
            for at, each in enumerate(schema.features)
            if each.kind != "number"
        ]

    def encode(self, X: Any) -> FloatArray | None:
        """Return [row][column] floats, or None if these rows need the general way."""
        rows = [list(each) for each in self._list_rows(X)]
        for row in rows:
            for at, convert in self._converters:
                row[at] = value = convert(row[at])
                if value is None:
                    return None
            if not _NUMBERS.issuperset(map(type, row)):
                row[:] = [None if _is_missing(value) else value for value in row]
                if not _NUMBERS.issuperset(map(type, row)):
                    return None
        try:
            return np.array(rows, np.float64) if rows else None
        except OverflowError:
            return None

    def _list_rows(self, X: Any) -> Sequence[Sequence[Any]]:
        if type(X) is list:
            if len(X) > _MAX_ROWS or any(type(each) is not dict for each in X):
                return ()
            try:
                rows = [list(self._take_values(each)[:-1]) for each in X]
            except KeyError:
                return ()
            for row in rows:
                for at in self._times:
                    row[at] = parse_time(row[at])
            return rows
        # Each library has errors of its own for values that share no type, or fit none of Python's.
        with suppress(Exception):
            if is_pandas_dataframe(X) and len(X) <= _MAX_ROWS and X.columns.tolist() == self._names:
                return [X.iloc[row].tolist() for row in range(len(X))]
            if is_polars_dataframe(X) and len(X) <= _MAX_ROWS and X.columns == self._names:
                return () if self._has_durations else X.rows()  # which rounds nanoseconds up
        return ()


def _is_missing(value: Any) -> bool:
    return (type(value) is float and value != value) or content_of_type(type(value)) == "missing"


def _find_category(feature: Feature, value: Any) -> float | None:
    if type(value) is not str:
        value = value.item() if isinstance(value, np.integer | np.floating) else value
        if _is_missing(value):
            return None if feature.profile.missing_texts else nan
    position = feature.index.find_plainly(value)
    return None if position != position and feature.kind == "ordinal" else position


def _convert_time(feature: Feature, value: Any) -> float | None:
    if _is_missing(value):
        return nan if feature.kind in _TIMES else None
    is_time = isinstance(value, _TIMES.get(feature.kind, ()))
    return (
        to_number(value)
        if is_time and feature.profile.has_zone in (None, has_zone(value))
        else None
    )
