"""Queries as the ranking kernels read them, for the ranker's losses and for NDCG."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import LOGARITHMS, REPEATED, Ranking, Rows
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Dataset, Fill
from gbdt_sk._learner.weights import sum_shares


class _Queries:
    """Whole weights that vary within a query are repeats: a row fills that many positions.

    Any other weights leave the ranking alone, and a query weighs as its rows do on average.
    """

    def __init__(self, data: Dataset, backend: Backend, depth: int | None = None) -> None:
        assert data.queries is not None
        self._backend, n_rows = backend, len(data.targets)
        rows = np.argsort(data.queries, kind="stable")
        self._starts = starts = np.flatnonzero(np.diff(data.queries[rows], prepend=-1))
        counts = np.diff(starts, append=n_rows)
        self.query_at = np.repeat(np.arange(len(starts), dtype=np.int32), counts)
        self.sizes, self.weights = np.ones(n_rows, np.int64), np.ones(len(starts))
        if data.weights.values is not None:
            weights = data.weights.values[rows]
            self.weights = np.bincount(self.query_at, weights) / counts
            if data.weights.weighting == REPEATED:
                varies = self.weights != np.maximum.reduceat(weights, starts)
                self.sizes = np.where(varies[self.query_at], weights, 1).astype(np.int64)
                self.weights[varies] = 1
        self.lengths = np.add.reduceat(self.sizes, starts)
        targets = data.targets[rows]
        highest = np.maximum.reduceat(targets, starts)[self.query_at]
        self.gains = targets / np.where(highest > 0, highest, 1.0)
        upload, empty = backend.arrays.ascontiguousarray, backend.arrays.empty
        self.ranking = Ranking(
            n_rows=n_rows,
            query_starts=upload(np.append(starts, n_rows)),
            query_at=upload(self.query_at),
            row_at=upload(rows.astype(np.int32)),
            gains=upload(self.gains),
            sizes=upload(self.sizes),
            discount_sums=upload(_discount_sums(backend, int(self.lengths.max()), depth)),
            order=empty((2, n_rows), np.int32),
            **{name: empty(n_rows) for name in ("discounts", "spreads", "odds")},
        )
        self._targets = data.targets

    def discounts(self, scores: Any) -> Any:
        self.ranking.update(scores=scores)
        self._backend.find_discounts(self.ranking)
        return self.ranking.array("discounts")

    def inverse_ideals(self) -> NDArray[np.float64]:
        """Return 1 over each query's best DCG, or zero if it has no relevant row."""
        backend = self._backend
        discounts = backend.fetch(self.discounts(backend.arrays.ascontiguousarray(self._targets)))
        scales = np.ldexp(1.0, 61 - np.frexp(self.lengths)[1])
        terms = (self.gains * discounts * scales[self.query_at]).astype(np.int64) * self.sizes
        ideals = np.add.reduceat(terms, self._starts)
        return np.asarray(scales / np.where(ideals > 0, ideals, np.inf))


def _discount_sums(backend: Backend, length: int, depth: int | None) -> NDArray[np.float64]:
    logs = backend.link(np.arange(2.0, length + 2)[:, None], LOGARITHMS)[:, 0]
    discounts = logs[0] / logs
    discounts[depth or length :] = 0
    return np.append(0.0, discounts.cumsum())


def pair_losses(weighs_by_ndcg: bool, data: Dataset, backend: Backend) -> Fill:
    """A pair weighs the change in NDCG that a swap would make, or else 1 / its query's length."""
    queries = _Queries(data, backend)
    factors = queries.inverse_ideals() if weighs_by_ndcg else 1 / queries.lengths
    ranking = queries.ranking
    ranking.update(weighs_by_ndcg=weighs_by_ndcg, factors=backend.arrays.ascontiguousarray(factors))

    def fill(rows: Rows) -> None:
        if rows.n_planes > 1 or not weighs_by_ndcg:
            queries.discounts(rows.array("scores"))
            ranking.update(n_planes=rows.n_planes, planes=rows.array("planes"))
            backend.sum_pairs(ranking)

    return fill


def ndcg(depth: int | None, data: Dataset, backend: Backend) -> Callable[[Any], float]:
    """Return the function from scores on the device to the weighted mean NDCG of the queries."""
    queries = _Queries(data, backend, depth)
    of_query = queries.inverse_ideals() * (queries.weights / queries.weights.cumsum()[-1])
    shares = queries.gains * queries.sizes * of_query[queries.query_at]
    on_device = backend.arrays.ascontiguousarray(shares)
    return lambda scores: min(sum_shares(queries.discounts(scores) * on_device), 1.0)
