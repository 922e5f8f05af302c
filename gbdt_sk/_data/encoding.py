"""Check a source against a schema, and say how each column becomes numbers."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gbdt_sk._data import columns
from gbdt_sk._data.columns import Column, Factors, MissingColumn, Reader
from gbdt_sk._data.matching import match_value
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.names import describe_other_names, match_headers
from gbdt_sk._data.profiles import Batch, unknown_problems, zone_problems
from gbdt_sk._data.reading import Source
from gbdt_sk._data.scalars import content_of_type, to_number
from gbdt_sk._data.spellings import read_number, read_value
from gbdt_sk._data.streams import StreamedColumn
from gbdt_sk._data.table import MAX_TEXT_CHARACTERS, Feature, Schema, Table, Texts

_MAX_RESPELT = 2_000  # Bounds the time spent on a column of new ids.
_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_PLURAL = {"number": "numbers", "datetime": "dates", "duration": "durations", "text": "text"}


def encode(source: Source, schema: Schema, *, estimator_name: str) -> Table:
    """The source as the numbers that a model with this schema reads.

    Every error about the data is raised here, so that reading the table cannot fail.
    """
    source = match_columns(source, schema, estimator_name)
    if (sparse := source.sparse) is not None and schema.is_all_numbers:
        return Table(source.n_rows, source.n_columns, False, sparse.dtype, None, None, {}, sparse)
    matrix = source.matrix
    is_narrow = matrix is None or columns.fits_float32(matrix.dtype)
    readers: dict[int, Reader] = {}
    texts: dict[int, Texts] = {}
    problems: dict[int, str] = {}  # the first of each column
    if matrix is None or not schema.is_all_numbers:
        for position, feature in enumerate(schema.features):
            found: list[str] = []
            if feature.has_categories:
                readers[position] = _category_reader(source, position, feature, found)
            elif feature.kind == "text":
                readers[position], texts[position] = _text_reader(source, position)
            elif matrix is None or feature.kind != "number":
                readers[position], fits = _number_reader(source, position, feature)
                is_narrow = is_narrow and fits
            if feature.profile.has_zone is not None and not source.is_training_data:
                found[:0] = _zone_problems(source, position, feature)
            if found:
                problems[position] = found[0]
        if len(readers) == source.n_columns and not source.on_gpu and matrix is not None:
            matrix, is_narrow = None, True  # Only categories and missing values are left.
    if source.peers.count > 1 and not source.is_training_data:  # Only the first one is heard.
        problems = {at: text for each in source.peers.gather(problems) for at, text in each.items()}
    for problem in problems.values():
        warn_user(problem)
    dtype = _FLOAT32 if is_narrow else _FLOAT64
    shape = source.n_rows, source.n_columns
    return Table(
        *shape,
        source.on_gpu,
        dtype,
        matrix,
        source.mask,
        readers,
        texts=texts,
        stream=source.stream,
    )


def match_columns(source: Source, schema: Schema, estimator_name: str) -> Source:
    """Return the source with its columns in the schema's order."""
    if source.records and not (source.is_training_data and source.headers == schema.headers):
        return source.with_keys(schema.names, schema.other_names, schema.times)
    if source.names is not None and schema.names is not None and source.names != schema.names:
        raise ValueError(describe_other_names(source.name, source.names, schema.names))
    given, fitted = source.headers, schema.headers
    if source.n_columns != len(schema.features):
        details = (
            f"\n{describe_other_names(source.name, given, fitted)}" if given and fitted else ""
        )
        raise ValueError(
            f"{source.name} has {source.n_columns} features, but {estimator_name} is expecting "
            f"{len(schema.features)} features as input.{details}"
        )
    but = f"but {estimator_name} was fitted"
    if source.names is None and schema.names is not None:
        warn_user(f"{source.name} does not have valid feature names, {but} with feature names")
    elif source.names is not None and schema.names is None:
        warn_user(f"{source.name} has feature names, {but} without feature names")
    if given is None or fitted is None or given == fitted:
        return source
    source = source.in_order_of(schema.names, schema.other_names)
    if source.names is None and schema.names is None:
        match_headers(source.name, source.headers, fitted)  # to warn, if they still differ
    return source


def _zone_problems(source: Source, position: int, feature: Feature) -> list[str]:
    column, had_zone = source.column(position), feature.profile.has_zone
    zones = column.zones
    if len(zones) == 1 and had_zone in zones:
        return []
    if column.content == "text" and feature.has_categories:  # Text is read as the time it spells.
        readings = filter(None, map(read_value, column.factors.values_in_use()))
        kinds = {each.kind for each in readings} & {"datetime", "instant"}
        zones = frozenset(kind == "instant" for kind in kinds)
    problems = list(zone_problems(source.label(position), zones, had_zone))
    is_empty = problems and column.content != "text" and _is_all_missing(column, source.n_rows)
    return [] if is_empty else problems


def _number_reader(source: Source, position: int, feature: Feature) -> tuple[Reader, bool]:
    """A reader for a number, date or duration feature, and whether float32 holds its values."""
    column = source.column(position)
    if column.content == feature.kind:
        return column if isinstance(column, StreamedColumn) else column.read, column.fits_float32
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


def _text_reader(source: Source, position: int) -> tuple[Reader, Texts]:
    """A reader of each text's length, and the texts. A small batch may hold "42" as a number."""
    if source.on_gpu:
        raise ValueError(f"Cannot use {source.label(position)}: it held text in fit.")
    factors = source.column(position).factors
    values = [None if each is None else str(each) for each in factors.categories]
    values = [each if each and not each.isspace() else None for each in values]  # as a CSV has it
    lengths = (np.nan if each is None else min(len(each), MAX_TEXT_CHARACTERS) for each in values)
    return _lookup_reader(factors, lengths, _FLOAT32), Texts([*values, None], factors.codes)


def _worst_example(values: list[Any]) -> Any:
    """Prefer the "n/a" that made a column text to the "3.2" that came along with it."""
    return next((value for value in values if not read_number(str(value))), values[0])


def _is_all_missing(column: Column, n_rows: int) -> bool:
    for start in range(0, n_rows, columns.WINDOW_ROWS):
        window = column.read(slice(start, min(start + columns.WINDOW_ROWS, n_rows)))
        if (window == window).any():
            return False
    return True


def _category_reader(
    source: Source, position: int, feature: Feature, problems: list[str]
) -> Reader:
    """A reader of each value's position among the categories. What is in doubt joins `problems`."""
    column = source.column(position)
    factors, index = column.factors, feature.index
    if source.is_training_data or not feature.values:
        keys = (None if category is None else str(category) for category in factors.categories)
        found = (np.nan if key is None else index.position_of.get(key, np.nan) for key in keys)
        return _lookup_reader(factors, found, _FLOAT32)

    positions, others = index.look_up(column)
    if not others and not feature.profile.missing_texts:
        return _lookup_reader(factors, positions, _FLOAT32)

    label, counts, doubts = source.label(position), factors.count(), []
    others = [code for code in others if counts[code]]
    for code in others:
        at, doubt = match_value(index, column, code)
        positions[code] = np.nan if at is None else at
        doubts += [doubt] if doubt else []
    unknown = [code for code in others if math.isnan(positions[code])]
    batch = Batch(factors, counts, positions, unknown, index.position_of)
    if unknown and not batch.n_known:
        _check_content(label, {type(factors.values[code]) for code in unknown}, column, feature)
    if column.content == "text" and not column.has_category_dtype:
        problems += _respelling_problems(label, batch.unknown_keys(_MAX_RESPELT), feature)
    if doubts:  # The least, since polars' order of values differs from run to run.
        problems.append(f"Check {label}: {min(doubts)}")
    if batch.n_unknown and feature.kind == "ordinal":
        problems.append(
            f"Check {label}: {quote(batch.commonest_unknown)} is not among the ordered categories "
            "of fit, so it counts as missing, and monotonic_cst does not hold for it."
        )
    problems += unknown_problems(label, feature.profile, batch, feature.values[0])
    return _lookup_reader(factors, positions, _FLOAT32)


def _check_content(label: str, types: set[type], column: Column, feature: Feature) -> None:
    """Refuse numbers or times that no category could be, such as codes in place of their text."""
    contents = {content_of_type(cls) for cls in types}
    if len(contents) != 1 or (content := contents.pop()) == "text":
        return
    # A period is matched by its text, and the next one is a new category.
    if not (feature.index.can_hold(content) or column.has_periods):
        raise ValueError(
            f"Cannot use {label}: it holds {_PLURAL[content]}, but in fit it had categories "
            f"such as {quote(feature.values[0])}. Pass the values themselves, in the same form."
        )


def _respelling_problems(label: str, unknown: list[str], feature: Feature) -> Iterator[str]:
    for text in unknown:
        if (category := feature.index.respelling_of(text)) is not None:
            yield (
                f"Check {label}: {quote(text)} is not a category of the model and counts as "
                f"missing, but differs from the category {quote(category)} only by space, case or "
                "the like. Spell it as in fit. If it is meant as it is, give the column a category "
                "dtype."
            )
            return


def _lookup_reader(factors: Factors, numbers: Iterable[float], dtype: np.dtype) -> Reader:
    """A reader that gives each row its value's number. Code -1 picks the NaN at the end."""
    codes = factors.codes
    lookup = columns.array_module(codes).asarray(np.array([*numbers, np.nan], dtype=dtype))
    return lambda rows: lookup.take(codes[rows])
