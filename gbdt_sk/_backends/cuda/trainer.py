"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import empty_bins
from gbdt_sk._backends.cuda.gpu import Gpu
from gbdt_sk._backends.cuda.graph import Graph
from gbdt_sk._backends.cuda.launches import Launches
from gbdt_sk._backends.cuda.state import ROW_THREADS, Progress
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.growth import aim_at, allocate_growth
from gbdt_sk._backends.layout import Growth, Node, Rows
from gbdt_sk._backends.packing import GrownTree
from gbdt_sk._backends.protocol import PARTS, RoundReport, TreeProblem

HISTOGRAM_POOL_BYTES = 1 << 30
BUILDS_GRAPHS = True  # a profile needs the launches one by one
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
        self._max_steps = _max_steps(growth)
        self._is_queued = (
            growth.node_capacity <= _MAX_QUEUED_NODES
            and (growth.rules.best_first or self._max_steps <= _MAX_QUEUED_LEVELS)
            and not growth.n_level_words
        )
        self._mailboxes = self._make_mailboxes()
        self._n_rounds = 0
        self._graphs: dict[int, tuple[float | None, Graph | None]] = {}

        for part, columns in zip(problem.parts, (growth.array("columns"), None), strict=False):
            table = part.data.table
            if problem.has_entries:
                part.share(entries=reader.make_entries(table, problem.bins))
            else:
                bins = empty_bins(gpu, table.n_rows, table.n_columns)
                reader.bin_table(table, gpu.ascontiguousarray(problem.bins.edges), bins, columns)
                part.share(bins=bins)
        aim_at(growth, problem, 0, 0.0)
        self._launches = Launches(gpu, problem, growth)
        self._grower = self._launches.grower
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        gpu, growth, problem = self._gpu, self._growth, self._problem
        mailbox = self._mailboxes[self._n_rounds % len(self._mailboxes)]
        self._n_rounds += 1
        large_trees = []
        for output, key in enumerate(keys):
            within = aim_at(growth, problem, output, learning_rate)
            self._grower.update(growth=growth)
            self._grow_tree(within, key)
            if self._is_queued:
                nodes = mailbox["nodes"][output]
                gpu.copy(nodes, growth.array("nodes"), nodes.nbytes)
                gpu.copy(mailbox["n_nodes"][output:], self._grower.array("progress"), 4)
            else:
                large_trees.append(self._download_tree())
        parts = list(zip(problem.parts, PARTS, strict=False))
        for part, name in parts:
            part.evaluate()
            gpu.copy(mailbox[name], part.sums, part.sums.nbytes)
        delivered = gpu.stream.record(cupy.cuda.Event(disable_timing=True))

        def report() -> RoundReport:
            delivered.synchronize()
            trees = large_trees or [
                GrownTree(nodes[:count].copy().reshape(-1).view(Node.dtype))
                for nodes, count in zip(mailbox["nodes"], mailbox["n_nodes"], strict=True)
            ]
            return RoundReport(trees, [part.mean_losses(mailbox[name]) for part, name in parts])

        return report

    def _make_mailboxes(self) -> NDArray[Any]:
        """Pinned memory for the results of each round in flight."""
        n_outputs, parts = len(self._problem.train.scores), self._problem.parts
        n_nodes = self._growth.node_capacity if self._is_queued else 1
        fields = [
            *((name, np.int64, part.sums.shape) for name, part in zip(PARTS, parts, strict=False)),
            ("nodes", np.uint8, (n_outputs, n_nodes, Node.dtype.itemsize)),
            ("n_nodes", np.int32, (n_outputs,)),
        ]
        mailbox = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * mailbox.itemsize).view(mailbox)

    def _grow_tree(self, output: int, key: int) -> None:
        self._gpu.launch("start_tree", 1, self._grower, np.int32(output), np.uint64(key))
        if graph := self._graph():
            graph()
            return
        for step in range(self._max_steps):
            must_check = step and step % _STEPS_BETWEEN_CHECKS == 0 and not self._is_queued
            if must_check and not self._read_progress()["n_expansions"]:
                break
            for launch in self._launches.next_step if step else self._launches.first_step:
                launch()
        for launch in self._launches.last_step:
            launch()

    def _graph(self) -> Graph | None:
        """A graph holds one head and one learning rate. It is built once those come again."""
        if not (self._is_queued and BUILDS_GRAPHS):
            return None
        head, rate = id(self._growth.train), self._growth.rules.learning_rate
        last_rate, graph = self._graphs.get(head, (None, None))
        if rate != last_rate:
            graph = None
        elif graph is None:
            steps = self._launches
            chain = steps.first_step + (self._max_steps - 1) * steps.next_step + steps.last_step
            graph = Graph(chain, self._gpu.stream.ptr)
        self._graphs[head] = rate, graph
        return graph

    def _download_tree(self) -> GrownTree:
        growth, nodes = self._growth, np.empty(self._read_progress()["n_nodes"], Node.dtype)
        self._gpu.download(nodes, growth.array("nodes"))
        if not growth.n_level_words:
            return GrownTree(nodes)
        level_sets = np.empty((len(nodes), growth.n_level_words), np.uint32)
        self._gpu.download(level_sets, growth.array("level_sets"))
        return GrownTree(nodes, level_sets)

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
