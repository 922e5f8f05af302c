"""Queueing the growth of trees under one set of rules."""

from typing import cast

import numpy as np

from gbdt_sk._backends.cuda.grow.allreduce import keep_all_or_none, read_progress
from gbdt_sk._backends.cuda.grow.launches import Launches
from gbdt_sk._backends.cuda.runtime.gpu import Gpu
from gbdt_sk._backends.cuda.runtime.graph import Graph, Launch
from gbdt_sk._backends.growth import aim_at
from gbdt_sk._backends.layout import Growth, Node
from gbdt_sk._backends.protocol import GrownTree, TreeProblem

BUILDS_GRAPHS = True  # a profile needs the launches one by one
# Larger trees are not queued blindly: the host asks how far they are, and copies only what grew.
_MAX_QUEUED_NODES = 2048
_MAX_QUEUED_DEPTHS = 32
_STEPS_BETWEEN_CHECKS = 16


class TreeGrower:
    def __init__(self, gpu: Gpu, problem: TreeProblem, growth: Growth) -> None:
        self._gpu, self._problem, self.growth = gpu, problem, growth
        if growth.is_distributed:
            keep_all_or_none(growth)
        self._max_steps = _max_steps(growth)
        self.is_queued = (
            growth.node_capacity <= _MAX_QUEUED_NODES
            and (growth.rules.best_first or self._max_steps <= _MAX_QUEUED_DEPTHS)
            and not growth.n_category_words
            and not growth.is_distributed
        )
        self._graphs: dict[int, tuple[float | None, Graph | None]] = {}
        aim_at(growth, problem, 0, 0.0)
        self._launches = Launches(gpu, problem, growth)
        self.state = self._launches.grower

    def grow(self, output: int, key: int, learning_rate: float) -> None:
        within = aim_at(self.growth, self._problem, output, learning_rate)
        self.state.update(growth=self.growth)
        self._gpu.launch("start_tree", 1, self.state, np.int32(within), np.uint64(key))
        if graph := self._graph():
            graph()
            return
        for step in range(self._max_steps):
            is_due = step % _STEPS_BETWEEN_CHECKS == 0 or self.growth.is_distributed
            must_check = step and is_due and not self.is_queued
            if must_check and not read_progress(self._gpu, self.state)["n_expansions"]:
                break
            for launch in self._launches.next_step if step else self._launches.first_step:
                launch()
        for launch in self._launches.last_step:
            launch()

    def _graph(self) -> Graph | None:
        """A graph holds one head and one learning rate. It is built once those come again."""
        if not (self.is_queued and BUILDS_GRAPHS):
            return None
        head, rate = id(self.growth.train), self.growth.rules.learning_rate
        last_rate, graph = self._graphs.get(head, (None, None))
        if rate != last_rate:
            graph = None
        elif graph is None:
            steps = self._launches
            chain = steps.first_step + (self._max_steps - 1) * steps.next_step + steps.last_step
            graph = Graph(cast(list[Launch], chain), self._gpu.stream.ptr)
        self._graphs[head] = rate, graph
        return graph

    def download_tree(self) -> GrownTree:
        growth = self.growth
        nodes = np.empty(read_progress(self._gpu, self.state)["n_nodes"], Node.dtype)
        self._gpu.download(nodes, growth.array("nodes"))
        if not growth.n_category_words:
            return GrownTree(nodes)
        category_sets = np.empty((len(nodes), growth.n_category_words), np.uint32)
        self._gpu.download(category_sets, growth.array("category_sets"))
        return GrownTree(nodes, category_sets)


def _max_steps(growth: Growth) -> int:
    """Bound a tree's steps: the root's, and one for each batch of nodes with children to search."""
    rules = growth.rules
    one_at_a_time = max(rules.max_leaves - 1, 1)
    if rules.best_first or rules.max_depth > _MAX_QUEUED_DEPTHS:
        return one_at_a_time
    widths = (min(2**depth, rules.max_leaves) for depth in range(rules.max_depth - 1))
    return min(1 + sum(-(-width // growth.max_batch) for width in widths), one_at_a_time)
