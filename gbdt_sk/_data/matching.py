"""Find a value among a column's categories, whatever type it now comes in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._data.columns import Column
from gbdt_sk._data.messages import quote
from gbdt_sk._data.profiles import Profile
from gbdt_sk._data.readings import Reading, fold, is_flag, read_value
from gbdt_sk._data.scalars import Category, content_of_type, to_category
from gbdt_sk._utils import cached_property

# From here on, a type cannot hold every whole number.
_WHOLE_LIMITS: dict[type, int] = {np.float16: 2**11, np.float32: 2**24, np.float64: 2**53}
_AS_IN_FIT = "Read the column with the type that it had in fit."


class Match(NamedTuple):
    """A value's position, or None if it counts as missing, and why that may be wrong."""

    position: int | None
    doubt: str | None = None


class CategoryIndex:
    """One column's categories. Each table of them is made when first needed, and then kept."""

    def __init__(self, categories: Sequence[Category], profile: Profile) -> None:
        self._categories, self._profile = categories, profile
        self._by_rounding: dict[type, dict[float, list[int]]] = {}
        self.position_of = _positions_by_key(categories)

    def can_hold(self, content: str) -> bool:
        """Whether a column of numbers, of dates or of durations could match any category."""
        return content in self._kinds or (content == "datetime" and "instant" in self._kinds)

    def look_up(self, column: Column) -> tuple[list[float], list[int]]:
        """Find the values that are categories as they stand, in the categories' own type.

        Return each value's position, or NaN, and the codes of the others, missing ones aside.
        """
        factors, float_type = column.factors, column.float_type
        positions, others = [], []
        own_type = str if self._has_only_text else None if self._has_text else int
        longest, position_of = _WHOLE_LIMITS[float_type or np.float64], self._exact_position_of
        for code, category in enumerate(factors.categories):
            position = position_of.get(category) if type(category) is own_type else None
            if isinstance(category, str):
                position = position if isinstance(factors.values[code], str) else None
            elif category is not None and abs(category) >= longest:
                position = None
            if position is None and category is not None:
                others.append(code)
            positions.append(np.nan if position is None else position)
        return positions, others

    def match(self, column: Column, code: int) -> Match:
        """Match a value that `look_up` did not find."""
        factors = column.factors
        value, category = factors.values[code], factors.categories[code]
        # New ids come by the thousand, and these cannot be any category in another form.
        if type(value) is str and not (self._by_reading or self._holds_times):
            return Match(self.position_of.get(value))
        is_exact = type(category) is int and column.float_type is not np.float16
        if is_exact and self._has_only_integers and abs(value) < _WHOLE_LIMITS[np.float32]:
            return Match(None)
        match = self._find(value, column)
        if match.position is None and factors.texts and factors.texts[code] in self.position_of:
            return Match(self.position_of[factors.texts[code]])
        return match

    def _find(self, value: Any, column: Column) -> Match:
        key, reading = str(to_category(value)), self._read(value, column)
        position = self.position_of.get(key)
        is_text = content_of_type(type(value)) == "text"
        if is_text and self._has_only_text and not self._holds_times:
            return self._find_text(key, position, reading)

        float_type = column.float_type
        if isinstance(value, float | np.floating) and not float_type:
            float_type = type(value) if type(value) in _WHOLE_LIMITS else np.float64
        rivals = self._rivals(key, reading, is_text, float_type)
        if position is None and len(rivals) == 1:
            position = rivals[0]
        candidates = list(dict.fromkeys(rivals if position is None else [position, *rivals]))
        doubt: str | None
        if len(candidates) > 1:
            doubt = (
                f"{quote(key)} may be the category {' or '.join(map(self._show, candidates[:2]))}"
            )
        elif position is None:
            doubt = self._doubt_about_unknown(key, reading, is_text)
        else:
            doubt = self._doubt_about_match(key, reading, position, is_text, float_type)
        if doubt is None:
            return Match(position)
        taken = "counts as missing" if position is None else f"is taken as {self._show(position)}"
        return Match(position, f"{doubt}. It {taken}. {_AS_IN_FIT}")

    def respelling_of(self, text: str) -> Category | None:
        """Return the category that differs from this text only by space, case or the like."""
        return self._by_folded_key.get(fold(text))

    def _read(self, value: Any, column: Column) -> Reading | None:
        reading = read_value(value)
        if reading is None or reading.kind not in ("datetime", "instant"):
            return reading
        # Dates are stored in UTC without a zone, and an old model cannot tell them from text.
        if self._holds_times or self._profile == Profile():
            return Reading("datetime", reading.value)
        has_lost_zone = isinstance(value, np.datetime64) and True in column.zones
        return Reading("instant", reading.value) if has_lost_zone else reading

    def _find_text(self, key: str, position: int | None, reading: Reading | None) -> Match:
        """Text that is no category may have been a number on its way: "250.0" for "250.00"."""
        alike = self._by_reading.get(reading, []) if reading else []
        if not alike or key in self._exact_position_of or self._has_lookalike(alike[0]):
            return Match(position)
        taken = "counts as missing" if position is None else "is taken as that"
        return Match(
            position,
            f"{quote(key)} is not a category of the model, but reads as the same value as "
            f"{self._show(alike[0] if position is None else position)}. It {taken}. Spell it as in "
            "fit.",
        )

    def _rivals(
        self, key: str, reading: Reading | None, is_text: bool, float_type: type | None
    ) -> list[int]:
        """Return the categories that a change of type could have turned into this value."""
        if reading is None:
            return []
        if reading.kind != "number":
            own = self.position_of.get(str(reading.value)) if self._holds_times else None
            return self._by_reading.get(reading, []) if own is None else [own]
        found = self._by_reading.get(reading, [])
        if float_type and not isinstance(reading.value, str):
            found = self._rounded_to(float_type).get(_round(reading.value, np.float64), [])
        if not found and isinstance(reading.value, float):  # It was float32 once, or they were.
            narrow = _round(reading.value, np.float32)
            if narrow == reading.value or self._all_fit(np.float32):
                found = self._rounded_to(np.float32).get(narrow, [])
        # Text stays apart from other text, and True from 1, since no type has changed there.
        if is_text:
            return [each for each in found if not isinstance(self._categories[each], str)]
        alike = [each for each in found if is_flag(str(self._categories[each])) == is_flag(key)]
        return alike or found

    def _doubt_about_match(
        self,
        key: str,
        reading: Reading | None,
        position: int,
        is_text: bool,
        float_type: type | None,
    ) -> str | None:
        if not is_text and self._has_lookalike(position):
            return f"fit had several texts that read as {key}"
        if reading and reading.kind == "instant" and reading not in self._by_reading:
            return "its times have a time zone, but the texts of fit had none"
        is_long = float_type and reading and _is_too_long(reading.value, float_type)
        if float_type and is_long and not self._all_fit(float_type):
            return f"{float_type.__name__} cannot tell {key} from the next whole number"
        return None

    def _doubt_about_unknown(self, key: str, reading: Reading | None, is_text: bool) -> str | None:
        """A value is surely new only if it and all the categories have readings of one kind."""
        if reading is None or self._kinds != {reading.kind}:
            if self._holds_times:
                has_kept_type = reading is not None and reading.kind != "number"
            else:
                has_kept_type = self._has_text if is_text else not self._has_only_text
            if has_kept_type:
                return None
            return f"{quote(key)} has another type than the categories of fit, and matches none"
        for float_type in (np.float64, np.float32):
            if _is_too_long(reading.value, float_type) and self._all_fit(float_type):
                near = self._rounded_to(float_type).get(_round(reading.value, float_type))
                if near:
                    return f"{key} may be {self._show(near[0])}, if fit had it as a rounded float"
        return None

    def _has_lookalike(self, position: int) -> bool:
        return str(self._categories[position]) in self._lookalikes

    def _show(self, position: Any) -> str:
        return quote(self._categories[position])

    def _rounded_to(self, float_type: type) -> dict[float, list[int]]:
        """The positions of the categories that read as numbers, by their value in this type."""
        if float_type not in self._by_rounding:
            table: dict[float, list[int]] = defaultdict(list)
            for reading, positions in self._by_reading.items():
                if reading.kind == "number":
                    table[_round(reading.value, float_type)] += positions
            self._by_rounding[float_type] = dict(table)
        return self._by_rounding[float_type]

    def _all_fit(self, float_type: type) -> bool:
        """Whether fit may have had the categories in this type."""
        return float_type in self._exact_types

    @cached_property
    def _exact_position_of(self) -> dict[Any, int]:
        pairs = enumerate(self._categories)  # True would be the same key as 1.
        return {category: at for at, category in pairs if not isinstance(category, bool)}

    @cached_property
    def _lookalikes(self) -> frozenset[str]:
        return frozenset(self._profile.lookalikes)

    @cached_property
    def _exact_types(self) -> set[type]:
        types: set[type] = set() if self._has_text else set(_WHOLE_LIMITS)
        return {t for t in types if all(_round(each, t) == each for each in self._categories)}

    @cached_property
    def _by_reading(self) -> dict[Reading, list[int]]:
        table: dict[Reading, list[int]] = defaultdict(list)
        for position, category in enumerate(self._categories):
            if reading := read_value(category):
                table[reading].append(position)
        return dict(table)

    @cached_property
    def _kinds(self) -> set[str]:
        kinds: set[str] = {reading.kind for reading in self._by_reading}
        n_read = sum(map(len, self._by_reading.values()))
        return kinds | {"text"} if n_read < len(self._categories) else kinds

    @cached_property
    def _by_folded_key(self) -> dict[str, Category]:
        return {fold(str(category)): category for category in self._categories}

    @cached_property
    def _has_text(self) -> bool:
        return any(isinstance(category, str) for category in self._categories)

    @cached_property
    def _has_only_integers(self) -> bool:
        return all(type(category) is int for category in self._categories)

    @cached_property
    def _has_only_text(self) -> bool:
        return all(isinstance(category, str) for category in self._categories)

    @cached_property
    def _holds_times(self) -> bool:
        """Whether the categories, which are stored as text, were dates or durations in fit."""
        are_durations = (str(each).endswith(" microseconds") for each in self._categories)
        return self._profile.has_zone is not None or all(are_durations)


def _round(number: Any, float_type: type) -> float:
    try:
        with np.errstate(over="ignore"):
            return float(float_type(float(number)))
    except OverflowError:
        return np.inf


def _is_too_long(number: Any, float_type: type) -> bool:
    """Whether this is a whole number that the type cannot tell from its neighbours."""
    return isinstance(number, int) and abs(number) >= _WHOLE_LIMITS[float_type]


def _positions_by_key(categories: Sequence[Category]) -> dict[str, int]:
    """Each category's position, under its key and its plainest other spellings.

    Training rows are matched by these alone, so a change here would change models.
    """
    position_of = {str(category): position for position, category in enumerate(categories)}
    for position, category in enumerate(categories):
        if isinstance(category, int):
            aliases = [f"{category:d}", f"{category:d}.0"]
            if category in (0, 1):
                aliases += [str(bool(category)), str(bool(category)).lower()]
        elif (
            isinstance(category, str)
            and category.endswith(".0")
            and category[:-2].lstrip("-").isdigit()
        ):
            aliases = [category[:-2]]
        elif isinstance(category, str) and category.isdecimal() and len(category) < 20:
            aliases = [str(int(category))]  # "007", in a file where nothing keeps it text
        elif isinstance(category, float):
            with np.errstate(over="ignore"):
                narrow = np.float32(category)
            aliases = [str(float(narrow)), *([str(narrow)] if float(narrow) == category else [])]
        elif category in ("true", "false"):
            aliases = [str(category).title()]
        else:
            continue
        for alias in aliases:
            position_of.setdefault(alias, position)
    return position_of
