"""Columns of data frames.

narwhals reads polars, pyarrow and others. pandas is read directly, since narwhals does not tell
its object, nullable and category dtypes apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from gbdt_sk._data import columns

_FEW_ROWS = 1_000  # Below this, starting polars' queries takes longer than a Python loop.
_FEW_CATEGORIES = 32
_FIT_FLOAT32 = (nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16, nw.Float32)
NUMPY_NUMBERS = (*_FIT_FLOAT32[1:], nw.Int32, nw.UInt32, nw.Int64, nw.UInt64, nw.Float64)


def read_series(series: nw.Series[Any], label: str) -> columns.Column:
    """Make a column of a narwhals series, as a view where its memory allows."""
    series = series.alias("x")  # polars would take a name such as "^a.*$" for a pattern.
    dtype = series.dtype
    column = _read_values(series, dtype, label)
    if isinstance(dtype, nw.Datetime):
        column.zones, column.time_zone = frozenset([dtype.time_zone is not None]), dtype.time_zone
    elif dtype.is_float() and not isinstance(dtype, nw.Float64):
        column.float_type = np.float32 if isinstance(dtype, nw.Float32) else np.float16
    elif isinstance(dtype, nw.Enum):
        column.order = lambda: list(dtype.categories)
    elif isinstance(dtype, nw.Categorical) and series.implementation.is_pyarrow():
        column.order = partial(_arrow_order, series.to_native())
    return column


def _arrow_order(chunked: Any) -> list[Any]:
    """The dictionary, if it is ordered and the same in every chunk."""
    first, *others = [chunk.dictionary for chunk in chunked.chunks] or [None]
    is_ordered = chunked.type.ordered and first is not None and all(map(first.equals, others))
    return first.to_pylist() if is_ordered else []


def _read_values(series: nw.Series[Any], dtype: Any, label: str) -> columns.Column:
    if isinstance(dtype, NUMPY_NUMBERS):
        if _is_one_plain_buffer(series):
            return columns.ArrayColumn(series.to_numpy())
        is_narrow = isinstance(dtype, _FIT_FLOAT32)
        factorise = _factorise if dtype.is_integer() else None
        return columns.BlockColumn(series, "number", nw.Series.to_numpy, is_narrow, factorise)
    if isinstance(dtype, nw.String | nw.Categorical | nw.Enum):
        is_category = not isinstance(dtype, nw.String)
        return columns.TextColumn(_factorise(series), label, has_category_dtype=is_category)
    if isinstance(dtype, nw.Datetime | nw.Date):
        return columns.BlockColumn(series, "datetime", nw.Series.to_numpy)
    if isinstance(dtype, nw.Duration):
        return columns.BlockColumn(series, "duration", nw.Series.to_numpy)
    if isinstance(dtype, nw.Boolean):
        return columns.BlockColumn(
            series, "number", _to_floats, fits_float32=True, factorise_array=_factorise
        )
    if isinstance(dtype, nw.Decimal):
        return columns.BlockColumn(
            series, "number", _decimals_to_floats, factorise_array=_factorise
        )
    if dtype.is_numeric():
        return columns.BlockColumn(series, "number", _to_floats, fits_float32=dtype.is_float())
    if isinstance(dtype, nw.Time) and not len(series):  # with no value to tell its kind by
        return columns.ArrayColumn(np.empty(0, "m8[us]"))
    if series.null_count() == len(series):
        return columns.MissingColumn(len(series))
    return columns.read_objects(np.fromiter(series.to_list(), object, len(series)), label)


def _is_one_plain_buffer(series: nw.Series[Any]) -> bool:
    """Whether the series is one chunk without nulls, which NumPy can view."""
    native = series.to_native()
    if series.implementation.is_polars():
        return bool(native.n_chunks() == 1 and native.null_count() == 0)
    if series.implementation.is_pyarrow():
        return bool(native.num_chunks == 1 and native.null_count == 0)
    return False


def _to_floats(block: nw.Series[Any]) -> np.ndarray:
    return block.cast(nw.Float64).to_numpy()


def _decimals_to_floats(block: nw.Series[Any]) -> np.ndarray:
    # A direct cast can miss the nearest float, and so differ from `float(Decimal(...))`.
    return _to_floats(block.cast(nw.String))


def _factorise(series: nw.Series[Any]) -> columns.Factors:
    if series.implementation.is_pyarrow():
        return _factorise_arrow(series.to_native())
    if len(series) < _FEW_ROWS:
        code_of: dict[Any, int] = {}
        few_codes = [code_of.setdefault(value, len(code_of)) for value in series.to_list()]
        return columns.Factors(list(code_of), np.array(few_codes))
    if isinstance(series.dtype, nw.Categorical | nw.Enum):
        series = series.cast(nw.String)
    values = series.unique().drop_nulls().to_list()
    if not values:
        return columns.Factors([], np.full(len(series), -1, dtype=np.int8))
    codes = series.replace_strict(values, range(len(values)), default=-1, return_dtype=nw.Int32)
    return columns.Factors(values, codes.to_numpy())


def _factorise_arrow(chunked: Any) -> columns.Factors:
    """Read Arrow's own codes, which narwhals hides. Each chunk can have its own dictionary."""
    chunks = chunked.dictionary_encode().chunks
    if len(chunks) == 1:
        codes = (
            chunks[0]
            .indices.cast(columns.code_dtype(len(chunks[0].dictionary)).name)
            .fill_null(-1)
            .to_numpy()
        )
        return _in_use(codes, chunks[0].dictionary, lambda values: values.to_pylist())
    values: list[Any] = []
    first_codes = []
    for index, chunk in enumerate(chunks):
        if index == 0 or not chunk.dictionary.equals(chunks[index - 1].dictionary):
            first_code = len(values)
            values += chunk.dictionary.to_pylist()
        first_codes.append(first_code)

    dtype = columns.code_dtype(len(values))
    parts = [np.empty(0, dtype)]
    for chunk, first_code in zip(chunks, first_codes, strict=True):
        codes = chunk.indices.cast(dtype.name).fill_null(-1).to_numpy()
        parts.append(np.where(codes < 0, codes, codes + first_code))
    return columns.Factors(values, np.concatenate(parts))


def view_as_matrix(frame: Any) -> np.ndarray | None:
    """The frame as a 2-D array, if it holds numbers of one dtype in one block of memory."""
    dtypes = set(frame.dtypes.tolist())
    dtype = dtypes.pop()
    if dtypes or not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return None
    # Two conversions share memory only if they are views. One row is enough to find out.
    first_row = frame.iloc[:1]
    if np.may_share_memory(first_row.to_numpy(), first_row.to_numpy()):
        return np.asarray(frame.to_numpy())
    return None


def read_pandas_series(series: Any, label: str) -> columns.Column:
    """Make a column of a pandas series, through its own methods."""
    dtype = series.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} has dtype {dtype}.")
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biufMm":
            return columns.ArrayColumn(series.to_numpy())
        factorise = partial(_factorise_pandas, series)
        return columns.read_objects(series.to_numpy(dtype=object), label, factorise)

    array = series.array
    if dtype.name == "category":
        factors = _in_use(array.codes, array.categories, lambda values: values.tolist())
        column: columns.Column = columns.TextColumn(factors, label, has_category_dtype=True)
        column.order = lambda: array.categories.tolist() if dtype.ordered else []
        column.float_type = columns.float_type_of(array.categories.dtype)
        return column
    if hasattr(dtype, "pyarrow_dtype"):
        return read_series(nw.from_native(array.__arrow_array__(), series_only=True), label)
    if dtype.type is str or dtype.name.startswith("interval"):
        return columns.TextColumn(
            _factorise_pandas(array), label, has_category_dtype=dtype.type is not str
        )
    if dtype.name.startswith("period"):
        column = columns.BlockColumn(array, "datetime", _starts, False, _factorise_periods)
        column.has_periods = True
        return column
    if hasattr(dtype, "tz"):
        column = columns.ArrayColumn(array.tz_convert(None).to_numpy())
        column.zones, column.time_zone = frozenset([True]), dtype.tz
        return column
    if dtype.kind in "biuf":
        is_narrow = columns.fits_float32(np.dtype(dtype.type))
        column = columns.BlockColumn(
            array, "number", _pandas_to_floats, is_narrow, _factorise_pandas
        )
        column.float_type = columns.float_type_of(dtype)
        return column
    return columns.read_objects(series.to_numpy(dtype=object), label)


def _in_use(codes: np.ndarray, values: Any, to_list: Callable[[Any], list[Any]]) -> columns.Factors:
    """A few rows of a large table have all its categories, which would take long to list."""
    if len(values) <= max(len(codes), _FEW_CATEGORIES):
        return columns.Factors(to_list(values), codes)
    used = np.unique(codes[codes >= 0])
    return columns.Factors(
        to_list(values.take(used)), np.where(codes < 0, -1, used.searchsorted(codes))
    )


def _starts(periods: Any) -> np.ndarray:
    return np.asarray(periods.to_timestamp().to_numpy())


def _factorise_periods(periods: Any) -> columns.Factors:
    codes, distinct = periods.factorize()
    return columns.Factors(list(_starts(distinct)), codes, [*map(str, distinct)])


def _pandas_to_floats(block: Any) -> np.ndarray:
    return np.asarray(block.to_numpy(dtype=np.float64, na_value=np.nan))


def _factorise_pandas(array: Any) -> columns.Factors:
    codes, values = array.factorize()
    return columns.Factors(values.tolist(), codes)


def has_data_in_index(frame: Any) -> bool:
    """Whether pandas seems to have taken a file's first fields for an index.

    An index of integers is never suspected, since any subset of a frame's rows has one.
    """
    index = frame.index
    if index.dtype.kind in "iuMm" or any(name is not None for name in index.names):
        return False
    return bool(index.dtype.kind == "f" or frame.iloc[:, -1].isna().all())
