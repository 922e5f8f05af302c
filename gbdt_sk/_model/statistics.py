"""Target statistics: what the trees read in place of a column's levels, or of two columns'."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._data import Feature, Lookup, LookupTable, Schema, Table, count_keys
from gbdt_sk._model.fields import array, items, record, require


@dataclass(frozen=True)
class Statistic:
    columns: tuple[int, ...]  # one or two, categorical
    keys: NDArray[np.int64]  # sorted; see `combine_levels`
    values: NDArray[np.float64]  # [key][the count of rows, then one or two sets of effects]


def place_values(n_columns: int, statistics: Sequence[Statistic]) -> list[tuple[int, ...]]:
    """Return the trees' features that each statistic's values become.

    One column's count takes that column's place. All other values follow the user's columns.
    """
    places, n_features = [], n_columns
    for each in statistics:
        own = each.columns if len(each.columns) == 1 else ()
        start, n_features = n_features, n_features + each.values.shape[-1] - len(own)
        places.append((*own, *range(start, n_features)))
    return places


def feature_sources(n_columns: int, statistics: Sequence[Statistic]) -> NDArray[np.int64]:
    """Return [feature of the trees][2]: the user's columns that it is made of, a lone one twice."""
    sources = [(column, column) for column in range(n_columns)]
    for each, places in zip(statistics, place_values(n_columns, statistics), strict=True):
        sources += [(each.columns[0], each.columns[-1])] * (places[-1] + 1 - len(sources))
    return np.array(sources, np.int64)


def tree_schema(schema: Schema, statistics: Sequence[Statistic]) -> Schema:
    """Return the features as the trees see them."""
    if not statistics:
        return schema
    features = dict(enumerate(schema.features))
    for places in place_values(len(features), statistics):
        features |= dict.fromkeys(places, Feature("number"))
    return Schema(tuple(features.values()))


def make_lookups(
    schema: Schema, statistics: Sequence[Statistic], by_fold: Sequence[Any] | None = None
) -> tuple[Lookup, ...]:
    """`by_fold` has [fold][key][value] arrays to use in place of the statistics' own values."""
    places = place_values(len(schema.features), statistics)
    by_fold = by_fold or [each.values[None] for each in statistics]
    return tuple(
        Lookup.of(schema, each.columns, each.keys, values, features)
        for each, values, features in zip(statistics, by_fold, places, strict=True)
    )


def look_up(table: Table, lookups: tuple[Lookup, ...], folds: Any = None) -> Table:
    return LookupTable.over(table, lookups, folds) if lookups else table


def write_statistics(statistics: Sequence[Statistic]) -> list[dict[str, Any]]:
    return [
        {"columns": list(each.columns), "keys": each.keys, "values": each.values.ravel()}
        for each in statistics
    ]


def read_statistics(document: Any, schema: Schema, n_outputs: int) -> tuple[Statistic, ...]:
    require(type(document) is list, "statistics is not a list")
    categorical = {place for place, each in enumerate(schema.features) if each.kind == "category"}
    statistics = []
    for each in document:
        columns, keys, values = record(each, "a statistic", "columns", "keys", "values")
        columns, keys = tuple(items(columns, "columns", int)), array(keys, "keys", np.int64)
        is_right = len(columns) in (1, 2) and list(columns) == sorted(categorical & set(columns))
        require(is_right, "a statistic's columns are wrong")
        require(len(keys) and (keys[:-1] < keys[1:]).all(), "a statistic's keys are not sorted")
        require(keys[0] >= 0 and keys[-1] < count_keys(schema, columns), "a key is out of range")
        values = array(values, "a statistic's values", np.float64)
        widths = 1 + n_outputs, 1 + 2 * n_outputs
        require(len(values) / len(keys) in widths, "a statistic's values do not match its keys")
        statistics.append(Statistic(columns, keys, values.reshape(len(keys), -1)))
    require(
        len({each.columns for each in statistics}) == len(statistics), "a statistic is repeated"
    )
    return tuple(statistics)
