"""A fit's state on the CPU."""

from collections.abc import Callable

import numpy as np

from gbdt_sk._backends.buffers import count_values
from gbdt_sk._backends.cpu.grow import gradients, leaves, quantiles, sparse_search, symmetric
from gbdt_sk._backends.cpu.grow.allreduce import choose_grow
from gbdt_sk._backends.cpu.grow.histogram import LOCK_WORDS, MIN_GROUP_FEATURES, build_histogram
from gbdt_sk._backends.cpu.grow.partition import CURSOR_STRIDE, SPAN_ROWS, partition_span
from gbdt_sk._backends.cpu.grow.scan import VECTOR
from gbdt_sk._backends.cpu.grow.split import search_group
from gbdt_sk._backends.cpu.grow.state import Build, Grower, Span, SparseHistograms
from gbdt_sk._backends.cpu.grow.tree import grow_tree
from gbdt_sk._backends.cpu.runtime import Kernel
from gbdt_sk._backends.cpu.runtime.intrinsics import call_kernel
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.growth import allocate_growths, histograms_per_slot, select_output
from gbdt_sk._backends.layout import N_BINS, Growth
from gbdt_sk._backends.protocol import GrownTree, RoundReport, TreeProblem
from gbdt_sk._backends.structs import Int64, Pointer, Struct

HISTOGRAM_POOL_BYTES = 256 << 20
# Over sparse bins, a cell takes about as long as this many entries, in all of a tree's searches.
_CELL_COST = 8
_COST_SAMPLE_ENTRIES = 1 << 18


class CpuTrainer:
    """The `Trainer` protocol: each round is done before `start_round` returns."""

    lookahead = 0

    def __init__(self, problem: TreeProblem, threads: ThreadPool) -> None:
        self._problem = problem
        self._threads = threads
        # Threads share sparse bins by features alone, so working ahead would not help them.
        batch = 1 if problem.has_sparse_bins else threads.n_threads
        growths = allocate_growths(np, problem, HISTOGRAM_POOL_BYTES, batch)
        self._growers = [_make_grower(problem, growth, threads) for growth in growths]
        self._grow = [choose_grow(problem, each) for each in self._growers]
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        self.begin_round()
        self._threads.start()
        for output, key in enumerate(keys):
            self.prepare_tree(output, key, learning_rate)
            self._grow[self._shape]()
            self.keep_tree()
        return self.end_round()

    def begin_round(self) -> None:
        self._shape, self._trees = next(self._problem.rule_schedule), list[GrownTree]()

    def prepare_tree(self, output: int, key: int, learning_rate: float) -> Grower:
        """Return the grower, ready to grow this output's tree."""
        grower = self._growers[self._shape]
        within = select_output(grower.growth, self._problem, output, learning_rate)
        grower.update(growth=grower.growth, output=within, key=key)
        return grower

    def keep_tree(self) -> None:
        grower = self._growers[self._shape]
        growth = grower.growth
        nodes = growth.array("nodes")[: grower.memory["n_nodes"][0]]
        nodes = np.frombuffer(nodes.tobytes(), nodes.dtype)  # bytes copy far faster
        category_sets = None
        if growth.n_category_words:
            category_sets = growth.array("category_sets").reshape(-1, growth.n_category_words)
            category_sets = category_sets[: len(nodes)].copy()
        self._trees.append(GrownTree(nodes, category_sets))

    def end_round(self) -> Callable[[], RoundReport]:
        parts, trees = self._problem.parts, self._trees
        for part in parts:
            part.evaluate()
        return lambda: RoundReport(trees, [part.mean_losses() for part in parts])


class _FoldGrowers(Struct):
    """The addresses of `grow_tree`, and of each fold's grower."""

    kernel: Int64
    growers: Pointer[Int64]


@Kernel
def _grow_fold_tree(folds: _FoldGrowers, fold: int) -> None:
    call_kernel(folds.kernel, folds.growers[fold], 0)


class ParallelFoldsTrainer(FoldsTrainer):
    """Grows the folds' trees side by side, each on one thread."""

    def __init__(self, problems: list[TreeProblem], threads: ThreadPool) -> None:
        self._folds = [CpuTrainer(each, ThreadPool(1)) for each in problems]
        super().__init__(problems, self._folds)
        self._threads, self._addresses = threads, np.zeros(len(problems), np.int64)
        self._growers = _FoldGrowers(kernel=grow_tree.address, growers=self._addresses)

    def _start_rounds(self, keys: list[int], rate: float) -> list[Callable[[], RoundReport]]:
        for fold in self._folds:
            fold.begin_round()
        for output, key in enumerate(keys):
            growers = [fold.prepare_tree(output, key, rate) for fold in self._folds]
            self._addresses[:] = [each.address for each in growers]
            self._threads.run(_grow_fold_tree, self._growers, len(growers))
            for fold in self._folds:
                fold.keep_tree()
        return [fold.end_round() for fold in self._folds]


def _make_grower(problem: TreeProblem, growth: Growth, threads: ThreadPool) -> Grower:
    """Allocate the CPU's own state. Only the kernels that this fit needs are compiled."""
    max_builds, n_rows = 2 * growth.max_batch, problem.train.data.table.n_rows
    grower = Grower(
        growth=growth,
        queue=threads.queue,
        batch=np.empty(growth.max_batch, np.int64),
        builds=np.empty(max_builds, Build.dtype),
        spans=np.empty(n_rows // SPAN_ROWS + growth.node_capacity, Span.dtype),
        cursors=np.empty(growth.max_batch * CURSOR_STRIDE, np.int64),
        root_sums=np.empty(2, np.int64),
        quantise_kernel=gradients.quantise.address,
        partition_kernel=partition_span.address,
        label_kernel=leaves.label_span.address,
        add_leaves_kernel=leaves.add_leaves.address,
    )
    if problem.validation is not None or growth.rules.subsample < 1.0:
        grower.update(walk_kernel=leaves.walk_other_rows.address)
    if problem.has_sparse_bins:
        histograms = _make_sparse_histograms(problem, growth, threads.n_threads)
        grower.update(
            sparse_histograms=histograms,
            n_groups=len(histograms.array("first_features")) - 1,
            histogram_kernel=sparse_search.build_and_search.address,
            category_set_kernel=growth.n_category_words
            and sparse_search.write_category_set.address,
        )
    else:
        n_histograms = histograms_per_slot(growth.rules) * growth.n_slots
        grower.update(
            histograms=np.zeros((n_histograms, growth.n_features, 2, N_BINS)),
            locks=np.empty(
                (max_builds, -(-growth.n_features // MIN_GROUP_FEATURES), LOCK_WORDS), np.int64
            ),
            histogram_kernel=build_histogram.address,
            search_kernel=search_group.address,
            after_build_kernel=search_group.address,
        )
    if growth.rules.is_symmetric:
        grower.update(search_depth_kernel=symmetric.search_depth.address)
        grower.update(split_depth_kernel=symmetric.split_depth.address)
    if problem.has_quantile_leaves:
        grower.update(
            residuals=np.empty(n_rows),
            residual_weights=np.empty(n_rows, np.int64),
            quantile_kernel=quantiles.find_quantiles.address,
            quantile_values_kernel=quantiles.set_quantile_values.address,
        )
    else:
        grower.update(sum_leaves_kernel=leaves.sum_leaves.address)
    return grower


def _make_sparse_histograms(
    problem: TreeProblem, growth: Growth, n_threads: int
) -> SparseHistograms:
    """Each group of features reads every row, so there is only one for each thread."""
    first_cells, n_entries = problem.binned.cuts.first_cells, count_values(problem.train.data.table)
    step = n_entries // _COST_SAMPLE_ENTRIES | 1
    sample = np.sort(problem.train.heads[0].sparse.array("cells")[::step])
    cost_before = step * np.searchsorted(sample, first_cells) + _CELL_COST * first_cells
    shares = np.linspace(0, cost_before[-1], min(n_threads, growth.n_groups) + 1)
    first_features = np.unique(np.searchsorted(cost_before, shares))
    n_groups, width = len(first_features) - 1, 1 + histograms_per_slot(growth.rules)
    n_words = growth.slot_cells // 64 + n_groups
    stride = int(problem.binned.cuts.counts.max()) + VECTOR
    scratch = (n_groups, sparse_search.SEARCH_ARRAYS, stride)
    return SparseHistograms(
        first_features=first_features,
        width=width,
        sums=np.zeros((growth.n_slots, growth.slot_cells, width), np.int64),
        n_words=n_words,
        occupied=np.zeros((growth.n_slots, n_words), np.int64),
        stride=stride,
        floats=np.zeros(scratch),
        integers=np.zeros(scratch, np.int64),
        indices=np.zeros(scratch, np.int32),
    )
