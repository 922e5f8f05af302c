"""Reading tables through the binning kernels, a block at a time."""

from typing import Any

import numpy as np

from gbdt_sk._backends import bins
from gbdt_sk._backends.buffers import count_blocks, describe_block
from gbdt_sk._backends.cpu import binning as kernels
from gbdt_sk._backends.cpu.binning import BINNING_TASK_ROWS
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.layout import BLOCK_FEATURES, SparseBins
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Table
from gbdt_sk._threads import for_each
from gbdt_sk._utils import FloatArray, Int64Array, spans

# Bounds what a table that needs converting adds to the peak memory.
_BLOCK_CELLS = 1 << 21
STREAMED_BYTES_PER_CELL = 1.35  # the most that the bins of a large stream take
_SORTED_COLUMNS = kernels.TASK_COLUMNS // 2
_SORTED_CELLS, _GATHERED_CELLS = 1 << 18, 1 << 15


def block_rows(table: Table, n_threads: int) -> int:
    """Return how many rows to read at a time."""
    return max(_BLOCK_CELLS // table.n_columns, 2 * n_threads * BINNING_TASK_ROWS)


class CpuBinner(bins.Binner):
    """Bins tables on a pool of threads."""

    arrays: Arrays = np

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads

    def choose_row_bytes(self, table: Table) -> int:
        """Rows that straddle cache lines are slower, so only a stream's do, to save memory."""
        n_columns = table.n_columns
        width = min(1 << (n_columns - 1).bit_length(), count_blocks(n_columns) * BLOCK_FEATURES)
        if table.stream and width > STREAMED_BYTES_PER_CELL * n_columns:
            return n_columns
        return width if width < BLOCK_FEATURES else 0

    def bin_dense(self, table: Table, rows: slice, **fields: Any) -> None:
        for block in table.blocks(rows, block_rows(table, self._threads.n_threads)):
            values = table.read(block)
            binning = describe_block(values, first_row=block.start - rows.start, **fields)
            self._threads.run(kernels.bin_rows, binning, -(-len(values) // BINNING_TASK_ROWS))

    def bin_sparse(self, table: Table, cuts: bins.BinCuts) -> SparseBins:
        binning, is_dense = cuts.describe_sparse_bins(np, table), table.sparse is None
        for rows in spans(table.n_rows, block_rows(table, 1) if is_dense else table.n_rows):
            if is_dense:
                bins.attach_values(binning, np.ascontiguousarray(table.read(rows)), rows.start)
            n_tasks = -(-binning.n_values // BINNING_TASK_ROWS)
            self._threads.run(kernels.bin_entries, binning, n_tasks)
        return binning.sparse


def find_dense_cuts(
    sample: Table, weights: Int64Array | None, rules: bins.CutRules, n_threads: int
) -> list[FloatArray]:
    cuts = [np.empty(0)] * sample.n_columns
    groups = list(spans(sample.n_columns, min(_SORTED_COLUMNS, _SORTED_CELLS // sample.n_rows)))
    # Allocated here, since what a helper thread frees may stay in its own heap.
    shape = min(n_threads, len(groups)), groups[0].stop, sample.n_rows
    native, doubles = np.empty(shape, sample.dtype), np.empty(shape)

    def cut_columns(columns: slice, worker: int) -> None:
        width = columns.stop - columns.start
        values, widened = native[worker, :width], doubles[worker, :width]
        for rows in spans(sample.n_rows, _GATHERED_CELLS // len(values)):
            values[:, rows] = sample.read(rows, columns).T
        if weights is None:
            values.sort(axis=1)
        else:
            order = values.argsort(axis=1)
            values = np.take_along_axis(values, order, axis=1)
        widened[:] = values
        starts = np.arange(len(values) + 1) * sample.n_rows
        ordered_weights = None if weights is None else weights[order]
        cutting = bins.describe_cutting(np, starts, widened, ordered_weights, rules)
        kernels.find_cuts(cutting)
        cuts[columns] = bins.cuts_by_column(cutting, np.asarray)

    for_each(cut_columns, groups, n_threads)  # NumPy sorts without the GIL
    return cuts


def find_sparse_cuts(
    sample: Table, row_weights: Int64Array | None, rules: bins.CutRules, threads: ThreadPool
) -> list[FloatArray]:
    starts, values, weights = bins.sparse_columns(sample, row_weights)
    sorting = kernels.Sorting(
        n_columns=sample.n_columns,
        starts=starts,
        values=values,
        weights=weights,
        order=np.empty(len(values), np.int32),
        spare=np.empty(len(values), np.int32),
        sorted_values=np.empty_like(values),
        sorted_weights=np.empty_like(weights),
    )
    n_tasks = -(-sample.n_columns // kernels.TASK_COLUMNS)
    threads.run(kernels.sort_columns, sorting, n_tasks)
    values, weights = sorting.array("sorted_values"), sorting.array("sorted_weights")
    del sorting
    cutting = bins.describe_cutting(np, starts, values, weights, rules)
    threads.run(kernels.find_cuts, cutting, n_tasks)
    return bins.cuts_by_column(cutting, np.asarray)
