"""What a single Python value is: missing, a number, a time, or a category."""

import datetime as dt
import math
import numbers
from collections.abc import Collection
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

Category: TypeAlias = str | int | float | bool
Content: TypeAlias = Literal["missing", "number", "datetime", "duration", "text"]

_MISSING_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_MICROSECONDS_PER_UNIT = {"W": 6048e8, "D": 864e8, "h": 36e8, "m": 6e7, "s": 1e6, "ms": 1e3}


def is_period(cls: type) -> bool:
    """Whether this is pandas' Period, without importing pandas."""
    return cls.__name__ == "Period" and hasattr(cls, "to_timestamp")


def has_zone(time: Any) -> bool:
    return getattr(time, "tzinfo", None) is not None


def content_of_type(cls: type) -> Content | Literal["complex", "unusable"]:
    """Classify a type. The answer is kept, since it is asked of every value."""
    return _classify(cls)


@lru_cache
def _classify(cls: type) -> Content | Literal["complex", "unusable"]:
    """The order matters: NaT is a datetime, and timedelta64 an integer."""
    if cls.__name__ in _MISSING_TYPE_NAMES:
        return "missing"
    if issubclass(cls, str | bytes):
        return "text"
    if issubclass(cls, dt.date | np.datetime64) or is_period(cls):
        return "datetime"
    if issubclass(cls, dt.timedelta | dt.time | np.timedelta64):
        return "duration"
    if issubclass(cls, numbers.Real | Decimal | np.bool_):
        return "number"
    if issubclass(cls, numbers.Complex):
        return "complex"
    # The default repr holds an address, so it could never match again.
    has_no_text = all(getattr(cls, m) is getattr(object, m) for m in ("__str__", "__repr__"))
    if issubclass(cls, Collection) or cls.__hash__ is None or has_no_text:
        return "unusable"
    return "text"


def is_missing(value: Any) -> bool:
    """True for None, NaN, NA and NaT."""
    if isinstance(value, Decimal):
        return value.is_nan()
    return type(value).__name__ in _MISSING_TYPE_NAMES or bool(value != value)


def times_to_microseconds(times: np.ndarray) -> np.ndarray:
    """Turn datetime64 or timedelta64 values into float64 microseconds, and NaT into NaN."""
    unit = np.datetime_data(times.dtype)[0]
    if unit in ("Y", "M"):
        unit = "s"
    elif unit not in _MICROSECONDS_PER_UNIT:
        unit = "us"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False)
    # Coarse units are scaled as floats, which cannot overflow.
    microseconds = ticks.view(np.int64) * _MICROSECONDS_PER_UNIT.get(unit, 1.0)
    microseconds[np.isnat(ticks)] = np.nan
    return microseconds


def to_number(value: Any) -> float:
    """A number as a float, a time as microseconds, and a missing value as NaN."""
    if is_missing(value):
        return math.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(times_to_microseconds(np.array([value]))[0])
    if is_period(type(value)):
        value = value.to_timestamp()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value)
    if isinstance(value, dt.datetime):
        # Rebuilt as a plain datetime: a pandas Timestamp overflows in some differences.
        wall_clock = dt.datetime.combine(value.date(), value.time().replace(tzinfo=None))
        value = wall_clock - _EPOCH - (value.utcoffset() or dt.timedelta())
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    if isinstance(value, dt.timedelta):
        return float(value // _MICROSECOND)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def to_instant(time: Any) -> str:
    """A date, a time or the start of a period, in UTC and in the shortest ISO form."""
    return str(np.datetime_as_string(np.datetime64(int(to_number(time)), "us"), unit="auto"))


def to_category(value: Any) -> Category | None:
    """The plain value that a model file stores for a category, or None if it is missing.

    `str(category)` is the key that categories are matched and ordered by.
    """
    if type(value) is str or type(value) is int:
        return value
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        return str.__str__(value)  # The text itself, also for a member of a string enum.
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    content = content_of_type(type(value))
    if content == "datetime":
        return str(value) if is_period(type(value)) else to_instant(value)
    if content == "duration":
        return f"{int(to_number(value))} microseconds"
    if content == "number":
        number = to_number(value)
        if math.isinf(number):
            return str(number)
        return int(value) if number.is_integer() else number
    return str(value)
