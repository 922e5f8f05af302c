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
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.growth import allocate_growths, histograms_per_slot, select_output
from gbdt_sk._backends.layout import N_BINS, Growth
from gbdt_sk._backends.protocol import GrownTree, RoundReport, TreeProblem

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
        problem, shape = self._problem, next(self._problem.rule_schedule)
        grower, growth = self._growers[shape], self._growers[shape].growth
        self._threads.start()
        trees = []
        for output, key in enumerate(keys):
            within = select_output(growth, problem, output, learning_rate)
            grower.update(growth=growth, output=within, key=key)
            self._grow[shape]()
            nodes = growth.array("nodes")[: grower.memory["n_nodes"][0]]
            nodes = np.frombuffer(nodes.tobytes(), nodes.dtype)  # bytes copy far faster
            category_sets = None
            if growth.n_category_words:
                category_sets = growth.array("category_sets").reshape(-1, growth.n_category_words)
                category_sets = category_sets[: len(nodes)].copy()
            trees.append(GrownTree(nodes, category_sets))
        for part in problem.parts:
            part.evaluate()
        return lambda: RoundReport(trees, [part.mean_losses() for part in problem.parts])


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
