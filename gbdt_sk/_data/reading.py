"""Open what the user passed as a table, as a `Source`, and check its shape and names."""

import datetime as dt
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.sparse import csr_array, issparse

from gbdt_sk._data import frame_columns
from gbdt_sk._data.columns import Array, ArrayColumn, Column, fits_float32, read_objects
from gbdt_sk._data.messages import column_label, warn_user
from gbdt_sk._data.names import Headers, order_by_name, to_headers
from gbdt_sk._data.records import Records, list_keys, match_keys, open_record_column
from gbdt_sk._data.scans import is_scannable
from gbdt_sk._data.streams import Stream
from gbdt_sk._peers import ALONE, Peers

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged


@dataclass(eq=False, repr=False)
class Source:
    """A table's shape and names, and its columns, each opened on first use and then kept.

    `matrix` is the whole table where that is one 2-D array of numbers, and `mask` marks the
    missing cells of a masked one. `sparse` is the whole table, as CSR, where that is sparse.
    """

    name: str
    shape: tuple[int, ...]
    open_column: Callable[[int, str], Column]  # from its position and its label
    names: tuple[str, ...] | None = None
    matrix: Array | None = None
    mask: np.ndarray | None = None
    sparse: Any = None
    peers: Peers = ALONE  # the processes that have the table's other rows
    is_training_data: bool = False
    has_data_in_index: bool = False
    other_names: Headers | None = None  # where the names are not text, and so are not `names`
    # What the estimator's parameters say of the training table's columns.
    monotonic_columns: frozenset[int] = frozenset()
    periods_are_categories: bool = False
    stream: Stream | None = None  # if the table's numbers are not in memory
    records: Records | None = None  # if the table is a list of dicts, whose keys have no order

    def __post_init__(self) -> None:
        self.n_rows, self.n_columns = self.shape
        self.on_gpu = self.matrix is not None and not isinstance(self.matrix, np.ndarray)
        self._columns: dict[int, Column] = {}

    @property
    def headers(self) -> Headers | None:
        return self.names or self.other_names

    def in_order_of(self, names: Headers | None, other_names: Headers | None) -> "Source":
        """Return the source with its columns in another table's order, if it has the same names.

        Text names on both sides stay as they are, since scikit-learn's rule is to refuse those.
        """
        if (self.names and names) or self.records:
            return self
        if (order := order_by_name(self.name, self.headers, names or other_names)) is None:
            return self
        changes: dict[str, Any] = {"names" if self.names else "other_names": names or other_names}
        return replace(
            self, matrix=None, open_column=lambda at, _: self.column(order[at]), **changes
        )

    def with_keys(
        self, names: Headers | None, other_names: Headers | None, times: set[int]
    ) -> "Source":
        """Return a list of dicts as the table of a model's columns."""
        assert self.records
        if not (headers := names or other_names):
            raise ValueError(
                f"{self.name} is a list of dicts, but the model was fitted without column names. "
                "Pass each row as a list, or fit on a data frame."
            )
        keys = match_keys(self.records, self.name, headers)
        return replace(
            self,
            shape=(self.n_rows, len(keys)),
            open_column=partial(open_record_column, self.records, keys, times),
            names=names,
            other_names=other_names,
            records=None,
        )

    def largest(self, values: np.ndarray) -> Any:
        """Return the maximum of per-row values, over the rows of all processes."""
        return self.peers.max(values.max(axis=0, initial=-np.inf))

    def smallest(self, values: np.ndarray) -> Any:
        return self.peers.min(values.min(axis=0, initial=np.inf))

    def label(self, position: int) -> str:
        """How messages name a column."""
        return column_label(self.name, self.names, position, self.other_names)

    def time_zone(self, position: int) -> dt.tzinfo | None:
        """Return the zone of a column's times, if they have only one."""
        zones = self.peers.merge(self.column(position).time_zones(), dict.__or__)
        if len(zones) > 1:
            warn_user(
                f"Check {self.label(position)}: its times are in several zones, such as "
                f"{' and '.join(sorted(zones)[:2])}, so their weekdays and hours are taken in UTC. "
                "Convert them to one zone."
            )
        zone = zones.popitem()[1] if len(zones) == 1 else None
        if isinstance(zone, str) and zone[0] in "+-":  # Arrow's name for a fixed offset
            return dt.time.fromisoformat(f"00:00{zone}").tzinfo
        return ZoneInfo(zone) if isinstance(zone, str) else zone

    def column(self, position: int) -> Column:
        if position not in self._columns:
            self._columns[position] = self.open_column(position, self.label(position))
        return self._columns[position]


def is_on_gpu(x: object) -> bool:
    """Whether `x` is in a CUDA device's memory. Imports nothing and touches no device."""
    cls = type(x)
    if cls is np.ndarray:
        return False
    if hasattr(cls, "__dlpack_device__"):
        try:
            return x.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES  # type: ignore[attr-defined]
        except (TypeError, ValueError, BufferError, RuntimeError):
            pass  # Arrow arrays with nulls, for one, refuse to answer.
    try:
        return hasattr(x, "__cuda_array_interface__")
    except RuntimeError:
        return True  # A torch tensor that requires grad raises this, but only on a GPU.


def read_source(X: Any, *, name: str = "X", peers: Peers = ALONE) -> Source:
    """Open a 2-D array, a list of rows or of dicts, or a frame. `name` is what messages call it."""
    source = read_table(X, name)
    source.peers = peers
    if not peers.any(source.n_rows):
        raise _empty_error("sample", (0, source.n_columns), name)
    return source


def read_table(X: Any, name: str) -> Source:
    """Like `read_source`, for a part of a table, which may have no rows."""
    if type(X) is np.ndarray or _is_instance(X, "cupy", "ndarray"):
        return _read_array(X, name)
    if isinstance(X, Source):
        return X
    if isinstance(X, np.ma.MaskedArray):
        mask = None if X.mask is np.ma.nomask else np.asarray(X.mask)
        return _read_array(np.asarray(X.data), name, mask)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return _read_records(X, name)
    if isinstance(X, list | tuple):
        return _read_array(_rows_to_array(X, name), name)
    if is_pandas_dataframe(X):
        return _read_pandas(X, name)
    if issparse(X):
        return _read_sparse(X, name)
    if is_on_gpu(X):
        raise TypeError(f"{name} is on a GPU, where only a CuPy array can be read.")
    if _is_instance(X, "torch", "Tensor"):
        is_bfloat16 = str(X.dtype) == "torch.bfloat16"  # NumPy has no such type.
        return _read_array((X.float() if is_bfloat16 else X).detach().numpy(), name)
    if _is_instance(X, "pyarrow", "RecordBatch"):
        X = sys.modules["pyarrow"].Table.from_batches([X])
    if _is_instance(X, "pyarrow", "Table"):
        _check_names(X.column_names, name)  # Before narwhals refuses them in its own words.

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return _read_frame(frame, name)
    if isinstance(frame, nw.LazyFrame) or is_scannable(X):
        raise TypeError(
            f"{name} is a lazy frame or a dataset, which this call cannot take. Collect it first."
        )
    array = np.asarray(X)
    if array.ndim == 0 and array.dtype == object:
        raise TypeError(
            f"Expected a 2D array, a list of rows or a data frame for {name}, "
            f"got {type(X).__name__} instead."
            + " Put one record in a list: [record]."
            * isinstance(X, Mapping)
        )
    return _read_array(array, name)


def _is_instance(x: object, module: str, class_name: str) -> bool:
    """`isinstance` for a class of an optional library, without importing that."""
    return isinstance(x, getattr(sys.modules.get(module), class_name, ()))


def _rows_to_array(rows: Sequence[Any], name: str) -> np.ndarray:
    try:
        array = np.asarray(rows)
        if array.dtype.kind not in "US":  # NumPy would have turned numbers into text.
            return array
    except ValueError:
        widths = [len(row) if isinstance(row, Sized) else 1 for row in rows]
        for position, width in enumerate(widths):
            if width != widths[0]:
                raise ValueError(
                    f"The rows of {name} differ in length: row 0 has {widths[0]} value(s), "
                    f"and row {position} has {width}."
                ) from None
    return np.array(rows, dtype=object)


def _read_records(records: Records, name: str) -> Source:
    keys = list_keys(records, name)
    _check_shape(shape := (len(records), len(keys)), name)
    names, open_column = _check_names(keys, name), partial(open_record_column, records, keys, ())
    other_names = None if names else to_headers(tuple(keys))
    return Source(name, shape, open_column, names, other_names=other_names, records=records)


def _read_array(array: Array, name: str, mask: np.ndarray | None = None) -> Source:
    _check_shape(array.shape, name)
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    if kind == "V":
        raise TypeError(f"{name} has dtype {array.dtype}, which is neither numbers nor text.")
    matrix = array if kind in "biuf" else None
    open_column = partial(_open_array_column, array, mask)
    return Source(name, array.shape, open_column, matrix=matrix, mask=mask)


def _open_array_column(array: Array, mask: np.ndarray | None, position: int, label: str) -> Column:
    values = array[:, position]
    missing = None if mask is None else mask[:, position]
    if values.dtype.kind in "biufMm":
        return ArrayColumn(values, missing)
    objects = values.astype(object, copy=missing is not None)
    if missing is not None:
        objects[missing] = None
    return read_objects(objects, label)


def _read_sparse(X: Any, name: str) -> Source:
    """As CSR with sorted, distinct columns in each row. Only what needs changing is copied."""
    _check_shape(X.shape, name)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}.")
    rows = csr_array(X)
    try:
        rows.check_format()  # Kernels trust the indices.
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if rows.dtype not in (np.float32, np.float64):
        rows = rows.astype(np.float32 if fits_float32(rows.dtype) else np.float64)

    def refuse_column(position: int, label: str) -> Column:
        raise ValueError(
            f"{name} is sparse, so it holds only numbers, but categorical_features or the data "
            f"of fit has categories or times in {label}."
        )

    return Source(name, rows.shape, refuse_column, sparse=rows)


def _read_pandas(frame: Any, name: str) -> Source:
    _check_shape(frame.shape, name)
    given = frame.columns.tolist()
    names = _check_names(given, name)
    matrix = frame_columns.view_as_matrix(frame)
    series = [column for _, column in frame.items()] if matrix is None else []

    def open_column(position: int, label: str) -> Column:
        if matrix is not None:
            return _open_array_column(matrix, None, position, label)
        return frame_columns.read_pandas_series(series[position], label)

    source = Source(name, frame.shape, open_column, names=names, matrix=matrix)
    source.other_names = None if names else to_headers(tuple(given))
    source.has_data_in_index = frame_columns.has_data_in_index(frame)
    return source


def _read_frame(frame: nw.DataFrame[Any], name: str) -> Source:
    _check_shape(frame.shape, name)
    headers = frame.columns

    def open_column(position: int, label: str) -> Column:
        return frame_columns.read_series(frame.get_column(headers[position]), label)

    names = _check_names(headers, name)
    other_names = None if names else to_headers(tuple(headers))
    return Source(name, frame.shape, open_column, names=names, other_names=other_names)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array for {name}, got {len(shape)}D array instead (shape={shape}). "
            "Reshape your data either using array.reshape(-1, 1) if it has a single feature "
            "or array.reshape(1, -1) if it contains a single sample."
        )
    if len(shape) > 2:
        raise ValueError(f"Found array with dim {len(shape)} (shape={shape}): {name} must be 2D.")
    if shape[1] == 0:
        raise _empty_error("feature" if shape[0] else "sample", shape, name)


def _empty_error(what: str, shape: tuple[int, ...], name: str) -> ValueError:
    return ValueError(
        f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required in {name}."
    )


def _check_names(headers: Sequence[Any], name: str) -> tuple[str, ...] | None:
    """The feature names. As in scikit-learn, only text counts as a name."""
    if len(set(headers)) < len(headers):
        repeated = [header for header, count in Counter(headers).items() if count > 1]
        raise ValueError(f"{name} has duplicate column names: {repeated}. Rename or drop them.")
    others = [header for header in headers if not isinstance(header, str)]
    if not others:
        return tuple(map(str, headers))
    if len(others) < len(headers):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but "
            f"{name} also has a column named {others[0]!r}. "
            f"Convert them with {name}.columns = {name}.columns.astype(str)."
        )
    return None
