"""Match a value that is no category as it stands, since it may have changed type on its way.

A match that is certain is silent. Any other outcome comes with a doubt, which becomes a warning.
"""

from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._data.category_index import WHOLE_LIMITS, CategoryIndex, round_to
from gbdt_sk._data.columns import Column
from gbdt_sk._data.messages import quote
from gbdt_sk._data.profiles import Profile
from gbdt_sk._data.scalars import content_of_type
from gbdt_sk._data.spellings import Reading, is_flag, read_value


class Match(NamedTuple):
    """A value's position, or None if it counts as missing, and why that may be wrong."""

    position: int | None
    doubt: str | None = None


class _Value(NamedTuple):
    """A value of a batch, as it is compared with categories."""

    key: str
    reading: Reading | None
    is_text: bool
    float_type: type | None  # that it was rounded to


def match_value(index: CategoryIndex, column: Column, code: int) -> Match:
    """Match one of a column's values, which `CategoryIndex.look_up` did not find."""
    factors = column.factors
    given, category = factors.values[code], factors.categories[code]
    position = index.position_of.get(str(category))
    # New ids come by the thousand, and these cannot be any category in another form.
    if type(given) is str and not (index.by_reading or index.holds_times):
        return Match(position)
    is_exact = type(category) is int and column.float_type is not np.float16
    if is_exact and index.has_only_integers and abs(given) < WHOLE_LIMITS[np.float32]:
        return Match(None)
    if factors.texts and factors.texts[code] in index.position_of:
        return Match(index.position_of[factors.texts[code]])

    value = _describe(index, column, given, str(category))
    if value.is_text and index.has_only_text and not index.holds_times:
        return _match_text(index, value, position)
    candidates = _candidates(index, value)
    if position is None and len(candidates) == 1:
        position = candidates[0]
    elif position is not None and position not in candidates:
        candidates = [position, *candidates]
    if len(candidates) > 1:
        first, second = (quote(index.categories[at]) for at in candidates[:2])
        doubt: str | None = f"{quote(value.key)} may be the category {first} or {second}"
    elif position is None:
        doubt = _doubt_about_unknown(index, value)
    else:
        doubt = _doubt_about_match(index, value, position)
    advice = "Read the column with the type that it had in fit."
    return Match(position, doubt and f"{doubt}. {_outcome(index, position)} {advice}")


def _describe(index: CategoryIndex, column: Column, given: Any, key: str) -> _Value:
    reading, float_type = read_value(given), column.float_type
    if reading and reading.kind in ("datetime", "instant"):
        # Dates are stored in UTC without a zone, and an old model cannot tell them from text.
        if index.holds_times or index.profile == Profile():
            reading = Reading("datetime", reading.value)
        elif isinstance(given, np.datetime64) and True in column.zones:
            reading = Reading("instant", reading.value)
    if isinstance(given, float | np.floating) and not float_type:
        float_type = type(given) if type(given) in WHOLE_LIMITS else np.float64
    return _Value(key, reading, content_of_type(type(given)) == "text", float_type)


def _match_text(index: CategoryIndex, value: _Value, position: int | None) -> Match:
    """Text that is no category may have been a number on its way: "250.0" for "250.00"."""
    alike = index.by_reading.get(value.reading) if value.reading else None
    if not alike or value.key in index.exact_position_of or index.has_lookalike(alike[0]):
        return Match(position)
    return Match(
        position,
        f"{quote(value.key)} is not a category of the model, but reads as the same value as "
        f"{quote(index.categories[alike[0]])}. {_outcome(index, position)} Spell it as in fit.",
    )


def _candidates(index: CategoryIndex, value: _Value) -> list[int]:
    """Return the categories that a change of type could have turned into this value."""
    if (reading := value.reading) is None:
        return []
    found = index.by_reading.get(reading, [])
    if reading.kind != "number":
        own = index.position_of.get(str(reading.value)) if index.holds_times else None
        return found if own is None else [own]
    if value.float_type:
        found = index.rounded_to(value.float_type).get(round_to(reading.value, np.float64), [])
    if not found and isinstance(reading.value, float):  # It was float32 once, or they were.
        narrow = round_to(reading.value, np.float32)
        if narrow == reading.value or index.all_fit(np.float32):
            found = index.rounded_to(np.float32).get(narrow, [])
    # Text stays apart from other text, and True from 1, since no type has changed there.
    if value.is_text:
        return [at for at in found if not isinstance(index.categories[at], str)]
    return [at for at in found if is_flag(str(index.categories[at])) == is_flag(value.key)] or found


def _doubt_about_match(index: CategoryIndex, value: _Value, position: int) -> str | None:
    key, reading, is_text, float_type = value
    if not is_text and index.has_lookalike(position):
        return f"fit had several texts that read as {key}"
    if reading and reading.kind == "instant" and reading not in index.by_reading:
        return "its times have a time zone, but the texts of fit had none"
    if float_type and _is_too_long(reading, float_type) and not index.all_fit(float_type):
        return f"{float_type.__name__} cannot tell {key} from the next whole number"
    return None


def _doubt_about_unknown(index: CategoryIndex, value: _Value) -> str | None:
    """A value is surely new if it has the categories' type, or all read as one kind of thing."""
    reading = value.reading
    if index.holds_times:
        has_kept_type = reading.kind != "number" if reading else "text" in index.kinds
    else:
        has_kept_type = index.has_text if value.is_text else not index.has_only_text
    if not has_kept_type and (reading is None or index.kinds != {reading.kind}):
        return f"{quote(value.key)} has another type than the categories of fit, and matches none"
    if reading is None or reading.kind != "number":
        return None
    for float_type in WHOLE_LIMITS:
        if isinstance(reading.value, float):
            may_be_rounded = float_type is np.float32 or index.all_fit(float_type)
        else:  # Neighbouring ids are common, so only a type that fit may have had is suspected.
            is_long = float_type is not np.float16 and _is_too_long(reading, float_type)
            may_be_rounded = is_long and index.all_fit(float_type)
        rounded = round_to(reading.value, float_type)
        if may_be_rounded and (near := index.rounded_to(float_type).get(rounded)):
            category = quote(index.categories[near[0]])
            return f"{value.key} differs from the category {category} only by rounding"
    return None


def _is_too_long(reading: Reading | None, float_type: type) -> bool:
    """Whether this is a whole number that the type cannot tell from its neighbours."""
    number = reading.value if reading else None
    return isinstance(number, int) and abs(number) >= WHOLE_LIMITS[float_type]


def _outcome(index: CategoryIndex, position: int | None) -> str:
    if position is None:
        return "It counts as missing."
    return f"It is taken as {quote(index.categories[position])}."
