"""What the learner asks of a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import Bins
from gbdt_sk._backends.layout import ABSOLUTE_ERROR, QUANTILE, Explanation, Ranking, TreeRules
from gbdt_sk._backends.linear_layout import Moments, Product, Sweep
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.scored import Evaluator, Scored
from gbdt_sk._data import Table
from gbdt_sk._peers import Peers

PARTS = ("train", "validation")


@dataclass(frozen=True)
class Constraints:
    """For each feature: the direction that it must have, and the groups that it is in, as bits."""

    directions: NDArray[np.int32]
    groups: NDArray[np.int64]  # [feature][word]; no words if there are no groups
    max_path_features: int = 0  # 1 or 2; zero is no limit


@dataclass(frozen=True)
class TreeProblem:
    train: Scored
    validation: Scored | None
    bins: Bins
    is_categorical: NDArray[np.bool_]
    rules: tuple[TreeRules, ...]  # they differ only in the trees' shape
    turns: Iterator[int]  # which of the rules each round takes
    constraints: Constraints
    counts: NDArray[np.int64] | None = None  # what each row adds toward `rules.min_count`

    @property
    def parts(self) -> list[Scored]:
        return [self.train, self.validation] if self.validation else [self.train]

    @property
    def peers(self) -> Peers:
        return self.train.data.peers

    @property
    def has_symmetric_trees(self) -> bool:
        return any(rules.is_symmetric for rules in self.rules)

    @property
    def has_entries(self) -> bool:
        """Symmetric trees need byte-wide bins, even of a sparse table."""
        tables = [] if self.has_symmetric_trees else [part.data.table for part in self.parts]
        return self.bins.need_entries(*tables)

    @property
    def has_quantile_leaves(self) -> bool:
        return self.train.heads[0].loss in (ABSOLUTE_ERROR, QUANTILE)


@dataclass(frozen=True)
class RoundReport:
    """What a round made, and the mean losses after it."""

    outputs: list[Any]  # for each output, its new tree, or all its linear coefficients
    losses: list[list[float]]  # [training rows, validation rows if any][head]
    has_converged: bool = False


class Trainer(Protocol):
    """One fit's state on the device."""

    # How many further rounds may be started before a round's report is read.
    lookahead: int

    def start_round(self, keys: list[int], learning_rate: Any) -> Callable[[], RoundReport]:
        """Take a step for each output, under its random key. The function waits for the report."""


class FewRowPredictor(Protocol):
    """A byte-wide forest kept on a device between calls, which any threads may share."""

    def predict(self, X: NDArray[Any], response: int) -> NDArray[np.float64]:
        """Like `Backend.predict`, for at most FEW_ROWS rows of floats on the host."""


class Sweeps(Protocol):
    """Coordinate descent by columns."""

    def sweep(self, sweep: Sweep, order: NDArray[np.int32]) -> None:
        """Step on these columns in turn."""

    def rank_columns(self, sweep: Sweep) -> None:
        """Write every column's gain and sums."""

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        """Step on the column of highest gain, so many times."""


class LinearKernels(Evaluator, Sweeps, Protocol):
    """The linear booster's kernels. See linear_layout.py for what each one computes."""

    def place(self, table: Table) -> Any:
        """Return a whole dense table on the device: the caller's own array, if it can be."""

    def multiply(self, product: Product) -> None: ...

    def sum_moments(self, moments: Moments) -> NDArray[np.float64]:
        """Return [weighting][row][column], of which only the upper triangle is set."""

    def sum_columns(self, sweep: Sweep, order: NDArray[np.int32]) -> None:
        """Write these columns' sums."""


class Backend(Evaluator, Protocol):
    """A device, held for one call. An `NDArray` that it returns is the caller's."""

    xp: Any  # NumPy or CuPy

    def compile_all(self) -> None: ...

    def adopt(self, array: Any, name: str) -> Any:
        """Make an array that is on a GPU readable in place."""

    def to_host(self, array: Any, name: str) -> NDArray[Any]:
        """Copy an array that is on a GPU."""

    def labels_to_host(self, array: Any, name: str) -> tuple[NDArray[Any], np.dtype]:
        """The same, but as bytes where those hold the values. Return the array's own type too."""

    def find_cuts(
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> list[NDArray[np.float64]]: ...

    def trainer(self, problem: TreeProblem) -> Trainer: ...

    def linear(self, work: int) -> LinearKernels:
        """`work` is about how many values a pass over the data reads."""

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        """Return (rows, outputs) raw scores, or another response as `link` does."""

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        """Return (rows, trees): the leaf that each row reaches, counted from its tree's root."""

    def explain(self, explanation: Explanation, bins: Bins, table: Table) -> None:
        """Bin a table, and give the explanation new sums for its rows."""

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        """Turn (rows, outputs) raw scores into a response; probabilities are (rows, classes)."""

    def link_on_device(self, scores: Any, response: int) -> Any:
        """Like `link`, from and to a contiguous array on the device."""

    def find_discounts(self, ranking: Ranking) -> None:
        """Bring the discounts, spreads and odds up to date with the scores."""

    def sum_pairs(self, ranking: Ranking) -> None:
        """Fill the planes from those."""


def read_on_host(
    backend: Backend, table: Table, rows: slice, columns: slice = slice(None)
) -> NDArray[Any]:
    block = table.read(rows, columns)
    return backend.fetch(block) if table.on_gpu else block
