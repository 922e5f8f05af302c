"""Cut points: preparing to find them, and laying them out for the binning kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._backends.buffers import count_values, empty_bins, empty_columns, in_blocks
from gbdt_sk._backends.layout import N_BINS, Cutting, Prediction, SparseBinning, SparseBins
from gbdt_sk._backends.structs import Arrays, address_of
from gbdt_sk._data import Table
from gbdt_sk._data.columns import array_module
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import (
    AnyArray,
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    cached_property,
    spans,
)

_MAX_CELLS = 2**32 - 1


# The bins of a larger table that is not in memory are held once, although growing is then slower.
MAX_STREAMED_COLUMN_CELLS = 1 << 25


class CutRules(NamedTuple):
    """How cut points are chosen."""

    max_value_bins: int
    merges_noise: bool = False  # no cut lies between values that differ only by rounding
    bin_rows: int = 0  # if not zero, a column gets a cut for every so many values other than zero


class BinCuts:
    """Every feature's cut points. The features may be only some of the model's inputs."""

    def __init__(self, cuts: tuple[FloatArray, ...]) -> None:
        self.cuts, self.inputs = cuts, np.arange(len(cuts), dtype=np.int32)
        self.counts = np.fromiter(map(len, cuts), np.int32, len(cuts)) + 2  # with the missing bin
        self.first_cells = np.append(0, self.counts.cumsum(dtype=np.int64))
        self.are_bytes = self.counts.max() <= N_BINS
        self._whole: BinCuts | None = None

    @property
    def all_inputs(self) -> "BinCuts":
        return self._whole or self

    def only(self, inputs: Int32Array) -> "BinCuts":
        """Return the cut points of these inputs."""
        some = BinCuts(tuple(map(self.cuts.__getitem__, inputs.tolist())))
        some.inputs, some._whole = inputs, self
        return some

    def needs_sparse_bins(self, *tables: Table) -> bool:
        """Whether a table is sparse, or a feature has more bins than a byte can number."""
        return not self.are_bytes or any(table.sparse is not None for table in tables)

    @cached_property
    def padded(self) -> FloatArray:
        """[feature][N_BINS], padded with infinity."""
        return self.edges_of(np.arange(len(self.cuts)))

    def edges_of(self, features: AnyArray) -> FloatArray:
        """Like `padded`, for some features."""
        padded = np.full((len(features), N_BINS), np.inf)
        cuts = [np.empty(0), *(self.cuts[feature] for feature in features.tolist())]
        padded[np.arange(N_BINS) < self.counts[features, None] - 2] = np.concatenate(cuts)
        return padded

    @cached_property
    def _joined(self) -> FloatArray:
        return np.concatenate([*self.cuts, [np.inf]])  # a search may look one past the end

    @cached_property
    def _zero_bins(self) -> Int32Array:
        starts = self.first_cells[:-1] - 2 * np.arange(len(self.cuts))
        features = np.searchsorted(starts, np.flatnonzero(self._joined < 0), "right") - 1
        return 1 + np.bincount(features, minlength=len(starts)).astype(np.int32)

    def describe_sparse_bins(self, xp: Arrays, table: Table) -> SparseBinning:
        """Allocate a table's entries. A sparse table's values are put in place too."""
        if self.first_cells[-1] > _MAX_CELLS:
            raise ValueError(f"The columns have over {_MAX_CELLS:,} bins in all. Lower max_bin.")
        upload, csr = xp.ascontiguousarray, table.sparse
        starts = np.arange(table.n_rows + 1) * table.n_columns if csr is None else csr.indptr
        sparse = SparseBins(
            n_features=table.n_columns,
            first_cells=upload(self.first_cells),
            zero_bins=upload(self._zero_bins),
            row_starts=upload(starts.astype(np.int64, copy=False)),
            cells=xp.empty(int(starts[-1]), np.uint32),
        )
        binning = SparseBinning(sparse=sparse, cuts=upload(self._joined))
        if csr is not None:
            features = upload(csr.indices.astype(np.int32, copy=False))
            binning.update(is_sparse=True, features=features)
            attach_values(binning, upload(csr.data[: starts[-1]]), 0)
        return binning


@dataclass(frozen=True)
class BinnedData:
    """Labelled rows with their bins on a device. Runs only read it, so it can serve several."""

    data: EncodedData
    cuts: BinCuts
    by_rows: Any = None  # [block][row][feature in block]
    by_columns: Any = None  # [feature][row], if there is room
    sparse: SparseBins | None = None  # in place of both
    row_bytes: int = 0  # see `DeviceData`

    def where(self, xp: Arrays, keep: BoolArray, data: EncodedData) -> "BinnedData":
        """Copy the bins of some of these rows on the device. `data` has those rows."""
        rows = xp.ascontiguousarray(np.flatnonzero(keep))
        if self.sparse is not None:
            return replace(self, data=data, sparse=_take_sparse(xp, self.sparse, rows))
        by_rows = empty_bins(xp, len(rows), len(self.cuts.cuts), self.row_bytes)
        self.by_rows.take(rows, axis=1, out=by_rows)
        if self.by_columns is None:
            return replace(self, data=data, by_rows=by_rows)
        by_columns = empty_columns(xp, len(rows), len(self.by_columns))
        self.by_columns.take(rows, axis=1, out=by_columns)
        return replace(self, data=data, by_rows=by_rows, by_columns=by_columns)


def _take_sparse(xp: Arrays, sparse: SparseBins, rows: Any) -> SparseBins:
    old_starts, starts = sparse.array("row_starts"), xp.zeros(len(rows) + 1, np.int64)
    starts[1:] = (old_starts[rows + 1] - old_starts[rows]).cumsum()
    entries = array_module(starts).arange(int(starts[-1]))
    row_of_entry = starts.searchsorted(entries, "right") - 1
    cells = sparse.array("cells")[entries + (old_starts[rows] - starts[:-1])[row_of_entry]]
    shared = {name: sparse.array(name) for name in ("first_cells", "zero_bins")}
    return SparseBins(n_features=sparse.n_features, row_starts=starts, cells=cells, **shared)


class Binner(ABC):
    """Reads tables through one device's binning kernels."""

    arrays: Arrays

    @abstractmethod
    def bin_dense(self, table: Table, rows: slice, **fields: Any) -> None:
        """Bin some rows as bytes. The fields are those of `Binning` that say how, and where to."""

    @abstractmethod
    def bin_sparse(self, table: Table, cuts: BinCuts) -> SparseBins: ...

    def choose_row_bytes(self, table: Table) -> int:
        """Return `DeviceData.row_bytes`. Only the CPU's kernels read any other than zero."""
        return 0

    def bin(self, data: EncodedData, cuts: BinCuts, sparse: bool) -> BinnedData:
        xp, table = self.arrays, data.table
        if sparse:
            return BinnedData(data, cuts, sparse=self.bin_sparse(table, cuts))
        shape, width = (table.n_rows, table.n_columns), self.choose_row_bytes(table)
        bins, columns = empty_bins(xp, *shape, width), None
        fields = {"bins": bins, "row_bytes": width}
        if table.stream is None or count_values(table) <= MAX_STREAMED_COLUMN_CELLS:
            columns = empty_columns(xp, *shape)
            fields |= {"columns": columns, "with_columns": True}
        padded = xp.ascontiguousarray(cuts.padded)
        self.bin_dense(table, slice(0, table.n_rows), n_rows=table.n_rows, cuts=padded, **fields)
        return BinnedData(data, cuts, bins, columns, row_bytes=width)

    def bin_blocks(
        self, prediction: Prediction, cuts: BinCuts, table: Table, max_rows: int, max_values: int
    ) -> Iterator[slice]:
        """Give the prediction one block of bins after another, and yield the rows of each.

        A block has at most `max_rows` rows or, as `SparseBins`, about `max_values` stored values.
        """
        if cuts.needs_sparse_bins(table):
            for rows, block in in_blocks(table, max_values):
                prediction.update(n_rows=block.n_rows, sparse=self.bin_sparse(block, cuts))
                yield rows
            return
        padded = self.arrays.ascontiguousarray(cuts.padded)
        bins = empty_bins(self.arrays, min(max_rows, table.n_rows), table.n_columns)
        for rows in spans(table.n_rows, max_rows):
            prediction.update(n_rows=rows.stop - rows.start, bins=bins)
            self.bin_dense(table, rows, n_rows=prediction.n_rows, cuts=padded, bins=bins)
            yield rows

    def bin_whole(self, prediction: Prediction, cuts: BinCuts, table: Table) -> None:
        """Give the prediction the bins of a whole table, which has rows."""
        n_values = count_values(table) + table.n_rows
        (_,) = self.bin_blocks(prediction, cuts, table, table.n_rows, n_values)


def attach_values(binning: SparseBinning, values: Any, first_row: int) -> None:
    """Give a binning its values, which are contiguous and on the device."""
    binning.update(
        values=address_of(values),
        is_float32=values.dtype == np.float32,
        n_values=values.size,
        first_entry=first_row * binning.sparse.n_features,
    )
    binning.hold(values)


def sparse_columns(
    sample: Table, weights: Int64Array | None
) -> tuple[Int64Array, FloatArray, Int64Array]:
    """Return the columns' starts, values and weights. One zero stands for all those not stored."""
    columns = sample.sparse.tocsc()
    weights = np.ones(sample.n_rows, np.int64) if weights is None else weights
    stored = weights[columns.indices]
    unstored = weights.sum() - np.diff(np.append(0, stored.cumsum())[columns.indptr])
    places = columns.indptr[:-1][unstored > 0]
    return (
        columns.indptr + np.append(0, np.cumsum(unstored > 0)),
        np.insert(columns.data, places, 0).astype(np.float64, copy=False),
        np.insert(stored, places, unstored[unstored > 0]),
    )


def describe_cutting(
    xp: Arrays, starts: Int64Array, values: Any, weights: Any, rules: CutRules
) -> Cutting:
    """Set up the search for cuts. Values, sorted within columns, and weights are on the device."""
    cut_starts = np.append(0, np.minimum(np.diff(starts), rules.max_value_bins).cumsum())
    cutting = Cutting(
        n_columns=len(starts) - 1,
        **rules._asdict(),
        starts=xp.ascontiguousarray(starts),
        values=values,
        cut_starts=xp.ascontiguousarray(cut_starts),
        cuts=xp.empty(int(cut_starts[-1])),
    )
    if weights is not None:
        cumulative = xp.zeros(weights.size + 1, np.int64)
        cumulative[1:] = weights.cumsum()
        cutting.update(is_weighted=True, cumulative_weights=cumulative)
    return cutting


def cuts_by_column(cutting: Cutting, fetch: Callable[[Any], AnyArray]) -> list[FloatArray]:
    """Return each column's cut points, once the kernel has found them."""
    padded, starts = fetch(cutting.array("cuts")), fetch(cutting.array("cut_starts"))
    is_cut = np.isfinite(padded)
    bounds, cuts = np.append(0, is_cut.cumsum())[starts], padded[is_cut]
    by_column = [np.empty(0)] * cutting.n_columns  # a wide table's are mostly this one array
    has_cuts = np.flatnonzero(np.diff(bounds))
    ranges = (each.tolist() for each in (has_cuts, bounds[has_cuts], bounds[has_cuts + 1]))
    for column, start, stop in zip(*ranges, strict=True):
        by_column[column] = cuts[start:stop]
    return by_column
