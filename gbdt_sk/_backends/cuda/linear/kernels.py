"""The linear booster's kernels on the GPU."""

from typing import Any

import cupy
import numpy as np
from scipy.sparse import csc_array

from gbdt_sk._backends import linear_layout
from gbdt_sk._backends.cuda.runtime.gpu import Gpu
from gbdt_sk._backends.cuda.state import MOMENT_TILE, PLAN_THREADS, ROW_THREADS
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.linear_layout import CHUNK_ENTRIES, LANES, Moments, Product, Sweep
from gbdt_sk._data import Table
from gbdt_sk._utils import FloatArray, Int32Array, Int64Array, spans

# Rows are expanded this much at a time, which L2 mostly holds.
_TILE_BYTES = 32 << 20
# A longer column gets launches of its own, over many blocks.
_SHARED_ENTRIES = 2 * CHUNK_ENTRIES


class CudaLinearKernels:
    """The `LinearKernels` protocol on one GPU."""

    def __init__(self, gpu: Gpu, reader: TableReader) -> None:
        self._gpu = gpu
        self._reader = reader
        self._lengths: Int64Array | None = None

    def place(self, table: Table) -> Any:
        return self._reader.place(table)

    def by_columns(self, matrix: Any) -> Any:
        gpu, count = self._gpu, matrix.nnz
        columns, values = (
            gpu.ascontiguousarray(each[:count]) for each in (matrix.indices, matrix.data)
        )
        order = cupy.argsort(columns, kind="stable")
        rows = (
            cupy.searchsorted(gpu.ascontiguousarray(matrix.indptr.astype(np.int64)), order, "right")
            - 1
        )
        starts = cupy.searchsorted(
            columns[order], cupy.arange(matrix.shape[1] + 1, dtype=columns.dtype)
        )
        arrays = values[order], rows.astype(columns.dtype), starts.astype(matrix.indptr.dtype)
        return csc_array(tuple(map(gpu.fetch, arrays)), shape=matrix.shape)

    def multiply(self, product: Product) -> None:
        self._gpu.launch("multiply_rows", self._gpu.blocks_for(product.matrix.n_rows), product)

    def sum_moments(self, moments: Moments) -> FloatArray:
        gpu, n_rows, n_terms = self._gpu, moments.matrix.n_rows, moments.matrix.n_terms
        width = -(-n_terms // MOMENT_TILE) * MOMENT_TILE
        height = width if moments.n_pairs else MOMENT_TILE
        n_weightings = moments.n_pairs or moments.rows.n_outputs
        n_blocks = n_weightings * (height // MOMENT_TILE) * (width // MOMENT_TILE)
        n_parts, deal = moments.n_parts, moments.n_parts * linear_layout.DEALT_ROWS
        step = min(max(_TILE_BYTES // (8 * width * deal), 1) * deal, n_rows)
        sums = gpu.zeros((n_parts, n_weightings, height, width))
        tiles = gpu.empty((step, width))
        moments.update(height=height, width=width, tiles=tiles, sums=sums)
        for rows in spans(n_rows, step):
            moments.update(first_row=rows.start, n_tile_rows=rows.stop - rows.start)
            n_row_blocks = gpu.blocks_for(moments.n_tile_rows, ROW_THREADS // 32)
            gpu.launch("expand_rows", n_row_blocks, moments)
            gpu.launch("sum_moments", n_parts * n_blocks, moments, n_threads=MOMENT_TILE**2)
        gpu.launch("join_parts", gpu.blocks_for(sums[0].size), moments)
        return gpu.fetch(sums[0])[:, : n_terms if moments.n_pairs else 1, :n_terms]

    def sweep(self, sweep: Sweep, order: Int32Array) -> None:
        gpu = self._gpu
        if self._lengths is None:  # a fit has one set of columns
            self._lengths = np.diff(gpu.fetch(sweep.array("value_starts")))
        sweep.update(order=gpu.ascontiguousarray(order))
        if order[0] == 0:
            gpu.launch("start_sweep", gpu.blocks_for(sweep.n_rows), sweep)
        start = 0
        for stop in [*np.flatnonzero(self._lengths[order] > _SHARED_ENTRIES).tolist(), len(order)]:
            if start < stop:
                self._sweep_alone(sweep, start, stop)
            if stop < len(order):
                sweep.update(shared_term=order[stop])
                n_chunks = -(-int(self._lengths[order[stop]]) // CHUNK_ENTRIES)
                gpu.launch("sum_shared_column", n_chunks, sweep, n_threads=LANES)
                gpu.launch("step_shared_column", 1, sweep, n_threads=1)
                gpu.launch("update_shared_column", n_chunks, sweep, n_threads=LANES)
            start = stop + 1

    def sum_columns(self, sweep: Sweep, order: Int32Array) -> None:
        sweep.update(order=self._gpu.ascontiguousarray(order))
        self._gpu.launch("sum_columns", len(order), sweep, n_threads=LANES)

    def rank_columns(self, sweep: Sweep) -> None:
        self._gpu.launch("rank_columns", sweep.n_terms, sweep, n_threads=LANES)

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        for _ in range(n_steps):
            self.rank_columns(sweep)
            self._gpu.launch("choose_column", 1, sweep, n_threads=PLAN_THREADS)
            self._sweep_alone(sweep, 0, 1)

    def _sweep_alone(self, sweep: Sweep, start: int, stop: int) -> None:
        bounds = np.int32(start), np.int32(stop)
        self._gpu.launch("sweep_columns", 1, sweep, *bounds, n_threads=LANES)
