"""Sharing what the sums of joint effects add to a row's score among the columns that are in them.

A fixed share will not do: two columns may move a sum in opposite ways. Each gets its distance from
its mean times the forest's slope, and only what that leaves over goes by fixed shares.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._data import LookupTable, Table, number_categories
from gbdt_sk._data.lookups import Lookup
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._utils import FloatArray, spans

_BLOCK_CELLS = 1 << 22


class JointCredit:
    """Corrects the Shapley values of a model whose trees read one fold's sums of joint effects."""

    def __init__(self, model: Model, packed: PackedForest, fold: int) -> None:
        step = target_statistics_of(model.pipeline)
        assert step is not None
        self._packed, self._sums = packed, step.sum_positions[fold]
        self.shares = step.shares_of_sums(len(model.schema.features))
        own = [at for at, each in enumerate(step.statistics) if each.fold == fold]
        self._lookups = [step.lookups[at] for at in own]
        self._means = [_weighted_means(step.statistics[at].values, len(self._sums)) for at in own]

    def corrections(self, backend: Backend, table: LookupTable, background: Any) -> FloatArray:
        """Return [row][column][output]: what to add to the fixed shares. A row's add up to zero."""
        means = self._means if background is None else self._means_of(backend, background)
        results = np.zeros((table.n_rows, len(self.shares), len(self._packed.base_scores)))
        for rows in spans(table.n_rows, _BLOCK_CELLS // table.n_columns):
            distances = self._distances(read_on_host(backend, table.base, rows), means)
            features, block = read_on_host(backend, table, rows), results[rows]
            total = np.zeros_like(block[:, 0])
            for which in range(len(self._sums)):
                of_sum = {column: each[:, [which]] for column, each in distances.items()}
                mean = math.fsum(each[which] for each in means)
                slopes = self._slopes(backend, features, which, mean, list(of_sum.values()))
                for column, distance in of_sum.items():
                    block[:, column] += slopes * distance
                    total += slopes * distance
            block -= self.shares[:, None] * total[:, None]
        return results

    def _means_of(self, backend: Backend, background: LookupTable) -> list[FloatArray]:
        columns = read_on_host(backend, background.base, slice(None))
        effects = (self._effects(lookup, columns).T.tolist() for lookup in self._lookups)
        return [np.array([*map(math.fsum, each)]) / len(columns) for each in effects]

    def _effects(self, lookup: Lookup, columns: FloatArray) -> FloatArray:
        values = lookup.find([number_categories(columns[:, at]) for at in lookup.columns], 0)
        return np.asarray(values[:, -len(self._sums) :])

    def _distances(self, columns: FloatArray, means: list[FloatArray]) -> dict[int, FloatArray]:
        """Return [row][sum] for each encoded column: its joint effect, less the mean.

        A pair's effect is split equally between its two columns.
        """
        shape = len(columns), len(self._sums)
        distances = defaultdict[int, FloatArray](lambda: np.zeros(shape))
        for lookup, mean in zip(self._lookups, means, strict=True):
            distance = self._effects(lookup, columns) - mean
            for column in lookup.columns:
                distances[column] += distance / len(lookup.columns)
        return distances

    def _slopes(
        self,
        backend: Backend,
        features: FloatArray,
        which: int,
        mean: float,
        distances: list[FloatArray],
    ) -> FloatArray:
        """Return [row][output], between the sum with only its falling and only its rising parts."""
        low = sum(np.minimum(each, 0.0) for each in distances)
        high = sum(np.maximum(each, 0.0) for each in distances)
        moved, scores = features.copy(), []
        for distance in (low, high):
            moved[:, [self._sums[which]]] = mean + distance
            scores.append(backend.predict(self._packed, Table.of(moved), RAW_SCORES))
        return np.asarray((scores[1] - scores[0]) / np.where(high > low, high - low, 1.0))


def _weighted_means(values: FloatArray, n_last: int) -> FloatArray:
    counts = values[:, 0]
    totals = [math.fsum((counts * each).tolist()) for each in values.T[-n_last:]]
    return np.array(totals) / (math.fsum(counts.tolist()) or 1.0)
