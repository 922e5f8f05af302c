"""Dask collections as partitions, and which worker takes which of their rows in a fit."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series
from scipy.sparse import issparse, vstack

from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.lazy import choose_features, find_named
from gbdt_sk._peers import Peers, RowPartition
from gbdt_sk._utils import BoolArray, Int64Array
from gbdt_sk.dask._cluster import Cluster
from gbdt_sk.dask._recipes import Receipt, as_receipts, load, open_stream
from gbdt_sk.dask._transport import WorkerLostError
from gbdt_sk.exceptions import ClusterError

_NAMES = ("X", "y", "sample_weight", "offset", "groups")


@dataclass(frozen=True)
class Shard:
    """One worker's part of the training, or of the validation, arguments."""

    sizes: Int64Array  # the rows in each of X's partitions
    is_held: BoolArray  # whether this worker has the partition
    # For each argument: a plain value, or pieces, each a partition's key and some of its rows.
    arguments: list[Any]

    @property
    def keys(self) -> set[Any]:
        return {key for each in self.arguments if isinstance(each, list) for key, _ in each}

    def assemble(self, peers: Peers, partitions: dict[Any, Any], name: str) -> RawData:
        """Join the pieces of each argument into this worker's rows."""

        def join(argument: Any) -> Any:
            if not isinstance(argument, list):
                return argument
            pieces = [_cut(partitions[key], rows) for key, rows in argument]
            return open_stream(pieces, name) or _join([*map(load, pieces)])

        X, y, weights, offset, groups = map(join, self.arguments)
        if X is None:
            return RawData(None, None, None, None)
        all_rows = RowPartition(peers, self.sizes, self.is_held)
        return RawData(X, y, weights, offset, groups, all_rows=all_rows)


class Placement:
    """The futures of all partitions. While they are held, Dask recomputes any that is lost."""

    def __init__(
        self, cluster: Cluster, train: RawData, validation: RawData, may_recompute: bool
    ) -> None:
        self.cluster, client = cluster, cluster.client
        self._values = {
            name + suffix: value
            for suffix, arguments in (("", train), ("_val", validation))
            for name, value in zip(_NAMES, arguments, strict=False)
        }
        delayed = {
            name: split(value, name)
            for name, value in self._values.items()
            if value is not None and (name.startswith("X") or not np.isscalar(value))
        }
        for name in delayed.keys() & {"X", "X_val"} if may_recompute else ():
            delayed[name] = as_receipts(delayed[name])
        flat = [each for partitions in delayed.values() for each in partitions]
        if not may_recompute:  # an earlier attempt's y may linger, and be of other rows than X
            cluster.wait_until_forgotten({each.key for each in flat})
        futures = iter(client.compute(flat, optimize_graph=False))  # as one graph, to share tasks
        self._partitions = {name: [next(futures) for _ in each] for name, each in delayed.items()}
        self._sizes: dict[str, Int64Array] = {}
        self._empties: dict[str, Any] = {}  # each argument with no rows, for a worker that has none

    def futures(self, keys: list[Any]) -> list[Any]:
        futures = itertools.chain(*self._partitions.values(), self._empties.values())
        by_key = {each.key: each for each in futures}
        return [by_key[key] for key in keys]

    def close(self) -> None:
        """Release the futures, which a traceback might otherwise keep alive."""
        for each in itertools.chain(*self._partitions.values(), self._empties.values()):
            each.release()
        self._partitions, self._empties = {}, {}

    def _measure(self) -> None:
        """Wait for every partition, and check its columns and its number of rows."""
        client = self.cluster.client
        measure = partial(client.map, _measure, pure=False)
        counts = [measure(futures, name=name) for name, futures in self._partitions.items()]
        everything = client.submit(list, counts)
        try:
            measures = dict(zip(self._partitions, self.cluster.result(everything), strict=True))
        finally:
            for each in [everything, *itertools.chain(*counts)]:
                each.release()
        for name, each in measures.items():
            _check_columns(name, each)
        sizes = {name: np.array([size for size, _ in each]) for name, each in measures.items()}
        if self._sizes:
            if not all(np.array_equal(sizes[name], each) for name, each in self._sizes.items()):
                raise ClusterError(
                    "Dask recomputed a lost worker's partitions, but got other rows."
                )
            return
        _check_sizes(sizes)
        self._sizes = sizes
        for name, futures in self._partitions.items():
            fullest = futures[sizes[name].argmax()]
            self._empties[name] = client.submit(_without_rows, fullest, pure=False)

    def assign(self) -> dict[str, list[Shard]]:
        """Return the training and validation shards of each worker with rows, in rank order."""
        self._measure()
        owners = {name: self._choose_workers(name) for name in ("X", "X_val")}
        addresses = dict.fromkeys(each for of_X in owners.values() for each in of_X if each)
        return {
            address: [
                self._shard(name[1:], np.array([each == address for each in of_X], np.bool_))
                for name, of_X in owners.items()
            ]
            for address in addresses
        }

    def _choose_workers(self, name: str) -> list[str | None]:
        """Of several workers that have a partition, take the one with the fewest rows so far."""
        if name not in self._partitions:
            return []
        found = self.cluster.call(lambda: self.cluster.client.who_has(self._partitions[name]))
        owners, loads = list[str | None](), Counter[Any]()
        for future, size in zip(self._partitions[name], self._sizes[name], strict=True):
            if size and not found.get(future.key):
                raise WorkerLostError(f"A partition of {name} was lost.")
            owners.append(min(found[future.key], key=loads.__getitem__) if size else None)
            loads[owners[-1]] += size
        return owners

    def _shard(self, suffix: str, is_held: BoolArray) -> Shard:
        sizes = self._sizes.get("X" + suffix, np.empty(0, np.int64))
        stops = sizes.cumsum()[is_held]
        spans = list(zip((stops - sizes[is_held]).tolist(), stops.tolist(), strict=True))
        arguments = [
            self._pieces(name, spans) if name in self._partitions else self._values[name]
            for name in (each + suffix for each in _NAMES)
        ]
        return Shard(sizes, is_held, arguments)

    def _pieces(self, name: str, spans: list[tuple[int, int]]) -> list[tuple[Any, slice]]:
        """Locate these spans of rows in an argument, whose partitions may differ from X's."""
        futures, sizes = self._partitions[name], self._sizes[name]
        stops = sizes.cumsum()
        starts = (stops - sizes).tolist()
        pieces = [
            (futures[index].key, slice(max(start - starts[index], 0), stop - starts[index]))
            for start, stop in spans
            for index in range(stops.searchsorted(start, "right"), stops.searchsorted(stop) + 1)
            if sizes[index]
        ]
        return pieces or [(self._empties[name].key, slice(None))]


def _check_columns(name: str, measures: list[tuple[int, Any]]) -> None:
    filled = [(index, columns) for index, (size, columns) in enumerate(measures) if size]
    for (before, expected), (index, found) in itertools.pairwise(filled):
        for first, second in itertools.zip_longest(expected, found):
            if first == second or (first != first and second != second):  # a name may be NaN
                continue
            raise ValueError(
                f"The partitions of {name} must have the same columns in the same order, but "
                f"partition {index} has {second!r} where partition {before} has {first!r}."
            )


def _check_sizes(sizes: dict[str, Int64Array]) -> None:
    for name, each in sizes.items():
        table = "X_val" if name.endswith("_val") else "X"
        if not sizes[table].any():
            raise ValueError(f"{table} has 0 sample(s), while a minimum of 1 is required.")
        if each.sum() != sizes[table].sum():
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {table} has "
                f"{sizes[table].sum()} rows, and {name} has {each.sum()}."
            )


def take_named(given: RawData, suffix: str, fitted: Sequence[str] | None) -> RawData:
    """Put the columns of a frame in place of their names, and leave only the features in X."""
    if not is_frame(given.X) or given.X.ndim != 2:
        return given
    columns = list(given.X.columns)
    named = find_named(given, columns, suffix)
    features = choose_features(columns, [*itertools.chain(*named.values())], fitted)
    is_same = features == columns or not (named or len(features) < len(columns))
    values = {
        field: given.X[names if isinstance(getattr(given, field), list | tuple) else names[0]]
        for field, names in named.items()
    }
    return given._replace(X=given.X if is_same else given.X[features], **values)


def is_frame(values: Any) -> bool:
    """Whether this is a Dask data frame or series."""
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


def _measure(partition: Any, name: str) -> tuple[int, Any]:
    """Return how many rows it has, and its columns: their names, or the shape of a row."""
    if isinstance(partition, Receipt):
        return partition.n_rows, _measure(partition.empty, name)[1]
    if issparse(partition) and not name.startswith(("X", "y")):
        raise TypeError(f"{name} is sparse. Pass a dense array.")
    if issparse(partition):
        return partition.shape[0], partition.shape[1:]
    if is_pandas_like_dataframe(partition):
        return len(partition), list(partition.columns)
    return len(partition), getattr(partition, "shape", ())[1:]


def _cut(partition: Any, rows: slice) -> Any:
    if isinstance(partition, Receipt):  # only X has those, whose pieces are whole
        return partition
    if issparse(partition):
        return partition.tocsr()[rows]
    return getattr(partition, "iloc", partition)[rows]


def _without_rows(partition: Any) -> Any:
    if isinstance(partition, Receipt):
        return partition.empty
    if isinstance(partition, list | tuple):
        return np.empty((0, *np.shape(partition[0])))
    return _cut(partition, slice(0, 0))


def _join(pieces: list[Any]) -> Any:
    """Concatenate partitions, as computing their collection would."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if is_pandas_like_dataframe(first) or is_pandas_like_series(first):
        from dask.dataframe.dispatch import concat

        join = partial(concat, ignore_index=True, ignore_order=True)
        return _join_frames(pieces, join) if first.ndim == 2 else join(pieces)
    if issparse(first):
        return vstack(pieces)
    if any(map(np.ma.isMaskedArray, pieces)):
        return np.ma.concatenate(pieces)
    if isinstance(first, list | tuple):
        return [item for each in pieces for item in each]
    return np.concatenate(pieces)


def _join_frames(pieces: list[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Keep the names, and each order of categories that all the pieces agree on."""
    names = pieces[0].columns
    if names.dtype.kind in "iu":  # Dask misplaces categorical columns among integer names.
        joined = join([each.rename(columns=str) for each in pieces])
        joined.columns = names
    else:
        joined = join(pieces)
    for at, dtypes in enumerate(zip(*(each.dtypes for each in pieces), strict=True)):
        if getattr(dtypes[0], "ordered", False) and all(each == dtypes[0] for each in dtypes):
            joined.isetitem(at, joined.iloc[:, at].astype(dtypes[0]))
    return joined


def compute_together(*values: Any) -> list[Any]:
    """Compute collections in one graph, so that their rows stay aligned."""
    lists = [split(each, "An argument") for each in values]
    return [_join(each) for each in dask.compute(*lists, optimize_graph=False)]
