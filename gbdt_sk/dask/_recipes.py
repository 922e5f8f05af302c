"""Large partitions that a worker computes anew for each pass, so that it never holds them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.base import tokenize
from dask.optimization import cull
from distributed import futures_of
from narwhals.dependencies import is_pandas_dataframe

from gbdt_sk._data import Source, lazy
from gbdt_sk._data.reading import read_table
from gbdt_sk._data.scans import count_window_rows, cut_into_windows, cut_part
from gbdt_sk._data.streams import SourceChangedError, Stream, Window, read_first_pass

_MAX_RECIPE_BYTES = 1 << 18  # a larger one holds the rows themselves


@dataclass(frozen=True)
class Receipt:
    """What stands for a partition that was computed, measured and dropped."""

    recipe: bytes
    token: str
    n_rows: int
    empty: Any  # the partition with no rows

    def load(self) -> Any:
        partition = dask.get(*cloudpickle.loads(self.recipe))
        if tokenize(partition) != self.token:
            raise SourceChangedError.of("X", "a partition")
        return partition


def as_receipts(partitions: list[Any]) -> list[Any]:
    """Return delayed partitions, where large ones give a `Receipt` if each has tasks of its own."""
    graph = partitions[0].dask
    layers = getattr(graph, "layers", {}).values()
    if any(each.annotations for each in layers) or futures_of(partitions[0]):
        return partitions
    graph, recipes, seen = dict(graph), [], set[Any]()
    for each in partitions:
        tasks = cull(graph, [each.key])[0]
        if not seen.isdisjoint(tasks):
            return partitions
        seen.update(tasks)
        try:
            recipes.append(cloudpickle.dumps((tasks, each.key)))
        except TypeError:  # only workers in this process could run it
            return partitions
        if len(recipes[-1]) > _MAX_RECIPE_BYTES:
            return partitions
    most_cells, drop = lazy.SMALL_CELLS // len(partitions), dask.delayed(_drop_if_large)
    return [drop(*pair, most_cells) for pair in zip(partitions, recipes, strict=True)]


def _drop_if_large(partition: Any, recipe: bytes, most_cells: int) -> Any:
    is_table = (type(partition) is np.ndarray and partition.ndim == 2) or is_pandas_dataframe(
        partition
    )
    if not is_table or partition.size <= most_cells:
        return partition
    empty = _take(partition, 0, 0).copy()
    return Receipt(recipe, tokenize(partition), len(partition), empty)


def load(piece: Any) -> Any:
    return piece.load() if isinstance(piece, Receipt) else piece


def open_stream(pieces: list[Any], name: str) -> Source | None:
    """Return a worker's partitions as one table that is read in passes, if their types allow it."""
    if not any(isinstance(each, Receipt) for each in pieces):
        return None
    likes = [each.empty if isinstance(each, Receipt) else each for each in pieces]
    types = {
        tuple(map(str, each.dtypes)) if is_pandas_dataframe(each) else (each.dtype.name,)
        for each in likes
    }
    if len(types) > 1 or any(each.startswith(("object", "period")) for each in chain(*types)):
        return None

    like = read_table(_take(likes[0], 0, 0), name)
    step = count_window_rows(like.n_columns)

    def read(columns: list[int]) -> Iterator[Window]:
        for partition in map(load, pieces):
            for rows in cut_part(len(partition), step):
                yield _as_window(read_table(_take(partition, rows.start, rows.stop), name))
            del partition  # before the next one takes its memory

    lengths = [each.n_rows if isinstance(each, Receipt) else len(each) for each in pieces]
    stream = Stream(name, cut_into_windows(lengths, step), read)
    open_column = read_first_pass(stream, _as_window(like), range(like.n_columns))
    shape = stream.n_rows, like.n_columns
    return replace(
        like,
        shape=shape,
        open_column=open_column,
        matrix=None,
        stream=stream,
        has_data_in_index=False,
    )


def _take(partition: Any, start: int, stop: int) -> Any:
    return getattr(partition, "iloc", partition)[start:stop]


def _as_window(source: Source) -> Window:
    return Window(source.n_rows, source.column)
