"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import empty_bins
from gbdt_sk._backends.cuda.gpu import Gpu
from gbdt_sk._backends.cuda.grower import TreeGrower
from gbdt_sk._backends.cuda.state import ROW_THREADS
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.growth import allocate_growths, count_most_kept
from gbdt_sk._backends.layout import Growth, Node, Rows
from gbdt_sk._backends.packing import GrownTree
from gbdt_sk._backends.protocol import PARTS, RoundReport, TreeProblem
from gbdt_sk._backends.structs import address_of

HISTOGRAM_POOL_BYTES = 1 << 30
_POSTING_BLOCKS = 8


class CudaTrainer:
    lookahead = 1

    def __init__(self, problem: TreeProblem, gpu: Gpu, reader: TableReader) -> None:
        self._problem = problem
        self._gpu = gpu
        growths = allocate_growths(gpu, problem, HISTOGRAM_POOL_BYTES)
        for part, columns in zip(problem.parts, (growths[0].array("columns"), None), strict=False):
            table = part.data.table
            if problem.has_entries:
                part.share(entries=reader.make_entries(table, problem.bins))
            else:
                bins = empty_bins(gpu, table.n_rows, table.n_columns)
                reader.bin_table(table, gpu.ascontiguousarray(problem.bins.edges), bins, columns)
                part.share(bins=bins)
        for growth in growths if problem.peers.count > 1 else []:
            _keep_all_or_none(growth)
        self._growers = [TreeGrower(gpu, problem, growth) for growth in growths]
        self._mailboxes = self._make_mailboxes()
        self._n_rounds = 0
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        gpu, problem = self._gpu, self._problem
        grower = self._growers[next(problem.turns)]
        mailbox = self._mailboxes[self._n_rounds % len(self._mailboxes)]
        self._n_rounds += 1
        large_trees = []
        for output, key in enumerate(keys):
            grower.grow(output, key, learning_rate)
            if grower.is_queued:
                places = _pointer(mailbox["nodes"][output]), _pointer(mailbox["n_nodes"][output:])
                gpu.launch("post_tree", _POSTING_BLOCKS, grower.state, *places)
            else:
                large_trees.append(grower.download_tree())
        parts = list(zip(problem.parts, PARTS, strict=False))
        for part, name in parts:
            part.evaluate()
            gpu.run("post_words", 1, part.sums, _pointer(mailbox[name]), np.int64(part.sums.size))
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
        n_nodes = max(each.growth.node_capacity if each.is_queued else 1 for each in self._growers)
        fields = [
            *((name, np.int64, part.sums.shape) for name, part in zip(PARTS, parts, strict=False)),
            ("nodes", np.uint8, (n_outputs, n_nodes, Node.dtype.itemsize)),
            ("n_nodes", np.int32, (n_outputs,)),
        ]
        mailbox = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * mailbox.itemsize).view(mailbox)


def _pointer(pinned: NDArray[Any]) -> np.uint64:
    return np.uint64(address_of(pinned))


def _keep_all_or_none(growth: Growth) -> None:
    """Which nodes get the last slots of a short pool is a race, but processes must agree on it."""
    n_working = 2 * growth.max_batch
    if growth.n_slots < n_working + count_most_kept(growth.rules):
        growth.update(n_slots=n_working)


def fill_planes(gpu: Gpu, rows: Rows) -> None:
    gpu.launch("start_evaluation", 1, rows)
    gpu.launch("evaluate_loss", gpu.blocks_for(rows.n_rows), rows)


def sum_planes(gpu: Gpu, rows: Rows) -> None:
    gpu.launch("sum_planes", gpu.blocks_for(rows.n_rows, 4 * ROW_THREADS), rows)
