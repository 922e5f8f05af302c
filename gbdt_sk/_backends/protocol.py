"""What the learner asks of a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.layout import Rows, TreeRules
from gbdt_sk._backends.linear_layout import Moments, Product, Sweep
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.structs import Arrays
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
    offsets: NDArray[np.float64] | None = None  # [row][output]


@dataclass(frozen=True)
class LossKernel:
    code: int  # one of the losses in layout.py
    parameter: float = 0.0


@dataclass(frozen=True)
class Constraints:
    """For each feature: the direction that it must have, and the groups that it is in, as bits."""

    directions: NDArray[np.int32]
    groups: NDArray[np.int64]  # [feature][word]; no words if there are no groups
    max_path_features: int = 0  # 1 or 2; zero is no limit


@dataclass(frozen=True)
class TreeProblem:
    train: Dataset
    validation: Dataset | None
    loss: LossKernel
    base_scores: NDArray[np.float64]
    edges: NDArray[np.float64]
    is_categorical: NDArray[np.bool_]
    rules: TreeRules
    constraints: Constraints


@dataclass(frozen=True)
class RoundReport:
    """What a round made, and the mean losses after it."""

    # For each output, its new tree (a `Node` array), or all its linear coefficients.
    outputs: list[NDArray[Any]]
    train_loss: float
    validation_loss: float | None = None
    has_converged: bool = False


class Trainer(Protocol):
    """One fit's state on the device."""

    # How many further rounds may be started before a round's report is read.
    lookahead: int

    def start_round(self, keys: list[int]) -> Callable[[], RoundReport]:
        """Take a step for each output, under its random key. The function waits for the report."""


class LinearKernels(Protocol):
    """The linear booster's kernels. See linear_layout.py for what each one computes."""

    arrays: Arrays

    def fetch(self, array: Any) -> NDArray[Any]:
        """Return a copy on the host."""

    def place(self, table: Table) -> Any:
        """Return a whole dense table on the device: the caller's own array, if it can be."""

    def multiply(self, product: Product) -> None: ...

    def evaluate(self, rows: Rows) -> None:
        """Bring the planes, peaks and totals up to date with the scores."""

    def sum_moments(self, moments: Moments) -> NDArray[np.float64]:
        """Return [weighting][row][column], of which only the upper triangle is set."""

    def sweep(self, sweep: Sweep, order: NDArray[np.int32]) -> None:
        """Step on these columns in turn."""

    def rank_columns(self, sweep: Sweep) -> None:
        """Write every column's gain and sums."""

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        """Step on the column of highest gain, so many times."""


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

    def linear(self, work: int) -> LinearKernels:
        """`work` is about how many values a pass over the data reads."""

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        """Return (rows, outputs) raw scores, or another response as `link` does."""

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        """Return (rows, trees): the leaf that each row reaches, counted from its tree's root."""

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        """Turn (rows, outputs) raw scores into a response; probabilities are (rows, classes)."""
