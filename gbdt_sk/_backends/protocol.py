"""What the learner asks of a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import TreeRules
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._data import Table


@dataclass(frozen=True)
class Weights:
    """Row weights, all positive, and how they enter sums (see `layout.UNWEIGHTED`)."""

    values: NDArray[np.float64] | None
    weighting: int
    total: float


@dataclass(frozen=True)
class Dataset:
    table: Table
    targets: NDArray[np.float64]
    weights: Weights


@dataclass(frozen=True)
class TreeProblem:
    train: Dataset
    validation: Dataset | None
    loss: int
    base_scores: NDArray[np.float64]
    edges: NDArray[np.float64]
    is_categorical: NDArray[np.bool_]
    rules: TreeRules


@dataclass(frozen=True)
class RoundReport:
    """A round's trees (a `Node` array for each output), and the mean losses after it."""

    trees: list[NDArray[Any]]
    train_loss: float
    validation_loss: float | None = None


class Trainer(Protocol):
    """One fit's state on the device."""

    # How many further rounds may be started before a round's report is read.
    lookahead: int

    def start_round(self, tree_keys: list[int]) -> Callable[[], RoundReport]:
        """Grow one tree for each output. The returned function waits for the report."""


class Backend(Protocol):
    """A device, held for one call. Every array that it returns is NumPy's, and the caller's."""

    def adopt(self, array: Any, name: str) -> Any:
        """Make an array that is on a GPU readable in place."""

    def to_host(self, array: Any, name: str) -> NDArray[Any]:
        """Copy an array that is on a GPU."""

    def find_edges(
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> NDArray[np.float64]:
        """Return each column's cut points as [column][N_BINS], padded with infinity."""

    def trainer(self, problem: TreeProblem) -> Trainer: ...

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        """Return (rows, outputs) raw scores, or (rows, classes) for any other response."""

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        """Return (rows, trees): the leaf that each row reaches, counted from its tree's root."""

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        """Turn (rows, outputs) raw scores into (rows, classes) probabilities or their logs."""
