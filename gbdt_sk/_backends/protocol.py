"""What the learner asks of a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.bins import BinCuts, BinnedData, CutRules
from gbdt_sk._backends.layout import (
    Explanation,
    FewRows,
    Intervention,
    LeafFit,
    LinearLeaves,
    Prediction,
    Ranking,
    TreeRules,
)
from gbdt_sk._backends.linear_layout import Moments, Product, Sweep
from gbdt_sk._backends.scored import Evaluator, LossKernel, ScoredData
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Source, Table, is_on_gpu, read_source
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int32Array, Int64Array

PARTS = ("train", "validation")


@dataclass(frozen=True)
class Constraints:
    """For each feature: the direction that it must have, and the groups that it is in, as bits."""

    directions: Int32Array
    groups: Int64Array  # [feature][word]; no words if there are no groups
    max_path_features: int = 0  # 1 or 2; zero is no limit

    def may_combine(self, pair: tuple[int, int]) -> bool:
        """Whether one input may be made of these two features."""
        if self.max_path_features or any(self.directions[each] for each in pair):
            return False
        return not self.groups.size or bool((self.groups[pair[0]] & self.groups[pair[1]]).any())


@dataclass(frozen=True)
class TreeProblem:
    """All that a backend needs to grow trees. Every part has had its bins attached."""

    parts: list[ScoredData]  # the training rows, and the validation rows if there are any
    binned: BinnedData  # the training rows
    is_categorical: BoolArray
    rules: tuple[TreeRules, ...]  # they differ only in the trees' shape
    rule_schedule: Iterator[int]  # the index in `rules` for each round
    constraints: Constraints
    counts: Int64Array | None = None  # what each row adds toward `rules.min_count`
    output_weights: FloatArray | None = None  # multiply each output's gradients in a sketch

    @property
    def train(self) -> ScoredData:
        return self.parts[0]

    @property
    def validation(self) -> ScoredData | None:
        return self.parts[1] if len(self.parts) > 1 else None

    @property
    def has_sparse_bins(self) -> bool:
        return self.binned.sparse is not None

    @property
    def has_quantile_leaves(self) -> bool:
        return self.train.losses[0].has_quantile_leaves

    @property
    def n_leaf_values(self) -> int:
        return len(self.train.scores) if self.rules[0].has_vector_leaves else 1

    @property
    def n_trees(self) -> int:
        """Of a round."""
        return len(self.train.scores) // self.n_leaf_values


@dataclass(frozen=True)
class RoundReport:
    """What a round made, and the mean losses after it."""

    outputs: list[Any]  # the new trees or, for each output, all its linear coefficients
    losses: list[list[float]]  # [training rows, validation rows if any][head]
    has_converged: bool = False


class GrownTree(NamedTuple):
    """A new tree, as the kernels left it."""

    nodes: AnyArray  # of `Node`
    values: FloatArray  # [leaf value][node]
    category_sets: NDArray[np.uint32] | None = None  # [node][word], if it was grown on `SparseBins`
    terms: AnyArray | None = None  # of `LeafTerm`, if its leaves are linear


class PackedTrees(Protocol):
    """A forest as the prediction kernels read it. `PackedForest` describes each member."""

    bins: BinCuts
    base_scores: FloatArray
    roots: Int32Array

    @property
    def used_features(self) -> Int32Array: ...

    @property
    def used_edges(self) -> FloatArray: ...

    @property
    def short_nodes(self) -> AnyArray: ...

    @property
    def has_bin_sets(self) -> bool: ...

    @property
    def terms_by_node(self) -> AnyArray: ...

    @property
    def ranges(self) -> Any: ...

    def describe(
        self, xp: Arrays, trees: range, for_sparse_bins: bool, **fields: Any
    ) -> Prediction: ...

    def describe_few(self, xp: Arrays) -> FewRows: ...


class Trainer(Protocol):
    """One fit's state on the device."""

    # How many further rounds may be started before a round's report is read.
    lookahead: int

    def start_round(self, keys: list[int], learning_rate: Any) -> Callable[[], RoundReport]:
        """Take a step for each output, under its random key. The function waits for the report."""


class FewRowPredictor(Protocol):
    """A byte-wide forest kept on a device between calls, which any threads may share."""

    def predict(self, X: AnyArray, response: int) -> FloatArray:
        """Like `Backend.predict`, for at most FEW_ROWS rows of floats on the host."""


class Sweeps(Protocol):
    """Coordinate descent by columns."""

    def sweep(self, sweep: Sweep, order: Int32Array) -> None:
        """Step on these columns in turn."""

    def rank_columns(self, sweep: Sweep) -> None:
        """Write every column's gain and sums."""

    def sweep_greedily(self, sweep: Sweep, n_steps: int) -> None:
        """Step on the column of highest gain, so many times."""


class LinearKernels(Sweeps, Protocol):
    """The linear booster's kernels. See linear_layout.py for what each one computes."""

    def place(self, table: Table) -> Any:
        """Return a whole dense table on the device: the caller's own array, if it can be."""

    def by_columns(self, matrix: Any) -> Any:
        """Return a CSR matrix as CSC, on the host."""

    def multiply(self, product: Product) -> None: ...

    def sum_moments(self, moments: Moments) -> FloatArray:
        """Return [weighting][row][column], of which only the upper triangle is set."""

    def sum_columns(self, sweep: Sweep, order: Int32Array) -> None:
        """Write these columns' sums."""


class Backend(Evaluator, Protocol):
    """A device, held for one call. An `NDArray` that it returns is the caller's."""

    xp: Any  # NumPy or CuPy
    max_threads: int  # on the host

    def compile_all(self, loss_kernels: list[LossKernel]) -> None:
        """Compile every kernel, with these losses, into the disk cache."""

    def expect_trees(self, loss: LossKernel, has_vector_leaves: bool) -> None:
        """Hear of a fit to come, so that its kernels can be compiled together."""

    def can_hold(self, n_bytes: int) -> bool:
        """Whether the device may have room for so much more."""

    def adopt(self, array: Any, name: str) -> Any:
        """Make an array that is on a GPU readable in place."""

    def to_host(self, array: Any, name: str) -> AnyArray:
        """Copy an array that is on a GPU."""

    def labels_to_host(self, array: Any, name: str) -> tuple[AnyArray, np.dtype]:
        """The same, but as bytes where those hold the values. Return the array's own type too."""

    def find_cuts(
        self, sample: Table, weights: Int64Array | None, rules: CutRules
    ) -> list[FloatArray]: ...

    def bin(self, data: EncodedData, cuts: BinCuts, *, sparse: bool) -> BinnedData:
        """Bin the rows, as `SparseBins` or as bytes."""

    def trainer(self, problem: TreeProblem) -> Trainer: ...

    def folds_trainer(self, problems: list[TreeProblem]) -> Trainer:
        """Return a `FoldsTrainer`."""

    def linear(self, work: int) -> LinearKernels:
        """`work` is about how many values a pass over the data reads."""

    def predict(self, forest: PackedTrees, table: Table, response: int) -> FloatArray:
        """Return (rows, outputs) raw scores, or another response as `link` does."""

    def apply(self, forest: PackedTrees, table: Table, trees: range) -> Int32Array:
        """Return (rows, trees): the leaf that each row reaches, counted from its tree's root."""

    def add_linear_leaves(self, work: LinearLeaves) -> None:
        """Add the trees to the scores."""

    def sum_leaf_moments(self, fit: LeafFit) -> None:
        """Choose the leaves' factors, and give the fit new moments of them, in lanes."""

    def solve_leaves(self, fit: LeafFit) -> None:
        """Turn the factors into terms."""

    def explain(self, explanation: Explanation) -> None:
        """Give the explanation new sums, for the rows that its prediction has."""

    def bin_whole(self, prediction: Prediction, bins: BinCuts, table: Table) -> None:
        """Give a prediction the bins of a table."""

    def intervene(self, work: Intervention, max_tree_size: int) -> None:
        """Add to the sums, or list the failures, of the rows that `work.prediction` has."""

    def link(self, scores: FloatArray, response: int) -> FloatArray:
        """Turn (rows, outputs) raw scores into a response; probabilities are (rows, classes)."""

    def link_on_device(self, scores: Any, response: int) -> Any:
        """Like `link`, from and to a contiguous array on the device."""

    def find_discounts(self, ranking: Ranking) -> None:
        """Bring the discounts, tie gaps and odds up to date with the scores."""

    def sum_pairs(self, ranking: Ranking) -> None:
        """Compute each row's ranking loss, gradient and hessian."""


def read_on_host(
    backend: Backend, table: Table, rows: slice, columns: slice = slice(None)
) -> AnyArray:
    """Read part of a table, copying it from the GPU if it is there."""
    block = table.read(rows, columns)
    return backend.fetch(block) if table.on_gpu else block


def open_source(backend: Backend, X: Any, name: str, **options: Any) -> Source:
    """Like `read_source`, for a table that may be on a GPU."""
    return read_source(backend.adopt(X, name) if is_on_gpu(X) else X, name=name, **options)


def on_host(backend: Backend, values: Any, name: str) -> Any:
    return backend.to_host(values, name) if is_on_gpu(values) else values
