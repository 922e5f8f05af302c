"""One column of the user's table, whichever library holds it."""

import datetime as dt
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gbdt_sk._data import scalars
from gbdt_sk._data.messages import quote
from gbdt_sk._data.scalars import Category, Content
from gbdt_sk._utils import cached_property

Array: TypeAlias = Any  # NumPy's or CuPy's
RowSelection: TypeAlias = slice | Array  # a slice with a start and a stop, or sorted positions
Reader: TypeAlias = Callable[[RowSelection], Array]

WINDOW_ROWS = 1 << 18  # Bounds the temporary arrays of a pass over a column.
_TIME_CONTENT: dict[str, Content] = {"M": "datetime", "m": "duration"}


def array_module(array: Array) -> Any:
    """NumPy or CuPy. Whoever made a CuPy array has imported CuPy already."""
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def widen(values: Array) -> Array:
    """Return floats as float64. CuPy's own conversion would flush float32 subnormals to zero."""
    if values.dtype == np.float64 or (xp := array_module(values)) is np:
        return values.astype(np.float64, copy=False)
    bits = values.view(np.int32)
    tiny = (bits & 0x7FFFFF) * xp.where(bits < 0, -(2.0**-149), 2.0**-149)
    return xp.where(bits & 0x7F800000, values.astype(np.float64), tiny)


def fits_float32(dtype: np.dtype) -> bool:
    """Whether float32 holds every value of this type exactly."""
    return dtype.itemsize <= (4 if dtype.kind == "f" else 2)


def code_dtype(n_values: int) -> np.dtype:
    """The narrowest type that holds -1 to `n_values`."""
    return np.min_scalar_type(-n_values - 1)


def check_types(types: Iterable[type], values: Iterable[Any], label: str) -> None:
    """Refuse values that are neither numbers, times nor categories."""
    for cls in sorted(types, key=str):
        content = scalars.content_of_type(cls)
        if content in ("complex", "unusable"):
            example = quote(next(value for value in values if type(value) is cls))
            if content == "complex":
                raise ValueError(f"Complex data not supported: {label} holds {example}.")
            raise TypeError(
                f"Cannot use {example} in {label}: each argument must be a string, a number or "
                f"a date, not {cls.__name__!r}."
            )


@dataclass
class Factors:
    """A column as `values[codes]`. Code -1 is missing; values may repeat, or be missing too."""

    values: list[Any]
    codes: Array
    texts: list[str] | None = None  # how each value was written, where the value does not tell

    def __post_init__(self) -> None:
        dtype = code_dtype(len(self.values))
        if self.codes.dtype.itemsize > dtype.itemsize:
            self.codes = self.codes.astype(dtype)

    @cached_property
    def categories(self) -> list[Category | None]:
        return [scalars.to_category(value) for value in self.values]

    def count(self, rows: np.ndarray | None = None, repeats: np.ndarray | None = None) -> Array:
        """How often each value occurs among `rows`, as a NumPy array."""
        xp = array_module(self.codes)
        codes = self.codes if rows is None else self.codes[xp.asarray(rows)]
        bins = codes.astype(np.intp)
        bins += 1
        weights = None if repeats is None else xp.asarray(repeats)
        counts = xp.bincount(bins, weights=weights, minlength=len(self.values) + 1)[1:]
        return counts if xp is np else counts.get()

    def values_in_use(self) -> list[Any]:
        """The values that some row has, missing ones aside."""
        values = (self.values[code] for code in np.flatnonzero(self.count()))
        return [value for value in values if not scalars.is_missing(value)]


class Column:
    """A column's content and the two ways to read it: as numbers, and as factors."""

    content: Content
    fits_float32 = False
    has_category_dtype = False
    has_periods = False
    float_type: type | None = None  # NumPy's, if the values were rounded to one
    order: Callable[[], list[Any]] = list  # lists an ordered dtype's categories, the least first
    time_zone: dt.tzinfo | str | None = None  # of its dtype

    @cached_property
    def zones(self) -> frozenset[bool]:
        """Holds True if some value is a time with a zone, and False if one is a time without."""
        return frozenset([False] if self.content == "datetime" else [])

    def time_zones(self) -> dict[str, dt.tzinfo | str]:
        """Return the zones of the column's times, by their names."""
        return {} if self.time_zone is None else {str(self.time_zone): self.time_zone}

    def read(self, rows: RowSelection) -> Array:
        """The rows as numbers of any real type, with NaN for missing. Not for text."""
        raise NotImplementedError

    def factorise(self) -> Factors:
        """Return the distinct values and each row's code. `factors` caches the result."""
        raise NotImplementedError

    @cached_property
    def factors(self) -> Factors:
        return self.factorise()


class TextColumn(Column):
    """Strings, or a category dtype with values of any type."""

    content = "text"

    def __init__(self, factors: Factors, label: str, *, has_category_dtype: bool = False) -> None:
        self._types = set(map(type, factors.values))
        check_types(self._types, factors.values, label)
        self.factors = factors
        self.has_category_dtype = has_category_dtype
        self.has_periods = any(map(scalars.is_period, self._types))

    @cached_property
    def zones(self) -> frozenset[bool]:
        has_times = "datetime" in map(scalars.content_of_type, self._types)
        return _zones_of(self.factors.values_in_use() if has_times else (), self._types)


class MissingColumn(Column):
    """No values, and no dtype to say what they would have been."""

    content = "missing"
    fits_float32 = True

    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows

    def read(self, rows: RowSelection) -> Array:
        return np.broadcast_to(np.float32("nan"), self._n_rows)[rows]

    def factorise(self) -> Factors:
        return Factors([], np.broadcast_to(np.int8(-1), self._n_rows))


class ArrayColumn(Column):
    """A view of numbers or times in a NumPy or CuPy array. `mask` marks missing rows."""

    def __init__(self, values: Array, mask: np.ndarray | None = None) -> None:
        self._values = values
        self._mask = mask
        self.content = _TIME_CONTENT.get(values.dtype.kind, "number")
        self.fits_float32 = fits_float32(values.dtype)
        self.float_type = float_type_of(values.dtype)

    def read(self, rows: RowSelection) -> Array:
        block = as_numbers(self._values[rows])
        return block if self._mask is None else np.where(self._mask[rows], np.nan, block)

    def factorise(self) -> Factors:
        if self.content != "number":
            return factorise_numbers(self.read(slice(None)), self.content)
        # Not through `read`, whose floats would merge large integer ids.
        factors = factorise_numbers(self._values, self.content)
        if self._mask is not None:
            factors.codes[self._mask] = -1
        return factors


@dataclass(eq=False, repr=False)
class ConvertedColumn(Column):
    """Python objects that were all numbers, or all times, and have been converted."""

    numbers: np.ndarray
    content: Content
    objects: np.ndarray
    types: set[type]

    def __post_init__(self) -> None:
        self.has_periods = any(map(scalars.is_period, self.types))

    @cached_property
    def zones(self) -> frozenset[bool]:
        return _zones_of(self.objects if self.content == "datetime" else (), self.types)

    def time_zones(self) -> dict[str, dt.tzinfo | str]:
        zones = {id(each.tzinfo): each.tzinfo for each in filter(scalars.has_zone, self.objects)}
        return {str(zone): zone for zone in zones.values()}

    def read(self, rows: RowSelection) -> Array:
        return self.numbers[rows]

    def factorise(self) -> Factors:
        return _factorise_objects(self.objects, self.types)


@dataclass(eq=False, repr=False)
class BlockColumn(Column):
    """Numbers or times that have no NumPy view, so that their library converts each block."""

    array: Any
    content: Content
    convert: Callable[[Any], np.ndarray]  # from a block of the array
    fits_float32: bool = False
    factorise_array: Callable[[Any], Factors] | None = None  # the library's own way

    def read(self, rows: RowSelection) -> Array:
        if isinstance(rows, slice):
            return as_numbers(self.convert(self.array[rows]))
        # Arrow joins all of an array's chunks before it gathers, so gather window by window.
        numbers = np.empty(len(rows))
        start = 0
        while start < len(rows):
            first = int(rows[start])
            stop = int(np.searchsorted(rows, first + WINDOW_ROWS))
            window = self.array[first : int(rows[stop - 1]) + 1]
            numbers[start:stop] = as_numbers(self.convert(window[rows[start:stop] - first]))
            start = stop
        return numbers

    def factorise(self) -> Factors:
        if self.factorise_array is not None:
            return self.factorise_array(self.array)
        return factorise_numbers(self.read(slice(0, len(self.array))), self.content)


def float_type_of(dtype: Any) -> type | None:
    return dtype.type if dtype.type in (np.float16, np.float32, np.float64) else None


def _zones_of(values: Iterable[Any], types: set[type]) -> frozenset[bool]:
    time_types = {cls for cls in types if scalars.content_of_type(cls) == "datetime"}
    times = (value for value in values if type(value) in time_types and value == value)
    return frozenset(map(scalars.has_zone, times))


def as_numbers(block: Array) -> Array:
    """Times as microseconds, and numbers as they are."""
    return scalars.times_to_microseconds(block) if block.dtype.kind in "Mm" else block


def factorise_numbers(numbers: Array, content: Content) -> Factors:
    """Factorise on the array's own device. Only the distinct values come to the host."""
    xp = array_module(numbers)
    present = numbers[numbers == numbers]
    distinct = xp.unique(present) if len(present) else present
    codes = xp.empty(len(numbers), dtype=code_dtype(len(distinct)))
    for start in range(0, len(numbers), WINDOW_ROWS):
        window = xp.ascontiguousarray(numbers[start : start + WINDOW_ROWS])
        found = xp.searchsorted(distinct, window) if len(distinct) else -1
        codes[start : start + WINDOW_ROWS] = xp.where(window == window, found, -1)
    values = distinct.tolist()
    if content != "number":
        time_type: Any = np.datetime64 if content == "datetime" else np.timedelta64
        values = [time_type(int(value), "us") for value in values]
    return Factors(values, codes)


def read_objects(
    objects: np.ndarray, label: str, factorise_text: Callable[[], Factors] | None = None
) -> Column:
    """Make a column of a 1-D object array. A frame library can lend its own factoriser."""
    types = set(map(type, objects))
    check_types(types, objects, label)
    contents = {scalars.content_of_type(cls) for cls in types} - {"missing"}
    if "text" in contents:
        # Hashing takes True for 1, so a library's answer would depend on which came first.
        if factorise_text is not None and not types & {bool, np.bool_}:
            return TextColumn(factorise_text(), label)
        return TextColumn(_factorise_objects(objects, types), label)

    if contents == {"number"}:
        return ConvertedColumn(_objects_to_numbers(objects), "number", objects, types)
    # NaN is a float and NaT a time, so here the types alone do not tell.
    contents = {
        scalars.content_of_type(type(value)) for value in objects if not scalars.is_missing(value)
    }
    if not contents:
        return MissingColumn(len(objects))
    if len(contents) > 1:
        mixture = " and ".join(sorted(f"{content}s" for content in contents))
        raise TypeError(f"Cannot use {label}: it mixes {mixture}. Convert it to one type.")
    content: Any = contents.pop()
    return ConvertedColumn(_convert_each(objects), content, objects, types)


def _objects_to_numbers(objects: np.ndarray) -> np.ndarray:
    # NumPy is much faster, but refuses pandas' NA and integers beyond the range of a float.
    with suppress(TypeError, ValueError, OverflowError):
        return objects.astype(np.float64)
    return _convert_each(objects)


def _convert_each(objects: np.ndarray) -> np.ndarray:
    return np.fromiter(map(scalars.to_number, objects), np.float64, len(objects))


def _factorise_objects(objects: np.ndarray, types: set[type]) -> Factors:
    values = keys = objects.tolist()
    if not types <= {str, int, type(None)}:
        # Otherwise True and 1 would be one key, and every NaN a key of its own.
        categories = map(scalars.to_category, values)
        keys = [(each,) if isinstance(each, bool) else each for each in categories]
    value_of = dict(zip(keys, values, strict=True))  # The value itself, since its type matters.
    if str in types and len(types) > 1:  # Of a date and its text, the date, in any row order.
        value_of |= {k: v for k, v in zip(keys, values, strict=True) if type(v) is not str}
    code_of = {key: code for code, key in enumerate(value_of)}
    codes = np.fromiter(map(code_of.__getitem__, keys), code_dtype(len(code_of)), len(keys))
    return Factors(list(value_of.values()), codes)
