"""The step that appends derived columns, and the table that computes them as it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from gbdt_sk._data import Table, number_categories
from gbdt_sk._data.columns import Array, array_module, widen
from gbdt_sk._data.table import Texts
from gbdt_sk._utils import FloatArray, cached_property


class Block(Protocol):
    """Some rows of the user's columns: as arrays on either device, or as nodes of an ONNX graph."""

    @property
    def xp(self) -> Any:
        """Has `asarray`, `floor`, `searchsorted`, `take` and `where`, as NumPy does."""

    def numbers(self, column: int) -> Array:
        """Return float64 values."""

    def codes(self, column: int) -> Array:
        """Return a categorical column's `number_categories`."""

    def texts(self, column: int) -> Texts: ...


class Derivation(Protocol):
    """Makes `width` inputs from one or two columns, with the same bits on every platform."""

    @property
    def columns(self) -> tuple[int, ...]: ...

    @property
    def width(self) -> int: ...

    def compute(self, block: Block) -> Sequence[Array]: ...

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> list[str]: ...


@dataclass(frozen=True)
class DerivedColumns:
    """The `FeatureStep` whose inputs follow the user's `n_columns` columns."""

    n_columns: int
    derivations: tuple[Derivation, ...]

    @cached_property
    def positions(self) -> list[range]:
        """The inputs of each derivation."""
        bounds = accumulate((each.width for each in self.derivations), initial=self.n_columns)
        return [range(*pair) for pair in pairwise(bounds)]

    def transform(self, table: Table) -> Table:
        """A fit's own rows have their derived columns already, which may be out of fold."""
        return table if isinstance(table, DerivedTable) else DerivedTable.over(table, self, {})

    def transform_few(self, rows: FloatArray) -> FloatArray:
        return np.asarray(self.transform(Table.of(rows)).read(slice(None)))

    def sources(self) -> dict[int, tuple[int, ...]]:
        pairs = zip(self.derivations, self.positions, strict=True)
        return {at: tuple(sorted(each.columns)) for each, positions in pairs for at in positions}

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> dict[int, str]:
        labels = (label for each in self.derivations for label in each.labels(columns, outputs))
        return dict(enumerate(labels, self.n_columns))


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class DerivedTable(Table):
    """A table with its derived columns."""

    base: Table
    step: DerivedColumns
    out_of_fold: Mapping[int, FloatArray]  # [row][input], in place of some derivations' own values

    @classmethod
    def over(
        cls, base: Table, step: DerivedColumns, out_of_fold: Mapping[int, FloatArray]
    ) -> "DerivedTable":
        shape = base.n_rows, step.positions[-1].stop
        unused: tuple[Any, Any, Any] = None, None, {}
        dtype = np.dtype(np.float64)
        own: Any = {"stream": base.stream, "base": base, "step": step, "out_of_fold": out_of_fold}
        return cls(*shape, base.on_gpu, dtype, *unused, **own)

    def take(self, rows: np.ndarray) -> "DerivedTable":
        taken = {index: values[rows] for index, values in self.out_of_fold.items()}
        return replace(self, n_rows=len(rows), base=self.base.take(rows), out_of_fold=taken)

    def read(self, rows: slice, columns: slice = slice(None)) -> Array:
        start, stop, _ = columns.indices(self.n_columns)
        own = widen(self.base.read(rows, slice(start, stop)))
        xp = array_module(own)
        result = xp.empty((len(own), stop - start), self.dtype, order="F")
        result[:, : own.shape[1]] = own
        known = {start + index: result[:, index] for index in range(own.shape[1])}
        block = _TableBlock(self.base, rows, xp, known)
        for index, positions in enumerate(self.step.positions):
            if wanted := range(max(start, positions.start), min(stop, positions.stop)):
                values = self._compute(index, block)
                for at in wanted:
                    result[:, at - start] = xp.asarray(values[at - positions.start])
        return result

    def _compute(self, index: int, block: "_TableBlock") -> Any:
        if index in self.out_of_fold:
            return self.out_of_fold[index][block.rows].T
        with np.errstate(all="ignore"):  # the trees take infinities and NaN
            return self.step.derivations[index].compute(block)


@dataclass(frozen=True)
class _TableBlock:
    """The `Block` of some rows of a table. It reads each column once."""

    table: Table
    rows: slice
    xp: Any
    known: dict[int, Array]

    def numbers(self, column: int) -> Array:
        if column not in self.known:
            self.known[column] = widen(self.table.read(self.rows, slice(column, column + 1)))[:, 0]
        return self.known[column]

    def codes(self, column: int) -> Array:
        return number_categories(self.numbers(column))

    def texts(self, column: int) -> Texts:
        return self.table.read_texts(self.rows, column)
