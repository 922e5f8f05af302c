"""Reading tables through the binning kernels. Host data goes up in blocks: only bins must fit."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import count_blocks, describe_block, spans
from gbdt_sk._backends.cuda.gpu import Gpu
from gbdt_sk._backends.layout import N_BINS, Cutting
from gbdt_sk._backends.threads import for_each
from gbdt_sk._data import Table

_STAGED_BYTES = 4 << 20
_MAX_STAGING_THREADS = 8
# Below this, pinning memory costs more than it saves.
_MIN_STAGED_BLOCKS = 12
_DEVICE_BLOCK_CELLS = 1 << 26
_SORTED_CELLS = 1 << 24


class TableReader:
    """Hands a table to a kernel block by block, wherever the table is."""

    def __init__(self, gpu: Gpu, max_threads: int) -> None:
        self._gpu = gpu
        self._n_threads = min(max_threads, _MAX_STAGING_THREADS)
        self._staging: NDArray[np.uint8] = np.empty((0, 0), np.uint8)

    def bin_table(
        self, table: Table, edges: Any, bins: Any, columns: Any = None, rows: slice | None = None
    ) -> None:
        """Write the bins of `rows` (by default all), by blocks and, if asked, by columns."""
        rows = rows or slice(0, table.n_rows)

        def bin_block(values: Any, first_row: int) -> None:
            binning = describe_block(
                values, first_row=first_row, n_rows=rows.stop - rows.start, edges=edges, bins=bins
            )
            if columns is not None:
                binning.update(with_columns=True, columns=columns)
            n_tasks = -(-len(values) // 32) * count_blocks(table.n_columns)
            self._gpu.launch("bin_rows", self._gpu.blocks_for(n_tasks, 1), binning)

        self._for_each_block(table, rows, slice(0, table.n_columns), bin_block)

    def find_edges(
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> NDArray[np.float64]:
        gpu = self._gpu
        edges = gpu.empty((sample.n_columns, N_BINS))
        device_weights = None if weights is None else gpu.ascontiguousarray(weights)
        for columns in spans(sample.n_columns, _SORTED_CELLS // sample.n_rows):
            values = self._gather_columns(sample, columns)
            cutting = Cutting(
                n_samples=sample.n_rows, max_value_bins=max_value_bins, edges=edges[columns]
            )
            if device_weights is None:
                values.sort(axis=1)
            else:
                order = values.argsort(axis=1)
                values = cupy.take_along_axis(values, order, axis=1)
                cumulative = cupy.ascontiguousarray(device_weights[order].cumsum(axis=1))
                cutting.update(is_weighted=True, cumulative_weights=cumulative)
            cutting.update(values=cupy.ascontiguousarray(values))
            gpu.launch("find_cuts", len(values), cutting, n_threads=1)
        result = np.empty(edges.shape)
        gpu.download(result, edges)
        return result

    def place(self, table: Table) -> Any:
        """Return the whole table on the device."""
        if table.on_gpu:
            return table.read(slice(None))
        placed = self._gpu.empty((table.n_rows, table.n_columns), table.dtype)

        def store_block(values: Any, first_row: int) -> None:
            placed[first_row : first_row + len(values)] = values

        self._for_each_block(table, slice(0, table.n_rows), slice(0, table.n_columns), store_block)
        return placed

    def _gather_columns(self, table: Table, columns: slice) -> Any:
        gpu = self._gpu
        gathered = gpu.empty((columns.stop - columns.start, table.n_rows))

        def gather_block(values: Any, first_row: int) -> None:
            binning = describe_block(values, first_row=first_row, n_rows=table.n_rows)
            gpu.launch("gather_columns", gpu.blocks_for(len(values)), binning, gathered)

        self._for_each_block(table, slice(0, table.n_rows), columns, gather_block)
        return gathered

    def _for_each_block(
        self, table: Table, rows: slice, columns: slice, consume: Callable[[Any, int], None]
    ) -> None:
        n_columns = columns.stop - columns.start
        row_bytes = n_columns * np.dtype(table.dtype).itemsize
        step = _DEVICE_BLOCK_CELLS // n_columns if table.on_gpu else _STAGED_BYTES // row_bytes
        blocks = list(spans(rows.stop - rows.start, step))

        def read(block: slice) -> Any:
            return table.read(slice(rows.start + block.start, rows.start + block.stop), columns)

        if not table.on_gpu and len(blocks) >= _MIN_STAGED_BLOCKS and self._n_threads > 1:
            self._stage_blocks(read, blocks, max(_STAGED_BYTES, row_bytes), consume)
            return
        for block in blocks:
            values = read(block)
            consume(values if table.on_gpu else self._upload(values), block.start)

    def _upload(self, values: NDArray[Any]) -> Any:
        if _is_by_columns(values):
            return self._gpu.ascontiguousarray(values.T).T
        return self._gpu.ascontiguousarray(values)

    def _stage_blocks(
        self,
        read: Callable[[slice], NDArray[Any]],
        blocks: list[slice],
        block_bytes: int,
        consume: Callable[[Any, int], None],
    ) -> None:
        """Each thread fills its own pinned buffer while the others' are on their way."""
        gpu = self._gpu
        if self._staging.shape[1] < block_bytes:
            self._staging = gpu.pinned(self._n_threads * block_bytes).reshape(-1, block_bytes)
        uploaded = [cupy.cuda.Event(disable_timing=True) for _ in self._staging]

        def stage(block: slice, worker: int) -> None:
            values = read(block)
            staged = self._staging[worker, : values.nbytes].view(values.dtype)
            staged = staged.reshape(values.shape, order="F" if _is_by_columns(values) else "C")
            with gpu.current():
                uploaded[worker].synchronize()
                np.copyto(staged, values)
                on_device = self._upload(staged)
                uploaded[worker].record(gpu.stream)
                consume(on_device, block.start)

        for_each(stage, blocks, self._n_threads)
        gpu.stream.synchronize()


def _is_by_columns(values: NDArray[Any]) -> bool:
    return abs(values.strides[0]) < abs(values.strides[1])
