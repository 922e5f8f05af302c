"""Summing histograms across processes, between building them and searching them."""

from typing import Any

import numpy as np

from gbdt_sk._backends.growth import count_kinds
from gbdt_sk._backends.layout import Growth
from gbdt_sk._backends.scored import Evaluator
from gbdt_sk._peers import Peers
from gbdt_sk._utils import AnyArray, BoolArray

# Above this share of cells in use, picking those out takes longer than sending the others.
_MOSTLY_USED = 0.8


class HistogramSums:
    """`is_used` has the shape of one histogram, and marks the bins that its features have."""

    def __init__(
        self, device: Evaluator, peers: Peers, growth: Growth, pool: Any, is_used: BoolArray
    ) -> None:
        self._device, self._peers = device, peers
        self._pool = pool.reshape(-1, is_used.size)
        self._first_slots = np.arange(count_kinds(growth.rules))[:, None] * growth.n_slots
        self._used = None
        if is_used.mean() < _MOSTLY_USED:
            self._used = device.arrays.ascontiguousarray(np.flatnonzero(is_used))

    def sum(self, slots: AnyArray) -> None:
        """Each process lists its own slots, of the same nodes in the same order."""
        slots = self._device.arrays.ascontiguousarray((self._first_slots + slots).ravel())
        histograms = self._pool[slots]
        if self._used is None:
            histograms = self._sum_cells(histograms)
        else:
            histograms[:, self._used] = self._sum_cells(histograms.take(self._used, axis=1))
        self._pool[slots] = histograms

    def _sum_cells(self, cells: Any) -> Any:
        on_host = cells if isinstance(cells, np.ndarray) else self._device.fetch(cells)
        return self._device.arrays.ascontiguousarray(self._peers.sum(on_host))
