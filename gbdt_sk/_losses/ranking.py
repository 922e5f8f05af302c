"""The ranker's losses, and NDCG."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import LOGARITHMS, DeviceData, Ranking
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._backends.scored import Fill, LossKernel
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import REPEATED, sum_shares
from gbdt_sk._losses.base import Loss
from gbdt_sk._utils import FloatArray


class _Queries:
    """The rows grouped by query, as the ranking kernels read them.

    Whole weights that vary within a query are repeats: a row fills that many positions. Any other
    weights leave the ranking alone, and a query weighs as its rows do on average.
    """

    def __init__(self, data: EncodedData, backend: Backend, depth: int | None = None) -> None:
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
            **{name: empty(n_rows) for name in ("discounts", "tie_gaps", "odds")},
        )
        self._targets = data.targets

    def discounts(self, scores: Any) -> Any:
        """Return each row's discount in the ranking that these scores give."""
        self.ranking.update(scores=scores)
        self._backend.find_discounts(self.ranking)
        return self.ranking.array("discounts")

    def inverse_ideals(self) -> FloatArray:
        """Return 1 over each query's best DCG, or zero if it has no relevant row."""
        backend = self._backend
        discounts = backend.fetch(self.discounts(backend.arrays.ascontiguousarray(self._targets)))
        scales = np.ldexp(1.0, 61 - np.frexp(self.lengths)[1])
        terms = (self.gains * discounts * scales[self.query_at]).astype(np.int64) * self.sizes
        ideals = np.add.reduceat(terms, self._starts)
        return np.asarray(scales / np.where(ideals > 0, ideals, np.inf))


def _discount_sums(backend: Backend, length: int, depth: int | None) -> FloatArray:
    """Return [k]: the sum of the first k positions' discounts, which are zero from `depth` on."""
    logs = backend.link(np.arange(2.0, length + 2)[:, None], LOGARITHMS)[:, 0]
    discounts = logs[0] / logs
    discounts[depth or length :] = 0
    return np.append(0.0, discounts.cumsum())


class Pairwise(Loss):
    """The log loss of each pair of a query's rows that differ in relevance, over its length."""

    name = "pairwise"
    estimator_kind = "ranker"
    least_target, refused_targets = 0.0, "negative relevance"
    xgboost_objective = "rank:pairwise", "lambdarank_param"

    @property
    def kernel(self) -> LossKernel:
        return LossKernel(None)

    def best_constant(self, data: EncodedData, backend: Backend) -> list[float]:
        return [0.0]

    def make_fill(self, data: EncodedData, backend: Backend) -> Fill:
        weighs_by_ndcg, queries = self.name == "ndcg", _Queries(data, backend)
        factors = queries.inverse_ideals() if weighs_by_ndcg else 1 / queries.lengths
        ranking = queries.ranking
        on_device = backend.arrays.ascontiguousarray(factors)
        ranking.update(weighs_by_ndcg=weighs_by_ndcg, factors=on_device)

        def fill(rows: DeviceData) -> None:
            if rows.n_quantities > 1 or not weighs_by_ndcg:
                queries.discounts(rows.array("scores"))
                ranking.update(n_quantities=rows.n_quantities, quantities=rows.array("quantities"))
                backend.sum_pairs(ranking)

        return fill


class LambdaMart(Pairwise):
    """The same, but a pair weighs the change in NDCG that swapping its rows would make."""

    name = "ndcg"
    xgboost_objective = "rank:ndcg", "lambdarank_param"


def ndcg(depth: int | None, data: EncodedData, backend: Backend) -> Callable[[Any], float]:
    """Return the function from scores on the device to the weighted mean NDCG of the queries."""
    queries = _Queries(data, backend, depth)
    of_query = queries.inverse_ideals() * (queries.weights / queries.weights.cumsum()[-1])
    shares = queries.gains * queries.sizes * of_query[queries.query_at]
    on_device = backend.arrays.ascontiguousarray(shares)
    return lambda scores: min(sum_shares(queries.discounts(scores) * on_device), 1.0)
