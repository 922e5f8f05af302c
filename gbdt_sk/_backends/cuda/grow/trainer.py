"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cupy.cuda import Event, Stream

from gbdt_sk._backends.buffers import count_values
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
_MAX_LANES, _MAX_LANE_CELLS = 4, 1 << 25
_TREE_FIELDS = "nodes", "values", "n_nodes"


class CudaTrainer:
    """The `Trainer` protocol: a round is only queued when `start_round` returns."""

    lookahead = 1

    def __init__(self, problem: TreeProblem, gpu: Gpu, runs_beside_others: bool = False) -> None:
        self._problem = problem
        self._gpu = gpu
        self._lanes = [self._make_growers(HISTOGRAM_POOL_BYTES, is_only=True)]
        self._report_buffers = self._make_report_buffers()
        self._evaluations = [*map(self._make_evaluation, self._report_buffers)]
        self._n_rounds = 0
        problem.train.evaluate()
        never_waits = (
            all(each.is_queued for each in self._lanes[0]) and not problem.train.needs_host
        )
        # A small tree leaves most of the GPU idle, so several grow at once, each on its stream.
        n_cells = count_values(problem.train.data.table)
        if never_waits and n_cells <= _MAX_LANE_CELLS and not runs_beside_others:
            n_lanes = min(problem.n_trees, _MAX_LANES)
            pool_bytes = HISTOGRAM_POOL_BYTES // _MAX_LANES
            self._lanes += [self._make_growers(pool_bytes, False) for _ in range(1, n_lanes)]
            self._lanes = [lane for lane in self._lanes if all(each.is_queued for each in lane)]
        self._streams = [gpu.stream, *(Stream(non_blocking=True) for _ in self._lanes[1:])]
        if runs_beside_others and never_waits:
            self._streams = [Stream(non_blocking=True)]
            self._streams[0].wait_event(_record(gpu.stream))

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        problem, first = self._problem, self._streams[0]
        rules, turn = next(problem.rule_schedule), self._n_rounds % len(self._report_buffers)
        buffer = self._report_buffers[turn]
        self._n_rounds += 1
        try:
            large_trees = self._grow_trees(keys[: problem.n_trees], rules, learning_rate, buffer)
            with first:
                for action in self._evaluations[turn]:
                    action()
        finally:
            delivered = _record(first)
            if first is not self._gpu.stream:  # which is the one that frees memory
                self._gpu.stream.wait_event(delivered)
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

    def _grow_trees(
        self, keys: list[int], rules: int, learning_rate: float, buffer: Any
    ) -> list[GrownTree]:
        """Deal a round's trees to the lanes. Return those that are too large to be posted."""
        (first, *others), large_trees = self._streams, []
        for stream in others:
            stream.wait_event(_record(first))
        try:
            for tree, key in enumerate(keys):
                lane = tree % len(self._lanes)
                grower = self._lanes[lane][rules]
                with self._streams[lane]:
                    grower.grow(tree, key, learning_rate)
                    if grower.is_queued:
                        places = [_pointer(buffer[name][tree:]) for name in _TREE_FIELDS]
                        self._gpu.launch("post_tree", _POSTING_BLOCKS, grower.state, *places)
                    else:
                        large_trees.append(grower.download_tree())
        finally:
            for stream in others:
                first.wait_event(_record(stream))
        return large_trees

    def _make_growers(self, pool_bytes: int, is_only: bool) -> list[TreeGrower]:
        gpu, problem = self._gpu, self._problem
        growths = allocate_growths(gpu, problem, pool_bytes, self._best_first_batch, is_only)
        return [TreeGrower(gpu, problem, growth) for growth in growths]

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
        n_nodes = max(each.growth.node_capacity if each.is_queued else 1 for each in self._lanes[0])
        fields = [
            *((name, np.int64, part.sums.shape) for name, part in zip(PARTS, parts, strict=False)),
            ("nodes", np.uint8, (n_trees, n_nodes, Node.dtype.itemsize)),
            ("values", np.float64, (n_trees, n_nodes * self._problem.n_leaf_values)),
            ("n_nodes", np.int32, (n_trees,)),
        ]
        buffer = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * buffer.itemsize).view(buffer)


def _record(stream: Stream) -> Event:
    return stream.record(Event(disable_timing=True))


def _pointer(pinned: AnyArray) -> np.uint64:
    return np.uint64(address_of(pinned))
