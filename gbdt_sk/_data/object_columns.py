"""Columns of Python objects, whose values decide what they are."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._data.columns import (
    Column,
    ConvertedColumn,
    Factors,
    MissingColumn,
    TextColumn,
    check_types,
    code_dtype,
)
from gbdt_sk._data.scalars import content_of_type, is_missing, to_category, to_number


def read_objects(
    objects: np.ndarray, label: str, factorise_text: Callable[[], Factors] | None = None
) -> Column:
    """Make a column of a 1-D object array. A frame library can lend its own factoriser."""
    types = set(map(type, objects))
    check_types(types, objects, label)
    contents = {content_of_type(cls) for cls in types} - {"missing"}
    if "text" in contents:
        # Hashing takes True for 1, so a library's answer would depend on which came first.
        if factorise_text is not None and not types & {bool, np.bool_}:
            return TextColumn(factorise_text(), label)
        return TextColumn(_factorise(objects, types), label)

    factorise = partial(_factorise, objects, types)
    if contents == {"number"}:
        return ConvertedColumn(_to_numbers(objects), "number", factorise)
    # NaN is a float and NaT a time, so here the types alone do not tell.
    contents = {content_of_type(type(value)) for value in objects if not is_missing(value)}
    if not contents:
        return MissingColumn(len(objects))
    if len(contents) > 1:
        mixture = " and ".join(sorted(f"{content}s" for content in contents))
        raise TypeError(f"Cannot use {label}: it mixes {mixture}. Convert it to one type.")
    content: Any = contents.pop()
    return ConvertedColumn(_convert_each(objects), content, factorise)


def _to_numbers(objects: np.ndarray) -> np.ndarray:
    # NumPy is much faster, but refuses pandas' NA and integers beyond the range of a float.
    with suppress(TypeError, ValueError, OverflowError):
        return objects.astype(np.float64)
    return _convert_each(objects)


def _convert_each(objects: np.ndarray) -> np.ndarray:
    return np.fromiter(map(to_number, objects), np.float64, len(objects))


def _factorise(objects: np.ndarray, types: set[type]) -> Factors:
    values = objects.tolist()
    if not types <= {str, int, type(None)}:
        # Otherwise True and 1 would be one key, and every NaN a key of its own.
        categories = map(to_category, values)
        values = [
            (category,) if isinstance(category, bool) else category for category in categories
        ]
    code_of = {value: code for code, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(code_of.__getitem__, values), code_dtype(len(code_of)), len(values))
    return Factors([key[0] if isinstance(key, tuple) else key for key in code_of], codes)
