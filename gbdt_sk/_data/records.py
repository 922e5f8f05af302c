"""A table given as a list of dicts, as JSON has it: one for each row, by the columns' names."""

import datetime as dt
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from gbdt_sk._data.columns import Column, read_objects
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.names import Headers, to_header

Records = Sequence[Mapping[Any, Any]]

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DURATION = re.compile(r"(-?)P(?=.*\d)(?:(-?\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?")


def list_keys(records: Records, name: str) -> list[Any]:
    """Return the keys of all the rows, in the order in which they first come."""
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise TypeError(f"Row 0 of {name} is a dict, but row {row} is {quote(record)}.")
    return list(dict.fromkeys(chain.from_iterable(records)))


def match_keys(records: Records, name: str, headers: Headers) -> list[Any]:
    """Return the key of each of a model's columns. Other keys are ignored, if none is lacking."""
    key_of = {key if type(key) is str else to_header(key): key for key in list_keys(records, name)}
    keys = [key_of.get(header, header) for header in headers]
    wanted = set(keys)
    lacking = [(row, record) for row, record in enumerate(records) if not record.keys() >= wanted]
    for row, record in lacking:
        if others := [key for key in record if key not in wanted]:
            raise ValueError(
                f"Row {row} of {name} lacks {_list(keys, record)}, and has {_list(others, ())}, "
                "which fit did not see. Spell the keys as in fit, with None for a missing value."
            )
    for row, record in lacking[:1]:
        warn_user(
            f"Row {row} of {name} lacks {_list(keys, record)}. An absent key counts as a missing "
            "value. Give it as None if that is meant."
        )
    return keys


def _list(keys: list[Any], leaving_out: Collection[Any]) -> str:
    listed = [quote(key) for key in keys if key not in leaving_out]
    return ", ".join(listed[:3]) + f" and {len(listed) - 3} more" * (len(listed) > 3)


def open_record_column(
    records: Records, keys: list[Any], times: Collection[int], position: int, label: str
) -> Column:
    """`times` has the columns of dates and durations, which JSON can only give as text."""
    values: Any = (record.get(keys[position]) for record in records)
    values = map(parse_time, values) if position in times else values
    return read_objects(np.fromiter(values, object, len(records)), label)


def parse_time(value: Any) -> Any:
    """Return the time that a text spells as ISO 8601 does, or else the value as it is."""
    if type(value) is not str:
        return value
    with suppress(ValueError, OverflowError):
        if parts := _DURATION.fullmatch(value):
            days, hours, minutes, seconds = (float(each or 0) for each in parts.groups()[1:])
            duration = dt.timedelta(days, seconds, hours=hours, minutes=minutes)
            return -duration if parts[1] else duration
        if _DATE.match(value):
            return dt.datetime.fromisoformat(value)
        if value[2:3] == ":":
            return dt.time.fromisoformat(value)
    return value
