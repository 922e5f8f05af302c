"""A table with further columns, which are looked up by the categories of its categorical ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._data.columns import Array, array_module, widen
from gbdt_sk._data.table import Schema, Table
from gbdt_sk._utils import FloatArray, Int64Array


def count_keys(schema: Schema, columns: Sequence[int]) -> int:
    """Return how many combinations of categories these columns have, missing included."""
    return math.prod(len(schema.features[column].categories) + 1 for column in columns)


def number_categories(positions: Array) -> Array:
    """Number a column's categories from 1. Missing is a category like the others, and is 0."""
    return array_module(positions).where(positions == positions, positions + 1, 0).astype(np.int64)


def combine_categories(numbered: Sequence[Array], radix: int) -> Array:
    """Return the keys of one or two columns. `radix` is the last column's `count_keys`."""
    return numbered[0] if len(numbered) == 1 else numbered[0] * radix + numbered[1]


@dataclass(frozen=True)
class Lookup:
    """A table of values, by the categories of one or two columns."""

    columns: tuple[int, ...]
    radix: int
    keys: Int64Array  # sorted, and ended by one that no row has
    values: FloatArray  # [fold][key][place]; the last key's are zero
    places: tuple[int, ...]  # the columns that the values become, or that lookups add them up in

    def find(self, numbered: Sequence[Array], folds: Any) -> Array:
        """Return [row][place]. Categories that are not among the keys give zeros."""
        wanted = combine_categories(numbered, self.radix)
        xp = array_module(wanted)
        keys = xp.asarray(self.keys)
        found = xp.searchsorted(keys, wanted)
        return xp.asarray(self.values)[folds, xp.where(keys[found] == wanted, found, -1)]


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class LookupTable(Table):
    """A table with the columns that its lookups give, which are computed when read."""

    base: Table
    lookups: tuple[Lookup, ...]
    folds: NDArray[np.uint8] | None  # of each row; None where the lookups have only one

    @classmethod
    def over(
        cls, base: Table, lookups: tuple[Lookup, ...], folds: NDArray[np.uint8] | None
    ) -> "LookupTable":
        shape = base.n_rows, 1 + lookups[-1].places[-1]
        unused: tuple[Any, Any, Any] = None, None, {}
        dtype = np.dtype(np.float64)
        return cls(
            *shape,
            base.on_gpu,
            dtype,
            *unused,
            stream=base.stream,
            base=base,
            lookups=lookups,
            folds=folds,
        )

    def take(self, rows: np.ndarray) -> "LookupTable":
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, n_rows=len(rows), base=self.base.take(rows), folds=folds)

    def read(self, rows: slice, columns: slice = slice(None)) -> Array:
        start, stop, _ = columns.indices(self.n_columns)
        lookups = [each for each in self.lookups if any(start <= at < stop for at in each.places)]
        own = self.base.read(rows, slice(start, stop))
        xp = array_module(own)
        block = xp.empty((len(own), stop - start), self.dtype, order="F")
        block[:, : own.shape[1]], block[:, own.shape[1] :] = widen(own), 0.0
        numbered = {
            column: number_categories(
                own[:, column - start]
                if start <= column < stop
                else self.base.read(rows, slice(column, column + 1))[:, 0]
            )
            for column in {column for each in lookups for column in each.columns}
        }
        folds = 0 if self.folds is None else xp.asarray(self.folds[rows])
        for each in lookups:
            values = each.find([numbered[column] for column in each.columns], folds)
            for index, place in enumerate(each.places):
                if start <= place < start + own.shape[1]:
                    block[:, place - start] = values[:, index]
                elif start <= place < stop:
                    block[:, place - start] += values[:, index]
        return block


class JoinedLookups:
    """All of a table's lookups as one, so that a few rows take a few NumPy calls in all."""

    def __init__(self, lookups: tuple[Lookup, ...], n_columns: int) -> None:
        self._width = 1 + lookups[-1].places[-1]
        self._columns = np.array([(each.columns[0], each.columns[-1]) for each in lookups]).T.copy()
        self._radices = np.array([each.radix * (len(each.columns) - 1) for each in lookups])
        self._first_keys = np.cumsum([0, *(each.keys[-1] + 1 for each in lookups[:-1])])
        self._keys = np.concatenate(
            [each.keys + first for each, first in zip(lookups, self._first_keys, strict=True)]
        )
        self._values = np.concatenate([each.values[0].ravel() for each in lookups])
        counts, widths = np.array([each.values.shape[1:] for each in lookups]).T
        self._unknown = counts.cumsum() - 1
        # A lookup's values start at its origin plus its width times the position of the key.
        origins = (counts * widths).cumsum() - counts.cumsum() * widths
        self._owners, self._widths = np.arange(len(lookups)).repeat(widths), widths.repeat(widths)
        self._origins = np.concatenate(
            [origin + np.arange(n) for origin, n in zip(origins, widths, strict=True)]
        )
        self._places = np.concatenate([each.places for each in lookups])
        self._kept = np.setdiff1d(np.arange(n_columns), self._places)

    def extend(self, row: FloatArray) -> FloatArray:
        """Return one row as a `LookupTable` would read it."""
        first, last = np.fmax(row.take(self._columns) + 1, 0).astype(np.int64)
        wanted = first * self._radices + last + self._first_keys
        found = self._keys.searchsorted(wanted)
        found = np.where(self._keys.take(found) == wanted, found, self._unknown)
        values = self._values.take(found.take(self._owners) * self._widths + self._origins)
        extended: Any = np.bincount(self._places, values, self._width)  # which adds in order
        extended[self._kept] = row.take(self._kept)
        return extended
