"""Reading the numbers of a table that is not in memory, in passes from its start."""

import zlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from gbdt_sk._data.columns import (
    Column,
    Factors,
    MissingColumn,
    RowSelection,
    TextColumn,
    code_dtype,
)
from gbdt_sk._data.frame_columns import read_series
from gbdt_sk._data.messages import column_label
from gbdt_sk._data.scans import Scan, count_window_rows
from gbdt_sk._utils import AnyArray, open_progress_bar


def is_streamed(dtype: Any) -> bool:
    """Other columns are kept in memory, as codes."""
    return bool(
        dtype.is_numeric() or isinstance(dtype, nw.Boolean | nw.Datetime | nw.Date | nw.Duration)
    )


class Stream:
    """A scan's place in a pass. Rows before that place, or other columns, start another pass.

    Every pass reads the `witnesses` too. Those and all other numbers must be as they were before.
    """

    def __init__(
        self, scan: Scan, n_rows: int, n_columns: int, witnesses: Sequence[str], verbose: int
    ) -> None:
        self._scan, self.n_rows, self._verbose = scan, n_rows, verbose
        self._window_rows, self._witnesses = count_window_rows(n_columns), witnesses
        self._checksums: dict[tuple[str, int], int] = {}
        self._pass: Generator[nw.DataFrame[Any], None, None] | None = None
        self._columns, self._index = set[str](), -1
        self._numbers: dict[str, AnyArray] = {}  # of the window at that index

    def close(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass, self._columns, self._numbers, self._window = None, set(), {}, self._scan.empty

    def windows(self, columns: Sequence[str]) -> Generator[nw.DataFrame[Any], None, None]:
        """Make a pass."""
        columns = [*dict.fromkeys([*columns, *self._witnesses])]
        title, size = f"reading {self._scan.name} ", self._window_rows
        with open_progress_bar(self.n_rows, self._verbose, title, leave=False) as bar:
            for index, window in enumerate(self._scan.windows(columns, size)):
                if len(window) != min(size, self.n_rows - index * size):
                    raise self._change("its number of rows")
                for column in self._witnesses if len(window) else ():
                    self._convert(window, index, column)
                if bar is not None:
                    bar.update(len(window))
                if len(window):
                    yield window

    def fill(self, block: AnyArray, rows: RowSelection, columns: Mapping[int, str]) -> None:
        """Write some rows into a block. `columns` has the name for each of its columns to fill."""
        size, done = self._window_rows, 0
        while columns and done < len(block):
            first = rows.start + done if isinstance(rows, slice) else int(rows[done])
            index, start = divmod(first, size)
            if isinstance(rows, slice):
                stop = min(done + size - start, len(block))
                within: Any = slice(start, start + stop - done)
            else:
                stop = int(rows.searchsorted((index + 1) * size))
                within = rows[done:stop] - index * size
            self._move_to(index, [*columns.values()])
            for place, column in columns.items():
                if column not in self._numbers:
                    self._numbers[column] = self._convert(self._window, index, column)
                block[done:stop, place] = self._numbers[column][within]
            done = stop

    def factorise(self, column: str) -> Factors:
        coder = Coder(self.n_rows)
        for window in self.windows([column]):
            coder.add(self.open_column(window, column))
        return coder.factors()

    def open_column(self, window: nw.DataFrame[Any], column: str) -> Column:
        return read_series(window.get_column(column), column_label(self._scan.name, (column,), 0))

    def _move_to(self, index: int, columns: list[str]) -> None:
        if self._pass is None or index < self._index or not self._columns.issuperset(columns):
            self.close()
            self._pass, self._columns, self._index = self.windows(columns), set(columns), -1
        while self._index < index:
            self._window, self._numbers, self._index = next(self._pass), {}, self._index + 1
            if (self._index + 1) * self._window_rows >= self.n_rows:
                next(self._pass, None)  # to see that no rows follow

    def _convert(self, window: nw.DataFrame[Any], index: int, column: str) -> AnyArray:
        numbers = np.ascontiguousarray(self.open_column(window, column).read(slice(None)))
        bits = numbers.view(f"u{numbers.itemsize}")
        # A sum is faster, but would not notice another order.
        checksum = (
            zlib.crc32(bits.data) if column in self._witnesses else int(bits.sum(dtype=bits.dtype))
        )
        if self._checksums.setdefault((column, index), checksum) != checksum:
            raise self._change(f"the values of its column {column!r}")
        return numbers

    def _change(self, what: str) -> ValueError:
        return ValueError(
            f"{self._scan.name} changed between two passes of the fit, in {what}. It must give the "
            "same rows in the same order each time, so its files may not change, and a query may "
            "not sample, shuffle, group or join in an order of its own."
        )


class StreamedColumn(Column):
    """Numbers or times. A `Table` reads all such columns together, through `Stream.fill`."""

    def __init__(self, stream: Stream, name: str, like: Column) -> None:
        self.stream, self.name, self.content = stream, name, like.content
        self.fits_float32, self.float_type = like.fits_float32, like.float_type
        self.zones, self.time_zone = like.zones, like.time_zone

    def read(self, rows: RowSelection) -> AnyArray:
        rows = slice(*rows.indices(self.stream.n_rows)) if isinstance(rows, slice) else rows
        block = np.empty((rows.stop - rows.start if isinstance(rows, slice) else len(rows), 1))
        self.stream.fill(block, rows, {0: self.name})
        return block[:, 0]

    __call__ = read

    def factorise(self) -> Factors:
        return self.stream.factorise(self.name)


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
