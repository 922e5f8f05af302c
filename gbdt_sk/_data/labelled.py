"""Labelled rows at each stage: as given to `fit`, checked, and encoded as numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._data import Schema, Source, encode
from gbdt_sk._data.scans import is_scannable
from gbdt_sk._data.table import Table
from gbdt_sk._data.weights import Weights, are_whole, class_totals, describe_weights
from gbdt_sk._peers import RowPartition
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int64Array

# Kernels number rows with 32-bit integers.
_MAX_ROWS = 2**31 - 2**16
_OF_ROWS = "targets", "offsets", "queries", "groups", "times", "upper_bounds"


class RawData(NamedTuple):
    """The training or the validation arguments of `fit`, as the user gave them."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    groups: Any = None
    qid: Any = None
    all_rows: RowPartition | None = None  # None unless other processes have rows too

    @property
    def has_several_tables(self) -> bool:
        if not (isinstance(self.X, list | tuple) and self.X):
            return False
        first = self.X[0]
        if isinstance(first, list | tuple):  # a row, unless it has rows itself
            return any(isinstance(each, list | tuple | Mapping) for each in first[:1])
        return is_scannable(first) or len(getattr(first, "shape", ())) == 2

    def validation_sets(self) -> list["RawData"]:
        """Return the validation arguments set by set, where X is a list of tables."""
        if not self.has_several_tables:
            return [self]
        names, lists = {"weights": "sample_weight"}, {}
        for field in ("y", "weights", "offset", "qid"):
            values = getattr(self, field)
            lists[field] = values = [None] * len(self.X) if values is None else values
            if not isinstance(values, list | tuple) or len(values) != len(self.X):
                raise ValueError(
                    f"X_val is a list of {len(self.X)} table(s), so {names.get(field, field)}_val "
                    "must be a list with an item for each."
                )
        return [
            RawData(X, **{field: values[at] for field, values in lists.items()})
            for at, X in enumerate(self.X)
        ]


@dataclass(frozen=True)
class EncodedData:
    """Labelled rows whose columns are read as floats."""

    table: Table
    targets: AnyArray  # [row], or [row][target]: float64, or uint16 positions among the classes
    weights: Weights
    offsets: FloatArray | None = None  # [row][output]
    queries: Int64Array | None = None  # a number for each row's query, in a ranker
    groups: NDArray[np.uint64] | None = None  # rows that share a key are never split between folds
    times: Int64Array | None = None  # if the rows have an order in time
    # In survival, the event came between the target and this. It is infinite if none was seen.
    upper_bounds: FloatArray | None = None

    @property
    def all_rows(self) -> RowPartition:
        return self.weights.all_rows

    @property
    def n_rows(self) -> int:
        """Of the whole table. `table.n_rows` counts those that are here."""
        return self.all_rows.n_rows

    def largest(self, values: AnyArray) -> float:
        """Return the maximum over the whole table, of values for the rows that are here."""
        return float(self.all_rows.peers.max(values.max(initial=-np.inf)))

    def where(self, keep: BoolArray) -> "EncodedData":
        """Return the rows that a mask keeps."""
        rows = np.flatnonzero(keep)
        weights = None if self.weights.values is None else self.weights.values[rows]
        described = describe_weights(weights, self.all_rows.where(keep))
        return EncodedData(self.table.take(rows), weights=described, **_take(self, _OF_ROWS, rows))

    def one_target(self, target: int) -> "EncodedData":
        if self.targets.ndim == 1:
            return self
        offsets = None if self.offsets is None else self.offsets[:, [target]]
        return replace(self, targets=self.targets[:, target], offsets=offsets)


@dataclass(frozen=True)
class CheckedData:
    """Some rows of a source, with a checked target and weight for each."""

    source: Source
    all_rows: RowPartition
    targets: AnyArray
    weights: FloatArray | None = None  # sample weights times class weights
    sample_weights: FloatArray | None = None
    offsets: FloatArray | None = None  # [row][output]
    queries: Int64Array | None = None
    groups: NDArray[np.uint64] | None = None
    label_type: np.dtype | None = None  # the user's, where `targets` may be narrower
    rows: Int64Array | None = None  # None: all
    times: Int64Array | None = None
    upper_bounds: FloatArray | None = None

    @property
    def n_rows(self) -> int:
        """Of the whole table, which other processes may have rows of."""
        return self.all_rows.n_rows

    def class_totals(self, n_classes: int) -> Int64Array:
        return class_totals(self.targets, describe_weights(self.weights, self.all_rows), n_classes)

    def where(self, keep: BoolArray) -> "CheckedData":
        """Return the rows that a mask keeps."""
        all_rows = self.all_rows.where(keep)
        return replace(self if keep.all() else self._take(np.flatnonzero(keep)), all_rows=all_rows)

    def repeated(self, counts: Int64Array) -> "CheckedData":
        """Return each row so many times, in place of a sample weight of that much."""
        sizes = self.all_rows.count_by_partition(counts)
        weights = None if self.weights is None else self.weights / counts
        once = replace(self, weights=weights, sample_weights=None)
        taken = once._take(np.repeat(np.arange(len(counts)), counts))
        return replace(taken, all_rows=replace(self.all_rows, sizes=sizes))

    def _take(self, rows: Int64Array) -> "CheckedData":
        taken = _take(self, (*_OF_ROWS, "weights", "sample_weights"), rows)
        return replace(self, rows=rows if self.rows is None else self.rows[rows], **taken)

    def repeats(self) -> FloatArray | None:
        """How often each row's categories count. Class weights would give the labels a say."""
        weights = self.sample_weights
        return weights if weights is not None and are_whole(weights, self.all_rows.peers) else None

    def encode(
        self, schema: Schema, estimator_name: str, n_outputs: int, n_classes: int
    ) -> EncodedData:
        """Read the rows as the numbers that a model with this schema sees."""
        offsets = broadcast_offsets(self.offsets, n_outputs, n_classes)
        if len(self.targets) > _MAX_ROWS:
            raise ValueError(f"{self.source.name} has more than the limit of {_MAX_ROWS:,} rows.")
        table = encode(self.source, schema, estimator_name=estimator_name)
        table = table if self.rows is None else table.take(self.rows)
        weights = describe_weights(self.weights, self.all_rows)
        of_rows: Any = {name: getattr(self, name) for name in _OF_ROWS} | {"offsets": offsets}
        return EncodedData(table, weights=weights, **of_rows)


def _take(data: EncodedData | CheckedData, names: Sequence[str], rows: Int64Array) -> Any:
    return {name: each[rows] for name in names if (each := getattr(data, name)) is not None}


def outcomes(data: EncodedData | CheckedData) -> AnyArray:
    """Return all that is known of what happened to each row: its targets, or both its bounds."""
    if data.upper_bounds is None:
        return data.targets
    return np.column_stack([data.targets, data.upper_bounds])


def stack_rows(parts: Sequence[EncodedData], table: Table) -> EncodedData:
    """Join the parts' labels end to end, for the rows of `table`. Their queries stay apart."""
    all_rows = RowPartition.stack([part.all_rows for part in parts])
    weights = describe_weights(np.concatenate([part.weights.or_ones() for part in parts]), all_rows)
    lists: dict[str, list[Any]] = {
        name: [each for part in parts if (each := getattr(part, name)) is not None]
        for name in ("targets", "offsets", "queries", "upper_bounds")
    }
    lists["queries"] = [each * len(parts) + at for at, each in enumerate(lists["queries"])]
    joined = {name: np.concatenate(each) for name, each in lists.items() if each}
    return EncodedData(table, weights=weights, **joined)


def copy_rows(data: EncodedData, n_copies: int) -> EncodedData:
    """Put copies in each row's place, which share its weight. A query's copies are queries too."""
    if n_copies == 1:
        return data
    n_rows = len(data.targets)
    if n_rows * n_copies > _MAX_ROWS:
        raise ValueError(f"target_encoding_copies makes more than the limit of {_MAX_ROWS:,} rows.")
    rows, queries = np.repeat(np.arange(n_rows), n_copies), data.queries
    weights = data.weights.or_ones()
    all_rows = replace(data.all_rows, sizes=data.all_rows.sizes * n_copies)
    return EncodedData(
        data.table.take(rows),
        weights=describe_weights(weights[rows] / n_copies, all_rows),
        queries=None
        if queries is None
        else np.add.outer(queries * n_copies, range(n_copies)).ravel(),
        **_take(data, ("targets", "offsets", "upper_bounds"), rows),
    )


def broadcast_offsets(
    offsets: FloatArray | None, n_outputs: int, n_classes: int
) -> FloatArray | None:
    """One column serves every output, but for a softmax's, which it would not change."""
    if offsets is None or offsets.shape[1] == n_outputs:
        return offsets
    if offsets.shape[1] == 1 and n_classes <= 2:
        return np.repeat(offsets, n_outputs, axis=1)
    raise ValueError(
        f"An offset needs one column for each of the model's {n_outputs} raw score(s), but "
        f"this one has {offsets.shape[1]}."
    )


def offset_means_alone(offsets: FloatArray | None) -> FloatArray | None:
    """Where a row has a mean and a spread, a single column moves only the mean."""
    return offsets if offsets is None or offsets.shape[1] > 1 else np.pad(offsets, ((0, 0), (0, 1)))
