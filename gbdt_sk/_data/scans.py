"""Tables that their library reads in batches: Arrow's datasets and polars' lazy frames."""

import importlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from typing import Any

import narwhals as nw
import numpy as np

from gbdt_sk._utils import AnyArray, cached_property, spans

_WINDOW_CELLS, _MIN_WINDOW_ROWS = 1 << 21, 1 << 12
_WINDOWS_PER_TABLE = 256
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def is_scannable(X: Any) -> bool:
    """Imports nothing: whoever made such a table has imported its library."""
    dataset = getattr(sys.modules.get("pyarrow.dataset"), "Dataset", ())
    return isinstance(X, (dataset, getattr(sys.modules.get("polars"), "LazyFrame", ())))


def open_scan(X: Any, name: str) -> "Scan":
    return (_PolarsScan if hasattr(X, "collect_schema") else _ArrowScan)(X, name)


class Scan(ABC):
    """A table that can be read from its start, again and again.

    Its batches are cut anew into *windows*, which have the same rows in every pass.
    """

    _errors: tuple[type[Exception], ...]

    def __init__(self, table: Any, name: str) -> None:
        self._table, self.name = table, name
        with self._reading():
            self._empty = self._without_rows()
        names = list(getattr(self._empty, "column_names", None) or self._empty.columns)
        if len(set(names)) < len(names):
            raise ValueError(f"{name} has duplicate column names. Rename or drop them.")
        self.empty = nw.from_native(self._empty, eager_only=True)
        self.columns = [each for each in names if not _PANDAS_INDEX.fullmatch(each)]

    @cached_property
    def n_rows(self) -> int:
        with self._reading():
            return self._count_rows()

    def check_files(self, columns: Sequence[str]) -> None:  # noqa: B027
        """Refuse files that differ in these columns, where the library would not."""

    def release_memory(self) -> None:  # noqa: B027
        """Return the library's freed memory to the system."""

    def count_by_file(self) -> list[int]:
        """Return each file's rows, if batches are known to end where the files do."""
        return []

    def windows(
        self, columns: Sequence[str], n_rows: int, first_sizes: Sequence[int] = ()
    ) -> Generator[nw.DataFrame[Any], None, None]:
        """Yield these columns, in the first sizes and then by `n_rows`. The last may be empty."""
        sizes, pieces, n_held = chain(first_sizes, repeat(n_rows)), list[Any](), 0
        size = next(sizes)
        with self._reading():
            for batch in self._batches(columns, n_rows):
                pieces, n_held = [*pieces, batch], n_held + len(batch)
                while n_held >= size:
                    joined, n_held = self.join(pieces), n_held - size
                    pieces = [joined.slice(size)] if n_held else []
                    yield nw.from_native(joined.slice(0, size), eager_only=True)
                    size = next(sizes)
        last = self.join(pieces) if pieces else self._select(self._empty, columns)
        yield nw.from_native(last, eager_only=True)

    def select(self, frame: nw.DataFrame[Any], columns: Sequence[str]) -> Any:
        """Return some columns of a window, as the library's own frame."""
        return self._select(frame.to_native(), columns)

    @abstractmethod
    def to_numpy(self, frame: Any, column: str) -> AnyArray:
        """Return a column of plain numbers, as a view where possible. What is missing is NaN."""

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise ValueError(f"Cannot read {self.name}: {error}") from error

    @abstractmethod
    def _without_rows(self) -> Any: ...

    @abstractmethod
    def _count_rows(self) -> int: ...

    @abstractmethod
    def _batches(self, columns: Sequence[str], n_rows: int) -> Iterator[Any]: ...

    @abstractmethod
    def _select(self, frame: Any, columns: Sequence[str]) -> Any: ...

    @abstractmethod
    def join(self, frames: list[Any]) -> Any: ...


def count_window_rows(n_columns: int, n_rows: int | None = None, scale: int = 1) -> int:
    """Several windows are held at once, so a table of few rows gets smaller ones."""
    most = _WINDOW_CELLS // max(n_columns, 1)
    share = most if n_rows is None else min(max(n_rows // _WINDOWS_PER_TABLE, most // 4), most)
    return max(share * scale, _MIN_WINDOW_ROWS)


def cut_part(n_rows: int, most_rows: int) -> Iterator[slice]:
    """Return the rows of each window of one file or partition."""
    return spans(n_rows, _even_share(n_rows, most_rows))


def cut_into_windows(lengths: Sequence[int], most_rows: int) -> list[int]:
    """Return the windows' sizes, for parts of these lengths."""
    return [rows.stop - rows.start for each in lengths for rows in cut_part(each, most_rows)]


def _even_share(n_rows: int, most_rows: int) -> int:
    """Return the rows of each of a part's windows but the last."""
    return -(-n_rows // -(-n_rows // most_rows)) if n_rows else most_rows


class _ArrowScan(Scan):
    def __init__(self, table: Any, name: str) -> None:
        self._arrow = arrow = sys.modules["pyarrow"]
        self._errors = (
            OSError,
            arrow.ArrowInvalid,
            arrow.ArrowTypeError,
            arrow.ArrowNotImplementedError,
        )
        super().__init__(table, name)

    def check_files(self, columns: Sequence[str]) -> None:
        """Arrow takes the first file's schema. It drops other columns, and casts or fills these."""
        table, by_file = self._table, {}
        for path in getattr(table, "files", ()):
            with self._reading():
                by_file[path] = table.format.inspect(path, table.filesystem)
        stored = {column for schema in by_file.values() for column in schema.names}
        first = set(next(iter(by_file.values())).names if by_file else ())
        # A schema that the user gave may leave out columns, but then the first file has them too.
        ignored = {each for each in stored - first if not _PANDAS_INDEX.fullmatch(each)}
        for path, schema in by_file.items():
            if schema == table.schema:
                continue
            problems = [
                f"has the column {each!r}, which the first lacks"
                for each in sorted(ignored.intersection(schema.names) - set(self.columns))
            ]
            problems += filter(
                None, (self._compare(each, schema) for each in columns if each in stored)
            )
            if problems:
                raise ValueError(
                    f"The files of {self.name} differ in their schemas: {path!r} {problems[0]}. "
                    "Write them alike."
                )

    def to_numpy(self, frame: Any, column: str) -> AnyArray:
        return np.asarray(frame.column(column).to_numpy())

    def _compare(self, column: str, schema: Any) -> str | None:
        if column not in schema.names:
            return f"lacks the column {column!r}"
        fields = self._table.schema.field(column), schema.field(column)
        expected, found = (getattr(each.type, "value_type", each.type) for each in fields)
        schemas = [self._arrow.schema([(column, each)]) for each in (expected, found)]
        with suppress(*self._errors):
            common = self._arrow.unify_schemas(schemas, promote_options="permissive").types[0]
            if common == expected or "string" in str(expected):
                return None
        return f"has {found} in the column {column!r}, where the dataset has {expected}"

    def _without_rows(self) -> Any:
        return self._table.schema.empty_table()

    def _count_rows(self) -> int:
        return int(self._table.count_rows())

    def release_memory(self) -> None:
        self._arrow.default_memory_pool().release_unused()

    def count_by_file(self) -> list[int]:
        with self._reading():
            return [each.count_rows() for each in self._parquet_files or ()]

    @cached_property
    def _parquet_files(self) -> list[Any] | None:
        parquet_format = sys.modules["pyarrow.dataset"].ParquetFileFormat
        if isinstance(getattr(self._table, "format", None), parquet_format):
            with suppress(ValueError):  # a filtered dataset does not show its files
                return list(self._table.get_fragments())
        return None

    def _batches(self, columns: Sequence[str], n_rows: int) -> Iterator[Any]:
        """A dataset reads whole row groups ahead. Only a Parquet file's own reader does not."""
        dataset, table, fragments = sys.modules["pyarrow.dataset"], self._table, self._parquet_files
        if fragments is not None:
            schema = self._select(self._empty, columns).schema
            for fragment in fragments:
                yield from self._read_parquet(fragment, schema, n_rows)
            return
        fields = {each: dataset.field(each) for each in columns}  # a name may have a dot
        for batch in table.to_batches(
            columns=fields, batch_size=n_rows, batch_readahead=1, fragment_readahead=1
        ):
            yield self._arrow.Table.from_batches([batch])

    def _read_parquet(self, fragment: Any, schema: Any, n_rows: int) -> Iterator[Any]:
        arrow, parquet = self._arrow, importlib.import_module("pyarrow.parquet")
        of_folders = sys.modules["pyarrow.dataset"].get_partition_keys(
            fragment.partition_expression
        )
        with fragment.open() as source:
            file = parquet.ParquetFile(source, buffer_size=1 << 14, pre_buffer=False)
            in_file, names = set(file.schema_arrow.names), schema.names
            others = [each for each in schema if each.name not in in_file]
            groups = [each.id for each in fragment.row_groups]
            stored = [each for each in names if each in in_file]
            size = _even_share(sum(each.num_rows for each in fragment.row_groups), n_rows)
            for batch in file.iter_batches(size, groups, stored) if groups else ():
                table = arrow.Table.from_batches([batch])
                for each in others:
                    value = arrow.array([of_folders.get(each.name)], each.type)
                    table = table.append_column(each, value.take(np.zeros(len(batch), np.int8)))
                if table.schema != schema:  # this casts, and unlike `cast` allows any nulls
                    table = arrow.Table.from_arrays(table.select(names).columns, schema=schema)
                yield table

    def _select(self, frame: Any, columns: Sequence[str]) -> Any:
        return frame.select(list(columns))

    def join(self, frames: list[Any]) -> Any:
        return self._arrow.concat_tables(frames)


class _PolarsScan(Scan):
    def __init__(self, table: Any, name: str) -> None:
        self._polars = sys.modules["polars"]
        self._errors = OSError, self._polars.exceptions.PolarsError
        super().__init__(table, name)

    def to_numpy(self, frame: Any, column: str) -> AnyArray:
        return np.asarray(frame.get_column(column).to_numpy())

    def _without_rows(self) -> Any:
        return self._polars.DataFrame(schema=self._table.collect_schema())

    def _count_rows(self) -> int:
        return int(self._table.select(self._polars.len()).collect(engine="streaming").item())

    def _batches(self, columns: Sequence[str], n_rows: int) -> Iterator[Any]:
        n_read = 0
        for batch in self._select(self._table, columns).collect_batches(chunk_size=n_rows):
            n_read += len(batch)
            yield batch
        if n_read < self.n_rows:  # where polars panics, its batches just end
            raise OSError(
                f"polars gave only {n_read:,} of its {self.n_rows:,} rows. A file is damaged, or "
                "the number of rows changes from pass to pass."
            )

    def _select(self, frame: Any, columns: Sequence[str]) -> Any:
        """By position, since polars would take a name such as "^a.*$" for a pattern."""
        place_of = {name: at for at, name in enumerate(frame.collect_schema())}
        return frame.select(self._polars.nth([place_of[each] for each in columns]))

    def join(self, frames: list[Any]) -> Any:
        return self._polars.concat(frames, rechunk=False)
