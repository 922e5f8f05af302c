"""Check a source against a schema, and say how each column becomes numbers."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from gbdt_sk._data import columns
from gbdt_sk._data.columns import Column, Factors, MissingColumn, Reader
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.reading import Source
from gbdt_sk._data.scalars import Category, content_of_type, to_number
from gbdt_sk._data.table import Feature, Schema, Table
from gbdt_sk._data.untidy import warn_if_respelt

_MANY_ROWS = 100
_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_PLURAL = {"number": "numbers", "datetime": "dates", "duration": "durations", "text": "text"}
# The keys that `to_category` gives to each content. A column can match no other category.
_KEY_PATTERN = {
    "number": re.compile(r"-?(\d+(\.\d+)?(e[-+]\d+)?|inf)|True|False"),
    "datetime": re.compile(r"\d{4}-\d\d-\d\d(T[\d:.]+)?"),
    "duration": re.compile(r"-?\d+ microseconds"),
}


def encode(source: Source, schema: Schema, *, estimator_name: str) -> Table:
    """The source as the numbers that a model with this schema reads.

    Every error about the data is raised here, so that reading the table cannot fail.
    """
    _check_columns(source, schema, estimator_name)
    if (sparse := source.sparse) is not None and schema.is_all_numbers:
        return Table(source.n_rows, source.n_columns, False, sparse.dtype, None, None, {}, sparse)
    matrix = source.matrix
    is_narrow = matrix is None or columns.fits_float32(matrix.dtype)
    readers: dict[int, Reader] = {}
    if matrix is None or not schema.is_all_numbers:
        for position, feature in enumerate(schema.features):
            if feature.kind == "category":
                readers[position] = _category_reader(source, position, feature)
            elif matrix is None or feature.kind != "number":
                readers[position], fits = _number_reader(source, position, feature)
                is_narrow = is_narrow and fits
        if len(readers) == source.n_columns and not source.on_gpu and matrix is not None:
            matrix, is_narrow = None, True  # Only categories and missing values are left.
    dtype = _FLOAT32 if is_narrow else _FLOAT64
    return Table(
        source.n_rows, source.n_columns, source.on_gpu, dtype, matrix, source.mask, readers
    )


def _check_columns(source: Source, schema: Schema, estimator_name: str) -> None:
    if source.names is not None and schema.names is not None and source.names != schema.names:
        raise ValueError(_describe_other_names(source.name, source.names, schema.names))
    if source.n_columns != len(schema.features):
        raise ValueError(
            f"{source.name} has {source.n_columns} features, but {estimator_name} is expecting "
            f"{len(schema.features)} features as input."
        )
    but = f"but {estimator_name} was fitted"
    if source.names is None and schema.names is not None:
        warn_user(f"{source.name} does not have valid feature names, {but} with feature names")
    elif source.names is not None and schema.names is None:
        warn_user(f"{source.name} has feature names, {but} without feature names")


def _describe_other_names(table: str, names: tuple[str, ...], fitted: tuple[str, ...]) -> str:
    def listing(heading: str, items: list[str]) -> str:
        shown = items if len(items) <= 5 else [*items[:5], "..."]
        shown = [item if item == item.strip() else repr(item) for item in shown]
        return heading + "\n" + "".join(f"- {item}\n" for item in shown) if items else ""

    details = listing("Feature names unseen at fit time:", sorted({*names} - {*fitted}))
    missing = sorted({*fitted} - {*names})
    details += listing("Feature names seen at fit time, yet now missing:", missing)
    if not details:
        details = listing(
            "Feature names must be in the same order as they were in fit.",
            [f"{a} is where {b} was" for a, b in zip(names, fitted, strict=True) if a != b],
        )
    heading = "The feature names should match those that were passed during fit."
    return f"{heading}\n{details}Check the columns of {table}."


def _number_reader(source: Source, position: int, feature: Feature) -> tuple[Reader, bool]:
    """A reader for a number, date or duration feature, and whether float32 holds its values."""
    column = source.column(position)
    if column.content == feature.kind:
        return column.read, column.fits_float32
    label = source.label(position)
    expected = _PLURAL[feature.kind]
    if column.content != "text":
        if not _is_all_missing(column, source.n_rows):
            found = _PLURAL[column.content]
            raise ValueError(f"Cannot use {label}: it holds {found}, but held {expected} in fit.")
        return column.read if source.on_gpu else MissingColumn(source.n_rows).read, True

    # A category dtype can hold numbers or times, and a text dtype can hold nothing.
    in_use = column.factors.values_in_use()
    strangers = [value for value in in_use if content_of_type(type(value)) != feature.kind]
    if strangers:
        example = _worst_example(strangers)
        found = _PLURAL[content_of_type(type(example))]
        is_parse = found == "text" and feature.kind == "number"
        raise ValueError(
            f"Cannot use {label}: it holds {found}, but held {expected} in fit (could not "
            f"convert {'string to float: ' if is_parse else ''}{quote(example)}). "
            f"Convert it to {expected}."
        )
    numbers = [
        to_number(value) if content_of_type(type(value)) == feature.kind else np.nan
        for value in column.factors.values
    ]
    return _lookup_reader(column.factors, numbers, _FLOAT64), not in_use


def _worst_example(values: list[Any]) -> Any:
    """Prefer the "n/a" that made a column text to the "3.2" that came along with it."""
    is_number = _KEY_PATTERN["number"].fullmatch
    return next((value for value in values if not is_number(str(value))), values[0])


def _is_all_missing(column: Column, n_rows: int) -> bool:
    for start in range(0, n_rows, columns.WINDOW_ROWS):
        window = column.read(slice(start, min(start + columns.WINDOW_ROWS, n_rows)))
        if (window == window).any():
            return False
    return True


def _category_reader(source: Source, position: int, feature: Feature) -> Reader:
    column = source.column(position)
    label = source.label(position)
    position_of = _positions_by_key(feature.categories)
    content: str = column.content
    if column.has_category_dtype and not source.is_training_data:
        contents = {content_of_type(type(value)) for value in column.factors.values_in_use()}
        content = contents.pop() if len(contents) == 1 else content
    pattern = _KEY_PATTERN.get(content)
    can_match = pattern is None or not position_of or any(map(pattern.fullmatch, position_of))
    if not can_match and column.factors.values_in_use():
        raise ValueError(
            f"Cannot use {label}: it holds {_PLURAL[content]}, but in fit it had categories "
            f"such as {quote(feature.categories[0])}. Pass the values themselves, in the same form."
        )

    categories = column.factors.categories
    if position_of and not source.is_training_data:
        _warn_if_all_unknown(label, column.factors, position_of, feature.categories[0])
    if column.content == "text" and not (column.has_category_dtype or source.is_training_data):
        unseen = [each for each in categories if isinstance(each, str) and each not in position_of]
        warn_if_respelt(label, unseen, feature.categories)
    keys = (None if category is None else str(category) for category in categories)
    positions = (np.nan if key is None else position_of.get(key, np.nan) for key in keys)
    return _lookup_reader(column.factors, positions, _FLOAT32)


def _warn_if_all_unknown(
    label: str, factors: Factors, position_of: dict[str, int], example: Category
) -> None:
    keys = map(str, factors.categories)
    if len(factors.codes) < _MANY_ROWS or not position_of.keys().isdisjoint(keys):
        return
    values = factors.values_in_use()
    # One new category may fill a batch, and ids are always new.
    if 1 < len(values) <= len(factors.codes) / 2:
        warn_user(
            f"No value in {label} is a category that fit saw, so all count as missing. It has "
            f"{quote(values[0])}, and fit had categories such as {quote(example)}."
        )


def _positions_by_key(categories: tuple[Category, ...]) -> dict[str, int]:
    """Each category's position, under its key and the keys that a change of dtype would give it."""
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


def _lookup_reader(factors: Factors, numbers: Iterable[float], dtype: np.dtype) -> Reader:
    """A reader that gives each row its value's number. Code -1 picks the NaN at the end."""
    codes = factors.codes
    lookup = columns.array_module(codes).asarray(np.array([*numbers, np.nan], dtype=dtype))
    return lambda rows: lookup.take(codes[rows])
