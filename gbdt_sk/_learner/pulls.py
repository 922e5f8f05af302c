"""What the labels ask of a level, summed exactly over the rows outside each fold."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import REPEATED
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Dataset
from gbdt_sk._learner.losses import Loss, score_rows
from gbdt_sk._learner.randomness import SAMPLE_ROWS, sample_rows
from gbdt_sk._peers import Spread

# An effect is shrunk as if this many average rows had asked for none.
_PRIOR_ROWS = 8.0
# Finer effects would tell a level's folds apart, and with that something of a row's own label.
_EFFECT_BITS = 6
_PINBALL = (layout.ABSOLUTE_ERROR, layout.QUANTILE)
_RANKED = (layout.SQUARED_ERROR, layout.HUBER, *_PINBALL)
_LOG_LINKED = (layout.POISSON, layout.GAMMA, layout.TWEEDIE)


class Grouping(NamedTuple):
    """The rows dealt into groups: folds, levels or bins."""

    of_row: NDArray[Any]
    size: int


def pulls_of_outputs(
    backend: Backend,
    data: Dataset,
    losses: list[Loss],
    base_scores: NDArray[np.float64],
    folds: Grouping,
    seed: int,
) -> Iterator["Pulls"]:
    """Yield those of the Newton steps, and then those of the ranks, where each kind serves."""
    weights = np.ones(len(data.targets)) if data.weights.values is None else data.weights.values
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
    folds: Grouping,
) -> Iterator["Pulls"]:
    scored = score_rows(backend, data, losses, base_scores, trains=True)
    scored.evaluate()
    repeats = weights if data.weights.weighting == REPEATED else 1.0
    for output in range(len(base_scores)):
        head, within = scored.head_of(output)
        gradients, hessians = backend.fetch(head.array("planes")[1 + 2 * within : 3 + 2 * within])
        yield Pulls(-gradients * repeats, hessians * repeats, folds, data.spread)


def _as_whole(values: NDArray[np.float64], spread: Spread) -> tuple[NDArray[np.float64], int]:
    """Scale by a power of two to whole numbers, whose sums are exact in any order."""
    peak = spread.peers.max(np.abs(values).max(initial=0))
    shift = 52 - spread.n_rows.bit_length() - math.frexp(peak)[1]
    return np.rint(np.ldexp(values, shift)), shift


class Pulls:
    """How hard each row pulls one output up, and its weight in that, as whole numbers.

    Results are for each *view*: the rows outside each fold in turn, and last all rows.
    """

    def __init__(
        self,
        pulls: NDArray[np.float64],
        weights: NDArray[np.float64],
        folds: Grouping,
        spread: Spread,
    ) -> None:
        self._pulls, pull_shift = _as_whole(pulls, spread)
        self._weights, shift = _as_whole(weights, spread)
        self._unit, self._folds, self.spread = shift - pull_shift, folds, spread
        sizes = spread.peers.sum(np.bincount(folds.of_row, minlength=folds.size))
        self._n_rows = np.maximum(_from_others(sizes), 1)[:, None]

    def effects(self, levels: Grouping) -> NDArray[np.float64]:
        """Return [view][level]."""
        pulls, weights = self._sum_pulls(levels), self.sum_weights(levels)
        # Centred within the view, since the best constant has seen every label.
        expected = weights * (pulls.sum(axis=1, keepdims=True) / _total(weights))
        return self.coarsen((pulls - expected) / (weights + self.prior(weights)))

    def sum_weights(self, levels: Grouping) -> NDArray[Any]:
        return self._sum(self._weights, levels)

    def prior(self, weights_of_levels: NDArray[Any]) -> NDArray[Any]:
        """Return the weight that asks for no effect."""
        return np.asarray(_PRIOR_ROWS * _total(weights_of_levels) / self._n_rows)

    def coarsen(self, effects: NDArray[Any]) -> NDArray[np.float64]:
        """Round ratios of pulls to weights, and give them the output's own unit."""
        exponents = np.frexp(np.abs(effects).max(axis=1, keepdims=True))[1] - _EFFECT_BITS
        return np.ldexp(np.rint(np.ldexp(effects, -exponents)), exponents + self._unit) + 0.0

    def weights_by_view(self) -> Iterator[NDArray[Any]]:
        return self._by_view(self._weights)

    def pulls_by_view(self) -> Iterator[NDArray[Any]]:
        return self._by_view(self._pulls)

    def _by_view(self, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
        return (values * (self._folds.of_row != fold) for fold in range(self._folds.size + 1))

    def _sum_pulls(self, levels: Grouping) -> NDArray[Any]:
        return self._sum(self._pulls, levels)

    def _sum(self, values: NDArray[Any], levels: Grouping) -> NDArray[Any]:
        cells = self._folds.of_row.astype(np.int64) * levels.size + levels.of_row
        sums = np.bincount(cells, values, self._folds.size * levels.size).astype(np.float64)
        return _from_others(self.spread.peers.sum(sums).reshape(-1, levels.size))


class _RankPulls(Pulls):
    """A row pulls by its target's rank from 0 to 1, among the rows of the view.

    On the target's own scale, a few large levels would leave the others no effect to differ by.
    Targets between two of a sample's count as tied, so that no process needs them all.
    """

    def __init__(
        self,
        targets: NDArray[Any],
        weights: NDArray[np.float64],
        folds: Grouping,
        spread: Spread,
        seed: int,
    ) -> None:
        super().__init__(weights, weights, folds, spread)
        is_large = spread.n_rows > SAMPLE_ROWS
        sample = targets[sample_rows(seed, spread, SAMPLE_ROWS)] if is_large else targets
        points = spread.peers.merge(np.unique(sample), np.union1d)
        self._place_of_row = np.searchsorted(points, targets)
        tied = self.sum_weights(Grouping(self._place_of_row, len(points) + 1))
        self._ranks = (tied.cumsum(axis=1) - tied / 2) / _total(tied)

    def pulls_by_view(self) -> Iterator[NDArray[Any]]:
        for weights, ranks in zip(self.weights_by_view(), self._ranks, strict=True):
            yield np.rint(weights * ranks[self._place_of_row])

    def _sum_pulls(self, levels: Grouping) -> NDArray[Any]:
        return sum_views(self.pulls_by_view(), levels, self.spread)


def sum_views(views: Iterable[NDArray[Any]], levels: Grouping, spread: Spread) -> NDArray[Any]:
    """Return [view][level] sums of whole numbers."""
    sums = [np.bincount(levels.of_row, values, levels.size) for values in views]
    return np.asarray(spread.peers.sum(np.array(sums, np.float64)))


def _total(weights: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.maximum(weights.sum(axis=1, keepdims=True), 1.0))


def _from_others(by_fold: NDArray[Any]) -> NDArray[Any]:
    """Return for each fold the sum over the others, and last the sum over all."""
    total = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([total - by_fold, total])
