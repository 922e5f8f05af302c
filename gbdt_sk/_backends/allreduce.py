"""Summing histograms and leaf totals across workers, on either device."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.scored import combine_in_place
from gbdt_sk._utils import AnyArray, BoolArray

# Above this share of cells in use, picking those out takes longer than sending the others.
_MOSTLY_USED = 0.8


class AllReduce(ABC):
    """`is_used` has the shape of one histogram, and marks the bins that its features have."""

    def __init__(self, problem: TreeProblem, grower: Any, is_used: BoolArray) -> None:
        device, growth = problem.train.device, grower.growth
        self._device, self._peers, self._grower = device, problem.train.data.all_rows.peers, grower
        self._pool = grower.array("histograms").reshape(-1, is_used.size)
        # A slot's planes are one histogram, or several that lie `n_slots` apart.
        self._first_slots = np.arange(0, len(self._pool), growth.n_slots)[:, None]
        self._used = None
        if is_used.mean() < _MOSTLY_USED:
            self._used = device.arrays.ascontiguousarray(np.flatnonzero(is_used))

    @abstractmethod
    def _count(self, name: str) -> int:
        """Read one of the growing tree's counters."""

    def sum_grades(self) -> None:
        combine_in_place(self._device, self._grower.growth.array("grade_counts"), self._peers.sum)

    def sum_leaves(self) -> None:
        sums = self._grower.growth.array("leaf_sums")[:, : self._count("n_nodes")]
        combine_in_place(self._device, sums, self._peers.sum)

    def _sum_slots(self, slots: AnyArray) -> None:
        """Each worker lists its own slots, of the same nodes in the same order."""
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
