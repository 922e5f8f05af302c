"""The launches that grow one tree, and the memory that only they need."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from cupy.cuda import runtime

from gbdt_sk._backends.cuda.grow.allreduce import AllReduce
from gbdt_sk._backends.cuda.runtime.gpu import Gpu, by_value
from gbdt_sk._backends.cuda.runtime.graph import Launch
from gbdt_sk._backends.cuda.state import (
    HISTOGRAM_THREADS,
    PLAN_THREADS,
    ROW_THREADS,
    TILE_ROWS,
    Expansion,
    Grower,
    Progress,
    Selection,
)
from gbdt_sk._backends.growth import BLOCK_CELLS, CELL_BYTES, count_kinds
from gbdt_sk._backends.layout import N_BINS, Growth
from gbdt_sk._backends.protocol import TreeProblem

_SHARED_BYTES = BLOCK_CELLS * CELL_BYTES // 2
_SORTED_CATEGORIES = 1 << 23
_WARPS_PER_MULTIPROCESSOR = 32
# Trees of more nodes find their quantiles by narrow digits, whose sums take little room.
_MAX_WIDE_DIGIT_NODES = 4096

# A launch or, where other processes have rows too, a meeting with them.
Action: TypeAlias = Callable[[], None]


class Launches:
    """Each launch reads `grower` as it is at that time."""

    def __init__(self, gpu: Gpu, problem: TreeProblem, growth: Growth) -> None:
        self._gpu, self._problem, self._growth = gpu, problem, growth
        histograms = gpu.empty(
            (count_kinds(growth.rules), growth.n_slots, growth.slot_cells, 2), np.int64
        )
        self.grower = Grower(
            growth=growth,
            progress=gpu.empty(1, Progress.dtype),
            expansions=gpu.empty(growth.max_batch, Expansion.dtype),
            histograms=histograms,
        )
        self._allreduce = AllReduce(gpu, problem, self.grower) if growth.is_distributed else None
        builders = [self.grower]
        if growth.rules.min_count:  # counts are summed just as gradients are
            builders.append(Grower())
            builders[1].memory[:] = self.grower.memory
            builders[1].memory["growth"]["packed"] = growth.memory["counts"]
            builders[1].update(histograms=histograms[1])
        n_rows = growth.train.n_rows
        n_tiles = n_rows // TILE_ROWS + 2 * growth.max_batch * growth.slot_cells // TILE_ROWS
        by_tiles = gpu.blocks_for(n_tiles, 1)
        search = (
            self._search_sparse(builders) if problem.has_sparse_bins else self._search(builders)
        )
        search.append(self._launch("plan_step", 1, PLAN_THREADS))
        partition = "partition_sparse" if problem.has_sparse_bins else "partition"
        self.first_step: list[Action] = [self._launch("quantise", by_tiles), *search]
        self.next_step: list[Action] = [self._launch(partition, by_tiles), *search]
        n_scored = max(part.data.table.n_rows for part in problem.parts)
        self.last_step: list[Action] = [
            self._launch("sum_leaves", gpu.blocks_for(n_rows)),
            *self._meet(AllReduce.sum_leaves),
            *self._set_values(),
            self._launch("add_leaves", gpu.blocks_for(n_scored)),
        ]

    def _launch(
        self,
        name: str,
        n_blocks: int,
        n_threads: int = ROW_THREADS,
        *more: Any,
        shared: int = 0,
        state: Grower | None = None,
    ) -> Launch:
        arguments = (by_value(state or self.grower), *more)
        return Launch(self._gpu.kernel(name), n_blocks, n_threads, arguments, shared)

    def _meet(self, meeting: Callable[[AllReduce], None]) -> list[Action]:
        return [partial(meeting, self._allreduce)] if self._allreduce else []

    def _search(self, builders: list[Grower]) -> list[Action]:
        gpu, growth = self._gpu, self._growth
        gpu.kernel("build_histograms").max_dynamic_shared_size_bytes = _SHARED_BYTES
        resident = min(
            gpu.attribute(runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor) // _SHARED_BYTES,
            gpu.attribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor) // HISTOGRAM_THREADS,
        )
        n_blocks = max(resident, 1) * gpu.n_multiprocessors
        launches: list[Action] = [
            self._launch(
                "build_histograms", n_blocks, HISTOGRAM_THREADS, shared=_SHARED_BYTES, state=each
            )
            for each in builders
        ]
        launches += self._meet(AllReduce.sum_histograms)
        by_features = gpu.blocks_for(growth.max_batch * growth.n_features, 1)
        launches.append(self._launch("search_splits", by_features, N_BINS))
        if growth.rules.is_symmetric:
            launches.append(
                self._launch("search_depth", gpu.blocks_for(growth.n_features, 1), N_BINS)
            )
        return launches

    def _search_sparse(self, builders: list[Grower]) -> list[Action]:
        gpu, growth = self._gpu, self._growth
        n_threads = 32 if self._problem.binned.cuts.counts.max() <= N_BINS else ROW_THREADS
        n_blocks = gpu.n_multiprocessors * _WARPS_PER_MULTIPROCESSOR * 32 // n_threads
        n_blocks = min(n_blocks, growth.max_batch * growth.n_groups)
        if growth.n_category_words:
            size = 1 << (32 * growth.n_category_words - 1).bit_length()
            n_blocks = min(n_blocks, _SORTED_CATEGORIES // size)
            self.grower.update(
                sort_size=size,
                category_keys=gpu.empty((n_blocks, size)),
                category_order=gpu.empty((n_blocks, size), np.int32),
            )
        by_rows = gpu.blocks_for(growth.train.n_rows, 32)
        return [
            *(self._launch("build_sparse_histograms", by_rows, state=each) for each in builders),
            self._launch("search_sparse_splits", n_blocks, n_threads),
        ]

    def _set_values(self) -> list[Action]:
        gpu, n_nodes = self._gpu, self._growth.node_capacity
        if not self._problem.has_quantile_leaves:
            return [self._launch("set_leaf_values", gpu.blocks_for(n_nodes))]
        bits, n_copies = (8, 8) if n_nodes <= _MAX_WIDE_DIGIT_NODES else (2, 1)
        self.grower.update(
            digit_bits=bits,
            n_copies=n_copies,
            digit_sums=gpu.zeros((n_nodes, n_copies, 1 << bits), np.int64),
            selections=gpu.zeros(n_nodes, Selection.dtype),
        )
        by_rows, by_nodes = gpu.blocks_for(self._growth.train.n_rows), gpu.blocks_for(32 * n_nodes)
        actions: list[Action] = []
        for shift in map(np.int32, range(64 - bits, -1, -bits)):
            actions += [
                self._launch("weigh_digits", by_rows, ROW_THREADS, shift),
                *self._meet(AllReduce.sum_digits),
                self._launch("choose_digits", by_nodes, ROW_THREADS, shift),
            ]
        return [
            *actions,
            self._launch("find_next_keys", by_rows),
            *self._meet(AllReduce.find_next_keys),
            self._launch("set_quantile_values", 1),
        ]
