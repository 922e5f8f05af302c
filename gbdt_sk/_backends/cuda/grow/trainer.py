"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gbdt_sk._backends.cuda.grow.grower import TreeGrower
from gbdt_sk._backends.cuda.runtime.gpu import Gpu
from gbdt_sk._backends.cuda.runtime.graph import Graph, Launch
from gbdt_sk._backends.cuda.state import MAX_NODES_AHEAD, ROW_THREADS
from gbdt_sk._backends.growth import allocate_growths
from gbdt_sk._backends.layout import Node, TreeRules
from gbdt_sk._backends.protocol import PARTS, GrownTree, RoundReport, TreeProblem
from gbdt_sk._backends.structs import address_of
from gbdt_sk._utils import AnyArray

HISTOGRAM_POOL_BYTES = 1 << 30
_POSTING_BLOCKS = 8
_MAX_BATCH_AHEAD = 64
_TREE_FIELDS = "nodes", "values", "n_nodes"


class CudaTrainer:
    """The `Trainer` protocol: a round is only queued when `start_round` returns."""

    lookahead = 1

    def __init__(self, problem: TreeProblem, gpu: Gpu, runs_beside_others: bool = False) -> None:
        self._problem = problem
        self._gpu = gpu
        growths = allocate_growths(gpu, problem, HISTOGRAM_POOL_BYTES, self._best_first_batch)
        self._growers = [TreeGrower(gpu, problem, growth) for growth in growths]
        self._report_buffers = self._make_report_buffers()
        self._evaluations = [*map(self._make_evaluation, self._report_buffers)]
        self._n_rounds = 0
        problem.train.evaluate()
        self._stream = gpu.stream
        never_waits = all(each.is_queued for each in self._growers) and not problem.train.needs_host
        if runs_beside_others and never_waits:
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._stream.wait_event(gpu.stream.record())

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        gpu, problem = self._gpu, self._problem
        grower = self._growers[next(problem.rule_schedule)]
        turn = self._n_rounds % len(self._report_buffers)
        buffer, large_trees = self._report_buffers[turn], []
        self._n_rounds += 1
        with self._stream:
            try:
                for tree, key in enumerate(keys[: problem.n_trees]):
                    grower.grow(tree, key, learning_rate)
                    if grower.is_queued:
                        places = [_pointer(buffer[name][tree:]) for name in _TREE_FIELDS]
                        gpu.launch("post_tree", _POSTING_BLOCKS, grower.state, *places)
                    else:
                        large_trees.append(grower.download_tree())
                for action in self._evaluations[turn]:
                    action()
            finally:
                delivered = self._stream.record(cupy.cuda.Event(disable_timing=True))
                if self._stream is not gpu.stream:  # which is the one that frees memory
                    gpu.stream.wait_event(delivered)
        parts = list(zip(problem.parts, PARTS, strict=False))

        def report() -> RoundReport:
            delivered.synchronize()
            trees = large_trees or [
                GrownTree(
                    buffer["nodes"][tree, :size].copy().reshape(-1).view(Node.dtype),
                    buffer["values"][tree, : size * problem.n_leaf_values].reshape(-1, size).copy(),
                )
                for tree, size in enumerate(buffer["n_nodes"].tolist())
            ]
            return RoundReport(trees, [part.mean_losses(buffer[name]) for part, name in parts])

        return report

    def _best_first_batch(self, rules: TreeRules) -> int:
        """Sets of categories over sparse bins are stored by node, so those nodes cannot move."""
        has_sets = self._problem.has_sparse_bins and self._problem.is_categorical.any()
        is_small = 6 * rules.max_leaves <= MAX_NODES_AHEAD
        return min(rules.max_leaves // 2, _MAX_BATCH_AHEAD) if is_small and not has_sets else 1

    def _make_evaluation(self, buffer: Any) -> list[Callable[[], None]]:
        """Return what updates the losses and posts their sums, as a graph if it can."""
        gpu, actions = self._gpu, list[Any]()
        for part, name in zip(self._problem.parts, PARTS, strict=False):
            if part.needs_host:
                actions.append(part.evaluate)
            else:
                actions += (
                    *gpu.loss_launches(part.rows, part.losses[0]),
                    gpu.totals_launch(part.rows),
                )
            words = (
                np.uint64(address_of(part.sums)),
                _pointer(buffer[name]),
                np.int64(part.sums.size),
            )
            actions.append(Launch(gpu.kernel("post_words"), 1, ROW_THREADS, words))
        return actions if self._problem.train.needs_host else [Graph(actions)]

    def _make_report_buffers(self) -> AnyArray:
        """Pinned memory for the results of each round in flight."""
        n_trees, parts = self._problem.n_trees, self._problem.parts
        n_nodes = max(each.growth.node_capacity if each.is_queued else 1 for each in self._growers)
        fields = [
            *((name, np.int64, part.sums.shape) for name, part in zip(PARTS, parts, strict=False)),
            ("nodes", np.uint8, (n_trees, n_nodes, Node.dtype.itemsize)),
            ("values", np.float64, (n_trees, n_nodes * self._problem.n_leaf_values)),
            ("n_nodes", np.int32, (n_trees,)),
        ]
        buffer = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * buffer.itemsize).view(buffer)


def _pointer(pinned: AnyArray) -> np.uint64:
    return np.uint64(address_of(pinned))
