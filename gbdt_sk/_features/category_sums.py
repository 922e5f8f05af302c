"""Out-of-fold gradient and hessian sums for each category, exact in any order."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.sampling import FOLD_STREAM, SAMPLE_ROWS, hash_rows, sample_rows
from gbdt_sk._data.inference import group_extremes, have_one_key
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import REPEATED
from gbdt_sk._losses import score_rows
from gbdt_sk._losses.base import Loss, residuals_of
from gbdt_sk._peers import RowPartition
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int64Array

# An effect is shrunk as if its category had this many more average rows, with no effect.
_PRIOR_ROWS = 8.0
# Finer effects would tell a category's folds apart, and with that something of a row's own label.
_EFFECT_BITS = 6


class Grouping(NamedTuple):
    """The rows dealt into groups: categories or bins."""

    of_row: AnyArray
    size: int


class Folds(NamedTuple):
    """The rows dealt into folds. A fold's *view* is the rows that its statistics come from.

    That is all the other folds or, if the folds are ordered in time, those before it. One more view
    has all the rows.
    """

    of_row: AnyArray
    size: int
    # If they are ordered, the view that each row reads. A group counts in its last row's fold, and
    # reads its first row's view, so that it sees neither itself nor its future.
    ordered_views: AnyArray | None = None

    @property
    def is_ordered(self) -> bool:
        return self.ordered_views is not None

    @property
    def view_of_row(self) -> AnyArray:
        return self.of_row if self.ordered_views is None else self.ordered_views

    def by_view(self, values: AnyArray) -> Iterator[AnyArray]:
        """Yield the rows' values for each view, as zero outside it."""
        is_in = np.less if self.is_ordered else np.not_equal
        return (values * is_in(self.of_row, fold) for fold in range(self.size + 1))

    def to_views(self, by_fold: AnyArray) -> AnyArray:
        """Turn each fold's sums into each view's."""
        total = by_fold.sum(axis=0, keepdims=True)
        others = by_fold.cumsum(axis=0) - by_fold if self.is_ordered else total - by_fold
        return np.concatenate([others, total])


def effect_kinds(loss: Loss, data: EncodedData) -> tuple[bool, bool]:
    """Return whether categories get Newton steps as effects, and whether they get mean ranks."""
    is_ranker = data.queries is not None
    # A pinball loss's gradient is only a sign, and a ranking loss's mixes the labels of a query.
    has_steps = not (loss.has_quantile_leaves or is_ranker)
    has_log_link = loss.link == EXPONENTIALS
    return has_steps, loss.is_of_residuals or is_ranker or (has_log_link and data.offsets is None)


def sums_by_output(
    backend: Backend,
    data: EncodedData,
    losses: list[Loss],
    base_scores: FloatArray,
    folds: Folds,
    seed: int,
) -> Iterator["CategorySums"]:
    """Yield each output's sums for Newton steps, and then for ranks; see `effect_kinds`."""
    weights, (has_steps, has_ranks) = data.weights.or_ones(), effect_kinds(losses[0], data)
    if has_steps:
        scored = score_rows(backend, data, losses, base_scores, trains=True)
        scored.evaluate()
        repeats = weights if data.weights.weighting == REPEATED else 1.0
        for derivatives in map(scored.derivatives, range(len(base_scores))):
            gradients, hessians = backend.fetch(derivatives)
            yield CategorySums(-gradients * repeats, hessians * repeats, folds, data.all_rows)
    for output in map(data.one_target, range(len(base_scores)) if has_ranks else []):
        targets = output.targets if data.queries is not None else residuals_of(output)
        yield _RankSums(targets, folds, data, seed)


def choose_folds(data: EncodedData, seed: int, n_folds: int, copy: int) -> Folds:
    """Cut the rows into folds by their times, or else deal them at random, afresh for each copy."""
    if data.times is None:
        hashes = hash_rows(seed, FOLD_STREAM + copy, data.all_rows, data.groups)
        return Folds((hashes % n_folds).astype(np.uint8), n_folds)
    of_row = np.searchsorted(np.sort(data.times), data.times) * n_folds // data.n_rows
    first = last = of_row
    if data.groups is not None:
        _, group_of_row = np.unique(data.groups, return_inverse=True)
        extremes = group_extremes(group_of_row, len(of_row), of_row.view(np.uint64))
        first, last = extremes[:, group_of_row]
    return Folds(last.astype(np.uint8), n_folds, first.astype(np.uint8))


def are_lone(categories: Grouping, counts: Int64Array, data: EncodedData) -> BoolArray:
    """Return which categories only one row, or one group of rows, has."""
    if data.groups is None:
        return counts < 2
    return have_one_key(categories.of_row, categories.size, data.groups, data.all_rows.peers)


def group_by_key(
    keys: Int64Array, n_keys: int, data: EncodedData
) -> tuple[Int64Array, Int64Array, Grouping]:
    """Like `np.unique` over the whole table: return the keys, their counts and the rows' places."""
    if n_keys > 4 * len(keys):
        here, inverse = np.unique(keys, return_inverse=True)
    else:  # counting is faster than sorting
        occurs = np.bincount(keys) > 0
        here, inverse = np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    peers = data.all_rows.peers
    anywhere = peers.merge(here, np.union1d)
    places = inverse if anywhere is here else np.searchsorted(anywhere, here)[inverse]
    counts = peers.sum(np.bincount(places, minlength=len(anywhere)))
    return anywhere, counts, Grouping(places, len(anywhere))


def as_whole_numbers(values: FloatArray, all_rows: RowPartition) -> tuple[FloatArray, int]:
    """Scale by a power of two to whole numbers, whose sums are exact in any order."""
    peak = all_rows.peers.max(np.abs(values).max(initial=0))
    shift = 52 - all_rows.n_rows.bit_length() - math.frexp(peak)[1]
    return np.rint(np.ldexp(values, shift)), shift


class CategorySums:
    """One output's negative gradients (*slopes*) and hessians (*weights*), as whole numbers.

    Results are for each view; see `Folds`.
    """

    def __init__(
        self, slopes: FloatArray, weights: FloatArray, folds: Folds, all_rows: RowPartition
    ) -> None:
        self._slopes, slope_shift = as_whole_numbers(slopes, all_rows)
        self._weights, shift = as_whole_numbers(weights, all_rows)
        self._unit, self._folds, self._peers = shift - slope_shift, folds, all_rows.peers
        self.n_rows = all_rows.n_rows
        sizes = all_rows.peers.sum(np.bincount(folds.of_row, minlength=folds.size))
        self._view_rows = np.maximum(folds.to_views(sizes), 1)[:, None]

    def effects(self, categories: Grouping) -> FloatArray:
        """Return [view][category]: the shrunken Newton step of each category's rows."""
        slopes, weights = self._sum_slopes(categories), self.sum_weights(categories)
        # Centred within the view, since the best constant has seen every label.
        expected = weights * (slopes.sum(axis=1, keepdims=True) / _total(weights))
        return self.coarsen((slopes - expected) / (weights + self.prior(weights)))

    def sum_weights(self, categories: Grouping) -> AnyArray:
        return self._sum(self._weights, categories)

    def sum_views(self, views: Iterable[AnyArray], categories: Grouping) -> AnyArray:
        """Return [view][category] sums of whole numbers, given each view's for every row."""
        sums = [np.bincount(categories.of_row, values, categories.size) for values in views]
        return np.asarray(self._peers.sum(np.array(sums, np.float64)))

    def scaled_counts(self, categories: Grouping) -> AnyArray:
        """Return [view][category] counts of rows, as they would be in a view of all the rows."""
        counts = self._sum(np.ones(len(categories.of_row)), categories)
        return np.asarray(counts * (self.n_rows / self._view_rows))

    def prior(self, weights_of_categories: AnyArray) -> AnyArray:
        """Return the weight that shrinks each effect toward zero."""
        return np.asarray(_PRIOR_ROWS * _total(weights_of_categories) / self._view_rows)

    def coarsen(self, effects: AnyArray) -> FloatArray:
        """Round ratios of slopes to weights, and give them the output's own unit."""
        exponents = np.frexp(np.abs(effects).max(axis=1, keepdims=True))[1] - _EFFECT_BITS
        return np.ldexp(np.rint(np.ldexp(effects, -exponents)), exponents + self._unit) + 0.0

    def weights_by_view(self) -> Iterator[AnyArray]:
        return self._folds.by_view(self._weights)

    def slopes_by_view(self) -> Iterator[AnyArray]:
        return self._folds.by_view(self._slopes)

    def _sum_slopes(self, categories: Grouping) -> AnyArray:
        return self._sum(self._slopes, categories)

    def _sum(self, values: AnyArray, categories: Grouping) -> AnyArray:
        cells = self._folds.of_row.astype(np.int64) * categories.size + categories.of_row
        sums = np.bincount(cells, values, self._folds.size * categories.size).astype(np.float64)
        return self._folds.to_views(self._peers.sum(sums).reshape(-1, categories.size))


class _RankSums(CategorySums):
    """The same sums, where a row's slope is its target's rank from 0 to 1 within the view.

    On the target's own scale, a few large categories would leave the others no effect to differ by.
    Targets between two of a sample's count as tied, so that no process needs them all.
    """

    def __init__(self, targets: AnyArray, folds: Folds, data: EncodedData, seed: int) -> None:
        weights, all_rows = data.weights.or_ones(), data.all_rows
        super().__init__(weights, weights, folds, all_rows)
        is_large = all_rows.n_rows > SAMPLE_ROWS
        sample = targets[sample_rows(seed, all_rows, SAMPLE_ROWS)] if is_large else targets
        points = all_rows.peers.merge(np.unique(sample), np.union1d)
        self._place_of_row = np.searchsorted(points, targets)
        tied = self.sum_weights(Grouping(self._place_of_row, len(points) + 1))
        self._ranks = (tied.cumsum(axis=1) - tied / 2) / _total(tied)

    def slopes_by_view(self) -> Iterator[AnyArray]:
        for weights, ranks in zip(self.weights_by_view(), self._ranks, strict=True):
            yield np.rint(weights * ranks[self._place_of_row])

    def _sum_slopes(self, categories: Grouping) -> AnyArray:
        return self.sum_views(self.slopes_by_view(), categories)


def _total(weights: AnyArray) -> AnyArray:
    return np.asarray(np.maximum(weights.sum(axis=1, keepdims=True), 1.0))
