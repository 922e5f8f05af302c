"""Decide, at fit, what each column is and which categories it keeps."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._data.columns import Column, ConvertedColumn, Factors
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.names import find_column, is_integer
from gbdt_sk._data.profiles import profile_categories, zone_problems
from gbdt_sk._data.reading import Source
from gbdt_sk._data.scalars import Category, Content, to_category
from gbdt_sk._data.table import Feature, Schema
from gbdt_sk._data.untidy import warn_if_untidy
from gbdt_sk._peers import Peers

# Above this many categories, a split on the rare ones would memorise their rows.
FEW_CATEGORIES = 32
MAX_ENCODED_CATEGORIES = 65_535
_NUMBER = Feature("number")
_PRECEDENCE = ("missing", "number", "duration", "datetime", "text")


class _Tally(NamedTuple):
    """By each category's key: its rows, and the category itself if it is not text."""

    count_of: dict[str, float]
    category_of: dict[str, Category]
    groups_of: dict[str, set[int]]  # the keys of some groups that have it, if groups count


def infer_schema(
    source: Source,
    *,
    categorical_features: Any,
    rows: np.ndarray | None,
    repeats: np.ndarray | None,
    max_categories: int,
    min_level_count: int,
    encoded_above: int | None = None,
    drops_lone: bool = False,
    groups: np.ndarray | None = None,
    text_columns: Collection[int] = (),
) -> Schema:
    """Describe the columns of the training data, and warn about any that look misread.

    Only `rows` (None for all) give categories, and each counts `repeats` times (None for once).
    A column of more categories than `encoded_above` needs no bin for each, and so keeps many more.
    With `drops_lone`, no column keeps a category that only one row, or one of the `groups`, has.
    """
    declared = declared_categories(categorical_features, source)
    is_numeric = source.peers.all(source.matrix is not None or source.sparse is not None)
    positions = sorted(declared) if is_numeric else range(source.n_columns)
    contents = {position: _content(source, position) for position in positions}
    features = [_NUMBER] * source.n_columns
    undeclared_text = []
    n_counted = source.n_rows if rows is None else len(rows)
    n_counted = n_counted if repeats is None else repeats.sum()
    for position, content in source.peers.merge(contents, _join_contents).items():
        column = source.column(position)
        if position in text_columns:
            features[position] = Feature("text")
            continue
        if content == "text" and (order := _constrained_order(source, position)):
            features[position] = Feature("ordinal", order=order)
        elif content == "text" and categorical_features is None:
            _refuse_categories(column, source.label(position))
        elif content == "text" or position in declared:
            own = _count_categories(column.factors, rows, repeats, groups if drops_lone else None)
            tally = source.peers.merge(own, _join_tallies)
            categories = _rank_categories(tally, min_level_count, 1 + drops_lone)
            is_encoded = encoded_above is not None and len(categories) > encoded_above
            n_kept = MAX_ENCODED_CATEGORIES if is_encoded else max_categories
            categories = sorted(categories[:n_kept], key=str)
            has_missing = source.peers.any(sum(own.count_of.values()) < n_counted)
            profile = profile_categories(tally.count_of, categories, has_missing)
            features[position] = Feature("category", tuple(categories), profile=profile)
            if position not in declared and not column.has_category_dtype:
                undeclared_text.append(position)
        elif content != "missing":
            features[position] = Feature(content)
        if content in ("datetime", "text"):
            features[position] = _with_zone(features[position], source, position)
    if source.n_rows and not source.is_training_data:
        warn_if_untidy(source, undeclared_text, declared)
    source.is_training_data = True
    return Schema(tuple(features), source.names, source.other_names)


def _content(source: Source, position: int) -> Content:
    column = source.column(position)
    has_period_objects = column.has_periods and isinstance(column, ConvertedColumn)
    return "text" if has_period_objects and source.periods_are_categories else column.content


def _constrained_order(source: Source, position: int) -> tuple[Category, ...]:
    """Return the order of a column's categories, if it has one and `monotonic_cst` needs it."""
    if position not in source.monotonic_columns:
        return ()
    categories = map(to_category, source.column(position).order())
    own = tuple({str(each): each for each in categories if each is not None}.values())
    orders = set(source.peers.gather(own if source.n_rows else None)) - {None}
    return (len(orders) == 1 and orders.pop()) or ()


def _with_zone(feature: Feature, source: Source, position: int) -> Feature:
    """Note whether the column's times have a zone."""
    own = source.column(position).zones if source.n_rows else frozenset()
    zones = source.peers.merge(own, frozenset.union)
    if not source.is_training_data:
        for problem in zone_problems(source.label(position), zones, None):
            warn_user(problem)
    has_zone = True in zones if len(zones) == 1 else None
    return replace(feature, profile=replace(feature.profile, has_zone=has_zone))


def _join_contents(first: dict[int, Content], second: dict[int, Content]) -> dict[int, Content]:
    """Python objects are text if any is. `encode` refuses the other mixtures."""
    return {at: max(first[at], second[at], key=_PRECEDENCE.index) for at in first}


def _refuse_categories(column: Column, label: str) -> None:
    values = column.factors.values_in_use() if column.content == "text" else []
    if values:
        raise ValueError(
            f"categorical_features=None allows no categorical column, but {label} holds text or "
            f"categories, such as {quote(values[0])}. Convert it to numbers, or pass "
            "categorical_features='from_dtype'."
        )


def _count_categories(
    factors: Factors, rows: np.ndarray | None, repeats: np.ndarray | None, groups: np.ndarray | None
) -> _Tally:
    tally, counts = _Tally({}, {}, {}), factors.count(rows, repeats).tolist()
    if groups is not None:
        codes = factors.codes if isinstance(factors.codes, np.ndarray) else factors.codes.get()
        extremes = group_extremes(codes if rows is None else codes[rows], len(counts) + 1, groups)
    for code, (category, count) in enumerate(zip(factors.categories, counts, strict=True)):
        if category is None or count == 0:
            continue
        key = str(category)
        tally.count_of[key] = tally.count_of.get(key, 0) + count
        # Of 1 and "1", keep the number, whichever came first.
        if not isinstance(category, str):
            tally.category_of[key] = category
        if groups is not None:
            tally.groups_of.setdefault(key, set()).update(extremes[:, code].tolist())
    return tally


def group_extremes(codes: np.ndarray, n_codes: int, groups: np.ndarray) -> np.ndarray:
    """Return [least, greatest][code] of the rows' keys. They are equal if one group has it."""
    extremes = np.zeros((2, n_codes), np.uint64)
    extremes[0] = ~extremes[0]
    np.minimum.at(extremes[0], codes, groups)
    np.maximum.at(extremes[1], codes, groups)
    return extremes


def have_one_key(codes: np.ndarray, n_codes: int, keys: np.ndarray, peers: Peers) -> np.ndarray:
    """Return for each code whether all its rows, in every process, share one key."""
    least, greatest = group_extremes(codes, n_codes, keys)
    return np.asarray(peers.min(least) == peers.max(greatest))


def _join_tallies(first: _Tally, second: _Tally) -> _Tally:
    sums = {key: first.count_of.get(key, 0) + count for key, count in second.count_of.items()}
    groups = {key: first.groups_of.get(key, set()) | own for key, own in second.groups_of.items()}
    return _Tally(
        first.count_of | sums, first.category_of | second.category_of, first.groups_of | groups
    )


def _rank_categories(tally: _Tally, min_count: int, min_count_of_few: int) -> list[Category]:
    """Return the categories that are common enough, the commonest first."""
    count_of, category_of, groups_of = tally
    least_count = min_count_of_few if len(count_of) <= FEW_CATEGORIES else min_count
    common = (key for key, count in count_of.items() if count >= least_count)
    keys = sorted(key for key in common if not groups_of or len(groups_of[key]) > 1)
    keys.sort(key=count_of.__getitem__, reverse=True)  # Stable, so ties stay in text order.
    return [category_of.get(key, key) for key in keys]


def declared_categories(categorical_features: Any, source: Source) -> set[int]:
    is_default = isinstance(categorical_features, str) and categorical_features == "from_dtype"
    listed = None if is_default else categorical_features
    return listed_columns("categorical_features", listed, source, "'from_dtype', None")


def listed_columns(parameter: str, listed: Any, source: Source, others: str = "None") -> set[int]:
    """Return the positions of a parameter's columns. `others` names what else it may be."""
    if listed is None:
        return set()
    forms = (
        f"{parameter} must be {others}, a boolean mask, a list of column positions or a list of "
        f"column names, got {quote(listed)}."
    )
    if isinstance(listed, str):
        raise ValueError(forms)
    if isinstance(listed, dict | bytes) or not np.iterable(listed):
        raise TypeError(forms)

    items: list[Any] = list(listed)
    if not items:
        return set()
    if all(isinstance(item, str) for item in items):
        return _positions_of_names(parameter, [str(item) for item in items], source)
    is_flag = [isinstance(item, bool | np.bool_) for item in items]
    if all(is_flag):
        if len(items) != source.n_columns:
            raise ValueError(
                f"{parameter} set as a boolean mask must have shape (n_features,) = "
                f"({source.n_columns},), got ({len(items)},)."
            )
        return set(np.flatnonzero(items).tolist())
    found = [find_column(item, source.other_names, source.n_columns) for item in items]
    unknown = [item for item, position in zip(items, found, strict=True) if position is None]
    if any(is_flag) or not all(map(is_integer, unknown)):
        raise TypeError(forms)
    outside = [int(item) for item in unknown]
    if outside:
        raise ValueError(
            f"{parameter} set as integer indices must be in [0, n_features - 1] = "
            f"[0, {source.n_columns - 1}], got {outside}."
        )
    return {position for position in found if position is not None}


def _positions_of_names(parameter: str, names: list[str], source: Source) -> set[int]:
    if source.headers is None:
        raise ValueError(
            f"{parameter} holds column names, but {source.name} has no feature names. "
            "Pass column positions or a boolean mask instead."
        )
    position_of = {name: position for position, name in enumerate(source.headers)}
    unknown = [name for name in names if name not in position_of]
    if unknown:
        raise ValueError(f"{parameter} names {unknown}, which {source.name} has no column for.")
    return {position_of[name] for name in names}


def widen_schema(first: Schema, second: Schema, limit: int, encoded_above: int | None) -> Schema:
    """Add the second schema's categories to the first's, within the limits of `infer_schema`."""
    features = []
    for own, other in zip(first.features, second.features, strict=True):
        by_key = {str(each): each for each in (*own.categories, *other.categories)}
        by_key |= {str(each): each for each in own.categories}
        is_encoded = encoded_above is not None and len(by_key) > encoded_above
        kept = list(by_key.values())[: MAX_ENCODED_CATEGORIES if is_encoded else limit]
        is_category = own.kind == "category"
        widened = replace(own, categories=tuple(sorted(kept, key=str)))
        features.append(widened if is_category else own)
    return replace(first, features=tuple(features))
