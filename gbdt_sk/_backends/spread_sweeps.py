"""Coordinate descent by columns, over rows that several processes have."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.design import Terms
from gbdt_sk._backends.linear_layout import Sweep
from gbdt_sk._backends.protocol import LinearKernels
from gbdt_sk._peers import Peers


class SpreadSweeps:
    """A column's levels share no row, so steps on them in a row need only one sum of the peers'."""

    def __init__(self, kernels: LinearKernels, terms: Terms, peers: Peers) -> None:
        self._kernels, self._terms, self._peers = kernels, terms, peers

    def sweep(self, sweep: Sweep, order: NDArray[np.int32]) -> None:
        if order[0] == 0:
            residuals = sweep.array("residuals")
            residuals[:, 0], residuals[:, 1] = sweep.array("gradients"), sweep.array("hessians")
        columns = np.searchsorted(self._terms.first, order, "right")
        for run in np.split(order, np.flatnonzero(np.diff(columns)) + 1):
            self._sum(sweep, run)
            self._kernels.sweep(sweep, run)

    def rank_columns(self, sweep: Sweep) -> None:
        self._sum(sweep, np.arange(1, sweep.n_terms, dtype=np.int32))
        self._kernels.rank_columns(sweep)

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        for _ in range(n_steps):
            self.rank_columns(sweep)
            best = 1 + self._kernels.fetch(sweep.array("gains"))[1:].argmax()
            self._kernels.sweep(sweep, np.array([best], np.int32))

    def _sum(self, sweep: Sweep, terms: NDArray[np.int32]) -> None:
        kernels, sums = self._kernels, sweep.array("column_sums")
        upload = kernels.arrays.ascontiguousarray
        sweep.update(has_sums=False)
        kernels.sum_columns(sweep, terms)
        places = upload(terms)
        sums[places] = upload(self._peers.sum(kernels.fetch(sums[places])))
        sweep.update(has_sums=True)
