"""Reading tables through the binning kernels, a block at a time."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import BinCuts, describe_cutting, point_at, sparse_columns, split_edges
from gbdt_sk._backends.buffers import describe_block, spans
from gbdt_sk._backends.cpu.binning import (
    BINNING_TASK_ROWS,
    Sorting,
    bin_entries,
    bin_rows,
    find_cuts,
    sort_column,
)
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.layout import SparseBins
from gbdt_sk._backends.threads import for_each
from gbdt_sk._data import Table
from gbdt_sk._utils import FloatArray, Int64Array

# Bounds what a table that needs converting adds to the peak memory.
_BLOCK_CELLS = 1 << 21
_SORTED_COLUMNS, _SORTED_CELLS, _GATHERED_CELLS = 8, 1 << 18, 1 << 15


def block_rows(table: Table, n_threads: int) -> int:
    return max(_BLOCK_CELLS // table.n_columns, 2 * n_threads * BINNING_TASK_ROWS)


def bin_table(
    pool: ThreadPool,
    table: Table,
    edges: FloatArray,
    bins: NDArray[np.uint8],
    columns: NDArray[np.uint8] | None = None,
    rows: slice | None = None,
) -> None:
    """Write the bins of `rows` (by default all), by blocks and, if asked, by columns."""
    start, stop = (0, table.n_rows) if rows is None else (rows.start, rows.stop)
    for block in spans(stop - start, block_rows(table, pool.n_threads)):
        values = table.read(slice(start + block.start, start + block.stop))
        binning = describe_block(
            values, first_row=block.start, n_rows=stop - start, edges=edges, bins=bins
        )
        if columns is not None:
            binning.update(with_columns=True, columns=columns)
        pool.run(bin_rows, binning, -(-len(values) // BINNING_TASK_ROWS))


def make_sparse_bins(pool: ThreadPool, table: Table, bins: BinCuts) -> SparseBins:
    binning = bins.describe_sparse_bins(np, table)
    for rows in spans(
        table.n_rows, table.n_rows if table.sparse is not None else block_rows(table, 1)
    ):
        if table.sparse is None:
            point_at(binning, np.ascontiguousarray(table.read(rows)), rows.start)
        pool.run(bin_entries, binning, -(-binning.n_values // BINNING_TASK_ROWS))
    return binning.entries


def find_dense_cuts(
    sample: Table, weights: Int64Array | None, max_value_bins: int, n_threads: int
) -> list[FloatArray]:
    cuts = [np.empty(0)] * sample.n_columns
    groups = list(spans(sample.n_columns, min(_SORTED_COLUMNS, _SORTED_CELLS // sample.n_rows)))
    # Allocated here, since what a helper thread frees may stay in its own heap.
    shape = min(n_threads, len(groups)), groups[0].stop, sample.n_rows
    narrow, wide = np.empty(shape, sample.dtype), np.empty(shape)

    def cut_columns(columns: slice, worker: int) -> None:
        values, widened = (each[worker, : columns.stop - columns.start] for each in (narrow, wide))
        for rows in spans(sample.n_rows, _GATHERED_CELLS // len(values)):
            values[:, rows] = sample.read(rows, columns).T
        if weights is None:
            values.sort(axis=1)
        else:
            order = values.argsort(axis=1)
            values = np.take_along_axis(values, order, axis=1)
        widened[:] = values
        cutting = describe_cutting(
            np,
            np.arange(len(values) + 1) * sample.n_rows,
            widened,
            None if weights is None else weights[order],
            max_value_bins,
        )
        for column in range(len(values)):
            find_cuts(cutting, column)
        cuts[columns] = split_edges(cutting.array("edges"), cutting.array("edge_starts"))

    for_each(cut_columns, groups, n_threads)  # NumPy sorts without the GIL
    return cuts


def find_sparse_cuts(
    sample: Table, row_weights: Int64Array | None, max_value_bins: int, pool: ThreadPool
) -> list[FloatArray]:
    starts, values, weights = sparse_columns(sample, row_weights)
    sorting = Sorting(
        starts=starts,
        values=values,
        weights=weights,
        order=np.empty(len(values), np.int32),
        spare=np.empty(len(values), np.int32),
        sorted_values=np.empty_like(values),
        sorted_weights=np.empty_like(weights),
    )
    pool.run(sort_column, sorting, sample.n_columns)
    values, weights = sorting.array("sorted_values"), sorting.array("sorted_weights")
    del sorting
    cutting = describe_cutting(np, starts, values, weights, max_value_bins)
    pool.run(find_cuts, cutting, sample.n_columns)
    return split_edges(cutting.array("edges"), cutting.array("edge_starts"))
