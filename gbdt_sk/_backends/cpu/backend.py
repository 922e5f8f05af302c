"""The CPU backend."""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from gbdt_sk._backends import cpu
from gbdt_sk._backends.bins import BinCuts, BinnedData
from gbdt_sk._backends.buffers import (
    aligned,
    allocate_shap_sums,
    count_values,
    describe_block,
    describe_link,
    empty_bins,
    in_blocks,
    spans,
)
from gbdt_sk._backends.cpu import losses, tables
from gbdt_sk._backends.cpu import ranking as ranking_kernels
from gbdt_sk._backends.cpu.grow.trainer import CpuTrainer
from gbdt_sk._backends.cpu.linear.kernels import CpuLinearKernels
from gbdt_sk._backends.cpu.predict.links import LINK_TASK_ROWS, link_scores
from gbdt_sk._backends.cpu.predict.shap import SHAP_ROWS, explain_rows
from gbdt_sk._backends.cpu.predict.tiles import TILE_ROWS, Tiling, predict_tiles
from gbdt_sk._backends.cpu.predict.walk import WALK_ROWS, predict_rows
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.layout import RAW_SCORES, DeviceData, Explanation, Ranking
from gbdt_sk._backends.protocol import PackedTrees, TreeProblem
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array

# Less work than this, in cells or in rows times trees, does not repay another thread.
_FIT_WORK_PER_THREAD = 20_000
_PREDICT_WORK_PER_THREAD = 200_000
_TILE_WORK_PER_THREAD = 1_000_000
_TASKS_PER_THREAD = 4
_PREDICTED_ENTRIES = 1 << 24


@contextmanager
def open_backend(max_threads: int) -> Iterator["CpuBackend"]:
    backend = CpuBackend(max_threads)
    try:
        yield backend
    finally:
        backend.close()


class CpuBackend:
    xp: Any = np
    arrays: Arrays = np

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._pool = ThreadPool(1)

    def close(self) -> None:
        self._pool.close()

    def compile_all(self, loss_kernels: list[LossKernel]) -> None:
        for loss in loss_kernels:
            losses.loss_address(loss)
        for module in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
            for each in vars(importlib.import_module(module.name)).values():
                if isinstance(each, Kernel):
                    each.address  # noqa: B018

    def fetch(self, array: Any) -> AnyArray:
        return np.array(array)

    def evaluate_loss(self, rows: DeviceData, loss: LossKernel) -> None:
        losses.evaluate_loss(self._pool_for(rows.n_rows, _FIT_WORK_PER_THREAD), rows, loss)

    def sum_quantities(self, rows: DeviceData) -> None:
        losses.sum_quantities(self._pool, rows)

    def find_discounts(self, ranking: Ranking) -> None:
        self._run_places(ranking_kernels.find_discounts, ranking)

    def sum_pairs(self, ranking: Ranking) -> None:
        self._run_places(ranking_kernels.sum_pairs, ranking)

    def adopt(self, array: Any, name: str) -> NoReturn:
        raise ValueError(
            f'{name} is on a GPU, but the model runs on the CPU. Set device="cuda", or copy {name} '
            "to host memory."
        )

    to_host = labels_to_host = adopt

    def find_cuts(
        self, sample: Table, weights: Int64Array | None, max_value_bins: int
    ) -> list[FloatArray]:
        if sample.sparse is not None:
            pool = self._pool_for(count_values(sample), _FIT_WORK_PER_THREAD)
            return tables.find_sparse_cuts(sample, weights, max_value_bins, pool)
        n_threads = self._threads_for(count_values(sample), _PREDICT_WORK_PER_THREAD)
        return tables.find_dense_cuts(sample, weights, max_value_bins, n_threads)

    def bin(self, data: EncodedData, cuts: BinCuts, *, sparse: bool, trains: bool) -> BinnedData:
        table = data.table
        pool = self._pool_for(count_values(table), _FIT_WORK_PER_THREAD)
        if sparse:
            return BinnedData(data, cuts, sparse=tables.make_sparse_bins(pool, table, cuts))
        binned = BinnedData.empty(np, data, cuts, trains)
        tables.bin_table(pool, table, cuts.edges, binned.by_rows, binned.by_columns)
        return binned

    def trainer(self, problem: TreeProblem) -> CpuTrainer:
        work = count_values(problem.train.data.table)
        return CpuTrainer(problem, self._pool_for(work, _FIT_WORK_PER_THREAD))

    def linear(self, work: int) -> CpuLinearKernels:
        return CpuLinearKernels(self._pool_for(work, _PREDICT_WORK_PER_THREAD))

    def predict(self, forest: PackedTrees, table: Table, response: int) -> FloatArray:
        scores = np.empty((table.n_rows, len(forest.base_scores)))
        if forest.bins.needs_sparse_bins(table) or forest.ranges is None:
            self._walk(forest, table, range(len(forest.roots)), "scores", scores)
        else:
            self._predict_tiles(forest, forest.ranges, table, scores)
        return scores if response == RAW_SCORES else self.link(scores, response)

    def apply(self, forest: PackedTrees, table: Table, trees: range) -> Int32Array:
        leaves = np.empty((table.n_rows, len(trees)), np.int32)
        self._walk(forest, table, trees, "leaves", leaves)
        return leaves

    def explain(self, explanation: Explanation, bins: BinCuts, table: Table) -> None:
        prediction = explanation.prediction
        pool = self._pool_for(table.n_rows * prediction.n_trees, _FIT_WORK_PER_THREAD)
        if bins.needs_sparse_bins(table):
            prediction.update(entries=tables.make_sparse_bins(pool, table, bins))
        else:
            prediction.update(bins=empty_bins(np, table.n_rows, table.n_columns))
            tables.bin_table(pool, table, bins.edges, prediction.array("bins"))
        prediction.update(n_rows=table.n_rows)
        n_tasks = _TASKS_PER_THREAD * pool.n_threads
        allocate_shap_sums(np, explanation, n_tasks * SHAP_ROWS)
        pool.run(explain_rows, explanation, n_tasks)

    def link(self, scores: FloatArray, response: int) -> FloatArray:
        linking = describe_link(np, scores, response)
        pool = self._pool_for(scores.size, _PREDICT_WORK_PER_THREAD)
        pool.run(link_scores, linking, -(-len(scores) // LINK_TASK_ROWS))
        return np.asarray(linking.array("results"))

    link_on_device = link

    def _run_places(self, kernel: Kernel, ranking: Ranking) -> None:
        n_tasks = -(-ranking.n_rows // ranking_kernels.RANKING_TASK_ROWS)
        self._pool_for(ranking.n_rows, _FIT_WORK_PER_THREAD).run(kernel, ranking, n_tasks)

    def _predict_tiles(
        self, forest: PackedTrees, ranges: Any, table: Table, scores: FloatArray
    ) -> None:
        used, n_trees = forest.used_features, len(forest.roots)
        pool = self._pool_for(table.n_rows * (n_trees + 4 * len(used)), _TILE_WORK_PER_THREAD)
        n_tasks = min(_TASKS_PER_THREAD * pool.n_threads, -(-table.n_rows // TILE_ROWS) or 1)
        tiling = Tiling(
            n_used=len(used),
            used=used,
            n_tasks=n_tasks,
            columns=aligned(np, (n_tasks, len(used), TILE_ROWS), np.uint8),
            n_trees=n_trees,
            n_outputs=scores.shape[1],
            base_scores=forest.base_scores,
            **vars(ranges),
        )
        step = -(-tables.block_rows(table, 1) // (n_tasks * TILE_ROWS)) * n_tasks * TILE_ROWS
        for rows in spans(table.n_rows, step):
            values = table.read(rows)
            tiling.update(
                binning=describe_block(values, edges=forest.used_edges), scores=scores[rows]
            )
            pool.run(predict_tiles, tiling, n_tasks)

    def _walk(
        self, forest: PackedTrees, table: Table, trees: range, field: str, out: AnyArray
    ) -> None:
        pool = self._pool_for(
            table.n_rows * len(trees) + count_values(table), _PREDICT_WORK_PER_THREAD
        )
        has_sparse_bins = forest.bins.needs_sparse_bins(table)
        prediction = forest.describe(np, trees, has_sparse_bins, wants_leaves=field == "leaves")

        def walk(rows: slice) -> None:
            prediction.update(n_rows=rows.stop - rows.start, **{field: out[rows]})
            pool.run(predict_rows, prediction, -(-prediction.n_rows // WALK_ROWS))

        if has_sparse_bins:
            for rows, block in in_blocks(table, _PREDICTED_ENTRIES):
                prediction.update(entries=tables.make_sparse_bins(pool, block, forest.bins))
                walk(rows)
            return
        step = min(tables.block_rows(table, pool.n_threads), table.n_rows)
        prediction.update(bins=empty_bins(np, step, table.n_columns))
        for rows in spans(table.n_rows, step):
            tables.bin_table(pool, table, forest.bins.edges, prediction.array("bins"), rows=rows)
            walk(rows)

    def _threads_for(self, work: int, work_per_thread: int) -> int:
        return max(1, min(self._max_threads, work // work_per_thread))

    def _pool_for(self, work: int, work_per_thread: int) -> ThreadPool:
        """The largest work of a call so far sizes its pool."""
        self._pool.grow_to(self._threads_for(work, work_per_thread))
        return self._pool
