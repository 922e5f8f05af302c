"""Arithmetic of two columns. Each operation rounds once, and so alike on every device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import Schema, count_keys, number_categories
from gbdt_sk._data.columns import Array
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.category_sums import as_whole_numbers
from gbdt_sk._features.dates import DAY
from gbdt_sk._features.derived import Block
from gbdt_sk._utils import FloatArray

OPERATIONS = ("+", "-", "*", "/")
DAYS_BETWEEN = "days"


@dataclass(frozen=True)
class Arithmetic:
    """The `Derivation` of one of `OPERATIONS` on two numbers, or of the days between two dates."""

    columns: tuple[int, int]
    operation: str
    width: ClassVar[int] = 1

    def compute(self, block: Block) -> list[Array]:
        first, second = map(block.numbers, self.columns)
        if self.operation == "/":  # the sign of a zero would choose between the infinities
            return [first / block.xp.where(second == 0, math.nan, second)]
        if self.operation == DAYS_BETWEEN:
            return [(second - first) / DAY]
        if self.operation == "*":
            return [first * second]
        return [first + second if self.operation == "+" else first - second]

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> list[str]:
        first, second = (columns[each] for each in self.columns)
        if self.operation == DAYS_BETWEEN:
            return [f"days from {first} to {second}"]
        return [f"{first} {self.operation} {second}"]


@dataclass(frozen=True)
class RelativeValue:
    """The `Derivation` of a number less the mean in its row's category. It reads no label."""

    columns: tuple[int, int]  # the number's, and the category's
    means: FloatArray  # by `number_categories`
    width: ClassVar[int] = 1

    def compute(self, block: Block) -> list[Array]:
        xp, (number, category) = block.xp, self.columns
        return [block.numbers(number) - xp.take(xp.asarray(self.means), block.codes(category))]

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> list[str]:
        number, category = (columns[each] for each in self.columns)
        return [f"{number} - mean({number} by {category})"]


def fit_relative_value(
    backend: Backend, data: EncodedData, schema: Schema, columns: tuple[int, int]
) -> RelativeValue:
    """The missing category, and any that has under two values, gets the mean of all the rows."""
    values, positions = (
        read_on_host(backend, data.table, slice(None), slice(at, at + 1))[:, 0] for at in columns
    )
    is_finite, all_rows = np.isfinite(values), data.all_rows
    codes, n_codes = number_categories(positions)[is_finite], count_keys(schema, columns[1:])
    weights = data.weights.or_ones()
    weights = weights[is_finite] / data.largest(weights)

    def sum_by_category(terms: FloatArray) -> tuple[FloatArray, int]:
        whole, shift = as_whole_numbers(terms, all_rows)
        return all_rows.peers.sum(np.bincount(codes, whole, n_codes).astype(np.float64)), shift

    sums, sum_shift = sum_by_category(weights * values[is_finite])
    totals, total_shift = sum_by_category(weights)
    is_pooled = (all_rows.peers.sum(np.bincount(codes, minlength=n_codes)) < 2) | (totals == 0)
    is_pooled[0] = True
    sums[is_pooled], totals[is_pooled] = sums.sum(), max(totals.sum(), 1.0)
    with np.errstate(over="ignore"):
        means = np.ldexp(sums / totals, total_shift - sum_shift)
    return RelativeValue(columns, np.nan_to_num(means))
