"""Labelled rows, from the estimator to the backend."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.scored import Dataset
from gbdt_sk._data import Schema, Source, encode
from gbdt_sk._learner.weights import are_whole, describe_weights
from gbdt_sk._peers import Spread

# Kernels number rows with 32-bit integers.
_MAX_ROWS = 2**31 - 2**16


@dataclass(frozen=True)
class Examples:
    """Some rows of a source, with one target and weight for each."""

    source: Source
    spread: Spread
    targets: NDArray[Any]
    weights: NDArray[np.float64] | None = None  # sample weights times class weights
    sample_weights: NDArray[np.float64] | None = None
    offsets: NDArray[np.float64] | None = None  # [row][output]
    queries: NDArray[np.int64] | None = None
    rows: NDArray[np.int64] | None = None  # None: all
    label_type: np.dtype | None = None  # the user's, where `targets` may be narrower

    def where(self, keep: NDArray[np.bool_]) -> "Examples":
        spread = self.spread.where(keep)
        if keep.all():
            return replace(self, spread=spread)
        return replace(
            self,
            spread=spread,
            targets=self.targets[keep],
            weights=None if self.weights is None else self.weights[keep],
            sample_weights=None if self.sample_weights is None else self.sample_weights[keep],
            offsets=None if self.offsets is None else self.offsets[keep],
            queries=None if self.queries is None else self.queries[keep],
            rows=np.flatnonzero(keep) if self.rows is None else self.rows[keep],
        )

    def repeats(self) -> NDArray[np.float64] | None:
        """How often each row's levels count. Class weights would let the label choose levels."""
        weights = self.sample_weights
        return weights if weights is not None and are_whole(weights, self.spread.peers) else None

    def encode(
        self, schema: Schema, estimator_name: str, n_outputs: int, n_classes: int
    ) -> Dataset:
        offsets = spread_offsets(self.offsets, n_outputs, n_classes)
        if len(self.targets) > _MAX_ROWS:
            raise ValueError(f"{self.source.name} has more than the limit of {_MAX_ROWS:,} rows.")
        table = encode(self.source, schema, estimator_name=estimator_name)
        table = table if self.rows is None else table.take(self.rows)
        return Dataset(
            table, self.targets, describe_weights(self.weights, self.spread), offsets, self.queries
        )


def copy_rows(data: Dataset, n_copies: int) -> Dataset:
    """Put copies in each row's place, which share its weight. A query's copies are queries too."""
    if n_copies == 1:
        return data
    n_rows = len(data.targets)
    if n_rows * n_copies > _MAX_ROWS:
        raise ValueError(f"target_encoding_copies makes more than the limit of {_MAX_ROWS:,} rows.")
    rows, queries = np.repeat(np.arange(n_rows), n_copies), data.queries
    weights = np.ones(n_rows) if data.weights.values is None else data.weights.values
    spread = replace(data.spread, sizes=data.spread.sizes * n_copies)
    return Dataset(
        data.table.take(rows),
        data.targets[rows],
        describe_weights(weights[rows] / n_copies, spread),
        None if data.offsets is None else data.offsets[rows],
        None if queries is None else np.add.outer(queries * n_copies, range(n_copies)).ravel(),
    )


def spread_offsets(
    offsets: NDArray[np.float64] | None, n_outputs: int, n_classes: int
) -> NDArray[np.float64] | None:
    """One column serves every output, but for a softmax's, which it would not change."""
    if offsets is None or offsets.shape[1] == n_outputs:
        return offsets
    if offsets.shape[1] == 1 and n_classes <= 2:
        return np.repeat(offsets, n_outputs, axis=1)
    raise ValueError(
        f"An offset needs one column for each of the model's {n_outputs} raw score(s), but "
        f"this one has {offsets.shape[1]}."
    )
