"""The launches that grow trees under one set of rules, and how they are queued."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from cupy.cuda import runtime

from gbdt_sk._backends.cuda import state as structs
from gbdt_sk._backends.cuda.grow.allreduce import CudaAllReduce, keep_all_or_none, read_progress
from gbdt_sk._backends.cuda.runtime.gpu import Gpu, by_value
from gbdt_sk._backends.cuda.runtime.graph import Graph, Launch, Loop, has_loops
from gbdt_sk._backends.cuda.state import (
    HISTOGRAM_THREADS,
    PLAN_THREADS,
    ROW_THREADS,
    TILE_ROWS,
    Grower,
)
from gbdt_sk._backends.growth import histograms_per_slot, set_learning_rate
from gbdt_sk._backends.layout import N_BINS, Growth, Node
from gbdt_sk._backends.protocol import GrownTree, TreeProblem
from gbdt_sk._backends.structs import address_of

BUILDS_GRAPHS = True  # a profile needs the launches one by one
# Larger trees are not queued blindly: the host asks how far they are, and copies only what grew.
_MAX_QUEUED_NODES = 2048
_MAX_QUEUED_DEPTHS = 32
_STEPS_BETWEEN_CHECKS = 16
_SHARED_BYTES = structs.DYNAMIC_SHARED_BYTES["build_histograms"]
_MAX_ROWS_PER_THREAD = 8  # a block that sums leaves must first clear its sums, and then add them
_SORTED_CATEGORIES = 1 << 23
_WARPS_PER_MULTIPROCESSOR = 32
# Trees of more nodes find their quantiles by shorter digits, whose sums take less memory.
_MAX_LONG_DIGIT_NODES = 4096

# A launch or, where other workers have rows too, a sum across them.
Action: TypeAlias = Callable[[], None]


class Launches:
    """The launches of a tree's first, next and last steps. Each reads `grower` as it then is."""

    def __init__(self, gpu: Gpu, problem: TreeProblem, growth: Growth) -> None:
        self._gpu, self._problem, self._growth = gpu, problem, growth
        shape = histograms_per_slot(growth.rules), growth.n_slots, growth.slot_cells, 2
        histograms = gpu.empty(shape, np.int64)
        self.grower = Grower(
            growth=growth,
            progress=gpu.empty(1, structs.Progress.dtype),
            expansions=gpu.empty(growth.max_batch, structs.Expansion.dtype),
            histograms=histograms,
        )
        is_distributed = problem.train.data.all_rows.is_distributed
        self._allreduce = CudaAllReduce(gpu, problem, self.grower) if is_distributed else None
        n_rows = growth.train.n_rows
        n_tiles = n_rows // TILE_ROWS + 2 * growth.max_batch * growth.slot_cells // TILE_ROWS
        by_tiles = gpu.blocks_for(n_tiles, 1)
        search = (self._search_sparse if problem.has_sparse_bins else self._search)()
        self.works_ahead = works_ahead = growth.rules.best_first and growth.max_batch > 1
        search.append(self._launch("plan_ahead" if works_ahead else "plan_step", 1, PLAN_THREADS))
        if works_ahead:
            joined = gpu.empty((2, len(growth.array("nodes"))), np.int32)
            self.grower.update(joined=joined[0], joined_left=joined[1])
        partition = "partition_sparse" if problem.has_sparse_bins else "partition"
        self.first_step: list[Action] = [*self._start(by_tiles), *search]
        self.next_step: list[Action] = [self._launch(partition, by_tiles), *search]
        n_scored = max(part.data.table.n_rows for part in problem.parts)
        n_values = growth.n_leaf_values
        summed_rows = ROW_THREADS * min(n_values, _MAX_ROWS_PER_THREAD)
        self.last_step: list[Action] = [
            *([self._launch("place_nodes", 1, PLAN_THREADS)] if works_ahead else []),
            *self._for_vectors("find_leaves"),
            self._launch("sum_leaves", gpu.shared_blocks(n_values, n_rows, summed_rows)),
            *self._reduce(CudaAllReduce.sum_leaves),
            *self._set_values(),
            self._launch("add_leaves", gpu.shared_blocks(n_values, n_scored)),
        ]

    def kernel(self, name: str) -> Any:
        return self._gpu.kernel(name, is_sketch=self._growth.n_planes > 1)

    def _launch(
        self, name: str, n_blocks: int, n_threads: int = ROW_THREADS, *more: Any, shared: int = 0
    ) -> Launch:
        return Launch(
            self.kernel(name), n_blocks, n_threads, (by_value(self.grower), *more), shared
        )

    def _for_vectors(self, name: str) -> list[Action]:
        """Return a launch over the training rows, if the leaves are vectors."""
        n_blocks = self._gpu.blocks_for(self._growth.train.n_rows)
        return [self._launch(name, n_blocks)] if self._growth.rules.has_vector_leaves else []

    def _for_planes(self, name: str, *grid: int, shared: int = 0) -> list[Action]:
        planes = map(np.int32, range(histograms_per_slot(self._growth.rules)))
        return [self._launch(name, grid[0], grid[1], each, shared=shared) for each in planes]

    def _start(self, by_tiles: int) -> list[Action]:
        actions: list[Action] = [
            *self._for_vectors("pack_sketch"),
            self._launch("quantise", by_tiles),
        ]
        if self._growth.rules.samples_by_gradient:
            actions += self._reduce(CudaAllReduce.sum_grades)
            actions += (
                self._launch("set_probabilities", 1),
                self._launch("draw_by_grades", by_tiles),
            )
        return actions

    def _reduce(self, reduction: Callable[[CudaAllReduce], None]) -> list[Action]:
        return [partial(reduction, self._allreduce)] if self._allreduce else []

    def _search(self) -> list[Action]:
        gpu, growth = self._gpu, self._growth
        resident = min(
            gpu.attribute(runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor) // _SHARED_BYTES,
            gpu.attribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor) // HISTOGRAM_THREADS,
        )
        n_blocks = max(resident, 1) * gpu.n_multiprocessors
        grid = n_blocks, HISTOGRAM_THREADS
        launches = self._for_planes("build_histograms", *grid, shared=_SHARED_BYTES)
        launches += self._reduce(CudaAllReduce.sum_histograms)
        by_features = gpu.blocks_for(2 * growth.max_batch * growth.n_features, 1)
        launches.append(self._launch("search_splits", by_features, N_BINS))
        if growth.rules.is_symmetric:
            by_features = gpu.blocks_for(growth.n_features, 1)
            launches.append(self._launch("search_depth", by_features, N_BINS))
        return launches

    def _search_sparse(self) -> list[Action]:
        gpu, growth = self._gpu, self._growth
        n_threads = 32 if self._problem.binned.cuts.counts.max() <= N_BINS else ROW_THREADS
        n_blocks = gpu.n_multiprocessors * _WARPS_PER_MULTIPROCESSOR * 32 // n_threads
        n_blocks = min(n_blocks, growth.max_batch * growth.n_groups)
        if growth.n_category_words:
            size = 1 << (32 * growth.n_category_words - 1).bit_length()
            n_blocks = min(n_blocks, _SORTED_CATEGORIES // size)
            keys, order = gpu.empty((n_blocks, size)), gpu.empty((n_blocks, size), np.int32)
            self.grower.update(sort_size=size, category_keys=keys, category_order=order)
        by_rows = min(gpu.blocks_for(growth.train.n_rows, 32), 4 * gpu.n_multiprocessors)
        return [
            *self._for_planes("build_sparse_histograms", by_rows, ROW_THREADS),
            self._launch("search_sparse_splits", n_blocks, n_threads),
        ]

    def _set_values(self) -> list[Action]:
        gpu, n_nodes = self._gpu, self._growth.node_capacity
        if not self._problem.has_quantile_leaves:
            return [
                self._launch(
                    "set_leaf_values", gpu.shared_blocks(self._growth.n_leaf_values, n_nodes)
                )
            ]
        bits, n_copies = (8, 8) if n_nodes <= _MAX_LONG_DIGIT_NODES else (2, 1)
        self.grower.update(
            digit_bits=bits,
            n_copies=n_copies,
            digit_sums=gpu.zeros((n_nodes, n_copies, 1 << bits), np.int64),
            selections=gpu.zeros(n_nodes, structs.Selection.dtype),
        )
        by_rows, by_nodes = gpu.blocks_for(self._growth.train.n_rows), gpu.blocks_for(32 * n_nodes)
        actions: list[Action] = []
        for shift in map(np.int32, range(64 - bits, -1, -bits)):
            actions += [
                self._launch("weigh_digits", by_rows, ROW_THREADS, shift),
                *self._reduce(CudaAllReduce.sum_digits),
                self._launch("choose_digits", by_nodes, ROW_THREADS, shift),
            ]
        return [
            *actions,
            self._launch("find_next_keys", by_rows),
            *self._reduce(CudaAllReduce.find_next_keys),
            self._launch("set_quantile_values", 1),
        ]


class TreeGrower:
    """Grows one tree after another. If `is_queued`, the host never waits for one."""

    def __init__(self, gpu: Gpu, problem: TreeProblem, growth: Growth) -> None:
        self._gpu, self.growth = gpu, growth
        self._is_distributed = problem.train.data.all_rows.is_distributed
        if self._is_distributed:
            keep_all_or_none(growth)
        self._max_steps = _max_steps(growth)
        self.is_queued = (
            growth.node_capacity <= _MAX_QUEUED_NODES
            and (growth.rules.best_first or self._max_steps <= _MAX_QUEUED_DEPTHS)
            and not growth.n_category_words
            and not self._is_distributed
        )
        self._graph: Graph | None = None
        self._launches = Launches(gpu, problem, growth)
        self.state, self._start_tree = self._launches.grower, self._launches.kernel("start_tree")

    def grow(self, output: int, key: int, learning_rate: float) -> None:
        if is_new_rate := set_learning_rate(self.growth, learning_rate):
            self.state.update(growth=self.growth)
            self._graph = None
        start = by_value(self.state), np.int32(output), np.uint64(key)
        self._start_tree((1,), (ROW_THREADS,), start)
        if self.is_queued and BUILDS_GRAPHS and not is_new_rate:  # a graph holds one rate
            self._graph = self._graph or self._build_graph()
            self._graph()
            return
        for step in range(self._max_steps):
            is_due = step % _STEPS_BETWEEN_CHECKS == 0 or self._is_distributed
            must_check = step and is_due and not self.is_queued
            if must_check and not read_progress(self._gpu, self.state)["n_expansions"]:
                break
            for launch in self._launches.next_step if step else self._launches.first_step:
                launch()
        for launch in self._launches.last_step:
            launch()

    def _build_graph(self) -> Graph:
        steps = self._launches
        middle: list[Any] = (self._max_steps - 1) * steps.next_step
        if steps.works_ahead and has_loops():  # then it seldom needs nearly so many steps
            progress = (np.uint64(address_of(self.state.array("progress"))),)
            condition = Launch(self._gpu.kernel("go_on_if_growing"), 1, 1, progress)
            middle = [Loop(cast(list[Launch], steps.next_step), condition)]
        return Graph(cast(list[Launch], steps.first_step + middle + steps.last_step))

    def download_tree(self) -> GrownTree:
        growth = self.growth
        nodes = np.empty(read_progress(self._gpu, self.state)["n_nodes"], Node.dtype)
        self._gpu.download(nodes, growth.array("nodes"))
        values = self._gpu.fetch(growth.array("values")[:, : len(nodes)])
        if not growth.n_category_words:
            return GrownTree(nodes, values)
        category_sets = np.empty((len(nodes), growth.n_category_words), np.uint32)
        self._gpu.download(category_sets, growth.array("category_sets"))
        return GrownTree(nodes, values, category_sets)


def _max_steps(growth: Growth) -> int:
    """Bound a tree's steps: the root's, and one for each batch of nodes with children to search."""
    rules = growth.rules
    one_at_a_time = max(rules.max_leaves - 1, 1)
    if rules.best_first or rules.max_depth > _MAX_QUEUED_DEPTHS:
        return one_at_a_time
    widths = (min(2**depth, rules.max_leaves) for depth in range(rules.max_depth - 1))
    return min(1 + sum(-(-width // growth.max_batch) for width in widths), one_at_a_time)
