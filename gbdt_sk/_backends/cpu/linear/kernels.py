"""The linear booster's kernels on the CPU."""

from typing import Any

import numpy as np

from gbdt_sk._backends.buffers import aligned
from gbdt_sk._backends.cpu.linear import matrix
from gbdt_sk._backends.cpu.linear import sweep as columns
from gbdt_sk._backends.cpu.runtime.intrinsics import PRODUCT_COLUMNS, PRODUCT_ROWS
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.linear_layout import Moments, Product, Sweep
from gbdt_sk._data import Table
from gbdt_sk._utils import FloatArray, Int32Array


class CpuLinearKernels:
    """The `LinearKernels` protocol on a pool of threads."""

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads

    def place(self, table: Table) -> Any:
        return table.read(slice(None))

    def by_columns(self, matrix: Any) -> Any:
        return matrix.tocsc()

    def multiply(self, product: Product) -> None:
        n_tasks = -(-product.matrix.n_rows // matrix.PRODUCT_TASK_ROWS)
        self._threads.run(matrix.multiply_rows, product, n_tasks)

    def sum_moments(self, moments: Moments) -> FloatArray:
        n_parts, n_terms = moments.n_parts, moments.matrix.n_terms
        # The last block of products may reach past the last term, into zeros.
        width = -(-(n_terms + PRODUCT_ROWS - 1) // PRODUCT_COLUMNS) * PRODUCT_COLUMNS
        height = width if moments.n_pairs else 1
        sums = aligned(np, (n_parts, moments.n_pairs or moments.rows.n_outputs, height, width))
        tiles = aligned(np, (n_parts, 2, matrix.TILE_ROWS, width))
        sums[:] = tiles[:] = 0
        moments.update(height=height, width=width, tiles=tiles, sums=sums)
        self._threads.run(matrix.sum_moments, moments, n_parts)
        return np.asarray(sums.sum(axis=0)[:, :n_terms, :n_terms])

    def sweep(self, sweep: Sweep, order: Int32Array) -> None:
        sweep.update(order=order)
        sweeper = columns.Sweeper(
            sweep=sweep,
            queue=self._threads.queue,
            sum_kernel=columns.sum_shared_column.address,
            update_kernel=columns.update_shared_column.address,
        )
        self._threads.start()
        columns.sweep_columns(sweeper, len(order))

    def sum_columns(self, sweep: Sweep, order: Int32Array) -> None:
        sweep.update(order=order)
        self._threads.run(columns.sum_columns, sweep, len(order))

    def rank_columns(self, sweep: Sweep) -> None:
        self._threads.run(columns.rank_columns, sweep, -(-sweep.n_terms // columns.RANKED_TERMS))

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        for _ in range(n_steps):
            self.rank_columns(sweep)
            self.sweep(sweep, np.array([1 + sweep.array("gains")[1:].argmax()], np.int32))
