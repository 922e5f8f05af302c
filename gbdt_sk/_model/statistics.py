"""Target statistics: what the trees read in place of a column's levels, or of two columns'."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._data import Feature, Lookup, LookupTable, Schema, Table, count_keys
from gbdt_sk._model.fields import array, items, record, require


@dataclass(frozen=True)
class Statistic:
    columns: tuple[int, ...]  # one or two, categorical
    keys: NDArray[np.int64]  # sorted; see `combine_levels`
    values: NDArray[np.float64]  # [key][the count of rows, then one to three sets of effects]
    n_joint: int = 0  # the last values are joint effects: one for each output, or none


def place_values(
    n_columns: int, statistics: Sequence[Statistic]
) -> tuple[list[tuple[int, ...]], range]:
    """Return the features that each statistic's first values become, and those of the sums.

    One column's count takes that column's place. All other values follow the user's columns.
    Last come the sums of several statistics' joint effects. A pair's are only in those.
    """
    n_sums = statistics[0].n_joint if len(statistics) > 1 else 0
    places, n_features = [], n_columns
    for each in statistics:
        own, n_unplaced = (each.columns, 1) if len(each.columns) == 1 else ((), n_sums)
        start, n_features = n_features, n_features + each.values.shape[-1] - n_unplaced
        places.append((*own, *range(start, n_features)))
    return places, range(n_features, n_features + n_sums)


def feature_sources(n_columns: int, statistics: Sequence[Statistic]) -> NDArray[np.int64]:
    """Return [feature of the trees][2]: the user's columns that it is made of, a lone one twice.

    A sum of joint effects has `n_columns`, which stands for all the encoded columns.
    """
    sources = [(column, column) for column in range(n_columns)]
    all_places, sums = place_values(n_columns, statistics)
    for each, places in zip(statistics, all_places, strict=True):
        sources += [(each.columns[0], each.columns[-1])] * (places[-1] + 1 - len(sources))
    return np.array(sources + [(n_columns, n_columns)] * len(sums), np.int64)


def shares_of_sums(n_columns: int, statistics: Sequence[Statistic]) -> NDArray[np.float64]:
    """Share the sums among the columns, by the size of their joint effects on the training rows."""
    sizes, is_encoded = np.zeros(n_columns), np.zeros(n_columns)
    for each in statistics:
        joint = each.values[:, each.values.shape[1] - each.n_joint :]
        size = math.fsum(np.abs(each.values[:, :1] * joint).ravel().tolist())
        sizes[list(each.columns)] += size / len(each.columns)
        is_encoded[list(each.columns)] = 1
    sizes = sizes if sizes.any() else is_encoded
    return sizes / (math.fsum(sizes.tolist()) or 1.0)


def tree_schema(schema: Schema, statistics: Sequence[Statistic]) -> Schema:
    """Return the features as the trees see them."""
    if not statistics:
        return schema
    features = dict(enumerate(schema.features))
    places, sums = place_values(len(features), statistics)
    features |= dict.fromkeys(chain(*places, sums), Feature("number"))
    return Schema(tuple(features.values()))


def make_lookups(
    schema: Schema, statistics: Sequence[Statistic], by_fold: Sequence[Any] | None = None
) -> tuple[Lookup, ...]:
    """`by_fold` has [fold][key][value] arrays to use in place of the statistics' own values."""
    all_places, sums = place_values(len(schema.features), statistics)
    by_fold = by_fold or [each.values[None] for each in statistics]
    lookups = []
    for each, values, places in zip(statistics, by_fold, all_places, strict=True):
        placed = values[:, :, [*range(len(places)), *range(-len(sums), 0)]]
        lookups.append(Lookup.of(schema, each.columns, each.keys, placed, (*places, *sums)))
    return tuple(lookups)


def look_up(table: Table, lookups: tuple[Lookup, ...], folds: Any = None) -> Table:
    return LookupTable.over(table, lookups, folds) if lookups else table


def write_statistics(statistics: Sequence[Statistic]) -> list[dict[str, Any]]:
    return [
        {
            "columns": list(each.columns),
            "keys": each.keys,
            "values": each.values.ravel(),
            "has_joint": bool(each.n_joint),
        }
        for each in statistics
    ]


def read_statistics(document: Any, schema: Schema, n_outputs: int) -> tuple[Statistic, ...]:
    require(type(document) is list, "statistics is not a list")
    categorical = {place for place, each in enumerate(schema.features) if each.kind == "category"}
    statistics = []
    for each in document:
        columns, keys, values, has_joint = record(
            each, "a statistic", "columns", "keys", "values", "has_joint"
        )
        is_right = type(has_joint) is bool and has_joint == document[0]["has_joint"]
        require(is_right, "has_joint is not true in every statistic, or false in every one")
        columns, keys = tuple(items(columns, "columns", int)), array(keys, "keys", np.int64)
        is_right = len(columns) in (1, 2) and list(columns) == sorted(categorical & set(columns))
        require(is_right, "a statistic's columns are wrong")
        require(len(keys) and (keys[:-1] < keys[1:]).all(), "a statistic's keys are not sorted")
        require(keys[0] >= 0 and keys[-1] < count_keys(schema, columns), "a key is out of range")
        values = array(values, "a statistic's values", np.float64)
        n_joint = n_outputs * has_joint
        widths = 1 + n_outputs + n_joint, 1 + 2 * n_outputs + n_joint
        require(len(values) / len(keys) in widths, "a statistic's values do not match its keys")
        statistics.append(Statistic(columns, keys, values.reshape(len(keys), -1), n_joint))
    require(
        len({each.columns for each in statistics}) == len(statistics), "a statistic is repeated"
    )
    return tuple(statistics)
