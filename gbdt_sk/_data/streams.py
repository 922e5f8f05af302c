"""Reading the numbers of a table that is not in memory, in passes from its start."""

import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise, starmap, zip_longest
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._data.columns import (
    Column,
    Factors,
    MissingColumn,
    RowSelection,
    TextColumn,
    code_dtype,
)
from gbdt_sk._threads import Item, map_ahead
from gbdt_sk._utils import AnyArray, open_progress_bar

_NO_MATRIX: AnyArray = np.empty((0, 0), np.bool_)


class Window(NamedTuple):
    """Some consecutive rows."""

    n_rows: int
    open_column: Callable[[Any], Column]  # by its key: a name or a position
    frame: Any = None
    # Converts many columns in one call, if their types allow that.
    to_matrix: Callable[[Sequence[Any], np.dtype], AnyArray | None] = lambda *_: None


class Stream:
    """A table's place in a pass. Rows before that place, or other columns, start another pass.

    `read` makes a pass over some columns, in windows of these `sizes`. Every pass reads the
    `witnesses` too. Those and all other numbers must be as they were before. Threads prepare
    `n_ahead` windows while the caller deals with an earlier one.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[int],
        read: Callable[[list[Any]], Iterable[Window]],
        witnesses: Sequence[Any] = (),
        verbose: int = 0,
        n_ahead: int = 0,
        release_memory: Callable[[], None] = lambda: None,
    ) -> None:
        self._name, self._sizes, self._read = name, sizes, read
        self._witnesses, self._verbose, self._n_ahead = witnesses, verbose, n_ahead
        self._release_memory = release_memory
        self._starts = np.cumsum([0, *sizes])
        self.n_rows = int(self._starts[-1])
        self.spans = [*starmap(slice, pairwise(self._starts.tolist()))]  # each window's rows
        self._checksums: dict[tuple[Any, ...], int] = {}
        self._pass: Generator[AnyArray, None, None] | None = None
        self._place_of: dict[Any, int] = {}  # of the pass's columns, in its matrices
        self._index, self._matrix = -1, _NO_MATRIX  # of the window that it has reached

    def close(self) -> None:
        """End the pass. A later read starts another."""
        if self._pass:
            self._pass.close()
        self._pass, self._matrix = None, _NO_MATRIX

    def rest(self) -> None:
        """Close, and have the library give back what it keeps for another pass."""
        self.close()
        self._release_memory()

    def windows(self, columns: Sequence[Any]) -> Generator[Window, None, None]:
        """Make a pass."""
        return self._make_pass(columns, lambda _, window: window)

    def read(self, rows: RowSelection, columns: Sequence[Any], dtype: np.dtype) -> AnyArray:
        """Return one or more rows of some columns, as a view if they lie in one window."""
        start, last = (rows.start, rows.stop - 1) if isinstance(rows, slice) else rows[[0, -1]]
        pieces = []
        while True:
            index = int(self._starts.searchsorted(start, "right")) - 1
            self._move_to(index, columns, dtype)
            places: Any = [self._place_of[each] for each in columns]
            if places == list(range(places[0], places[-1] + 1)):
                places = slice(places[0], places[-1] + 1)
            first, end = self._starts[index : index + 2].tolist()
            pieces.append(_take_rows(self._matrix, first, rows)[:, places])
            if last < end:
                return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            start = end if isinstance(rows, slice) else rows[rows.searchsorted(end)]

    def factorise(self, column: Any) -> Factors:
        coder = Coder(self.n_rows)
        with closing(self.windows([column])) as windows:
            for window in windows:
                coder.add(window.open_column(column))
        return coder.factors()

    def _move_to(self, index: int, columns: Sequence[Any], dtype: np.dtype) -> None:
        has_columns = dtype == self._matrix.dtype and all(map(self._place_of.__contains__, columns))
        if self._pass is None or index < self._index or not has_columns:
            self.close()
            self._pass = self._make_pass(columns, partial(self._convert, columns, dtype))
            self._place_of, self._index = {key: at for at, key in enumerate(columns)}, -1
        while self._index < index:
            self._matrix = _NO_MATRIX  # before the next one takes its memory
            self._matrix, self._index = next(self._pass), self._index + 1
            if self._index + 1 == len(self._sizes):
                next(self._pass, None)  # to see that no rows follow

    def _make_pass(
        self, columns: Sequence[Any], prepare: Callable[[int, Window], Item]
    ) -> Generator[Item, None, None]:
        def check_and_prepare(numbered: tuple[int, tuple[int | None, Window | None]]) -> Item:
            index, (size, window) = numbered
            if window is None or window.n_rows != size:
                raise SourceChangedError.of(self._name, "its number of rows")
            for column in self._witnesses:  # unlike a sum, a CRC notices another order
                numbers = np.ascontiguousarray(window.open_column(column).read(slice(None)))
                self._compare((column, index), zlib.crc32(numbers.data))
            return prepare(index, window)

        windows = self._read([*dict.fromkeys([*columns, *self._witnesses])])
        pairs = enumerate(zip_longest(self._sizes, filter(attrgetter("n_rows"), windows)))
        with (
            closing(map_ahead(check_and_prepare, pairs, self._n_ahead)) as results,
            open_progress_bar(self.n_rows, self._verbose, f"reading {self._name} ", False) as bar,
        ):
            for size in self._sizes:
                if bar is not None:
                    bar.update(size)
                yield next(results)
            next(results, None)

    def _convert(
        self, columns: Sequence[Any], dtype: np.dtype, index: int, window: Window
    ) -> AnyArray:
        if (matrix := window.to_matrix(columns, dtype)) is None:
            matrix = np.empty((window.n_rows, len(columns)), dtype, order="F")
            for place, column in enumerate(columns):
                matrix[:, place] = window.open_column(column).read(slice(None))
        bits = matrix.view(f"u{dtype.itemsize}")
        for column, checksum in zip(columns, bits.sum(0, bits.dtype).tolist(), strict=True):
            self._compare((column, index, dtype.itemsize), checksum)
        return matrix

    def _compare(self, key: tuple[Any, ...], checksum: int) -> None:
        if self._checksums.setdefault(key, checksum) != checksum:
            raise SourceChangedError.of(self._name, f"the values of its column {key[0]!r}")


def _take_rows(matrix: AnyArray, first: int, rows: RowSelection) -> AnyArray:
    """Return the rows that lie in a matrix. `first` is the number of its first row."""
    if isinstance(rows, slice):
        return matrix[max(rows.start - first, 0) : rows.stop - first]
    start, stop = rows.searchsorted([first, first + len(matrix)])
    return matrix.T.take(rows[start:stop] - first, axis=1).T  # a column at a time, as they lie


class SourceChangedError(ValueError):
    """A table gave other rows than in an earlier pass."""

    @classmethod
    def of(cls, name: str, what: str) -> "SourceChangedError":
        return cls(
            f"{name} changed between two passes of the fit, in {what}. It must give the same rows "
            "in the same order each time, so its files may not change, and a query may not sample, "
            "shuffle, group or join in an order of its own."
        )


class StreamedColumn(Column):
    """Numbers or times. A `Table` reads all such columns together, through `Stream.read`."""

    def __init__(self, stream: Stream, key: Any, like: Column) -> None:
        self.stream, self.key, self.content = stream, key, like.content
        self.fits_float32, self.float_type = like.fits_float32, like.float_type
        self.zones, self.time_zone = like.zones, like.time_zone

    def read(self, rows: RowSelection) -> AnyArray:
        rows = slice(*rows.indices(self.stream.n_rows)) if isinstance(rows, slice) else rows
        if not (rows.stop > rows.start if isinstance(rows, slice) else len(rows)):
            return np.empty(0)
        return self.stream.read(rows, [self.key], np.dtype(np.float64))[:, 0]

    __call__ = read

    def factorise(self) -> Factors:
        return self.stream.factorise(self.key)


class Coder:
    """Joins one column's windows, as the factors of the whole column."""

    def __init__(self, n_rows: int) -> None:
        self._code_of: dict[Any, int] = {}
        self._codes, self._n_done = np.empty(n_rows, np.int8), 0
        self._orders: set[tuple[Any, ...]] = set()
        self._like: Column | None = None

    def add(self, column: Column) -> None:
        factors, code_of = column.factors, self._code_of
        codes = [code_of.setdefault(value, len(code_of)) for value in factors.values]
        self._codes = self._codes.astype(code_dtype(len(code_of)), copy=False)
        start, self._n_done = self._n_done, self._n_done + len(factors.codes)
        self._codes[start : self._n_done] = np.array([*codes, -1], self._codes.dtype)[factors.codes]
        if column.content != "missing":
            self._like = column
            self._orders.add(tuple(column.order()))

    def factors(self) -> Factors:
        return Factors(list(self._code_of), self._codes)

    def column(self, label: str) -> Column:
        if self._like is None:
            return MissingColumn(len(self._codes))
        column = TextColumn(self.factors(), label, has_category_dtype=self._like.has_category_dtype)
        order = list(self._orders.pop()) if len(self._orders) == 1 else []
        column.order = lambda: order
        return column


def read_first_pass(
    stream: Stream,
    empty: Window,
    keys: Sequence[Any],
    beside: Sequence[Any] = (),
    keep: Callable[[Window], None] = lambda _: None,
) -> Callable[[int, str], Column]:
    """Return what opens these columns by their positions. Those of text are then held, as codes.

    `keep` is shown each window, which has the columns `beside` them too.
    """
    likes = {key: empty.open_column(key) for key in keys}
    coders = {
        key: Coder(stream.n_rows)
        for key, like in likes.items()
        if like.content in ("text", "missing")
    }
    with closing(stream.windows([*coders, *beside])) as windows:
        for window in windows if coders or beside else ():
            for key, coder in coders.items():
                if (column := window.open_column(key)).content not in ("text", "missing"):
                    raise TypeError(
                        f"The column {key!r} holds objects. Cast it to a type of its own."
                    )
                coder.add(column)
            keep(window)

    def open_column(position: int, label: str) -> Column:
        key = keys[position]
        return (
            coders[key].column(label) if key in coders else StreamedColumn(stream, key, likes[key])
        )

    return open_column
