"""Dask collections as lists of partitions, and partitions as tables again."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series
from scipy.sparse import issparse


def is_frame(values: Any) -> bool:
    """A Dask data frame or series."""
    return hasattr(type(values), "to_dask_array")


def split(values: Any, name: str) -> list[Any]:
    """Return delayed partitions of whole rows. Anything that is not Dask's is one partition.

    Optimising X's and y's graphs apart could shuffle their rows twice, into different orders.
    """
    if is_frame(values):
        return list(values.to_delayed(optimize_graph=False))
    if not dask.is_dask_collection(values):
        return [dask.delayed(values, traverse=False)]
    if not isinstance(values, da.Array) or not values.ndim:
        raise TypeError(f"{name} must be a Dask array, data frame or series; got {values!r}.")
    if values.npartitions > values.numblocks[0]:
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return list(values.to_delayed(optimize_graph=False).ravel())


def measure(partition: Any, name: str) -> tuple[int, Any]:
    """Return how many rows it has, and its columns: their names, or the shape of a row."""
    if issparse(partition):
        raise TypeError(f"{name} is sparse, which a Dask estimator cannot be fitted on.")
    if is_pandas_like_dataframe(partition):
        return len(partition), list(partition.columns)
    return len(partition), getattr(partition, "shape", ())[1:]


def cut(partition: Any, rows: slice) -> Any:
    return getattr(partition, "iloc", partition)[rows]


def without_rows(partition: Any) -> Any:
    if isinstance(partition, list | tuple):
        return np.empty((0, *np.shape(partition[0])))
    return cut(partition, slice(0, 0))


def join(pieces: list[Any]) -> Any:
    """Join them as computing the collection would."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if is_pandas_like_dataframe(first) or is_pandas_like_series(first):
        from dask.dataframe.dispatch import concat

        return concat(pieces, ignore_index=True, ignore_order=True)
    if any(map(np.ma.isMaskedArray, pieces)):
        return np.ma.concatenate(pieces)
    if isinstance(first, list | tuple):
        return [item for each in pieces for item in each]
    return np.concatenate(pieces)


def compute_together(*values: Any) -> list[Any]:
    """Return them on the client, from one graph, so that their rows stay in step."""
    lists = [split(each, "An argument") for each in values]
    return [join(each) for each in dask.compute(*lists, optimize_graph=False)]
