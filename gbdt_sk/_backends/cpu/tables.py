"""Reading tables through the binning kernels, a block at a time."""

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import describe_block, spans
from gbdt_sk._backends.cpu.binning import BINNING_TASK_ROWS, bin_rows, find_cuts
from gbdt_sk._backends.cpu.team import Team
from gbdt_sk._backends.layout import N_BINS, Cutting
from gbdt_sk._backends.threads import for_each
from gbdt_sk._data import Table

# Bounds what a table that needs converting adds to the peak memory.
_BLOCK_CELLS = 1 << 21
_SORTED_COLUMNS = 8


def block_rows(table: Table, n_threads: int) -> int:
    return max(_BLOCK_CELLS // table.n_columns, 2 * n_threads * BINNING_TASK_ROWS)


def bin_table(
    team: Team,
    table: Table,
    edges: NDArray[np.float64],
    bins: NDArray[np.uint8],
    columns: NDArray[np.uint8] | None = None,
    rows: slice | None = None,
) -> None:
    """Write the bins of `rows` (by default all), by blocks and, if asked, by columns."""
    start, stop = (0, table.n_rows) if rows is None else (rows.start, rows.stop)
    for block in spans(stop - start, block_rows(table, team.n_threads)):
        values = table.read(slice(start + block.start, start + block.stop))
        binning = describe_block(
            values, first_row=block.start, n_rows=stop - start, edges=edges, bins=bins
        )
        if columns is not None:
            binning.update(with_columns=True, columns=columns)
        team.run(bin_rows, binning, -(-len(values) // BINNING_TASK_ROWS))


def find_edges(
    sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int, n_threads: int
) -> NDArray[np.float64]:
    edges = np.empty((sample.n_columns, N_BINS))

    def cut_columns(columns: slice, _: int) -> None:
        values = np.array(sample.read(slice(0, sample.n_rows), columns).T, order="C")
        cutting = Cutting(
            n_samples=sample.n_rows, max_value_bins=max_value_bins, edges=edges[columns]
        )
        if weights is None:
            values.sort(axis=1)
        else:
            order = values.argsort(axis=1)
            values = np.take_along_axis(values, order, axis=1)
            cutting.update(is_weighted=True, cumulative_weights=weights[order].cumsum(axis=1))
        cutting.update(values=values.astype(np.float64, order="C", copy=False))
        for column in range(len(values)):
            find_cuts(cutting, column)

    # NumPy sorts without the GIL.
    for_each(cut_columns, spans(sample.n_columns, _SORTED_COLUMNS), n_threads)
    return edges
