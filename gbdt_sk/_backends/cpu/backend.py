"""The CPU backend."""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import cpu
from gbdt_sk._backends.bins import Bins
from gbdt_sk._backends.buffers import (
    aligned,
    count_values,
    describe_block,
    describe_link,
    empty_bins,
    in_blocks,
    spans,
)
from gbdt_sk._backends.cpu import gradients, tables
from gbdt_sk._backends.cpu import ranking as ranking_kernels
from gbdt_sk._backends.cpu.jit import Kernel
from gbdt_sk._backends.cpu.linear import CpuLinearKernels
from gbdt_sk._backends.cpu.links import LINK_TASK_ROWS, link_scores
from gbdt_sk._backends.cpu.predict import WALK_ROWS, predict_rows
from gbdt_sk._backends.cpu.shap import SHAP_ROWS, explain_rows
from gbdt_sk._backends.cpu.team import Team
from gbdt_sk._backends.cpu.tiles import TILE_ROWS, Tiling, predict_tiles
from gbdt_sk._backends.cpu.trainer import CpuTrainer
from gbdt_sk._backends.layout import RAW_SCORES, Explanation, Ranking, Rows
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.ranges import RangeTests
from gbdt_sk._backends.shapley import give_room
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._data import Table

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
        self._team = Team(1)

    def close(self) -> None:
        self._team.close()

    def compile_all(self) -> None:
        for module in pkgutil.iter_modules(cpu.__path__, f"{cpu.__name__}."):
            for each in vars(importlib.import_module(module.name)).values():
                if isinstance(each, Kernel):
                    each.address  # noqa: B018

    def fetch(self, array: Any) -> NDArray[Any]:
        return np.array(array)

    def fill_planes(self, rows: Rows) -> None:
        gradients.fill_planes(self._team_for(rows.n_rows, _FIT_WORK_PER_THREAD), rows)

    def sum_planes(self, rows: Rows) -> None:
        gradients.sum_planes(self._team, rows)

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
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> list[NDArray[np.float64]]:
        if sample.sparse is not None:
            team = self._team_for(count_values(sample), _FIT_WORK_PER_THREAD)
            return tables.find_sparse_cuts(sample, weights, max_value_bins, team)
        n_threads = self._threads_for(count_values(sample), _PREDICT_WORK_PER_THREAD)
        return tables.find_dense_cuts(sample, weights, max_value_bins, n_threads)

    def trainer(self, problem: TreeProblem) -> CpuTrainer:
        work = count_values(problem.train.data.table)
        return CpuTrainer(problem, self._team_for(work, _FIT_WORK_PER_THREAD))

    def linear(self, work: int) -> CpuLinearKernels:
        return CpuLinearKernels(self._team_for(work, _PREDICT_WORK_PER_THREAD))

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        scores = np.empty((table.n_rows, len(forest.base_scores)))
        if forest.bins.need_entries(table) or forest.ranges is None:
            self._walk(forest, table, range(len(forest.roots)), "scores", scores)
        else:
            self._predict_tiles(forest, forest.ranges, table, scores)
        return scores if response == RAW_SCORES else self.link(scores, response)

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        leaves = np.empty((table.n_rows, len(trees)), np.int32)
        self._walk(forest, table, trees, "leaves", leaves)
        return leaves

    def explain(self, explanation: Explanation, bins: Bins, table: Table) -> None:
        prediction = explanation.prediction
        team = self._team_for(table.n_rows * prediction.n_trees, _FIT_WORK_PER_THREAD)
        if bins.need_entries(table):
            prediction.update(entries=tables.make_entries(team, table, bins))
        else:
            prediction.update(bins=empty_bins(np, table.n_rows, table.n_columns))
            tables.bin_table(team, table, bins.edges, prediction.array("bins"))
        prediction.update(n_rows=table.n_rows)
        n_tasks = _TASKS_PER_THREAD * team.n_threads
        give_room(np, explanation, n_tasks * SHAP_ROWS)
        team.run(explain_rows, explanation, n_tasks)

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        linking = describe_link(np, scores, response)
        team = self._team_for(scores.size, _PREDICT_WORK_PER_THREAD)
        team.run(link_scores, linking, -(-len(scores) // LINK_TASK_ROWS))
        return np.asarray(linking.array("results"))

    link_on_device = link

    def _run_places(self, kernel: Kernel, ranking: Ranking) -> None:
        n_tasks = -(-ranking.n_rows // ranking_kernels.RANKING_TASK_ROWS)
        self._team_for(ranking.n_rows, _FIT_WORK_PER_THREAD).run(kernel, ranking, n_tasks)

    def _predict_tiles(
        self, forest: PackedForest, ranges: RangeTests, table: Table, scores: NDArray[np.float64]
    ) -> None:
        used, n_trees = forest.used_features, len(forest.roots)
        team = self._team_for(table.n_rows * (n_trees + 4 * len(used)), _TILE_WORK_PER_THREAD)
        n_tasks = min(_TASKS_PER_THREAD * team.n_threads, -(-table.n_rows // TILE_ROWS) or 1)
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
            team.run(predict_tiles, tiling, n_tasks)

    def _walk(
        self, forest: PackedForest, table: Table, trees: range, field: str, out: NDArray[Any]
    ) -> None:
        team = self._team_for(
            table.n_rows * len(trees) + count_values(table), _PREDICT_WORK_PER_THREAD
        )
        has_entries = forest.bins.need_entries(table)
        prediction = forest.describe(np, trees, has_entries, wants_leaves=field == "leaves")

        def walk(rows: slice) -> None:
            prediction.update(n_rows=rows.stop - rows.start, **{field: out[rows]})
            team.run(predict_rows, prediction, -(-prediction.n_rows // WALK_ROWS))

        if has_entries:
            for rows, block in in_blocks(table, _PREDICTED_ENTRIES):
                prediction.update(entries=tables.make_entries(team, block, forest.bins))
                walk(rows)
            return
        step = min(tables.block_rows(table, team.n_threads), table.n_rows)
        prediction.update(bins=empty_bins(np, step, table.n_columns))
        for rows in spans(table.n_rows, step):
            tables.bin_table(team, table, forest.bins.edges, prediction.array("bins"), rows=rows)
            walk(rows)

    def _threads_for(self, work: int, work_per_thread: int) -> int:
        return max(1, min(self._max_threads, work // work_per_thread))

    def _team_for(self, work: int, work_per_thread: int) -> Team:
        """The largest work of a call so far sizes its team."""
        self._team.grow_to(self._threads_for(work, work_per_thread))
        return self._team
