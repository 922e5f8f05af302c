"""The CPU backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gbdt_sk._backends import buffers
from gbdt_sk._backends.bins import BinCuts, BinnedData, CutRules
from gbdt_sk._backends.cpu import losses, tables
from gbdt_sk._backends.cpu import ranking as ranking_kernels
from gbdt_sk._backends.cpu.grow.trainer import CpuTrainer, ParallelFoldsTrainer
from gbdt_sk._backends.cpu.linear.kernels import CpuLinearKernels
from gbdt_sk._backends.cpu.predict import linear_leaves
from gbdt_sk._backends.cpu.predict.shap import SHAP_ROWS, explain_rows, intervene_in_rows
from gbdt_sk._backends.cpu.predict.tiles import TILE_ROWS, Tiling, predict_tiles
from gbdt_sk._backends.cpu.predict.walk import LINK_TASK_ROWS, WALK_ROWS, link_scores, predict_rows
from gbdt_sk._backends.cpu.runtime.kernel import Kernel, prepare_all
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.layout import (
    N_MOMENTS,
    RAW_SCORES,
    DeviceData,
    Explanation,
    Intervention,
    LeafFit,
    LinearLeaves,
    Prediction,
    Ranking,
)
from gbdt_sk._backends.linear_leaves import predict_linear
from gbdt_sk._backends.protocol import PackedTrees, TreeProblem
from gbdt_sk._backends.scored import EvaluationSteps, LossKernel
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array, spans

# Less work than this, in cells or in rows times trees, does not repay another thread.
_FIT_WORK_PER_THREAD = 20_000
_ROUND_WORK_PER_THREAD = 10_000
_PREDICT_WORK_PER_THREAD = 200_000
_TILE_WORK_PER_THREAD = 1_000_000
_TREE_WORK_PER_THREAD = 1_000_000  # below this, a thread does more good on a tree of its own
_SLOW_WALKS_PER_THREAD = 1000
_SCORE_WORK = 4  # a row's score for one output, in cells
_TASKS_PER_THREAD = 4
_PREDICTED_ENTRIES = 1 << 24
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Those of a default fit and what follows it. LLVM has most to do for the first, and least for the
# last, so that it seldom waits for numba.
_USUAL_KERNELS = (
    *("link_scores", "predict_tiles", "explain_rows", "search_group", "search_depth"),
    *("build_histogram", "grow_trees", "find_leaves", "label_span", "finish_tree", "split_depth"),
    *("partition_span", "find_cuts", "bin_rows", "quantise", "sum_leaves", "set_leaf_values"),
    *("add_leaves", "_evaluate_rows", "_sum_rows", "evaluate_loss", "sum_quantities", "_call_all"),
    *("_call", "_lead", "_serve", "_post"),
)


@contextmanager
def open_backend(max_threads: int) -> Iterator["CpuBackend"]:
    backend = CpuBackend(max_threads)
    try:
        yield backend
    finally:
        backend.close()


def list_kernels(loss_kernels: list[LossKernel]) -> list[Kernel]:
    """Return every kernel that a fit with one of these losses may need."""
    of_losses = [losses.loss_kernel(each) for each in loss_kernels if each.derivatives]
    return [*dict.fromkeys([*Kernel.declared, *of_losses])]


def _count_work(problem: TreeProblem) -> int:
    return buffers.count_values(problem.train.data.table)


class CpuBackend:
    """The `Backend` protocol on the CPU. Its threads live as long as one call."""

    xp: Any = np
    arrays: Arrays = np

    def __init__(self, max_threads: int) -> None:
        self.max_threads = max_threads
        self._threads = ThreadPool(1)
        self._binner = tables.CpuBinner(self._threads)

    def close(self) -> None:
        self._threads.close()

    def compile_all(self, loss_kernels: list[LossKernel]) -> None:
        prepare_all(list_kernels(loss_kernels))

    def expect_trees(self, loss: LossKernel, has_vector_leaves: bool) -> None:
        """If any must be compiled, the first call compiles them all, which keeps two cores busy."""
        by_name = {each.function.__name__: each for each in Kernel.declared}
        for name in _USUAL_KERNELS:
            by_name[name].request()
        losses.loss_address(loss)

    def fetch(self, array: Any) -> AnyArray:
        return np.array(array)

    def bind_evaluation(self, rows: DeviceData, loss: LossKernel) -> EvaluationSteps:
        threads = self._threads_for(rows.n_rows, _FIT_WORK_PER_THREAD)
        evaluation = losses.describe_evaluation(threads, rows, loss)

        def evaluate_loss() -> None:
            threads.start()
            losses.evaluate_loss(evaluation)

        return EvaluationSteps(evaluate_loss, partial(losses.sum_quantities, evaluation))

    def find_discounts(self, ranking: Ranking) -> None:
        self._run_places(ranking_kernels.find_discounts, ranking)

    def sum_pairs(self, ranking: Ranking) -> None:
        self._run_places(ranking_kernels.sum_pairs, ranking)

    def can_hold(self, n_bytes: int) -> bool:
        try:
            np.empty(n_bytes, np.uint8)  # which touches no page
        except MemoryError:
            return False
        limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
        return not limit.isdigit() or n_bytes <= int(limit)

    def adopt(self, array: Any, name: str) -> NoReturn:
        raise ValueError(
            f'{name} is on a GPU, but the model runs on the CPU. Set device="cuda", or copy {name} '
            "to host memory."
        )

    to_host = labels_to_host = adopt

    def find_cuts(
        self, sample: Table, weights: Int64Array | None, rules: CutRules
    ) -> list[FloatArray]:
        if sample.sparse is not None:
            threads = self._threads_for(buffers.count_values(sample), _FIT_WORK_PER_THREAD)
            return tables.find_sparse_cuts(sample, weights, rules, threads)
        n_threads = self._count_threads(buffers.count_values(sample), _PREDICT_WORK_PER_THREAD)
        return tables.find_dense_cuts(sample, weights, rules, n_threads)

    def bin(self, data: EncodedData, cuts: BinCuts, *, sparse: bool) -> BinnedData:
        self._threads_for(buffers.count_values(data.table), _FIT_WORK_PER_THREAD)
        binned = self._binner.bin(data, cuts, sparse)
        if data.table.stream:  # since growing is when a fit holds the most
            data.table.stream.rest()
        return binned

    def trainer(self, problem: TreeProblem) -> CpuTrainer:
        """Give each tree of a round a thread, unless more would be kept busy within one tree."""
        work, n_lanes = _count_work(problem), self._count_lanes(problem, problem.n_trees)
        work = max(work, problem.train.scores.size * _SCORE_WORK)
        n_within = 1 if n_lanes > 1 else self._count_threads(work, _FIT_WORK_PER_THREAD)
        # However small the trees, a second thread can grow them while the first is in Python.
        self._threads.grow_to(
            max(n_lanes, n_within, min(self._count_threads(work, _ROUND_WORK_PER_THREAD), 2))
        )
        return CpuTrainer(problem, self._threads, ThreadPool(1) if n_within == 1 else None, n_lanes)

    def folds_trainer(self, problems: list[TreeProblem]) -> FoldsTrainer:
        """Give each fold a thread, unless more would be kept busy within one fold."""
        n_lanes = self._count_lanes(problems[0], len(problems))
        if n_lanes <= self._count_lanes(problems[0], problems[0].n_trees):
            return FoldsTrainer(problems, [self.trainer(each) for each in problems])
        self._threads.grow_to(n_lanes)
        return ParallelFoldsTrainer(problems, self._threads)

    def linear(self, work: int) -> CpuLinearKernels:
        return CpuLinearKernels(self._threads_for(work, _PREDICT_WORK_PER_THREAD))

    def predict(self, forest: PackedTrees, table: Table, response: int) -> FloatArray:
        scores = np.empty((table.n_rows, len(forest.base_scores)))
        if forest.terms_by_node.size:
            scores = predict_linear(self, forest, table)
        elif forest.bins.needs_sparse_bins(table) or forest.ranges is None:
            self._walk(forest, table, range(len(forest.roots)), "scores", scores)
        else:
            self._predict_tiles(forest, forest.ranges, table, scores)
        return scores if response == RAW_SCORES else self.link(scores, response)

    def apply(self, forest: PackedTrees, table: Table, trees: range) -> Int32Array:
        leaves = np.empty((table.n_rows, len(trees)), np.int32)
        self._walk(forest, table, trees, "leaves", leaves)
        return leaves

    def add_linear_leaves(self, work: LinearLeaves) -> None:
        n_rows = work.prediction.n_rows
        threads = self._threads_for(n_rows * work.prediction.n_trees, _SLOW_WALKS_PER_THREAD)
        threads.run(linear_leaves.add_linear_leaves, work, -(-n_rows // WALK_ROWS))

    def sum_leaf_moments(self, fit: LeafFit) -> None:
        n_trees, n_rows = fit.leaves.prediction.n_trees, fit.leaves.prediction.n_rows
        threads = self._threads_for(n_rows * n_trees, _SLOW_WALKS_PER_THREAD)
        n_lanes = min(threads.n_threads, -(-n_rows // (4 * fit.n_nodes)) or 1)
        moments = buffers.aligned(np, (n_lanes, fit.n_nodes, N_MOMENTS), np.int64)
        fit.update(n_lanes=n_lanes, moments=moments)
        threads.run(linear_leaves.choose_leaf_factors, fit, n_trees)
        threads.run(linear_leaves.sum_leaf_moments, fit, n_lanes)

    def solve_leaves(self, fit: LeafFit) -> None:
        self._threads.run(linear_leaves.solve_leaves, fit, fit.leaves.prediction.n_trees)

    def bin_whole(self, prediction: Prediction, bins: BinCuts, table: Table) -> None:
        self._threads_for(buffers.count_values(table), _PREDICT_WORK_PER_THREAD)
        self._binner.bin_whole(prediction, bins, table)

    def intervene(self, work: Intervention, max_tree_size: int) -> None:
        n_walks = work.prediction.n_rows * work.prediction.n_trees
        threads = self._threads_for(n_walks, _SLOW_WALKS_PER_THREAD)
        work.update(n_lanes=_TASKS_PER_THREAD * threads.n_threads)
        if not work.lists_failures:
            failures = np.empty((work.n_lanes, max_tree_size + 8), np.int64)  # a cache line apart
            work.update(failures=failures, node_stride=1, lane_stride=failures.shape[1])
        threads.run(intervene_in_rows, work, work.n_lanes)

    def explain(self, explanation: Explanation) -> None:
        prediction = explanation.prediction
        threads = self._threads_for(prediction.n_rows * prediction.n_trees, _FIT_WORK_PER_THREAD)
        n_tasks = _TASKS_PER_THREAD * threads.n_threads
        buffers.allocate_shap_sums(np, explanation, n_tasks * SHAP_ROWS)
        threads.run(explain_rows, explanation, n_tasks)

    def link(self, scores: FloatArray, response: int) -> FloatArray:
        linking = buffers.describe_link(np, np.ascontiguousarray(scores), response)
        threads = self._threads_for(scores.size, _PREDICT_WORK_PER_THREAD)
        threads.run(link_scores, linking, -(-len(scores) // LINK_TASK_ROWS))
        return np.asarray(linking.array("results"))

    link_on_device = link

    def _run_places(self, kernel: Kernel, ranking: Ranking) -> None:
        n_tasks = -(-ranking.n_rows // ranking_kernels.RANKING_TASK_ROWS)
        self._threads_for(ranking.n_rows, _FIT_WORK_PER_THREAD).run(kernel, ranking, n_tasks)

    def _predict_tiles(
        self, forest: PackedTrees, ranges: Any, table: Table, scores: FloatArray
    ) -> None:
        used, n_trees = forest.used_features, len(forest.roots)
        threads = self._threads_for(table.n_rows * (n_trees + 4 * len(used)), _TILE_WORK_PER_THREAD)
        n_tasks = min(_TASKS_PER_THREAD * threads.n_threads, -(-table.n_rows // TILE_ROWS) or 1)
        tiling = Tiling(
            n_used=len(used),
            used=used,
            n_tasks=n_tasks,
            columns=buffers.aligned(np, (n_tasks, len(used), TILE_ROWS), np.uint8),
            n_trees=n_trees,
            n_outputs=scores.shape[1],
            base_scores=forest.base_scores,
            **vars(ranges),
        )
        step = -(-tables.block_rows(table, 1) // (n_tasks * TILE_ROWS)) * n_tasks * TILE_ROWS
        for rows in spans(table.n_rows, step):
            values = table.read(rows)
            binning = buffers.describe_block(values, cuts=forest.used_edges)
            tiling.update(binning=binning, scores=scores[rows])
            threads.run(predict_tiles, tiling, n_tasks)

    def _walk(
        self, forest: PackedTrees, table: Table, trees: range, field: str, out: AnyArray
    ) -> None:
        """Write the "scores" or the "leaves" of every row."""
        work = table.n_rows * len(trees) + buffers.count_values(table)
        threads, cuts = self._threads_for(work, _PREDICT_WORK_PER_THREAD), forest.bins
        is_sparse = cuts.needs_sparse_bins(table)
        prediction = forest.describe(np, trees, is_sparse, wants_leaves=field == "leaves")
        max_rows = tables.block_rows(table, threads.n_threads)
        for rows in self._binner.bin_blocks(prediction, cuts, table, max_rows, _PREDICTED_ENTRIES):
            prediction.update(**{field: out[rows]})
            threads.run(predict_rows, prediction, -(-prediction.n_rows // WALK_ROWS))

    def _count_lanes(self, problem: TreeProblem, n_trees: int) -> int:
        """Return how many of these trees should grow at once, each on one thread."""
        n_lanes = min(self.max_threads, n_trees)
        n_within = self._count_threads(_count_work(problem), _TREE_WORK_PER_THREAD)
        return 1 if n_within >= n_lanes or problem.train.data.all_rows.is_distributed else n_lanes

    def _count_threads(self, work: int, work_per_thread: int) -> int:
        return max(1, min(self.max_threads, work // work_per_thread))

    def _threads_for(self, work: int, work_per_thread: int) -> ThreadPool:
        """Return the thread pool, grown if need be to suit this much work."""
        self._threads.grow_to(self._count_threads(work, work_per_thread))
        return self._threads
