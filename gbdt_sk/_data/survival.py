"""Reading times to an event, as the bounds between which it came."""

import re
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from gbdt_sk._data import Source
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.targets import as_numbers, read_numeric_targets, read_vector
from gbdt_sk._utils import AnyArray, FloatArray

_LOWER, _UPPER = re.compile("lower|left", re.IGNORECASE), re.compile("upper|right", re.IGNORECASE)
_EVENT = re.compile("event|status|dea(d|th)|died", re.IGNORECASE)
_TIME = re.compile("time|duration|days|weeks|months|years", re.IGNORECASE)
_CENSORED = re.compile("censor|cnsr|alive|surviv(ed|or)", re.IGNORECASE)
_FEW_CODES = 9


class _Column(NamedTuple):
    name: str  # empty in a plain array
    values: AnyArray


def read_bounds(y: Any, name: str, source: Source) -> tuple[FloatArray, FloatArray]:
    """Return the least and the greatest time at which each row's event may have come."""
    columns = _split_columns(y, name)
    if len(columns) == 1:
        times = _read_times(columns[0].values, name, source)
        if _are_flags(times):
            warn_user(
                f"{name} is one column of 0 and 1, which is read as times. If it says whether "
                "there was an event, pass the times beside it."
            )
        return times, times
    if len(columns) != 2:
        raise ValueError(
            f"{name} must have two columns, the event and the time, but has {len(columns)}."
        )
    first, second = columns
    for lower, upper in ((first, second), (second, first)):
        if _LOWER.search(lower.name) and _UPPER.search(upper.name):
            return _read_interval(lower.values, upper.values, name, source)
    if (at := _find_event(columns, name)) is None:
        return _read_interval(first.values, second.values, name, source)
    if _CENSORED.search(columns[at].name):
        raise ValueError(
            f"The column {columns[at].name!r} of {name} seems to be true where there was no event. "
            "It must be true where there was one. Invert it if need be, and name it event."
        )
    is_event = as_numbers(read_vector(columns[at].values, name, source), name) == 1
    times = _read_times(columns[1 - at].values, name, source)
    return times, np.where(is_event, times, np.inf)


def _split_columns(y: Any, name: str) -> list[_Column]:
    if is_pandas_dataframe(y):
        return [_Column(str(label), each.to_numpy()) for label, each in y.items()]
    if isinstance(frame := nw.from_native(y, pass_through=True), nw.DataFrame):
        return [_Column(each.name, each.to_numpy()) for each in frame.iter_columns()]
    try:
        array = np.asanyarray(y, object if isinstance(y, list | tuple) else None)
    except ValueError as error:
        raise ValueError(f"{name} must hold an event and a time for each row: {error}") from None
    if array.dtype.names:
        return [_Column(each, array[each]) for each in array.dtype.names]
    return [_Column("", each) for each in (array.T if array.ndim == 2 else [array])]


def _find_event(columns: list[_Column], name: str) -> int | None:
    """Return which column says whether there was an event, or None if they are two bounds."""
    first, second = (_as_floats(each.values) for each in columns)
    are_flags = [_are_flags(each) for each in (first, second)]
    are_booleans = [isinstance(next(iter(each.values), 0), bool | np.bool_) for each in columns]
    are_named = [bool(_EVENT.search(each.name)) and not _TIME.search(each.name) for each in columns]
    if (second == np.inf).any() and not (are_booleans[0] or are_named[0]):
        return None
    for marks in (are_booleans, are_named, are_flags):
        if sum(marks) == 1:
            if are_flags[at := marks.index(True)]:
                return at
            break
    is_plain = not any(each.name for each in columns)
    if is_plain and len(np.unique(first)) > _FEW_CODES and (first <= second).all():
        return None
    raise ValueError(
        f"{name} needs one column of booleans, or of 0 and 1, that is true where the event came, "
        "and one of times. Convert other codes, as with status == 2. If its columns are bounds on "
        "the time, name them lower and upper."
    )


def _are_flags(numbers: FloatArray) -> bool:
    known = numbers[~np.isnan(numbers)]
    return bool(len(known) and ((known == 0) | (known == 1)).all())


def _as_floats(values: AnyArray) -> FloatArray:
    """What is no number becomes NaN, and is refused once its column's meaning is known."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    kinds = int, float, np.number, np.bool_
    return np.array(
        [each if isinstance(each, kinds) else np.nan for each in values.tolist()], float
    )


def _read_times(values: AnyArray, name: str, source: Source) -> FloatArray:
    times = read_numeric_targets(read_vector(values, name, source), name, source) + 0.0
    if times.min() < 0:
        raise ValueError(
            f"Negative values in data: {name} has the time {times.min()}, in row {times.argmin()}."
        )
    return times


def _read_interval(
    lower: AnyArray, upper: AnyArray, name: str, source: Source
) -> tuple[FloatArray, FloatArray]:
    numbers = _as_floats(upper)
    if np.isnan(numbers).any():
        raise ValueError(
            f"{name} lacks an upper bound in row {np.isnan(numbers).argmax()}. Where no event was "
            "seen, the upper bound must be infinity."
        )
    is_open, lower = numbers == np.inf, _read_times(lower, name, source)
    upper = np.where(is_open, np.inf, _read_times(np.where(is_open, 0.0, numbers), name, source))
    if (lower > upper).any():
        raise ValueError(
            f"{name} has a lower bound above the upper, in row {(lower > upper).argmax()}."
        )
    return lower, upper
