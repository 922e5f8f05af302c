"""Cross-fitted target statistics, for columns of many levels and for pairs of those.

A level's *effect* is the Newton step that its rows ask for, or their mean rank, shrunk toward none.
A training row gets the effect of the rows in the other folds, and so never sees its label.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import REPEATED
from gbdt_sk._backends.protocol import Backend, Constraints, read_on_host
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Lookup, Schema, combine_levels, count_keys, number_levels
from gbdt_sk._learner.losses import Loss, score_rows
from gbdt_sk._learner.randomness import SAMPLE_ROWS, choose_folds, sample_rows
from gbdt_sk._model.statistics import Statistic, look_up, make_lookups
from gbdt_sk._peers import Peers, Spread

_N_FOLDS = 10
# An effect is shrunk as if this many average rows had asked for none.
_PRIOR_ROWS = 8.0
# Finer effects would tell a level's folds apart, and with that something of a row's own label.
_EFFECT_BITS = 6
_PINBALL = (layout.ABSOLUTE_ERROR, layout.QUANTILE)
_RANKED = (layout.SQUARED_ERROR, layout.HUBER, *_PINBALL)
_LOG_LINKED = (layout.POISSON, layout.GAMMA, layout.TWEEDIE)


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
    table, peers, folds = data.table, data.peers, choose_folds(seed, data.spread, _N_FOLDS)
    pulls = list(_pulls_of_outputs(backend, data, losses, base_scores, folds, seed))

    def read_levels(column: int) -> NDArray[np.int64]:
        positions = read_on_host(backend, table, slice(None), slice(column, column + 1))
        return number_levels(positions[:, 0])

    statistics, by_fold = [], []
    for columns in chosen:
        levels = combine_levels([*map(read_levels, columns)], count_keys(schema, columns[-1:]))
        keys, key_of_row = _distinct(levels, count_keys(schema, columns), peers)
        # After the folds' values come those from all rows.
        values = np.empty((_N_FOLDS + 1, len(keys), 1 + len(pulls)), np.float64)
        values[:, :, 0] = peers.sum(np.bincount(key_of_row, minlength=len(keys)))
        values[:-1, :, 0] -= 1  # to a row of its own, a level seen once is as one never seen
        for output, each in enumerate(pulls):
            values[:, :, 1 + output] = each.effects(key_of_row, len(keys))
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


def _distinct(
    keys: NDArray[np.int64], n_keys: int, peers: Peers
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Like `np.unique` with its inverse, but with no sort where the keys are few."""
    if n_keys > 4 * len(keys):
        here, inverse = np.unique(keys, return_inverse=True)
    else:
        occurs = np.bincount(keys) > 0
        here, inverse = np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    anywhere = peers.merge(here, np.union1d)
    return anywhere, inverse if anywhere is here else np.searchsorted(anywhere, here)[inverse]


def _pulls_of_outputs(
    backend: Backend,
    data: Dataset,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    folds: NDArray[np.uint8],
    seed: int,
) -> Iterator["_Pulls"]:
    """Yield those of the Newton steps, and then those of the ranks, where each kind serves."""
    weights = np.ones(len(folds)) if data.weights.values is None else data.weights.values
    code, is_ranker = losses[0].kernel.code, data.queries is not None
    # A pinball loss's gradient is only a sign, and a ranking loss's mixes the labels of a query.
    if code not in _PINBALL and not is_ranker:
        yield from _newton_pulls(backend, data, losses, base_scores, weights, folds)
    if code in _RANKED or is_ranker or (code in _LOG_LINKED and data.offsets is None):
        for output in map(data.one_target, range(len(base_scores))):
            offsets = 0.0 if is_ranker or output.offsets is None else output.offsets[:, 0]
            yield _RankPulls(output.targets - offsets, weights, folds, data.spread, seed)


def _newton_pulls(
    backend: Backend,
    data: Dataset,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    weights: NDArray[np.float64],
    folds: NDArray[np.uint8],
) -> Iterator["_Pulls"]:
    scored = score_rows(backend, data, losses, base_scores, trains=True)
    scored.evaluate()
    repeats = weights if data.weights.weighting == REPEATED else 1.0
    for output in range(len(base_scores)):
        head, within = scored.head_of(output)
        gradients, hessians = backend.fetch(head.array("planes")[1 + 2 * within : 3 + 2 * within])
        yield _Pulls(-gradients * repeats, hessians * repeats, folds, data.spread)


def _as_whole(values: NDArray[np.float64], spread: Spread) -> tuple[NDArray[np.float64], int]:
    """Scale by a power of two to whole numbers, whose sums are exact in any order."""
    peak = spread.peers.max(np.abs(values).max(initial=0))
    shift = 52 - spread.n_rows.bit_length() - math.frexp(peak)[1]
    return np.rint(np.ldexp(values, shift)), shift


class _Pulls:
    """How hard each row pulls one output up, and its weight in that."""

    def __init__(
        self,
        pulls: NDArray[np.float64],
        weights: NDArray[np.float64],
        folds: NDArray[Any],
        spread: Spread,
    ) -> None:
        self._pulls, pull_shift = _as_whole(pulls, spread)
        self._weights, shift = _as_whole(weights, spread)
        self._unit, self._folds, self._peers = shift - pull_shift, folds, spread.peers
        sizes = self._peers.sum(np.bincount(folds, minlength=_N_FOLDS))
        self._n_rows = np.maximum(_from_others(sizes), 1)[:, None]

    def effects(self, key_of_row: NDArray[np.int64], n_keys: int) -> NDArray[np.float64]:
        """Return [each fold, then all rows][key]."""
        pulls, weights = (
            self._sum_pulls(key_of_row, n_keys),
            self._sum(self._weights, key_of_row, n_keys),
        )
        total = np.maximum(weights.sum(axis=1, keepdims=True), 1.0)
        # Centred within the other folds, since the best constant has seen every label.
        expected = weights * (pulls.sum(axis=1, keepdims=True) / total)
        effects = (pulls - expected) / (weights + _PRIOR_ROWS * total / self._n_rows)
        exponents = np.frexp(np.abs(effects).max(axis=1, keepdims=True))[1] - _EFFECT_BITS
        return np.ldexp(np.rint(np.ldexp(effects, -exponents)), exponents + self._unit) + 0.0

    def _sum_pulls(self, key_of_row: NDArray[np.int64], n_keys: int) -> NDArray[Any]:
        return self._sum(self._pulls, key_of_row, n_keys)

    def _sum(
        self, values: NDArray[Any], key_of_row: NDArray[np.int64], n_keys: int
    ) -> NDArray[Any]:
        cells = self._folds.astype(np.int64) * n_keys + key_of_row
        sums = self._peers.sum(np.bincount(cells, values, _N_FOLDS * n_keys).astype(np.float64))
        return _from_others(sums.reshape(_N_FOLDS, n_keys))


class _RankPulls(_Pulls):
    """A row pulls by its target's rank from 0 to 1, among the rows outside each fold.

    On the target's own scale, a few large levels would leave the others no effect to differ by.
    Targets between two of a sample's count as tied, so that no process needs them all.
    """

    def __init__(
        self,
        targets: NDArray[Any],
        weights: NDArray[np.float64],
        folds: NDArray[Any],
        spread: Spread,
        seed: int,
    ) -> None:
        super().__init__(weights, weights, folds, spread)
        is_large = spread.n_rows > SAMPLE_ROWS
        sample = targets[sample_rows(seed, spread, SAMPLE_ROWS)] if is_large else targets
        points = spread.peers.merge(np.unique(sample), np.union1d)
        self._place_of_row = np.searchsorted(points, targets)
        tied = self._sum(self._weights, self._place_of_row, len(points) + 1)
        totals = np.maximum(tied.sum(axis=1, keepdims=True), 1.0)
        self._ranks = (tied.cumsum(axis=1) - tied / 2) / totals

    def _sum_pulls(self, key_of_row: NDArray[np.int64], n_keys: int) -> NDArray[Any]:
        sums = np.empty((_N_FOLDS + 1, n_keys))
        for fold, ranks in enumerate(self._ranks):
            pulls = self._weights * (self._folds != fold) * ranks[self._place_of_row]
            sums[fold] = np.bincount(key_of_row, np.rint(pulls), n_keys)
        return np.asarray(self._peers.sum(sums))


def _from_others(by_fold: NDArray[Any]) -> NDArray[Any]:
    """Return for each fold the sum over the others, and last the sum over all."""
    total = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([total - by_fold, total])
