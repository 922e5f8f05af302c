"""The CPU backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import describe_link, empty_bins, spans
from gbdt_sk._backends.cpu import tables
from gbdt_sk._backends.cpu.linear import CpuLinearKernels
from gbdt_sk._backends.cpu.losses import LOSS_TASK_ROWS, link_scores
from gbdt_sk._backends.cpu.predict import WALK_ROWS, predict_rows
from gbdt_sk._backends.cpu.team import Team
from gbdt_sk._backends.cpu.trainer import CpuTrainer
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._data import Table

# Less work than this, in cells or in rows times trees, does not repay another thread.
_FIT_WORK_PER_THREAD = 20_000
_PREDICT_WORK_PER_THREAD = 200_000


@contextmanager
def open_backend(max_threads: int) -> Iterator["CpuBackend"]:
    backend = CpuBackend(max_threads)
    try:
        yield backend
    finally:
        backend.close()


class CpuBackend:
    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._team: Team | None = None

    def close(self) -> None:
        if self._team is not None:
            self._team.close()

    def adopt(self, array: Any, name: str) -> NoReturn:
        raise ValueError(
            f'{name} is on a GPU, but the model runs on the CPU. Set device="cuda", or copy {name} '
            "to host memory."
        )

    to_host = adopt

    def find_edges(
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> NDArray[np.float64]:
        n_threads = self._threads_for(sample.n_rows * sample.n_columns, _PREDICT_WORK_PER_THREAD)
        return tables.find_edges(sample, weights, max_value_bins, n_threads)

    def trainer(self, problem: TreeProblem) -> CpuTrainer:
        table = problem.train.table
        return CpuTrainer(
            problem, self._team_for(table.n_rows * table.n_columns, _FIT_WORK_PER_THREAD)
        )

    def linear(self, work: int) -> CpuLinearKernels:
        return CpuLinearKernels(self._team_for(work, _PREDICT_WORK_PER_THREAD))

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        scores = np.empty((table.n_rows, len(forest.base_scores)))
        self._walk(forest, table, range(len(forest.roots)), "scores", scores)
        return scores if response == RAW_SCORES else self.link(scores, response)

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        leaves = np.empty((table.n_rows, len(trees)), np.int32)
        self._walk(forest, table, trees, "leaves", leaves)
        return leaves

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        linking = describe_link(np, scores, response)
        team = self._team_for(scores.size, _PREDICT_WORK_PER_THREAD)
        team.run(link_scores, linking, -(-len(scores) // LOSS_TASK_ROWS))
        return np.asarray(linking.array("results"))

    def _walk(
        self, forest: PackedForest, table: Table, trees: range, field: str, out: NDArray[Any]
    ) -> None:
        work = table.n_rows * (len(trees) + table.n_columns)
        team = self._team_for(work, _PREDICT_WORK_PER_THREAD)
        step = min(tables.block_rows(table, team.n_threads), table.n_rows)
        bins = empty_bins(np, step, table.n_columns)
        prediction = forest.describe(np, trees, bins=bins, wants_leaves=field == "leaves")
        for rows in spans(table.n_rows, step):
            tables.bin_table(team, table, forest.edges, bins, rows=rows)
            prediction.update(n_rows=rows.stop - rows.start, **{field: out[rows]})
            team.run(predict_rows, prediction, -(-prediction.n_rows // WALK_ROWS))

    def _threads_for(self, work: int, work_per_thread: int) -> int:
        return max(1, min(self._max_threads, work // work_per_thread))

    def _team_for(self, work: int, work_per_thread: int) -> Team:
        """The first work of a call sizes its team."""
        if self._team is None:
            self._team = Team(self._threads_for(work, work_per_thread))
        return self._team
