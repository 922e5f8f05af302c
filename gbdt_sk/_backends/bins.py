"""Cut points: preparing to find them, and laying them out for the binning kernels."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gbdt_sk._backends.buffers import empty_bins
from gbdt_sk._backends.layout import N_BINS, Cutting, SparseBinning, SparseBins
from gbdt_sk._backends.structs import Arrays, address_of
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array, cached_property

_MAX_CELLS = 2**32 - 1


class BinCuts:
    """Every feature's cut points."""

    def __init__(self, cuts: tuple[FloatArray, ...]) -> None:
        self.cuts = cuts
        self.counts = np.fromiter(map(len, cuts), np.int32, len(cuts)) + 2  # with the missing bin
        self.first_cells = np.append(0, self.counts.cumsum(dtype=np.int64))
        self.are_bytes = self.counts.max() <= N_BINS

    def needs_sparse_bins(self, *tables: Table) -> bool:
        return not self.are_bytes or any(table.sparse is not None for table in tables)

    @cached_property
    def edges(self) -> FloatArray:
        """[feature][N_BINS], padded with infinity."""
        return self.edges_of(np.arange(len(self.cuts)))

    def edges_of(self, features: AnyArray) -> FloatArray:
        edges = np.full((len(features), N_BINS), np.inf)
        cuts = [np.empty(0), *(self.cuts[feature] for feature in features.tolist())]
        edges[np.arange(N_BINS) < self.counts[features, None] - 2] = np.concatenate(cuts)
        return edges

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
        upload, sparse = xp.ascontiguousarray, table.sparse
        starts = np.arange(table.n_rows + 1) * table.n_columns if sparse is None else sparse.indptr
        entries = SparseBins(
            n_features=table.n_columns,
            first_cells=upload(self.first_cells),
            zero_bins=upload(self._zero_bins),
            row_starts=upload(starts.astype(np.int64, copy=False)),
            cells=xp.empty(int(starts[-1]), np.uint32),
        )
        binning = SparseBinning(entries=entries, cuts=upload(self._joined))
        if sparse is not None:
            features = upload(sparse.indices.astype(np.int32, copy=False))
            binning.update(is_sparse=True, features=features)
            point_at(binning, upload(sparse.data[: starts[-1]]), 0)
        return binning


@dataclass(frozen=True)
class BinnedData:
    """Labelled rows with their bins on a device. Runs only read it, so it can serve several."""

    data: EncodedData
    cuts: BinCuts
    by_rows: Any = None  # [block][row][feature in block]
    by_columns: Any = None  # [feature][row]; only training rows have them
    sparse: SparseBins | None = None  # in place of both

    @classmethod
    def empty(cls, xp: Arrays, data: EncodedData, cuts: BinCuts, trains: bool) -> "BinnedData":
        n_rows, n_features = data.table.n_rows, data.table.n_columns
        by_columns = xp.empty((n_features, n_rows), np.uint8) if trains else None
        return cls(data, cuts, empty_bins(xp, n_rows, n_features), by_columns)


def point_at(binning: SparseBinning, values: Any, first_row: int) -> None:
    """The values are contiguous, and on the device."""
    binning.update(
        values=address_of(values),
        is_float32=values.dtype == np.float32,
        n_values=values.size,
        first_entry=first_row * binning.entries.n_features,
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
    xp: Arrays, starts: Int64Array, values: Any, weights: Any, max_value_bins: int
) -> Cutting:
    """The values are sorted within columns. They and their weights, if any, are on the device."""
    edge_starts = np.append(0, np.minimum(np.diff(starts), max_value_bins).cumsum())
    cutting = Cutting(
        n_columns=len(starts) - 1,
        max_value_bins=max_value_bins,
        starts=xp.ascontiguousarray(starts),
        values=values,
        edge_starts=xp.ascontiguousarray(edge_starts),
        edges=xp.empty(int(edge_starts[-1])),
    )
    if weights is not None:
        cumulative = xp.zeros(weights.size + 1, np.int64)
        cumulative[1:] = weights.cumsum()
        cutting.update(is_weighted=True, cumulative_weights=cumulative)
    return cutting


def split_edges(edges: FloatArray, starts: Int64Array) -> list[FloatArray]:
    """Return each column's cut points, from a finished `Cutting`."""
    is_cut = np.isfinite(edges)
    bounds = np.append(0, np.add.reduceat(is_cut, starts[:-1], dtype=np.int64).cumsum()).tolist()
    cuts = edges[is_cut]
    return [cuts[start:stop] for start, stop in pairwise(bounds)]
