"""Coordinate descent by columns, over rows that several processes have."""

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.linear_layout import Sweep
from gbdt_sk._backends.protocol import LinearKernels
from gbdt_sk._peers import Peers
from gbdt_sk._utils import Int32Array


class AllReduceSweeps:
    """`Sweeps` that add up every process's column sums before each step.

    A column's categories share no row, so consecutive steps on them need only one exchange.
    """

    def __init__(
        self, backend: Backend, kernels: LinearKernels, first_terms: Int32Array, peers: Peers
    ) -> None:
        self._backend, self._kernels, self._peers = backend, kernels, peers
        self._first_terms = first_terms

    def sweep(self, sweep: Sweep, order: Int32Array) -> None:
        if order[0] == 0:
            residuals = sweep.array("residuals")
            residuals[:, 0], residuals[:, 1] = sweep.array("gradients"), sweep.array("hessians")
        columns = np.searchsorted(self._first_terms, order, "right")
        for run in np.split(order, np.flatnonzero(np.diff(columns)) + 1):
            self._sum(sweep, run)
            self._kernels.sweep(sweep, run)

    def rank_columns(self, sweep: Sweep) -> None:
        self._sum(sweep, np.arange(1, sweep.n_terms, dtype=np.int32))
        self._kernels.rank_columns(sweep)

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        for _ in range(n_steps):
            self.rank_columns(sweep)
            best = 1 + self._backend.fetch(sweep.array("gains"))[1:].argmax()
            self._kernels.sweep(sweep, np.array([best], np.int32))

    def _sum(self, sweep: Sweep, terms: Int32Array) -> None:
        kernels, sums = self._kernels, sweep.array("column_sums")
        upload = self._backend.arrays.ascontiguousarray
        sweep.update(has_sums=False)
        kernels.sum_columns(sweep, terms)
        places = upload(terms)
        sums[places] = upload(self._peers.sum(self._backend.fetch(sums[places])))
        sweep.update(has_sums=True)
