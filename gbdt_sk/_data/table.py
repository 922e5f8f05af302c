"""The encoded table that the backends read, and the schema that says what its columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gbdt_sk._data.category_index import CategoryIndex
from gbdt_sk._data.columns import Array, Reader, RowSelection, array_module
from gbdt_sk._data.names import Headers
from gbdt_sk._data.profiles import Profile
from gbdt_sk._data.scalars import Category
from gbdt_sk._data.streams import Stream, StreamedColumn
from gbdt_sk._utils import BoolArray, cached_property, spans

Kind: TypeAlias = Literal["number", "category", "ordinal", "datetime", "duration", "text"]
MAX_TEXT_CHARACTERS = 1 << 18  # the rest of a longer text is not read


@dataclass(frozen=True)
class Feature:
    """One column. A categorical one is encoded as each value's position in `categories`.

    An ordinal one is encoded as the position in `order`, which the trees then treat as a number.
    Free text is encoded as its length, and `Table.read_texts` gives the text itself.
    """

    kind: Kind
    categories: tuple[Category, ...] = ()
    order: tuple[Category, ...] = ()
    profile: Profile = field(default=Profile(), compare=False)

    @property
    def has_categories(self) -> bool:
        return self.kind in ("category", "ordinal")

    @property
    def values(self) -> tuple[Category, ...]:
        return self.categories or self.order

    @cached_property
    def index(self) -> CategoryIndex:
        return CategoryIndex(self.values, self.profile)


@dataclass(frozen=True)
class Schema:
    """The columns in order, with their names if the table had text names."""

    features: tuple[Feature, ...]
    names: tuple[str, ...] | None = None
    other_names: Headers | None = None  # of a frame whose names were not text

    @property
    def headers(self) -> Headers | None:
        return self.names or self.other_names

    @property
    def labels(self) -> tuple[str, ...]:
        """The names, or else x0, x1... as in scikit-learn."""
        return self.names or tuple(f"x{position}" for position in range(len(self.features)))

    @cached_property
    def is_all_numbers(self) -> bool:
        """Whether every column is numeric. Cached, to keep predicting one row fast."""
        return self._kinds.count("number") == len(self.features)

    @cached_property
    def is_categorical(self) -> BoolArray:
        if self.is_all_numbers:
            return np.zeros(len(self.features), np.bool_)
        return np.array(self._kinds) == "category"

    @property
    def times(self) -> set[int]:
        """The columns of dates and of durations."""
        return {at for at, kind in enumerate(self._kinds) if kind in ("datetime", "duration")}

    @property
    def _kinds(self) -> list[Kind]:
        return list(map(attrgetter("kind"), self.features))


class Texts(NamedTuple):
    """A column of free text, as `values[codes]`. A missing text is None, as the last value is."""

    values: list[str | None]
    codes: np.ndarray


@dataclass(slots=True, eq=False, repr=False)
class Table:
    """The user's data as floats, converted a block at a time. Reading changes no state.

    A column comes from its entry in `readers` if it has one, and otherwise from `matrix`,
    where `mask` marks missing cells. `selection` holds the source's row for each of ours.
    A sparse table is only its CSR array, `sparse`.
    """

    n_rows: int
    n_columns: int
    on_gpu: bool
    dtype: np.dtype
    matrix: Array | None
    mask: np.ndarray | None
    readers: Mapping[int, Reader]
    sparse: Any = None
    selection: np.ndarray | None = None
    texts: Mapping[int, Texts] = field(default_factory=dict)  # of the source's rows
    stream: Stream | None = None  # if there is one, read the rows in order, and on one thread

    @classmethod
    def of(cls, matrix: Array) -> "Table":
        """Wrap a matrix of floats."""
        on_gpu = not isinstance(matrix, np.ndarray)
        return cls(len(matrix), matrix.shape[1], on_gpu, matrix.dtype, matrix, None, {})

    def take(self, rows: np.ndarray) -> "Table":
        """The table of these rows, given in increasing order. No dense data is copied."""
        if self.sparse is not None:
            return replace(self, n_rows=len(rows), sparse=self.sparse[rows])
        selection = rows if self.selection is None else self.selection[rows]
        return replace(self, n_rows=len(rows), selection=selection)

    def only_sparse(self, columns: np.ndarray) -> "Table":
        """The table of these columns of a sparse one, given in increasing order."""
        if len(columns) == self.n_columns:
            return self
        return replace(self, n_columns=len(columns), sparse=self.sparse[:, columns])

    @property
    def plain_matrix(self) -> Array | None:
        """The source's matrix, if it needs no conversion. `selection` still applies."""
        if self.matrix is None or self.readers or self.mask is not None:
            return None
        return self.matrix if self.matrix.dtype == self.dtype else None

    def read(self, rows: slice, columns: slice = slice(None)) -> Array:
        """An aligned 2-D block of `dtype`, with any strides. It may be the caller's memory.

        Missing is NaN, a category is its position, and a time is microseconds.
        """
        if self.sparse is not None:
            return self.sparse[rows, columns].toarray()
        source_rows, n_rows = self._locate(rows)
        if (matrix := self.plain_matrix) is not None:
            return self._as_floats(matrix[:, columns][source_rows], copy=False)

        positions = range(self.n_columns)[columns]
        if self.matrix is None:
            block = np.empty((n_rows, len(positions)), dtype=self.dtype, order="F")
        else:
            is_view = isinstance(source_rows, slice)
            block = self._as_floats(self.matrix[:, columns][source_rows], copy=is_view)
            if self.mask is not None:
                block[self.mask[:, columns][source_rows]] = np.nan
        streamed = {}
        with np.errstate(over="ignore"):
            for index, position in enumerate(positions if n_rows and self.readers else ()):
                if isinstance(reader := self.readers.get(position), StreamedColumn):
                    streamed[index] = reader.key
                elif reader:
                    block[:, index] = reader(source_rows)
        if self.stream and streamed:
            keys = [*streamed.values()]
            numbers = self.stream.read(source_rows, keys, self.dtype, self.selection)
            if len(streamed) == len(positions):
                return numbers
            block[:, [*streamed]] = numbers
        return block

    def blocks(self, rows: slice, step: int) -> list[slice]:
        """Cut some rows into blocks of `step`, or into a stream's windows, which need no copy."""
        if self.stream and self.readers and rows == slice(0, self.n_rows):
            return self.stream.window_spans(self.selection)
        return [*spans(rows.stop, step, start=rows.start)]

    def read_texts(self, rows: slice, column: int) -> Texts:
        values, codes = self.texts[column]
        return Texts(values, codes[self._locate(rows)[0]])

    def _locate(self, rows: slice) -> tuple[RowSelection, int]:
        """The source's rows and their count: a slice if they are consecutive, to give views."""
        start, stop, step = rows.indices(self.n_rows)
        assert step == 1
        if stop <= start:
            return slice(0, 0), 0
        if self.selection is None:
            return slice(start, stop), stop - start
        positions = self.selection[rows]
        first, count = int(positions[0]), len(positions)
        if positions[-1] == first + count - 1 and (positions[1:] != positions[:-1]).all():
            return slice(first, first + count), count
        return array_module(self.matrix).asarray(positions) if self.on_gpu else positions, count

    def _as_floats(self, block: Array, *, copy: bool) -> Array:
        if not copy and block.dtype == self.dtype and (self.on_gpu or block.flags.aligned):
            return block
        # A long double beyond float64's range becomes infinite, which is as extreme to a tree.
        with np.errstate(over="ignore"):
            return block.astype(self.dtype)


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class SomeColumns(Table):
    """Some columns of another table."""

    base: Table
    columns: np.ndarray

    @classmethod
    def over(cls, base: Table, columns: np.ndarray) -> "SomeColumns":
        shape = base.n_rows, len(columns)
        return cls(
            *shape,
            base.on_gpu,
            base.dtype,
            None,
            None,
            {},
            stream=base.stream,
            base=base,
            columns=columns,
        )

    def take(self, rows: np.ndarray) -> "SomeColumns":
        return self.over(self.base.take(rows), self.columns)

    def read(self, rows: slice, columns: slice = slice(None)) -> Array:
        block = self.base.read(rows)
        return block[:, array_module(block).asarray(self.columns[columns])]
