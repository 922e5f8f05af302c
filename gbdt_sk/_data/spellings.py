"""What a file reader makes of a text: "250.00" becomes 250, and "2024-01-15 00:00" a date.

A reader chooses a column's type from the rows that it sees, so a small batch can come in another
type than the training table did. Two values with one *reading* may be the same cell of a file.
"""

import datetime as dt
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from gbdt_sk._data.scalars import Category, content_of_type, has_zone, to_category, to_instant

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d{1,100}(?=(?:\.0*)?$)")
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d.*)?)?")
_CLOCK = re.compile(r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?")
_DURATION = re.compile(r"-?\d+ microseconds")  # as `to_category` writes one
_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")  # pandas' ends turn into floats beside NaN
_FLAGS = {"true": 1, "false": 0}

# What copying from a terminal, a web page or a chat leaves in a cell.
_DECORATION = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\u200b\ufeff]|</?(?:b|i|em|strong|span|p|br)\s?/?>|&nbsp;"
)

# pandas and Arrow read these as missing, and other readers as text.
MISSING_TEXTS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
)


class Reading(NamedTuple):
    """A number or a time, in one spelling. An "instant" has a time zone, and a "datetime" none."""

    kind: Literal["number", "datetime", "instant", "duration", "interval"]
    value: Category | None


def read_value(value: Any) -> Reading | None:
    """Return a value's reading, or None for a text that stays text."""
    content = content_of_type(type(value))
    if content == "number":
        number = to_category(value)
        return Reading("number", int(number) if isinstance(number, bool) else number)
    if content == "datetime":
        return Reading("instant" if has_zone(value) else "datetime", to_instant(value))
    if content == "duration":
        return Reading("duration", to_category(value))
    return _read_text(str(to_category(value)).strip())


def read_number(text: str) -> Reading | None:
    """Like `read_value`, but faster, for a text that matters only if it is a number."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return Reading("number", _FLAGS[text.lower()]) if is_flag(text) else None
    if digits := _INTEGER.match(text):  # A float would merge long ids.
        return Reading("number", int(digits[0]))
    number = float(text)
    if math.isinf(number):
        return Reading("number", str(number))
    return Reading("number", int(number) if number.is_integer() else number)


def is_flag(text: str) -> bool:
    return text.strip().lower() in _FLAGS


def _read_text(text: str) -> Reading | None:
    if number := read_number(text):
        return number
    if _DURATION.fullmatch(text):
        return Reading("duration", text)
    if (parts := _INTERVAL.fullmatch(text)) and all(ends := [*map(read_number, parts.group(2, 3))]):
        return Reading("interval", f"{parts[1]}{ends}{parts[4]}")
    with suppress(ValueError):
        if _DATE.fullmatch(text):
            return read_value(dt.datetime.fromisoformat(text if len(text) > 7 else f"{text}-01"))
        if _CLOCK.fullmatch(text):
            return read_value(dt.time.fromisoformat(text))
    return None


def fold(text: str) -> str:
    """The text without what a reader would not notice: space, case, Unicode form, markup."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    if text.startswith("**") and text.endswith("**"):
        text = text[2:-2] or text
    text = " ".join(_DECORATION.sub("", text).split()).casefold()
    return text.removesuffix(".") or text
