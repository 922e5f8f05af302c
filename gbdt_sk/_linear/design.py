"""A table as the linear booster's kernels read it, on either device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import vstack

from gbdt_sk._backends import Backend, on_one_core
from gbdt_sk._backends.buffers import count_values
from gbdt_sk._backends.linear_layout import CHUNK_ENTRIES, Matrix, Moments, Product, Sweep
from gbdt_sk._backends.protocol import Sweeps, read_on_host
from gbdt_sk._backends.sampling import sample_rows
from gbdt_sk._backends.structs import address_of
from gbdt_sk._data import Schema, Table, number_categories
from gbdt_sk._data.columns import array_module
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.messages import column_label
from gbdt_sk._linear.allreduce import AllReduceSweeps
from gbdt_sk._model.fitted import first_terms
from gbdt_sk._peers import RowPartition
from gbdt_sk._utils import BoolArray, FloatArray, Int32Array, cached_property, spans

_CENTRE_SAMPLE_ROWS = 101
# A larger table's means come from a sample of its rows, so that no fit waits for them.
_MEAN_VALUES, _MIN_MEAN_ROWS = 1 << 20, 1 << 13
_BLOCK_CELLS = 1 << 22
# A larger column is scaled down to this, so that sums of its squares stay finite.
_MAX_EXPONENT = 128
_SHORT_COLUMN = 1000  # entries


@dataclass(frozen=True)
class Terms:
    """Where each column's terms are. A term is what one coefficient multiplies."""

    first: Int32Array
    is_categorical: BoolArray
    count: int
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, schema: Schema) -> "Terms":
        first = first_terms(schema)
        is_categorical = np.array([feature.kind == "category" for feature in schema.features])
        return cls(first[:-1], is_categorical, int(first[-1]), schema.names)


class Design:
    """The design matrix, on a device.

    Descent sees each term as `term * scale - centre`; scores use the terms as they are.
    """

    def __init__(
        self,
        backend: Backend,
        table: Table,
        terms: Terms,
        name: str,
        data: EncodedData | None = None,
    ) -> None:
        """In a fit, `data` has the table's labels."""
        self.backend, self.table, self.terms, self._name = backend, table, terms, name
        self.kernels = kernels = backend.linear(count_values(table))
        self._all_rows = data.all_rows if data else RowPartition.alone(table.n_rows)
        self._peers = self._all_rows.peers
        self.scales = np.ones(terms.count)
        upload = backend.arrays.ascontiguousarray
        self.matrix = Matrix(
            n_rows=table.n_rows,
            n_features=table.n_columns,
            n_terms=terms.count,
            is_float32=table.dtype == np.float32,
            has_categories=terms.is_categorical.any(),
            first_terms=upload(terms.first),
            is_categorical=upload(terms.is_categorical.view(np.uint8)),
        )
        if table.sparse is None:
            self._values = kernels.place(table)
            row_stride, column_stride = np.array(self._values.strides) // table.dtype.itemsize
            self.matrix.update(row_stride=row_stride, column_stride=column_stride)
        else:
            self._values = upload(table.sparse.data)
            self.matrix.update(
                is_sparse=True,
                row_starts=upload(table.sparse.indptr.astype(np.int64, copy=False)),
                features=upload(table.sparse.indices.astype(np.int32, copy=False)),
            )
        self.matrix.update(values=address_of(self._values))

    def multiply(self, coefficients: FloatArray, scores: Any, offsets: Any = None) -> None:
        """Write [output][row] scores on the device."""
        product = Product(
            matrix=self.matrix,
            n_outputs=len(coefficients),
            coefficients=self.backend.arrays.ascontiguousarray(coefficients),
            scores=scores,
        )
        if offsets is not None:
            product.update(has_offsets=True, offsets=offsets)
        self.kernels.multiply(product)

    def sum_moments(self, moments: Moments) -> FloatArray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._peers.sum(self.kernels.sum_moments(moments)))

    def are_finite(self, scores: Any) -> bool:
        return self._peers.all(np.isfinite(self.backend.fetch(scores)).all())

    def sweeps(self) -> Sweeps:
        """Return what takes steps on the columns of `store_columns`."""
        if self._all_rows.is_distributed:
            return AllReduceSweeps(self.backend, self.kernels, self.terms.first, self._peers)
        return self.kernels if self.sweep_backend is self.backend else self.sweep_backend.linear(0)

    @cached_property
    def sweep_backend(self) -> Backend:
        """A step on a short column waits for the last, which takes a GPU several times as long."""
        if self.table.sparse is None or self._all_rows.is_distributed:
            return self.backend
        are_short = count_values(self.table) < _SHORT_COLUMN * self.terms.count
        return on_one_core(self.backend) if are_short else self.backend

    def term_means(self, weights: FloatArray, seed: int) -> FloatArray:
        """Return each term's weighted mean, where Shapley values start from."""
        table, all_rows, peers = self.table, self._all_rows, self._peers
        n_values = peers.sum(count_values(table))
        n_rows = max(all_rows.n_rows * _MEAN_VALUES // (n_values + 1), _MIN_MEAN_ROWS)
        if n_rows < all_rows.n_rows:
            rows = sample_rows(seed, all_rows, n_rows)
            table, weights = table.take(rows), weights[rows]
        shares = weights / peers.sum(weights.sum())
        return np.append(1.0, peers.sum(_sum_terms(self.backend, table, self.terms, shares))[1:])

    @property
    def centres(self) -> FloatArray:
        return self._medians * self.scales

    @cached_property
    def _medians(self) -> FloatArray:
        """A sample's middle values. Being one of a column's values, each zeroes a constant."""
        medians = np.zeros(self.terms.count)
        if (sparse := self.table.sparse) is not None:
            # Only a column stored in every row can be centred, and only such a one needs to be.
            all_rows = self._all_rows
            ends = (sparse[all_rows.locate(np.array([at]))] for at in (0, all_rows.n_rows - 1))
            first, last = (vstack(all_rows.peers.gather(each), format="csr") for each in ends)
            if np.intersect1d(first.indices, last.indices).size:
                counts = all_rows.peers.sum(np.bincount(sparse.indices, minlength=sparse.shape[1]))
                is_full = counts[first.indices] == all_rows.n_rows
                medians[1 + first.indices[is_full]] = np.nan_to_num(first.data[is_full])
        else:
            all_rows, upload = self._all_rows, self.backend.arrays.ascontiguousarray
            rows = np.arange(0, all_rows.n_rows, all_rows.n_rows // _CENTRE_SAMPLE_ROWS + 1)
            sample = all_rows.pool(self.backend.fetch(self._values[upload(all_rows.locate(rows))]))
            middle = np.sort(np.where(np.isnan(sample), 0, sample), axis=0)[len(sample) // 2]
            is_number = ~self.terms.is_categorical
            medians[self.terms.first[is_number]] = middle[is_number]
        return medians

    def measure(self) -> None:
        """Read the whole table: refuse infinities, and scale huge columns down."""
        peaks = np.zeros(self.table.n_columns)
        if (sparse := self.table.sparse) is not None:
            huge = np.flatnonzero(np.abs(sparse.data) > np.float64(2.0**_MAX_EXPONENT))
            np.maximum.at(peaks, sparse.indices[huge], np.abs(sparse.data[huge]))
        else:
            xp = array_module(self._values)
            for rows in spans(self.table.n_rows, _BLOCK_CELLS // self.table.n_columns):
                block = xp.fmax(xp.abs(self._values[rows]), 0)
                peaks = np.maximum(peaks, self.backend.fetch(block.max(axis=0)))
        peaks = self._peers.max(peaks)
        if np.isinf(peaks).any():
            label = column_label(self._name, self.terms.names, int(peaks.argmax()))
            raise ValueError(
                f"A linear model cannot use infinity, which {label} contains. Replace it with a "
                "finite number, or with NaN, which counts as zero."
            )
        is_number = ~self.terms.is_categorical
        excess = np.maximum(np.frexp(peaks[is_number])[1] - _MAX_EXPONENT, 0)
        self.scales[self.terms.first[is_number]] = np.ldexp(1.0, -excess)

    def store_columns(self) -> Sweep:
        """Return a sweep over a copy of the terms by columns, scaled and centred."""
        self.measure()
        n_rows, n_terms, arrays = self.table.n_rows, self.terms.count, self.sweep_backend.arrays
        store = self._store_dense if self.table.sparse is None else self._store_sparse
        lengths, index_starts, row_indices, values = store()
        return Sweep(
            n_rows=n_rows,
            n_terms=n_terms,
            value_starts=arrays.ascontiguousarray(np.cumsum(np.append(0, lengths))),
            index_starts=arrays.ascontiguousarray(index_starts),
            row_indices=arrays.ascontiguousarray(row_indices),
            values=arrays.ascontiguousarray(values),
            residuals=arrays.empty((n_rows, 2)),
            gains=arrays.zeros(n_terms),
            column_sums=arrays.zeros((n_terms, 3)),
            totals=arrays.zeros(3),
            partial_sums=arrays.empty((n_rows // CHUNK_ENTRIES + 1, 3)),
            shared_change=arrays.empty(1),
        )

    def _store_sparse(self) -> tuple[Any, ...]:
        n_rows, columns = self.table.n_rows, self.kernels.by_columns(self.table.sparse)
        lengths = np.append(n_rows, np.diff(columns.indptr)).astype(np.int64)
        values = np.concatenate([np.ones(n_rows), columns.data])
        values[np.isnan(values)] = 0
        if (self.scales != 1).any():
            values *= np.repeat(self.scales, lengths)
        if self.centres.any():
            values -= np.repeat(self.centres, lengths)
        rows = np.concatenate([np.arange(n_rows), columns.indices], dtype=np.int32)
        return lengths, np.cumsum(lengths) - lengths, rows, values

    def _store_dense(self) -> tuple[Any, ...]:
        """Numbers share one list of all the rows. Each category lists its own."""
        n_rows, terms, centres = self.table.n_rows, self.terms, self.centres
        xp = array_module(self._values)
        lengths, index_starts = np.full(terms.count, n_rows), np.zeros(terms.count, np.int64)
        values = xp.ones((1 + self.table.n_columns) * n_rows)
        row_lists, n_values, n_indices = [xp.arange(n_rows, dtype=np.int32)], n_rows, n_rows
        stops = [*terms.first[1:].tolist(), terms.count]
        for feature, (first, stop) in enumerate(zip(terms.first.tolist(), stops, strict=True)):
            column = self._values[:, feature].astype(np.float64)
            if not terms.is_categorical[feature]:
                column = xp.where(xp.isnan(column), 0, column)
                values[n_values : n_values + n_rows] = column * self.scales[first] - centres[first]
                n_values += n_rows
                continue
            order = xp.argsort(column, kind="stable")  # missing values last
            positions = xp.arange(stop - first + 1.0)
            bounds = self.backend.fetch(xp.searchsorted(column[order], positions))
            lengths[first:stop], index_starts[first:stop] = np.diff(bounds), n_indices + bounds[:-1]
            n_present = int(bounds[-1])
            row_lists.append(order[:n_present].astype(np.int32))
            n_values, n_indices = n_values + n_present, n_indices + n_present
        return lengths, index_starts, xp.concatenate(row_lists), values[:n_values]


def read_floats(backend: Backend, table: Table, rows: slice) -> FloatArray:
    return np.array(read_on_host(backend, table, rows), np.float64, order="C")


def _sum_terms(backend: Backend, table: Table, terms: Terms, shares: FloatArray) -> FloatArray:
    means = np.zeros(terms.count)
    if (sparse := table.sparse) is not None:
        stored = np.nan_to_num(sparse.data) * np.repeat(shares, np.diff(sparse.indptr))
        means[1:] = np.bincount(sparse.indices, stored, table.n_columns)
        return means
    values, stops = read_floats(backend, table, slice(None)), [*terms.first[1:], terms.count]
    for column in np.flatnonzero(terms.is_categorical):
        first, stop = terms.first[column], stops[column]
        numbered = number_categories(values[:, column])
        means[first:stop] = np.bincount(numbered, shares, 1 + stop - first)[1:]
    values[np.isnan(values)] = 0
    values *= shares[:, None]
    means[terms.first[~terms.is_categorical]] = values.sum(axis=0)[~terms.is_categorical]
    return means
