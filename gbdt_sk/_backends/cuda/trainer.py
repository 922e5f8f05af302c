"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import HISTOGRAM_BYTES_PER_BLOCK, allocate_growth, mean_loss
from gbdt_sk._backends.cuda.gpu import Gpu, by_value
from gbdt_sk._backends.cuda.state import (
    HISTOGRAM_THREADS,
    PLAN_THREADS,
    ROW_THREADS,
    TILE_ROWS,
    Expansion,
    Grower,
    Progress,
)
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.layout import N_BINS, Growth, Node, Rows
from gbdt_sk._backends.protocol import RoundReport, TreeProblem

HISTOGRAM_POOL_BYTES = 1 << 30
_SHARED_BYTES = HISTOGRAM_BYTES_PER_BLOCK // 2
# Larger trees are not queued blindly: the host asks how far they are, and copies only what grew.
_MAX_QUEUED_NODES = 2048
_MAX_QUEUED_LEVELS = 32
_STEPS_BETWEEN_CHECKS = 16


class CudaTrainer:
    lookahead = 1

    def __init__(self, problem: TreeProblem, gpu: Gpu, reader: TableReader) -> None:
        self._problem = problem
        self._gpu = gpu
        self._growth = growth = allocate_growth(gpu, problem, HISTOGRAM_POOL_BYTES)
        self._grower = Grower(
            growth=growth,
            progress=gpu.empty(1, Progress.dtype),
            expansions=gpu.empty(growth.max_batch, Expansion.dtype),
            histograms=gpu.empty(
                growth.n_slots * growth.n_blocks * HISTOGRAM_BYTES_PER_BLOCK // 8, np.int64
            ),
        )
        self._max_steps = _max_steps(growth)
        self._is_queued = growth.node_capacity <= _MAX_QUEUED_NODES and (
            growth.rules.best_first or self._max_steps <= _MAX_QUEUED_LEVELS
        )
        self._plan_launches()
        self._mailboxes = self._make_mailboxes()
        self._n_rounds = 0

        edges = gpu.ascontiguousarray(problem.edges)
        train_bins, columns = growth.train.array("bins"), growth.array("columns")
        reader.bin_table(problem.train.table, edges, train_bins, columns)
        if problem.validation is not None:
            reader.bin_table(problem.validation.table, edges, growth.validation.array("bins"))
        evaluate(gpu, growth.train)

    def start_round(self, keys: list[int]) -> Callable[[], RoundReport]:
        gpu, growth, problem = self._gpu, self._growth, self._problem
        mailbox = self._mailboxes[self._n_rounds % len(self._mailboxes)]
        self._n_rounds += 1
        large_trees = []
        for output, key in enumerate(keys):
            self._grow_tree(output, key)
            if self._is_queued:
                nodes = mailbox["nodes"][output]
                gpu.copy(nodes, growth.array("nodes"), nodes.nbytes)
                gpu.copy(mailbox["n_nodes"][output:], self._grower.array("progress"), 4)
            else:
                large_trees.append(np.empty(self._read_progress()["n_nodes"], Node.dtype))
                gpu.download(large_trees[-1], growth.array("nodes"))
        scored = [(growth.train, problem.train)]
        if problem.validation is not None:
            scored.append((growth.validation, problem.validation))
        for (rows, _), loss in zip(scored, mailbox["losses"], strict=False):
            evaluate(gpu, rows)
            gpu.copy(loss, rows.array("peaks"), 8)
            gpu.copy(loss[1:], rows.array("totals"), 8)
        delivered = gpu.stream.record(cupy.cuda.Event(disable_timing=True))

        def report() -> RoundReport:
            delivered.synchronize()
            trees = large_trees or [
                nodes[:count].copy().reshape(-1).view(Node.dtype)
                for nodes, count in zip(mailbox["nodes"], mailbox["n_nodes"], strict=True)
            ]
            losses = [
                mean_loss(rows, peak, total, data.weights.total)
                for (rows, data), (peak, total) in zip(scored, mailbox["losses"], strict=False)
            ]
            return RoundReport(trees, losses[0], losses[1] if problem.validation else None)

        return report

    def _make_mailboxes(self) -> NDArray[Any]:
        """Pinned memory for the results of each round in flight."""
        n_outputs = self._growth.train.n_outputs
        n_nodes = self._growth.node_capacity if self._is_queued else 1
        fields = [
            ("losses", np.int64, (2, 2)),
            ("nodes", np.uint8, (n_outputs, n_nodes, Node.dtype.itemsize)),
            ("n_nodes", np.int32, (n_outputs,)),
        ]
        mailbox = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * mailbox.itemsize).view(mailbox)

    def _plan_launches(self) -> None:
        gpu, growth, arguments = self._gpu, self._growth, (by_value(self._grower),)
        n_rows, validation = growth.train.n_rows, self._problem.validation
        n_scored = max(n_rows, validation.table.n_rows if validation else 0)

        def launch(name: str, n_blocks: int, n_threads: int, shared: int = 0) -> Callable[[], None]:
            kernel, grid, block = gpu.kernel(name), (n_blocks,), (n_threads,)
            return lambda: kernel(grid, block, arguments, shared_mem=shared)

        gpu.kernel("build_histograms").max_dynamic_shared_size_bytes = _SHARED_BYTES
        resident = min(
            gpu.attribute(runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor) // _SHARED_BYTES,
            gpu.attribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor) // HISTOGRAM_THREADS,
        )
        histogram_blocks = max(resident, 1) * gpu.n_multiprocessors
        n_tiles = n_rows // TILE_ROWS + 8 * growth.max_batch * growth.n_blocks
        search = [
            launch("build_histograms", histogram_blocks, HISTOGRAM_THREADS, _SHARED_BYTES),
            launch(
                "search_splits", gpu.blocks_for(growth.max_batch * growth.n_features, 1), N_BINS
            ),
            launch("plan_step", 1, PLAN_THREADS),
        ]
        self._first_step = [launch("quantise", gpu.blocks_for(n_tiles, 1), ROW_THREADS), *search]
        self._next_step = [launch("partition", gpu.blocks_for(n_tiles, 1), ROW_THREADS), *search]
        self._last_step = [
            launch("sum_leaves", gpu.blocks_for(n_rows), ROW_THREADS),
            launch("set_leaf_values", gpu.blocks_for(growth.node_capacity), ROW_THREADS),
            launch("add_leaves", gpu.blocks_for(n_scored), ROW_THREADS),
        ]

    def _grow_tree(self, output: int, key: int) -> None:
        self._gpu.launch("start_tree", 1, self._grower, np.int32(output), np.uint64(key))
        for step in range(self._max_steps):
            must_check = step and step % _STEPS_BETWEEN_CHECKS == 0 and not self._is_queued
            if must_check and not self._read_progress()["n_expansions"]:
                break
            for launch in self._next_step if step else self._first_step:
                launch()
        for launch in self._last_step:
            launch()

    def _read_progress(self) -> Any:
        progress = np.empty(1, Progress.dtype)
        self._gpu.download(progress, self._grower.array("progress"))
        return progress[0]


def evaluate(gpu: Gpu, rows: Rows) -> None:
    """Bring the planes, peaks and totals up to date with the scores."""
    gpu.clear(rows.array("peaks"))
    gpu.clear(rows.array("totals"))
    gpu.launch("evaluate_loss", gpu.blocks_for(rows.n_rows), rows)
    gpu.launch("sum_planes", gpu.blocks_for(rows.n_rows, 4 * ROW_THREADS), rows)


def _max_steps(growth: Growth) -> int:
    """Bound a tree's steps: the root's, and one for each batch of nodes with children to search."""
    rules = growth.rules
    one_at_a_time = max(rules.max_leaves - 1, 1)
    if rules.best_first or rules.max_depth > _MAX_QUEUED_LEVELS:
        return one_at_a_time
    widths = (min(2**depth, rules.max_leaves) for depth in range(rules.max_depth - 1))
    return min(1 + sum(-(-width // growth.max_batch) for width in widths), one_at_a_time)
