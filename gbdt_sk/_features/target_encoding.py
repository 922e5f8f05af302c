"""Fitting target statistics, for columns of many categories and for pairs of those.

A category's *effect* is the Newton step of its rows, or their mean rank, shrunk toward zero.
A training row gets the effect of the rows in the other folds, and so never sees its own label.
"""

import heapq
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.bins import CutRules
from gbdt_sk._backends.protocol import Constraints, read_on_host
from gbdt_sk._data import Schema
from gbdt_sk._data.labelled import EncodedData, copy_rows
from gbdt_sk._data.lookups import LookupTable, combine_categories, count_keys, number_categories
from gbdt_sk._features.category_sums import (
    CategorySums,
    Folds,
    Grouping,
    are_lone,
    choose_folds,
    group_by_key,
    sums_by_output,
)
from gbdt_sk._features.cuts import find_cuts
from gbdt_sk._features.target_statistics import Statistic, TargetStatistics
from gbdt_sk._losses.base import Loss
from gbdt_sk._utils import BoolArray, FloatArray, Int64Array

# Larger folds leak less of a row's label through its neighbours, and copies even out their noise.
_N_FOLDS, _N_FOLDS_OF_A_COPY = 10, 5
_N_ORDERED_FOLDS = 20  # the first has no past
_N_PASSES, _MAX_BINS = 3, 17  # one is for missing values
# Residuals may grow this many times past the largest slope, and still have exact sums.
_HEADROOM = 16
_BLOCK_CELLS = 1 << 21


def choose_columns(
    schema: Schema, above: int | None, n_pairs: int, constraints: Constraints
) -> list[tuple[int, ...]]:
    """Return the columns of more categories than `above`, then their pairs with the fewest."""
    if above is None:
        return []
    singles = [at for at, each in enumerate(schema.features) if len(each.categories) > above]
    allowed = filter(constraints.may_combine, combinations(singles, 2))
    pairs = heapq.nsmallest(n_pairs, allowed, key=lambda pair: count_keys(schema, pair))
    return [*((column,) for column in singles), *pairs]


class FittedStep(NamedTuple):
    """The statistics, and the training rows as they made them: out of fold."""

    step: TargetStatistics
    data: EncodedData
    hides_inputs: bool = False  # from new trees, although the trees of an earlier fit read them


@dataclass(frozen=True, kw_only=True)
class TargetEncoder:
    """Fits `TargetStatistics`."""

    schema: Schema
    columns: list[tuple[int, ...]]  # of each statistic
    losses: list[Loss]
    n_effects: int  # of a statistic: one or two for each output; see `effect_kinds`
    n_joint: int  # one for each output, or none
    n_copies: int
    seed: int
    drops_lone: bool  # keep nothing of a key that only one row, or one group, has
    earlier: TargetStatistics | None  # of the model that the fit goes on from

    @property
    def n_added(self) -> int:
        keys, values = np.empty(0, np.int64), np.empty((0, 1 + self.n_effects + self.n_joint))
        blanks = tuple(Statistic(each, keys, values, self.n_joint) for each in self.columns)
        return TargetStatistics(self.schema, blanks).sum_positions[0].stop - len(
            self.schema.features
        )

    def fit_transform(
        self, backend: Backend, data: EncodedData, base_scores: FloatArray
    ) -> FittedStep:
        n_folds = _N_FOLDS if self.n_copies == 1 else _N_FOLDS_OF_A_COPY
        is_ordered = data.times is not None
        n_folds, n_copies = (_N_ORDERED_FOLDS, 1) if is_ordered else (n_folds, self.n_copies)
        folds = [choose_folds(data, self.seed, n_folds, copy) for copy in range(n_copies)]
        all_keys, all_values, all_dropped = self._fit_values(backend, data, base_scores, folds)
        whole = tuple(
            Statistic(columns, keys, values[0, -1].copy(), self.n_joint)
            for columns, keys, values in zip(self.columns, all_keys, all_values, strict=True)
        )
        statistics = tuple(map(_without_keys, whole, all_dropped)) if self.drops_lone else whole
        if self.earlier and not all(map(_are_equal, statistics, self.earlier.statistics)):
            return _with_counts_only(self.earlier, data)
        by_view = [each.reshape(-1, *each.shape[2:]) for each in all_values]
        lookups = TargetStatistics(self.schema, whole).make_lookups(by_view)
        step, copies = TargetStatistics(self.schema, statistics), copy_rows(data, n_copies)
        views = [each.view_of_row + copy * (n_folds + 1) for copy, each in enumerate(folds)]
        table = LookupTable.over(copies.table, lookups, np.column_stack(views).ravel())
        return FittedStep(step, replace(copies, table=table))

    def _fit_values(
        self, backend: Backend, data: EncodedData, base_scores: FloatArray, folds: list[Folds]
    ) -> tuple[list[Int64Array], list[FloatArray], list[BoolArray]]:
        """Return each statistic's keys, its [copy][view][key][value] array, and keys to drop."""
        n_copies, n_joint, seed, losses = len(folds), self.n_joint, self.seed, self.losses
        sums = [[*sums_by_output(backend, data, losses, base_scores, each, seed)] for each in folds]
        n_views, all_keys, all_values, all_dropped, terms = folds[0].size + 1, [], [], [], []
        for columns in self.columns:
            keys, counts, categories = self._find_categories(backend, data, columns)
            values = np.empty((n_copies, n_views, len(keys), 1 + self.n_effects + n_joint))
            values[..., 0] = counts
            values[:, :-1, :, 0] -= 1  # to its own row, a category seen once is as one never seen
            # The rest of a row's group, or its future, would tell something of its label.
            for copy in range(n_copies if data.groups is not None or folds[0].is_ordered else 0):
                values[copy, :, :, 0] = sums[copy][0].scaled_counts(categories)
            for copy, effect in np.ndindex(n_copies, self.n_effects):
                values[copy, :, :, 1 + effect] = sums[copy][effect].effects(categories)
            all_keys.append(keys)
            all_values.append(values)
            all_dropped.append(are_lone(categories, counts, data) | self._are_pooled(columns, keys))
            terms += [categories] * bool(n_joint)
        if n_joint:
            terms += _bin_other_columns(backend, data, self.schema, set(chain(*self.columns)), seed)
        for copy, output in np.ndindex(n_copies, n_joint):
            effects = _joint_effects(sums[copy][output], terms)
            for values, of_term in zip(all_values, effects, strict=False):
                values[copy, :, :, output - n_joint] = of_term
        for columns, keys, values in zip(self.columns, all_keys, all_values, strict=True):
            values[:, :, self._are_pooled(columns, keys)] = 0
        return all_keys, all_values, all_dropped

    def _are_pooled(self, columns: tuple[int, ...], keys: Int64Array) -> BoolArray:
        """Dropped categories read as missing, where they would pass for one large category."""
        first, last = np.divmod(keys, count_keys(self.schema, columns[-1:]))
        return np.asarray(((last == 0) | ((first == 0) & (len(columns) > 1))) & self.drops_lone)

    def _find_categories(
        self, backend: Backend, data: EncodedData, columns: tuple[int, ...]
    ) -> tuple[Int64Array, Int64Array, Grouping]:
        read = partial(read_on_host, backend, data.table, slice(None))
        numbered = [number_categories(read(slice(at, at + 1))[:, 0]) for at in columns]
        keys = combine_categories(numbered, count_keys(self.schema, columns[-1:]))
        return group_by_key(keys, count_keys(self.schema, columns), data)


def _without_keys(statistic: Statistic, is_dropped: BoolArray) -> Statistic:
    """New rows then get zeros there. A statistic needs one key, so the missing one may stand in."""
    if is_dropped.all():
        return replace(
            statistic, keys=np.zeros(1, np.int64), values=np.zeros_like(statistic.values[:1])
        )
    return replace(
        statistic, keys=statistic.keys[~is_dropped], values=statistic.values[~is_dropped]
    )


def _are_equal(first: Statistic, second: Statistic) -> bool:
    return np.array_equal(first.keys, second.keys) and np.array_equal(first.values, second.values)


def _with_counts_only(step: TargetStatistics, data: EncodedData) -> FittedStep:
    """Hide an earlier fit's effects from new trees, on rows other than those that gave them.

    Some of the rows' labels may be in the effects, and nothing tells which.
    """
    counts = [each.values[None].copy() for each in step.statistics]
    for each in counts:
        each[:, :, 1:] = 0
    table = LookupTable.over(data.table, step.make_lookups(counts), None)
    return FittedStep(step, replace(data, table=table), hides_inputs=True)


def _bin_other_columns(
    backend: Backend, data: EncodedData, schema: Schema, encoded: set[int], seed: int
) -> list[Grouping]:
    """Bin the columns that are not encoded, so that the additive model can allow for them."""
    table, cuts = data.table, find_cuts(backend, data, schema, CutRules(_MAX_BINS - 1), seed)
    others = [column for column in range(len(cuts)) if column not in encoded]
    bins = {column: np.empty(table.n_rows, np.uint16) for column in others}
    for rows in table.blocks(slice(0, table.n_rows), _BLOCK_CELLS // table.n_columns):
        block = read_on_host(backend, table, rows)
        for column in others:
            values = block[:, column]
            below = cuts[column].searchsorted(values)
            bins[column][rows] = np.where(np.isnan(values), 0, 1 + below)
    return [Grouping(bins[column], len(cuts[column]) + 2) for column in others]


def _joint_effects(sums: CategorySums, terms: list[Grouping]) -> list[FloatArray]:
    """Return each term's [view][category] effects, net of the other terms'.

    They are an additive model, fitted by backfitting from the terms of the fewest categories.
    """
    row_weights = list(sums.weights_by_view())
    residuals = [np.rint(each / _HEADROOM) for each in sums.slopes_by_view()]
    limit = 2.0 ** (52 - sums.n_rows.bit_length())
    terms = [Grouping(np.zeros(len(residuals[0]), np.uint8), 1), *terms]  # the intercept
    weights = [sums.sum_weights(term) for term in terms]
    effects, prior = [np.zeros_like(each) for each in weights], sums.prior(weights[0])
    for index in sorted(range(len(terms)), key=lambda index: terms[index].size) * _N_PASSES:
        categories = Grouping(terms[index].of_row.astype(np.intp), terms[index].size)
        penalty = prior if index else 0.0
        slopes = sums.sum_views(residuals, categories) - penalty * effects[index]
        steps = slopes / np.maximum(weights[index] + penalty, 1.0)
        effects[index] += steps
        for left, weight, step in zip(residuals, row_weights, steps, strict=True):
            taken = step.take(categories.of_row)
            taken *= weight
            left -= np.rint(taken, out=taken)
            left.clip(-limit, limit, out=left)
    return [sums.coarsen(each * _HEADROOM) for each in effects[1:]]
