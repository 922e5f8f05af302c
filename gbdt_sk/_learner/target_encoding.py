"""Cross-fitted target statistics, for columns of many levels and for pairs of those.

A level's *effect* is the Newton step from the best constant that its rows ask for, shrunk toward
none. A training row gets the effect of the rows in the other folds, and so never sees its label.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import REPEATED
from gbdt_sk._backends.protocol import Backend, Constraints
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Lookup, Schema, combine_levels, count_keys, number_levels
from gbdt_sk._learner.losses import Loss, score_rows
from gbdt_sk._learner.randomness import choose_folds
from gbdt_sk._model.statistics import Statistic, look_up, make_lookups

_N_FOLDS = 10
# An effect is shrunk as if this many average rows had asked for none.
_PRIOR_ROWS = 8.0
# Finer effects would tell a level's folds apart, and with that something of a row's own label.
_EFFECT_BITS = 6


@dataclass(frozen=True)
class Encoding:
    """The statistics, and how they are looked up for the training and the validation rows."""

    statistics: tuple[Statistic, ...] = ()
    for_new_rows: tuple[Lookup, ...] = ()
    for_training_rows: tuple[Lookup, ...] = ()
    folds: NDArray[np.uint8] | None = None  # None unless the statistics came from these rows

    def for_growing(self, parts: list[Dataset]) -> list[Dataset]:
        train = look_up(parts[0].table, self.for_training_rows, self.folds)
        return [replace(parts[0], table=train), *map(self._as_new, parts[1:])]

    def for_scoring(self, parts: list[Dataset]) -> list[Dataset]:
        """Return the rows as the trees of an earlier fit should see them."""
        return [*map(self._as_new, parts)] if self.folds is None else self.for_growing(parts)

    def _as_new(self, data: Dataset) -> Dataset:
        return replace(data, table=look_up(data.table, self.for_new_rows))


def choose_columns(
    schema: Schema, params: dict[str, Any], constraints: Constraints
) -> list[tuple[int, ...]]:
    """Return the columns to encode, then their pairs, those of the fewest levels first."""
    above, groups = params["target_encoding_above"], constraints.groups
    if above is None:
        return []
    singles = [place for place, each in enumerate(schema.features) if len(each.levels) > above]
    allowed = (
        pair
        for pair in combinations([] if constraints.max_path_features else singles, 2)
        if not groups.size or (groups[pair[0]] & groups[pair[1]]).any()
    )
    pairs = heapq.nsmallest(
        params["target_encoding_pairs"], allowed, key=lambda pair: count_keys(schema, pair)
    )
    return [*((column,) for column in singles), *pairs]


def fit_encoding(
    backend: Backend,
    data: Dataset,
    schema: Schema,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    seed: int,
    chosen: list[tuple[int, ...]],
) -> Encoding:
    if not chosen:
        return Encoding()
    table, folds = data.table, choose_folds(seed, data.table.n_rows, _N_FOLDS)
    pulls = [_Pulls(*each, folds) for each in _derivatives(backend, data, losses, base_scores)]

    def read_levels(column: int) -> NDArray[np.int64]:
        positions = table.read(slice(None), slice(column, column + 1))[:, 0]
        return number_levels(backend.fetch(positions) if table.on_gpu else positions)

    statistics, by_fold = [], []
    for columns in chosen:
        levels = combine_levels([*map(read_levels, columns)], count_keys(schema, columns[-1:]))
        keys, key_of_row = _distinct(levels, count_keys(schema, columns))
        # After the folds' values come those from all rows.
        values = np.empty((_N_FOLDS + 1, len(keys), 1 + len(pulls)), np.float64)
        values[:, :, 0] = np.bincount(key_of_row)
        values[:-1, :, 0] -= 1  # to a row of its own, a level seen once is as one never seen
        cells = folds.astype(np.int64) * len(keys) + key_of_row
        for output, each in enumerate(pulls):
            values[:, :, 1 + output] = each.effects(cells, len(keys))
        statistics.append(Statistic(columns, keys, values[-1].copy()))
        by_fold.append(values[:-1])
    lookups = make_lookups(schema, statistics), make_lookups(schema, statistics, by_fold)
    return Encoding(tuple(statistics), *lookups, folds)


def resume_encoding(
    fit: Callable[[list[tuple[int, ...]]], Encoding], schema: Schema, kept: tuple[Statistic, ...]
) -> Encoding:
    """Go on as before if the rows are those of before. Else, hide the effects from new trees.

    Some of the rows' labels may be in the kept effects, and nothing tells which.
    """
    found = fit([each.columns for each in kept])
    if all(
        np.array_equal(new.keys, old.keys) and np.array_equal(new.values, old.values)
        for new, old in zip(found.statistics, kept, strict=True)
    ):
        return found
    counts = [each.values[None].copy() for each in kept]
    for each in counts:
        each[:, :, 1:] = 0
    return Encoding(kept, make_lookups(schema, kept), make_lookups(schema, kept, counts))


def _distinct(keys: NDArray[np.int64], n_keys: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Like `np.unique` with its inverse, but with no sort where the keys are few."""
    if n_keys > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    occurs = np.bincount(keys) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]


def _derivatives(
    backend: Backend, data: Dataset, losses: list[Loss], base_scores: NDArray[np.float64]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Yield each output's weighted gradients and hessians."""
    weights = data.weights.values
    if data.queries is not None:  # a ranking loss mixes the labels of a query's rows
        weights = np.ones(len(data.targets)) if weights is None else weights
        yield -weights * data.targets, weights
        return
    scored = score_rows(backend, data, losses, base_scores, trains=True)
    scored.evaluate()
    repeats = weights if weights is not None and data.weights.weighting == REPEATED else 1.0
    for output in range(len(base_scores)):
        head, within = scored.head_of(output)
        gradients, hessians = backend.fetch(head.array("planes")[1 + 2 * within : 3 + 2 * within])
        yield gradients * repeats, hessians * repeats


class _Pulls:
    """One output's gradients and hessians, as whole numbers whose sums are exact in any order."""

    def __init__(
        self, gradients: NDArray[np.float64], hessians: NDArray[np.float64], folds: NDArray[Any]
    ) -> None:
        bits = 52 - len(folds).bit_length()
        shifts = [bits - math.frexp(np.abs(each).max())[1] for each in (gradients, hessians)]
        self._gradients = np.rint(np.ldexp(gradients, shifts[0]))
        self._hessians = np.rint(np.ldexp(hessians, shifts[1]))
        self._unit = shifts[1] - shifts[0]
        self._n_rows = np.maximum(_from_others(np.bincount(folds, minlength=_N_FOLDS)), 1)[:, None]

    def effects(self, cells: NDArray[np.int64], n_keys: int) -> NDArray[np.float64]:
        """Return [each fold, then all rows][key]. A row's cell is `fold * n_keys + key`."""
        gradients, hessians = (
            _from_others(np.bincount(cells, each, _N_FOLDS * n_keys).reshape(_N_FOLDS, n_keys))
            for each in (self._gradients, self._hessians)
        )
        total = np.maximum(hessians.sum(axis=1, keepdims=True), 1.0)
        # Centred within the other folds, since the best constant has seen every label.
        expected = hessians * (gradients.sum(axis=1, keepdims=True) / total)
        effects = (expected - gradients) / (hessians + _PRIOR_ROWS * total / self._n_rows)
        exponents = np.frexp(np.abs(effects).max(axis=1, keepdims=True))[1] - _EFFECT_BITS
        return np.ldexp(np.rint(np.ldexp(effects, -exponents)), exponents + self._unit) + 0.0


def _from_others(by_fold: NDArray[Any]) -> NDArray[Any]:
    """Return for each fold the sum over the others, and last the sum over all."""
    total = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([total - by_fold, total])
