"""Reading the numbers of a table that is not in memory, in passes from its start."""

import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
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
    """Some rows, in a row."""

    n_rows: int
    open_column: Callable[[Any], Column]  # by its key: a name or a position
    frame: Any = None
    # A column's floats as they lie in memory, to save joining them. It gives none for other types.
    view_floats: Callable[[Any], list[AnyArray]] = lambda _: []


class Stream:
    """A table's place in a pass. Rows before that place, or other columns, start another pass.

    `read` makes a pass over some columns, in windows of these `sizes`. Every pass reads the
    `witnesses` too. Those and all other numbers must be as they were before.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[int],
        read: Callable[[list[Any]], Iterable[Window]],
        witnesses: Sequence[Any] = (),
        verbose: int = 0,
    ) -> None:
        self._name, self._sizes, self._read = name, sizes, read
        self._witnesses, self._verbose = witnesses, verbose
        self._starts = np.cumsum([0, *sizes])
        self.n_rows = int(self._starts[-1])
        self._checksums: dict[tuple[Any, int], int] = {}
        self._pass: Generator[Window, None, None] | None = None
        self._window: Window | None = None
        self._columns, self._index = set[Any](), -1
        self._numbers: dict[Any, list[AnyArray]] = {}  # of that window, in chunks

    def close(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass, self._window, self._numbers = None, None, {}

    def windows(self, columns: Sequence[Any]) -> Generator[Window, None, None]:
        """Make a pass."""
        windows = self._read([*dict.fromkeys([*columns, *self._witnesses])])
        pairs = zip_longest(self._sizes, (each for each in windows if each.n_rows))
        with open_progress_bar(self.n_rows, self._verbose, f"reading {self._name} ", False) as bar:
            for index, (size, window) in enumerate(pairs):
                if window is None or window.n_rows != size:
                    raise SourceChangedError.of(self._name, "its number of rows")
                for column in self._witnesses:
                    self._convert(window, index, column)
                if bar is not None:
                    bar.update(size)
                yield window

    def fill(self, block: AnyArray, rows: RowSelection, columns: Mapping[int, Any]) -> None:
        """Write some rows into a block. `columns` has the key for each of its columns to fill."""
        done = 0
        while columns and done < len(block):
            first = rows.start + done if isinstance(rows, slice) else int(rows[done])
            index = int(self._starts.searchsorted(first, "right")) - 1
            start, end = self._starts[index : index + 2].tolist()
            if isinstance(rows, slice):
                stop = min(done + end - first, len(block))
                within: Any = slice(first - start, first - start + stop - done)
            else:
                stop = int(rows.searchsorted(end))
                within = rows[done:stop] - start
            window = self._move_to(index, [*columns.values()])
            for place, column in columns.items():
                if column not in self._numbers:
                    self._numbers[column] = self._convert(window, index, column)
                _copy_rows(self._numbers[column], within, block[done:stop, place])
            done = stop

    def factorise(self, column: Any) -> Factors:
        coder = Coder(self.n_rows)
        for window in self.windows([column]):
            coder.add(window.open_column(column))
        return coder.factors()

    def _move_to(self, index: int, columns: list[Any]) -> Window:
        if self._pass is None or index < self._index or not self._columns.issuperset(columns):
            self.close()
            self._pass, self._columns, self._index = self.windows(columns), set(columns), -1
        while self._index < index or self._window is None:
            self._window, self._numbers = None, {}  # before the next one takes their memory
            self._window, self._index = next(self._pass), self._index + 1
            if self._index + 1 == len(self._sizes):
                next(self._pass, None)  # to see that no rows follow
        return self._window

    def _convert(self, window: Window, index: int, column: Any) -> list[AnyArray]:
        chunks = window.view_floats(column) or [window.open_column(column).read(slice(None))]
        checksum = 0
        for chunk in chunks:
            bits = np.ascontiguousarray(chunk).view(f"u{chunk.itemsize}")
            if column in self._witnesses:  # a sum is faster, but would not notice another order
                checksum = zlib.crc32(bits.data, checksum)
            else:
                checksum = (checksum + int(bits.sum(dtype=bits.dtype))) % 256**chunk.itemsize
        if self._checksums.setdefault((column, index), checksum) != checksum:
            raise SourceChangedError.of(self._name, f"the values of its column {column!r}")
        return chunks


def _copy_rows(chunks: list[AnyArray], rows: RowSelection, target: AnyArray) -> None:
    """Copy some rows, in rising order, of a column that comes in chunks."""
    start = done = 0
    for chunk in chunks:
        if isinstance(rows, slice):
            values = chunk[max(rows.start - start, 0) : max(rows.stop - start, 0)]
        else:
            values = chunk[rows[done : rows.searchsorted(start + len(chunk))] - start]
        target[done : done + len(values)] = values
        start, done = start + len(chunk), done + len(values)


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
    """Numbers or times. A `Table` reads all such columns together, through `Stream.fill`."""

    def __init__(self, stream: Stream, key: Any, like: Column) -> None:
        self.stream, self.key, self.content = stream, key, like.content
        self.fits_float32, self.float_type = like.fits_float32, like.float_type
        self.zones, self.time_zone = like.zones, like.time_zone

    def read(self, rows: RowSelection) -> AnyArray:
        rows = slice(*rows.indices(self.stream.n_rows)) if isinstance(rows, slice) else rows
        block = np.empty((rows.stop - rows.start if isinstance(rows, slice) else len(rows), 1))
        self.stream.fill(block, rows, {0: self.key})
        return block[:, 0]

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
