"""Reading the numbers of a table that is not in memory, in passes from its start."""

import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import zip_longest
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
from gbdt_sk._utils import AnyArray, open_progress_bar


class Window(NamedTuple):
    """Some consecutive rows."""

    n_rows: int
    open_column: Callable[[Any], Column]  # by its key: a name or a position
    frame: Any = None
    # Converts many columns in one call, to a matrix for each chunk of rows, or gives none.
    to_matrices: Callable[[Sequence[Any], np.dtype], list[AnyArray]] = lambda *_: []


class Stream:
    """A table's place in a pass. Rows before that place, or other columns, start another pass.

    `read` makes a pass over some columns, in windows of these `sizes`. Every pass reads the
    `witnesses` too. Those and all other numbers must be as they were before. Threads convert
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
    ) -> None:
        self._name, self._sizes, self._read = name, sizes, read
        self._witnesses, self._verbose, self._n_ahead = witnesses, verbose, n_ahead
        self._starts = np.cumsum([0, *sizes])
        self.n_rows = int(self._starts[-1])
        self._checksums: dict[tuple[Any, ...], int] = {}
        self._pass: Generator[list[AnyArray], None, None] | None = None
        self._place_of: dict[Any, int] = {}  # of the pass's columns, in its matrices
        self._dtype, self._index = np.dtype(np.float64), -1
        self._matrices: list[AnyArray] = []  # of the window at that index

    def close(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass, self._matrices = None, []

    def windows(self, columns: Sequence[Any]) -> Generator[Window, None, None]:
        """Make a pass."""
        for index, window in self._numbered_windows(columns):
            self._check_witnesses(index, window)
            yield window

    def read(self, rows: RowSelection, columns: Sequence[Any], dtype: np.dtype) -> AnyArray:
        """Return one or more rows of some columns, as a view if they lie in one matrix."""
        start, last = (rows.start, rows.stop - 1) if isinstance(rows, slice) else rows[[0, -1]]
        pieces = []
        while True:
            index = int(self._starts.searchsorted(start, "right")) - 1
            self._move_to(index, columns, dtype)
            places: Any = [self._place_of[each] for each in columns]
            if places == list(range(places[0], places[-1] + 1)):
                places = slice(places[0], places[-1] + 1)
            first = int(self._starts[index])
            for matrix in self._matrices:
                if len(piece := _take_rows(matrix, first, rows)):
                    pieces.append(piece[:, places])
                first += len(matrix)
            if last < first:
                return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            start = first if isinstance(rows, slice) else int(rows[rows.searchsorted(first)])

    def factorise(self, column: Any) -> Factors:
        coder = Coder(self.n_rows)
        for window in self.windows([column]):
            coder.add(window.open_column(column))
        return coder.factors()

    def _numbered_windows(
        self, columns: Sequence[Any]
    ) -> Generator[tuple[int, Window], None, None]:
        windows = self._read([*dict.fromkeys([*columns, *self._witnesses])])
        pairs = zip_longest(self._sizes, (each for each in windows if each.n_rows))
        with open_progress_bar(self.n_rows, self._verbose, f"reading {self._name} ", False) as bar:
            for index, (size, window) in enumerate(pairs):
                if window is None or window.n_rows != size:
                    raise SourceChangedError.of(self._name, "its number of rows")
                if bar is not None:
                    bar.update(size)
                yield index, window

    def _move_to(self, index: int, columns: Sequence[Any], dtype: np.dtype) -> None:
        has_columns = dtype == self._dtype and all(map(self._place_of.__contains__, columns))
        if self._pass is None or index < self._index or not has_columns:
            self.close()
            self._pass, self._index = self._converted_windows(columns, dtype), -1
            self._place_of, self._dtype = {key: at for at, key in enumerate(columns)}, dtype
        while self._index < index:
            self._matrices = []  # before the next ones take their memory
            self._matrices, self._index = next(self._pass), self._index + 1
            if self._index + 1 == len(self._sizes):
                next(self._pass, None)  # to see that no rows follow

    def _converted_windows(
        self, columns: Sequence[Any], dtype: np.dtype
    ) -> Generator[list[AnyArray], None, None]:
        windows = self._numbered_windows(columns)
        if not self._n_ahead:
            yield from (self._convert(*each, columns, dtype) for each in windows)
            return
        with ThreadPoolExecutor(self._n_ahead, "gbdt_sk") as threads:
            begun = deque[Future[list[AnyArray]]]()
            for each in windows:
                begun.append(threads.submit(self._convert, *each, columns, dtype))
                if len(begun) > self._n_ahead:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()

    def _convert(
        self, index: int, window: Window, columns: Sequence[Any], dtype: np.dtype
    ) -> list[AnyArray]:
        self._check_witnesses(index, window)
        matrices = window.to_matrices(columns, dtype)
        if not matrices:
            matrices = [np.empty((window.n_rows, len(columns)), dtype, order="F")]
            for place, column in enumerate(columns):
                matrices[0][:, place] = window.open_column(column).read(slice(None))
        bits = np.dtype(f"u{dtype.itemsize}")
        sums = np.sum([each.view(bits).sum(0, bits) for each in matrices], 0, bits)
        for column, checksum in zip(columns, sums.tolist(), strict=True):
            self._compare((column, index, bits.itemsize), checksum)
        return matrices

    def _check_witnesses(self, index: int, window: Window) -> None:
        """A sum is faster than these checksums, but would not notice another order."""
        for column in self._witnesses:
            numbers = np.ascontiguousarray(window.open_column(column).read(slice(None)))
            self._compare((column, index), zlib.crc32(numbers.data))

    def _compare(self, key: tuple[Any, ...], checksum: int) -> None:
        if self._checksums.setdefault(key, checksum) != checksum:
            raise SourceChangedError.of(self._name, f"the values of its column {key[0]!r}")


def _take_rows(matrix: AnyArray, first: int, rows: RowSelection) -> AnyArray:
    """Return those of the rows that a matrix has, whose own start at the `first`."""
    if isinstance(rows, slice):
        return matrix[max(rows.start - first, 0) : max(rows.stop - first, 0)]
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
    for window in stream.windows([*coders, *beside]) if coders or beside else ():
        for key, coder in coders.items():
            if (column := window.open_column(key)).content not in ("text", "missing"):
                raise TypeError(f"The column {key!r} holds objects. Cast it to a type of its own.")
            coder.add(column)
        keep(window)

    def open_column(position: int, label: str) -> Column:
        key = keys[position]
        return (
            coders[key].column(label) if key in coders else StreamedColumn(stream, key, likes[key])
        )

    return open_column
