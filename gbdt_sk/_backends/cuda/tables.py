"""Reading tables through the binning kernels. Host data goes up in blocks: only bins must fit."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import cupy
import numpy as np

from gbdt_sk._backends import bins
from gbdt_sk._backends.buffers import count_blocks, describe_block
from gbdt_sk._backends.cuda.runtime.gpu import Gpu, PinnedPool
from gbdt_sk._backends.layout import SparseBinning, SparseBins
from gbdt_sk._backends.structs import address_of
from gbdt_sk._data import Table
from gbdt_sk._threads import for_each
from gbdt_sk._utils import AnyArray, FloatArray, Int64Array, spans

_STAGED_BYTES = 4 << 20
_MAX_STAGING_THREADS = 8
# For a thread that stages fewer, pinning memory costs more than it saves.
_MIN_STAGED_BLOCKS = 12
_DEVICE_BLOCK_CELLS = 1 << 26
_SORTED_CELLS = 1 << 24

# Some columns' starts, and on the device their sorted values and weights.
_Sorted: TypeAlias = tuple[Int64Array, Any, Any]
# Takes a block of values on the device, and the number of its first row.
_Consumer: TypeAlias = Callable[[Any, int], None]


class TableReader(bins.Binner):
    """Hands a table to a kernel block by block, wherever the table is."""

    def __init__(self, gpu: Gpu, max_threads: int) -> None:
        self._gpu = self.arrays = gpu
        self._n_threads = min(max_threads, _MAX_STAGING_THREADS)
        self._staging = [np.empty(0, np.uint8)] * self._n_threads
        self._pinned = PinnedPool(gpu)

    def bin_dense(self, table: Table, rows: slice, **fields: Any) -> None:
        def bin_block(values: Any, first_row: int) -> None:
            binning = describe_block(values, first_row=first_row, **fields)
            n_tasks = -(-len(values) // 32) * count_blocks(table.n_columns)
            self._gpu.launch("bin_rows", self._gpu.blocks_for(n_tasks, 1), binning)

        self._for_each_block(table, bin_block, rows)

    def bin_sparse(self, table: Table, cuts: bins.BinCuts) -> SparseBins:
        gpu = self._gpu
        whole = cuts.describe_sparse_bins(gpu, table)

        def bin_block(values: Any, first_row: int) -> None:
            binning = SparseBinning(sparse=whole.sparse, cuts=whole.array("cuts"))
            bins.attach_values(binning, cupy.ascontiguousarray(values), first_row)
            gpu.launch("bin_entries", gpu.blocks_for(binning.n_values), binning)

        if table.sparse is None:
            self._for_each_block(table, bin_block)
        else:
            gpu.launch("bin_entries", gpu.blocks_for(whole.n_values), whole)
        return whole.sparse

    def find_cuts(
        self, sample: Table, weights: Int64Array | None, rules: bins.CutRules
    ) -> list[FloatArray]:
        gpu, cuts = self._gpu, []
        sort = self._sort_dense if sample.sparse is None else self._sort_sparse
        for columns in sort(sample, weights):
            cutting = bins.describe_cutting(gpu, *columns, rules)
            gpu.launch("find_cuts", cutting.n_columns, cutting, n_threads=1)
            cuts += bins.cuts_by_column(cutting, gpu.fetch)
        return cuts

    def _sort_dense(self, sample: Table, weights: Int64Array | None) -> Iterator[_Sorted]:
        on_device = None if weights is None else self._gpu.ascontiguousarray(weights)
        for columns in spans(sample.n_columns, _SORTED_CELLS // sample.n_rows):
            values = self._gather_columns(sample, columns)
            starts = np.arange(len(values) + 1) * sample.n_rows
            if on_device is None:
                values.sort(axis=1)
                yield starts, cupy.ascontiguousarray(values), None
            else:
                order = values.argsort(axis=1)
                values = cupy.take_along_axis(values, order, axis=1)
                yield starts, cupy.ascontiguousarray(values), on_device[order]

    def _sort_sparse(self, sample: Table, row_weights: Int64Array | None) -> Iterator[_Sorted]:
        starts, values, weights = bins.sparse_columns(sample, row_weights)
        on_device, values, weights = map(self._gpu.ascontiguousarray, (starts, values, weights))
        order = values.argsort()
        column_of_value = cupy.searchsorted(on_device, order, side="right")
        order = order[cupy.argsort(column_of_value, kind="stable")]
        yield starts, values[order], weights[order]

    def place(self, table: Table) -> Any:
        """Return the whole table on the device."""
        if table.on_gpu:
            return table.read(slice(None))
        placed = self._gpu.empty((table.n_rows, table.n_columns), table.dtype)

        def store_block(values: Any, first_row: int) -> None:
            placed[first_row : first_row + len(values)] = values

        self._for_each_block(table, store_block)
        return placed

    def _gather_columns(self, table: Table, columns: slice) -> Any:
        gpu = self._gpu
        gathered = gpu.empty((columns.stop - columns.start, table.n_rows))

        def gather(values: Any, first_row: int, selection: Any = None) -> None:
            count = len(values if selection is None else selection)
            binning = describe_block(values, first_row=first_row, n_rows=table.n_rows)
            binning.update(n_block_rows=count)
            address = np.uint64(0 if selection is None else address_of(selection))
            gpu.launch("gather_columns", gpu.blocks_for(count), binning, address, gathered)

        if table.on_gpu and table.selection is not None and table.plain_matrix is not None:
            selection = gpu.ascontiguousarray(table.selection.astype(np.int64, copy=False))
            gather(table.plain_matrix[:, columns], 0, selection)
        else:
            self._for_each_block(table, gather, columns=columns)
        return gathered

    def _for_each_block(
        self,
        table: Table,
        consume: _Consumer,
        rows: slice | None = None,
        columns: slice | None = None,
    ) -> None:
        rows, columns = rows or slice(0, table.n_rows), columns or slice(0, table.n_columns)
        n_columns = columns.stop - columns.start
        row_bytes = n_columns * np.dtype(table.dtype).itemsize
        step = _DEVICE_BLOCK_CELLS // n_columns if table.on_gpu else _STAGED_BYTES // row_bytes
        blocks = table.blocks(rows, step)

        def read(block: slice) -> tuple[Any, int]:
            return table.read(block, columns), block.start - rows.start

        is_in_host_memory = not (table.on_gpu or table.stream)
        if is_in_host_memory and len(blocks) >= _MIN_STAGED_BLOCKS and self._n_threads > 1:
            self._stage_blocks(read, blocks, max(_STAGED_BYTES, row_bytes), consume)
            return
        if table.stream:
            table.stream.allocate = self._pinned.lend
        for values, first_row in map(read, blocks):
            consume(values if table.on_gpu else self._upload(values), first_row)
            del values  # before the next block takes its memory

    def _upload(self, values: AnyArray) -> Any:
        if _is_by_columns(values):
            return self._gpu.ascontiguousarray(values.T).T
        return self._gpu.ascontiguousarray(values)

    def _stage_blocks(
        self,
        read: Callable[[slice], tuple[AnyArray, int]],
        blocks: list[slice],
        block_bytes: int,
        consume: _Consumer,
    ) -> None:
        """Each thread fills its own pinned buffer while the others' are on their way."""
        gpu = self._gpu
        uploaded = [cupy.cuda.Event(disable_timing=True) for _ in self._staging]

        def stage(block: slice, worker: int) -> None:
            values, first_row = read(block)
            with gpu.current():
                if len(self._staging[worker]) < block_bytes:  # slow, so others work meanwhile
                    self._staging[worker] = gpu.pinned(block_bytes)
                staged = self._staging[worker][: values.nbytes].view(values.dtype)
                staged = staged.reshape(values.shape, order="F" if _is_by_columns(values) else "C")
                uploaded[worker].synchronize()
                np.copyto(staged, values)
                on_device = self._upload(staged)
                uploaded[worker].record(gpu.stream)
                consume(on_device, first_row)

        for_each(stage, blocks, min(self._n_threads, 1 + len(blocks) // _MIN_STAGED_BLOCKS))
        gpu.stream.synchronize()


def _is_by_columns(values: AnyArray) -> bool:
    return abs(values.strides[0]) < abs(values.strides[1])
