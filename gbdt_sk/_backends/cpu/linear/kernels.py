"""The linear booster's kernels on the CPU."""

from typing import Any

import numpy as np

from gbdt_sk._backends.buffers import aligned
from gbdt_sk._backends.cpu.linear import sweep as columns
from gbdt_sk._backends.cpu.linear.matrix import (
    PRODUCT_TASK_ROWS,
    TILE_ROWS,
    multiply_rows,
    sum_moments,
)
from gbdt_sk._backends.cpu.runtime.intrinsics import PRODUCT_COLUMNS, PRODUCT_ROWS
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.linear_layout import Moments, Product, Sweep
from gbdt_sk._data import Table
from gbdt_sk._utils import FloatArray, Int32Array


class CpuLinearKernels:
    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool

    def place(self, table: Table) -> Any:
        return table.read(slice(None))

    def multiply(self, product: Product) -> None:
        self._pool.run(multiply_rows, product, -(-product.matrix.n_rows // PRODUCT_TASK_ROWS))

    def sum_moments(self, moments: Moments) -> FloatArray:
        n_parts, n_terms = moments.n_parts, moments.matrix.n_terms
        # The last block of products may reach past the last term, into zeros.
        width = -(-(n_terms + PRODUCT_ROWS - 1) // PRODUCT_COLUMNS) * PRODUCT_COLUMNS
        height = width if moments.n_pairs else 1
        sums = aligned(np, (n_parts, moments.n_pairs or moments.rows.n_outputs, height, width))
        tiles = aligned(np, (n_parts, 2, TILE_ROWS, width))
        sums[:] = tiles[:] = 0
        moments.update(height=height, width=width, tiles=tiles, sums=sums)
        self._pool.run(sum_moments, moments, n_parts)
        return np.asarray(sums.sum(axis=0)[:, :n_terms, :n_terms])

    def sweep(self, sweep: Sweep, order: Int32Array) -> None:
        sweep.update(order=order)
        sweeper = columns.Sweeper(
            sweep=sweep,
            queue=self._pool.queue,
            sum_kernel=columns.sum_shared_column.address,
            update_kernel=columns.update_shared_column.address,
        )
        self._pool.start()
        columns.sweep_columns(sweeper, len(order))

    def sum_columns(self, sweep: Sweep, order: Int32Array) -> None:
        sweep.update(order=order)
        self._pool.run(columns.sum_columns, sweep, len(order))

    def rank_columns(self, sweep: Sweep) -> None:
        self._pool.run(columns.rank_columns, sweep, -(-sweep.n_terms // columns.RANKED_TERMS))

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        for _ in range(n_steps):
            self.rank_columns(sweep)
            self.sweep(sweep, np.array([1 + sweep.array("gains")[1:].argmax()], np.int32))
