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

_EMPTY: AnyArray = np.empty(0, np.int64)
_CRC_ROWS = 64


class Window(NamedTuple):
    """Some consecutive rows. A column's key is its name or its position."""

    n_rows: int
    open_column: Callable[[Any], Column]
    frame: Any = None
    view_column: Callable[[Any], AnyArray | None] = lambda _: None  # if it is of plain numbers

    def numbers(self, key: Any) -> AnyArray:
        if (view := self.view_column(key)) is not None:
            return view
        return np.asarray(self.open_column(key).read(slice(None)), np.float64)


class _Numbers(NamedTuple):
    """A window's numbers. The rows that a pass expects to be read are ready as a matrix."""

    columns: Sequence[AnyArray] | AnyArray = ()  # of all its rows
    rows: AnyArray = _EMPTY
    matrix: AnyArray = _EMPTY

    def take(self, rows: AnyArray, places: list[int]) -> AnyArray:
        start = int(self.rows.searchsorted(rows[0]))
        if not np.array_equal(self.rows[start : start + len(rows)], rows):
            taken = [self.columns[each][rows] for each in places]
            return np.array(taken, self.matrix.dtype).T
        is_run = places == list(range(places[0], places[-1] + 1))
        chosen = slice(places[0], places[-1] + 1) if is_run else places
        return self.matrix[start : start + len(rows), chosen]


class Stream:
    """A table's place in a pass. Rows before that place, or other columns, start another pass.

    `read` makes a pass over some columns, in windows of these `sizes`. Every pass reads the
    `witnesses` too. Those and all other numbers must be as they were before. Threads prepare
    `n_ahead` windows while the caller deals with an earlier one, in memory from `allocate`.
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
        self.allocate: Callable[[int, np.dtype], AnyArray] = np.empty
        self._checksums: dict[tuple[Any, ...], int] = {}
        self._pass: Generator[_Numbers, None, None] | None = None
        self._place_of: dict[Any, int] = {}  # of the pass's columns, in its matrices
        self._index, self._numbers = -1, _Numbers()  # of the window that it has reached

    def close(self) -> None:
        """End the pass. A later read starts another."""
        if self._pass:
            self._pass.close()
        self._pass, self._numbers = None, _Numbers()

    def rest(self) -> None:
        """Close, and have the library give back what it keeps for another pass."""
        self.close()
        self._release_memory()

    def windows(self, columns: Sequence[Any]) -> Generator[Window, None, None]:
        """Make a pass."""
        return self._make_pass(columns, lambda _, window: window)

    def window_spans(self, selection: AnyArray | None) -> list[slice]:
        """Return each window's part of all the rows, or of the selected ones."""
        starts = self._starts if selection is None else selection.searchsorted(self._starts)
        return [*starmap(slice, pairwise(np.unique(starts).tolist()))]

    def read(
        self,
        rows: RowSelection,
        columns: Sequence[Any],
        dtype: np.dtype,
        selection: AnyArray | None = None,
    ) -> AnyArray:
        """Return one or more rows of some columns, as a view if they lie in one window.

        If this starts a pass, that expects only the rows in `selection` to be read.
        """
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        result, n_done = _EMPTY, 0
        while n_done < len(rows):
            index = int(self._starts.searchsorted(rows[n_done], "right")) - 1
            self._move_to(index, columns, dtype, selection)
            places = [self._place_of[each] for each in columns]
            piece = self._numbers.take(self._rows_in(index, rows), places)
            if len(piece) == len(rows):
                return piece
            result = result if n_done else np.empty((len(rows), len(columns)), dtype, order="F")
            result[n_done : n_done + len(piece)], n_done = piece, n_done + len(piece)
        return result

    def factorise(self, column: Any) -> Factors:
        coder = Coder(self.n_rows)
        with closing(self.windows([column])) as windows:
            for window in windows:
                coder.add(window.open_column(column))
        return coder.factors()

    def _rows_in(self, index: int, rows: AnyArray) -> AnyArray:
        """Return the rows that lie in a window, counted from its start."""
        start, stop = rows.searchsorted(self._starts[index : index + 2])
        return np.asarray(rows[start:stop] - self._starts[index])

    def _move_to(
        self, index: int, columns: Sequence[Any], dtype: np.dtype, selection: AnyArray | None
    ) -> None:
        has_columns = dtype == self._numbers.matrix.dtype and self._place_of.keys() >= {*columns}
        if self._pass is None or index < self._index or not has_columns:
            self.close()
            self._pass = self._make_pass(columns, partial(self._convert, columns, dtype, selection))
            self._place_of, self._index = {key: at for at, key in enumerate(columns)}, -1
        while self._index < index:
            self._numbers = _Numbers()  # before the next one takes its memory
            self._numbers, self._index = next(self._pass), self._index + 1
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
                numbers = np.ascontiguousarray(window.numbers(column))
                self._compare((column, index, "order"), zlib.crc32(numbers.data))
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
        self,
        keys: Sequence[Any],
        dtype: np.dtype,
        selection: AnyArray | None,
        index: int,
        window: Window,
    ) -> _Numbers:
        columns = [*map(window.numbers, keys)]
        for key, column in zip(keys, columns, strict=True):
            self._compare((key, index), _checksum(column))
        if selection is None:
            cells = np.concatenate(columns, out=self.allocate(len(keys) * window.n_rows, dtype))
            by_column = cells.reshape(len(keys), -1)
            return _Numbers(by_column, np.arange(window.n_rows), by_column.T)
        rows = self._rows_in(index, selection)
        by_column = self.allocate(len(keys) * len(rows), dtype).reshape(len(keys), -1)
        for target, column in zip(by_column, columns, strict=True):
            target[:] = column.take(rows)
        return _Numbers(columns, rows, by_column.T)

    def _compare(self, key: tuple[Any, ...], checksum: int) -> None:
        if self._checksums.setdefault(key, checksum) != checksum:
            raise SourceChangedError.of(self._name, f"the values of its column {key[0]!r}")


def _checksum(column: AnyArray) -> int:
    """The sum notices one changed value, and the CRC of a sample a change to all, as of sign."""
    bits = column.view(f"u{column.itemsize}")
    total = int(bits.sum(dtype=f"u{max(column.itemsize, 4)}"))
    return total << 32 | zlib.crc32(bits[:: len(bits) // _CRC_ROWS + 1].tobytes())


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
