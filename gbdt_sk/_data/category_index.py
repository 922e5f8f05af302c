"""One column's categories, in the tables that find a value among them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gbdt_sk._data.columns import Column
from gbdt_sk._data.profiles import Profile
from gbdt_sk._data.scalars import Category
from gbdt_sk._data.spellings import Reading, fold, read_value
from gbdt_sk._utils import cached_property

# From here on, a type cannot hold every whole number.
WHOLE_LIMITS: dict[type, int] = {np.float16: 2**11, np.float32: 2**24, np.float64: 2**53}


class CategoryIndex:
    """Each table is made when first needed, and then kept. So a row costs the same at any size."""

    def __init__(self, categories: Sequence[Category], profile: Profile) -> None:
        self.categories, self.profile = categories, profile
        self._by_rounding: dict[type, dict[float, list[int]]] = {}
        self.position_of = _positions_by_key(categories)

    def look_up(self, column: Column) -> tuple[list[float], list[int]]:
        """Find the values that are categories as they stand, in the categories' own type.

        Return each value's position, or NaN, and the codes of the others, missing ones aside.
        """
        factors, float_type = column.factors, column.float_type
        positions, others = [], []
        own_type = str if self.has_only_text else None if self.has_text else int
        longest, position_of = WHOLE_LIMITS[float_type or np.float64], self.exact_position_of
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

    def find_plainly(self, value: Any) -> float | None:
        """Return one value's position, or NaN if it is surely new. None leaves it to `look_up`."""
        if type(value) is str and self.has_only_text:
            if (position := self.exact_position_of.get(value)) is not None:
                return position
            may_match = (
                self.holds_times
                or value in self.position_of
                or self.respelling_of(value) is not None
            )
            return (
                None
                if may_match or (self.by_reading and read_value(value) in self.by_reading)
                else np.nan
            )
        if type(value) not in (int, float) or not self.has_only_integers or value % 1:
            return None
        # A frame's row no longer shows which type of float a number was rounded to.
        if (
            type(value) is float
            and abs(value) >= WHOLE_LIMITS[np.float16]
            and any(
                abs(value) >= limit and round_to(value, each) == value
                for each, limit in WHOLE_LIMITS.items()
            )
        ):
            return None
        if abs(value) < WHOLE_LIMITS[np.float64] and value in self.exact_position_of:
            return self.exact_position_of[value]
        return np.nan if abs(value) < WHOLE_LIMITS[np.float32] else None

    def can_hold(self, content: str) -> bool:
        """Whether a column of numbers, of dates or of durations could match any category."""
        return content in self.kinds or (content == "datetime" and "instant" in self.kinds)

    def respelling_of(self, text: str) -> Category | None:
        """Return the category that differs from this text only by space, case or the like."""
        return self._by_folded_key.get(fold(text))

    def has_lookalike(self, position: int) -> bool:
        return str(self.categories[position]) in self._lookalikes

    def rounded_to(self, float_type: type) -> dict[float, list[int]]:
        """The positions of the categories that read as numbers, by their value in this type."""
        if float_type not in self._by_rounding:
            table: dict[float, list[int]] = defaultdict(list)
            for reading, positions in self.by_reading.items():
                if reading.kind == "number":
                    table[round_to(reading.value, float_type)] += positions
            self._by_rounding[float_type] = dict(table)
        return self._by_rounding[float_type]

    def all_fit(self, float_type: type) -> bool:
        """Whether fit may have had the categories in this type."""
        return float_type in self._exact_types

    @cached_property
    def exact_position_of(self) -> dict[Any, int]:
        pairs = enumerate(self.categories)  # True would be the same key as 1.
        return {category: at for at, category in pairs if not isinstance(category, bool)}

    @cached_property
    def _lookalikes(self) -> frozenset[str]:
        return frozenset(self.profile.lookalikes)

    @cached_property
    def _exact_types(self) -> set[type]:
        types: set[type] = set() if self.has_text else set(WHOLE_LIMITS)
        return {t for t in types if all(round_to(each, t) == each for each in self.categories)}

    @cached_property
    def by_reading(self) -> dict[Reading, list[int]]:
        table: dict[Reading, list[int]] = defaultdict(list)
        for position, category in enumerate(self.categories):
            if reading := read_value(category):
                table[reading].append(position)
        return dict(table)

    @cached_property
    def kinds(self) -> set[str]:
        kinds: set[str] = {reading.kind for reading in self.by_reading}
        n_read = sum(map(len, self.by_reading.values()))
        return kinds | {"text"} if n_read < len(self.categories) else kinds

    @cached_property
    def _by_folded_key(self) -> dict[str, Category]:
        return {fold(str(category)): category for category in self.categories}

    @cached_property
    def has_text(self) -> bool:
        return any(isinstance(category, str) for category in self.categories)

    @cached_property
    def has_only_integers(self) -> bool:
        return all(type(category) is int for category in self.categories)

    @cached_property
    def has_only_text(self) -> bool:
        return all(isinstance(category, str) for category in self.categories)

    @cached_property
    def holds_times(self) -> bool:
        """Whether the categories, which are stored as text, were dates or durations in fit."""
        are_durations = (str(each).endswith(" microseconds") for each in self.categories)
        return self.profile.has_zone is not None or all(are_durations)


def round_to(number: Any, float_type: type) -> float:
    try:
        with np.errstate(over="ignore"):
            return float(float_type(float(number)))
    except OverflowError:
        return np.inf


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
