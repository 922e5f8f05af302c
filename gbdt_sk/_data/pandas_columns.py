"""Columns of pandas frames, whose object, nullable and category dtypes narwhals blurs."""

from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from gbdt_sk._data.columns import (
    ArrayColumn,
    BlockColumn,
    Column,
    Factors,
    TextColumn,
    fits_float32,
)
from gbdt_sk._data.narwhals_columns import read_series
from gbdt_sk._data.object_columns import read_objects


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


def read_pandas_series(series: Any, label: str) -> Column:
    """Make a column of a pandas series, through its own methods."""
    dtype = series.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {label} has dtype {dtype}.")
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biufMm":
            return ArrayColumn(series.to_numpy())
        return read_objects(series.to_numpy(dtype=object), label, partial(_factorise, series))

    array = series.array
    if dtype.name == "category":
        factors = Factors(array.categories.tolist(), array.codes)
        return TextColumn(factors, label, has_category_dtype=True)
    if hasattr(dtype, "pyarrow_dtype"):
        return read_series(nw.from_native(array.__arrow_array__(), series_only=True), label)
    if dtype.type is str or dtype.name.startswith("interval"):
        return TextColumn(_factorise(array), label, has_category_dtype=dtype.type is not str)
    if dtype.name.startswith("period"):
        return BlockColumn(array, "datetime", lambda block: block.to_timestamp().to_numpy())
    if hasattr(dtype, "tz"):
        return ArrayColumn(array.tz_convert(None).to_numpy())
    if dtype.kind in "biuf":
        is_narrow = fits_float32(np.dtype(dtype.type))
        return BlockColumn(
            array, "number", _to_floats, fits_float32=is_narrow, factorise=_factorise
        )
    return read_objects(series.to_numpy(dtype=object), label)


def _to_floats(block: Any) -> np.ndarray:
    return np.asarray(block.to_numpy(dtype=np.float64, na_value=np.nan))


def _factorise(array: Any) -> Factors:
    codes, values = array.factorize()
    return Factors(values.tolist(), codes)


def has_data_in_index(frame: Any) -> bool:
    """Whether pandas seems to have taken a file's first fields for an index.

    An index of integers is never suspected, since any subset of a frame's rows has one.
    """
    index = frame.index
    if index.dtype.kind in "iuMm" or any(name is not None for name in index.names):
        return False
    return bool(index.dtype.kind == "f" or frame.iloc[:, -1].isna().all())
