"""The arguments of `fit` on the cluster, and which worker takes which of their rows."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_sk._data.labelled import RawData
from gbdt_sk._peers import Peers, RowPartition
from gbdt_sk._utils import BoolArray, Int64Array
from gbdt_sk.dask import _partitions
from gbdt_sk.dask._cluster import Cluster
from gbdt_sk.dask._mail import WorkerLostError
from gbdt_sk.exceptions import ClusterError

_NAMES = ("X", "y", "sample_weight", "offset")


@dataclass(frozen=True)
class Share:
    """One worker's part of the training, or of the validation, arguments."""

    sizes: Int64Array
    is_held: BoolArray
    # For each argument: a plain value, or pieces, each a partition's key and some of its rows.
    arguments: list[Any]

    @property
    def keys(self) -> set[Any]:
        return {key for each in self.arguments if isinstance(each, list) for key, _ in each}

    def assemble(self, peers: Peers, partitions: dict[Any, Any]) -> RawData:
        def join(pieces: list[tuple[Any, slice]]) -> Any:
            return _partitions.join(
                [_partitions.cut(partitions[key], rows) for key, rows in pieces]
            )

        X, y, weights, offset = (
            join(each) if isinstance(each, list) else each for each in self.arguments
        )
        if X is None:
            return RawData(None, None, None, None)
        return RawData(
            X, y, weights, offset, all_rows=RowPartition(peers, self.sizes, self.is_held)
        )


class Placement:
    """It holds the partitions' futures, so that Dask keeps them, and recomputes any lost."""

    def __init__(self, cluster: Cluster, given: RawData, held: RawData) -> None:
        self.cluster, client = cluster, cluster.client
        self._values = {
            name + suffix: value
            for suffix, arguments in (("", given), ("_val", held))
            for name, value in zip(_NAMES, arguments, strict=False)
        }
        delayed = {
            name: _partitions.split(value, name)
            for name, value in self._values.items()
            if value is not None and (name.startswith("X") or not np.isscalar(value))
        }
        flat = [each for partitions in delayed.values() for each in partitions]
        futures = iter(client.compute(flat, optimize_graph=False))  # as one graph, to share tasks
        self._partitions = {name: [next(futures) for _ in each] for name, each in delayed.items()}
        self._sizes: dict[str, Int64Array] = {}
        self._empties: dict[str, Any] = {}

    def futures(self, keys: list[Any]) -> list[Any]:
        futures = [each for partitions in self._partitions.values() for each in partitions]
        by_key = {each.key: each for each in [*futures, *self._empties.values()]}
        return [by_key[key] for key in keys]

    def close(self) -> None:
        """A traceback may keep the futures alive."""
        for futures in [*self._partitions.values(), self._empties.values()]:
            for each in futures:
                each.release()
        self._partitions, self._empties = {}, {}

    def _measure(self) -> None:
        """Wait until every partition is there."""
        client = self.cluster.client
        counts = [
            client.map(_partitions.measure, futures, name=name, pure=False)
            for name, futures in self._partitions.items()
        ]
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
            self._empties[name] = client.submit(_partitions.without_rows, fullest, pure=False)

    def assign(self) -> dict[str, list[Share]]:
        """Return the shares of each worker that has rows, the one with the first rows first."""
        self._measure()
        holders = {name: self._choose_holders(name) for name in ("X", "X_val")}
        addresses = dict.fromkeys(each for of_X in holders.values() for each in of_X if each)
        return {
            address: [
                self._share(name[1:], np.array([each == address for each in of_X], np.bool_))
                for name, of_X in holders.items()
            ]
            for address in addresses
        }

    def _choose_holders(self, name: str) -> list[str | None]:
        """Of several workers that have a partition, take the one with the fewest rows so far."""
        if name not in self._partitions:
            return []
        found = self.cluster.call(lambda: self.cluster.client.who_has(self._partitions[name]))
        holders, loads = list[str | None](), Counter[Any]()
        for future, size in zip(self._partitions[name], self._sizes[name], strict=True):
            if size and not found.get(future.key):
                raise WorkerLostError(f"A partition of {name} was lost.")
            holders.append(min(found[future.key], key=loads.__getitem__) if size else None)
            loads[holders[-1]] += size
        return holders

    def _share(self, suffix: str, is_held: BoolArray) -> Share:
        sizes = self._sizes.get("X" + suffix, np.empty(0, np.int64))
        stops = sizes.cumsum()[is_held]
        spans = list(zip((stops - sizes[is_held]).tolist(), stops.tolist(), strict=True))
        arguments = [
            self._pieces(name, spans) if name in self._partitions else self._values[name]
            for name in (each + suffix for each in _NAMES)
        ]
        return Share(sizes, is_held, arguments)

    def _pieces(self, name: str, spans: list[tuple[int, int]]) -> list[tuple[Any, slice]]:
        """The argument may be partitioned otherwise than X."""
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
