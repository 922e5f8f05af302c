"""Allocating the CPU's own state of growth. Only the kernels that a fit needs are compiled."""

from typing import Any

import numpy as np

from gbdt_sk._backends.cpu.grow import gradients, leaves, quantiles, sparse_search, symmetric
from gbdt_sk._backends.cpu.grow import histogram as histograms
from gbdt_sk._backends.cpu.grow.partition import (
    CURSOR_STRIDE,
    SPAN_ROWS,
    copy_column,
    partition_span,
)
from gbdt_sk._backends.cpu.grow.scan import VECTOR
from gbdt_sk._backends.cpu.grow.sparse_histogram import find_group_starts
from gbdt_sk._backends.cpu.grow.sparse_partition import Transposition, list_by_cell, toggle_marks
from gbdt_sk._backends.cpu.grow.split import search_group
from gbdt_sk._backends.cpu.grow.state import Build, Grower, KeptColumns, Span, SparseHistograms
from gbdt_sk._backends.cpu.runtime import Kernel
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.cpu.tables import STREAMED_BYTES_PER_CELL
from gbdt_sk._backends.growth import allocate_growths, histograms_per_slot
from gbdt_sk._backends.layout import TESTED_ROWS, Growth, RangeTest, TreeRules
from gbdt_sk._backends.protocol import TreeProblem

# Over sparse bins, a cell takes about as long as this many entries, in all of a tree's searches.
_CELL_COST = 8
_MAX_LEAVES_AHEAD, _MAX_BATCH_AHEAD = 1 << 14, 8
_LEAVES_PER_NODE_AHEAD = 16  # a small tree would leave much of the work ahead unused


def make_growers(
    problem: TreeProblem, threads: ThreadPool, pool_bytes: int, n_lanes: int
) -> list[list[Grower]]:
    """Return, for each of the rules, so many growers that can work at the same time."""
    columns = _index_columns(problem) if problem.has_sparse_bins else {}

    def batch(rules: TreeRules) -> int:
        """Threads share sparse bins by features alone, so working ahead would not help them."""
        is_alone = columns or threads.n_threads == 1 or rules.max_leaves > _MAX_LEAVES_AHEAD
        n_likely = min(rules.max_leaves // _LEAVES_PER_NODE_AHEAD, _MAX_BATCH_AHEAD)
        return 1 if is_alone else max(threads.n_threads, n_likely)

    lanes = []
    for lane in range(n_lanes):
        growths = allocate_growths(np, problem, pool_bytes, batch, is_only=lane == 0)
        # Only one of the rules is used at a time, so they share the largest's histograms.
        pool = np.empty(max(_count_pool_words(each, bool(columns)) for each in growths), np.int64)
        lanes.append([_make_grower(problem, each, threads, pool, columns) for each in growths])
        kept = _make_kept_columns(problem, n_lanes)
        for grower in lanes[-1]:
            grower.update(kept=kept.memory)
            grower.hold(kept)
    return [*map(list, zip(*lanes, strict=True))]


def _make_kept_columns(problem: TreeProblem, n_lanes: int) -> KeptColumns:
    binned, n_rows = problem.binned, problem.train.rows.n_rows
    if problem.has_sparse_bins or binned.by_columns is not None:
        return KeptColumns()
    n_features, (n_blocks, _, width) = len(binned.cuts.cuts), binned.by_rows.shape
    n_spare = max(int(STREAMED_BYTES_PER_CELL * n_features) - n_blocks * width, 0) // n_lanes
    return KeptColumns(
        n_spare=n_spare,
        places=np.full(n_features, -1, np.int32),
        columns=np.empty((n_spare, n_rows), np.uint8),
        copy_kernel=copy_column.address,
    )


def _count_pool_words(growth: Growth, is_sparse: bool) -> int:
    if is_sparse:
        return growth.n_slots * growth.slot_cells * (1 + _sparse_width(growth))
    n_cells = histograms.padded_features(growth.n_features) * histograms.FEATURE_CELLS
    return growth.n_slots * 2 * histograms_per_slot(growth.rules) * n_cells


def _sparse_width(growth: Growth) -> int:
    return 2 * growth.n_planes + (growth.rules.min_count > 0)


def _make_grower(
    problem: TreeProblem, growth: Growth, threads: ThreadPool, pool: Any, columns: dict[str, Any]
) -> Grower:
    max_builds, n_rows = 2 * growth.max_batch, growth.train.n_rows
    # Threads get equally many spans, and as few as can be, so that rows stay in one core's cache.
    spans_per_thread = max(-(-n_rows // (SPAN_ROWS * threads.n_threads)), 1)
    n_tasks = spans_per_thread * threads.n_threads
    span_rows = min((n_rows // n_tasks // TESTED_ROWS + 1) * TESTED_ROWS, SPAN_ROWS)
    n_validated = problem.validation.rows.n_rows if problem.validation else 0
    grower = Grower(
        growth=growth,
        queue=threads.queue,
        span_rows=span_rows,
        is_wide=np.zeros(growth.n_slots, np.uint8),
        batch=np.empty(growth.max_batch, np.int64),
        builds=np.empty(max_builds, Build.dtype),
        spans=np.empty(n_rows // span_rows + growth.node_capacity, Span.dtype),
        cursors=np.empty(growth.max_batch * CURSOR_STRIDE, np.int64),
        root_sums=np.empty(2, np.int64),
        tests=np.empty(leaves.MAX_TESTS, RangeTest.dtype),
        numbered_leaves=np.empty(leaves.MAX_TESTED_LEAVES, np.uint32),
        validation_leaves=np.empty(n_validated, np.uint32),
        **{f"{name}_kernel": each.address for name, each in _kernels(problem, growth).items()},
    )
    if columns:
        sparse = _make_sparse_histograms(growth, threads.n_threads, pool, columns)
        grower.update(sparse_histograms=sparse, n_groups=len(sparse.array("first_features")) - 1)
        threads.run(find_group_starts, grower, grower.n_groups + 1)
    else:
        n_groups = -(-growth.n_features // histograms.MIN_GROUP_FEATURES)
        grower.update(
            histograms=pool[: _count_pool_words(growth, False)],
            locks=np.empty((max_builds, n_groups, histograms.LOCK_WORDS), np.int64),
        )
    if problem.has_quantile_leaves:
        grower.update(residuals=np.empty(n_rows), residual_weights=np.empty(n_rows, np.int64))
    return grower


def _kernels(problem: TreeProblem, growth: Growth) -> dict[str, Kernel]:
    rules = growth.rules
    kernels = {
        "quantise": gradients.quantise,
        "partition": partition_span,
        "finish": leaves.finish_tree,
        "label": leaves.label_span,
        "find_leaves": leaves.find_leaves,
        "add_leaves": leaves.add_leaves,
    }
    if problem.has_sparse_bins:
        kernels |= {"histogram": sparse_search.build_and_search, "mark": toggle_marks}
    else:
        kernels |= {"histogram": histograms.build_histogram}
        kernels |= {"search": search_group, "after_build": search_group}
    if growth.n_category_words:
        kernels |= {"category_set": sparse_search.write_category_set}
    if rules.has_vector_leaves:
        kernels |= {"sketch": gradients.pack_sketch}
    if rules.samples_by_gradient:
        kernels |= {"sample_rows": gradients.count_grades, "sample": gradients.sample_by_gradient}
        kernels |= {"draw": gradients.draw_by_grades}
    elif rules.subsample < 1.0:
        kernels |= {"sample_rows": gradients.sample_uniformly}
    if rules.is_symmetric:
        kernels |= {"search_depth": symmetric.search_depth, "split_depth": symmetric.split_depth}
    if problem.has_quantile_leaves:
        return kernels | {
            "quantile": quantiles.find_quantiles,
            "leaf_values": quantiles.set_quantile_values,
        }
    return kernels | {"sum_leaves": leaves.sum_leaves, "leaf_values": leaves.set_leaf_values}


def _index_columns(problem: TreeProblem) -> dict[str, Any]:
    """Return the fields of `SparseHistograms` that describe the cells, and that growers share."""
    rows, cuts = problem.train.rows, problem.binned.cuts
    cells, first_cells = rows.sparse.array("cells"), cuts.first_cells
    starts = np.append(0, np.bincount(cells, minlength=first_cells[-1]).cumsum())
    column_rows = np.empty(len(cells), np.uint32)
    transposition = Transposition(
        sparse=rows.sparse, cursors=starts.copy(), column_rows=column_rows
    )
    list_by_cell(transposition, rows.n_rows)
    features = np.repeat(np.arange(len(cuts.counts), dtype=np.int32), cuts.counts)
    first_plain = first_cells[:-1] + rows.sparse.array("zero_bins")
    first_plain[problem.is_categorical[cuts.inputs]] = first_cells[-1]
    is_plain = np.arange(len(features)) >= first_plain[features]
    cell_features = np.where(is_plain, features, ~features)
    return {"cell_features": cell_features, "column_starts": starts, "column_rows": column_rows}


def _make_sparse_histograms(
    growth: Growth, n_threads: int, pool: Any, columns: dict[str, Any]
) -> SparseHistograms:
    """Each group of features reads every row, so there is at most one for each thread."""
    first_cells, width = growth.train.sparse.array("first_cells"), _sparse_width(growth)
    cost_before = columns["column_starts"][first_cells] + _CELL_COST * first_cells
    entries_per_row = int(columns["column_starts"][-1]) // growth.train.n_rows
    shares = np.linspace(
        0, cost_before[-1], min(n_threads, growth.n_groups, entries_per_row + 1) + 1
    )
    first_features = np.unique(np.searchsorted(cost_before, shares))
    n_groups, stride = len(first_features) - 1, int(growth.array("n_bins").max()) + VECTOR
    scratch = (n_groups, sparse_search.SEARCH_ARRAYS, stride)
    return SparseHistograms(
        first_features=first_features,
        group_starts=np.empty((n_groups + 1, growth.train.n_rows), np.uint32),
        width=width,
        lists=pool,
        sums=np.zeros((first_cells[-1], width), np.int64),
        occupied=np.zeros(first_cells[-1] // 64 + n_groups, np.int64),
        marks=np.zeros(growth.train.n_rows, np.uint8),
        stride=stride,
        floats=np.zeros(scratch),
        integers=np.zeros(scratch, np.int64),
        indices=np.zeros(scratch, np.int32),
        **columns,
    )
