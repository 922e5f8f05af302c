"""Sizing and allocating what growing a tree needs, on either device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.buffers import count_blocks
from gbdt_sk._backends.layout import Growth, Node, PackedNode, SketchTerm, Split, TreeRules
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.structs import Arrays

CELL_BYTES = 16
BLOCK_CELLS = layout.BLOCK_FEATURES * layout.N_BINS
ROWS_READ_AHEAD = 1024  # so many places past a list of rows hold the numbers of rows too
_MAX_BATCH = 256
AHEAD_FACTOR = 4  # working ahead takes so many times the memory for nodes
# A depth is one batch, and the last depth's nodes have no children to search.
MAX_SYMMETRIC_DEPTH = 10
_MIN_SLOTS = 4
_MAX_ENTRY_GROUPS, _GROUP_CELLS = 4096, 96


def allocate_growths(
    xp: Arrays,
    problem: TreeProblem,
    pool_bytes: int,
    best_first_batch: Callable[[TreeRules], int],
    is_only: bool,
) -> list[Growth]:
    """Allocate, for each of the rules, everything but the bins and the histograms.

    The layout of those is each backend's own. Whatever grows with the rows is shared.
    A `best_first_batch` above one allows working ahead, as `cpu/grow/nodes.py` describes.
    `is_only` says that no other growth works on these rows at the same time.
    """
    constraints, rules, cuts = problem.constraints, problem.rules[0], problem.binned.cuts
    n_rows = problem.train.rows.n_rows
    shared = {
        "train": problem.train.rows,
        "n_features": len(cuts.counts),
        "n_inputs": len(cuts.all_inputs.counts),
        "inputs": xp.ascontiguousarray(cuts.inputs),
        "n_leaf_values": problem.n_leaf_values,
        "n_planes": count_planes(rules),
        "n_bins": xp.ascontiguousarray(cuts.counts),
        "is_categorical": xp.ascontiguousarray(problem.is_categorical[cuts.inputs].view(np.uint8)),
        "is_monotonic": constraints.directions.any(),
        "directions": xp.ascontiguousarray(constraints.directions[cuts.inputs]),
        "max_path_features": constraints.max_path_features,
        "n_group_words": constraints.groups.shape[1],
        "groups": xp.ascontiguousarray(constraints.groups[cuts.inputs]),
        "sketch": xp.empty(problem.n_leaf_values, SketchTerm.dtype),
        "grade_counts": xp.empty(layout.N_GRADES, np.int64),
        **_allocate_by_rows(xp, problem, is_only),
        "row_lists": xp.zeros(2 * n_rows + ROWS_READ_AHEAD, np.uint32),
    }
    if problem.output_weights is not None:
        shared["output_weights"] = xp.ascontiguousarray(problem.output_weights)
    if problem.validation is not None:
        shared["validation"] = problem.validation.rows
    if (all_rows := problem.train.data.all_rows).is_distributed:
        shared["smaller_by_hessian"] = True
        best_first_batch = _one_at_a_time
        if rules.subsample < 1.0:
            shared["row_numbers"] = xp.ascontiguousarray(all_rows.numbers())
            shared["has_row_numbers"] = True
    if problem.counts is not None:
        high, low = np.divmod(problem.counts, 1 << layout.LOW_COUNT_BITS)
        shared["counts"] = xp.ascontiguousarray(high << 32 | low)
    allocate = partial(_allocate, xp, problem, pool_bytes, best_first_batch, shared)
    return [*map(allocate, problem.rules)]


def _one_at_a_time(rules: TreeRules) -> int:
    """Processes that grow a tree together must all take the same steps."""
    return 1


def _allocate_by_rows(xp: Arrays, problem: TreeProblem, is_only: bool) -> dict[str, Any]:
    """Each of these arrays lies over one that is spent by then, if it can."""
    rows, rules = problem.train.rows, problem.rules[0]
    if is_only and not rules.has_vector_leaves:
        packed = rows.array("quantities")[:1].view(np.int64)  # the losses have been summed
    else:
        packed = xp.empty((count_planes(rules), rows.n_rows), np.int64)
    is_sampled = rules.subsample < 1.0
    leaf_of_row = xp.empty(rows.n_rows, np.uint32) if is_sampled else packed[0].view(np.uint32)
    return {"packed": packed, "leaf_of_row": leaf_of_row}


def _allocate(
    xp: Arrays,
    problem: TreeProblem,
    pool_bytes: int,
    best_first_batch: Callable[[TreeRules], int],
    shared: dict[str, Any],
    rules: TreeRules,
) -> Growth:
    n_features, has_sparse_bins = shared["n_features"], problem.has_sparse_bins
    n_blocks, node_capacity = count_blocks(n_features), 2 * rules.max_leaves - 1
    slot_cells, n_groups, n_category_words = n_blocks * BLOCK_CELLS, n_features, 0
    if has_sparse_bins:  # with spare cells for a node's totals
        cuts = problem.binned.cuts
        n_groups = min(n_features, int(cuts.first_cells[-1]) // _GROUP_CELLS + 1, _MAX_ENTRY_GROUPS)
        slot_cells = -(-(int(cuts.first_cells[-1]) + n_groups) // BLOCK_CELLS) * BLOCK_CELLS
        of_categories = cuts.counts[problem.is_categorical[cuts.inputs]]
        n_category_words = int(count_words(of_categories.max(initial=0)))
    slot_bytes = slot_cells * CELL_BYTES * histograms_per_slot(rules)
    n_slots, max_batch = _size_pool(rules, pool_bytes // slot_bytes, best_first_batch(rules))
    n_nodes = node_capacity * (AHEAD_FACTOR if rules.best_first and max_batch > 1 else 1)
    return Growth(
        rules=rules.copy(),  # its learning rate may change
        n_blocks=n_blocks,
        node_capacity=node_capacity,
        n_slots=n_slots,
        slot_cells=slot_cells,
        max_batch=max_batch,
        n_category_words=n_category_words,
        category_sets=allocate_category_sets(xp, node_capacity * n_category_words),
        n_groups=n_groups,
        nodes=xp.empty(n_nodes, Node.dtype),
        packed_nodes=xp.empty(n_nodes, PackedNode.dtype),
        values=xp.empty((problem.n_leaf_values, node_capacity)),
        leaf_sums=xp.zeros((problem.n_leaf_values, node_capacity, 2), np.int64),
        candidates=xp.empty(2 * max_batch * n_groups, Split.dtype),
        free_slots=xp.empty(n_slots, np.int32),
        **shared,
    )


def count_planes(rules: TreeRules) -> int:
    return layout.SKETCH_PLANES if rules.has_vector_leaves else 1


def histograms_per_slot(rules: TreeRules) -> int:
    """Each slot has a histogram for each plane of gradients, and may have one of counts."""
    return count_planes(rules) + (rules.min_count > 0)


def _size_pool(rules: TreeRules, affordable: int, best_first_batch: int) -> tuple[int, int]:
    """Return how many histograms there are, and how many nodes a step splits.

    A step needs two free slots for each node that it splits. The other slots keep histograms
    for subtraction; a node that gets none has both children built from their rows.
    """
    widest_batch = _widest_batch(rules)
    if rules.is_symmetric:  # a depth's split is found from all its histograms together
        return 2 * widest_batch, widest_batch
    affordable = max(affordable, _MIN_SLOTS)
    if rules.best_first:
        widest_batch = best_first_batch
    max_batch = min(widest_batch, _MAX_BATCH, affordable // _MIN_SLOTS)
    return min(count_most_kept(rules) + 2 * max_batch, affordable), max_batch


def count_most_kept(rules: TreeRules) -> int:
    """Return how many histograms could be waiting for a subtraction at once."""
    return rules.max_leaves if rules.best_first else 2 * _widest_batch(rules)


def _widest_batch(rules: TreeRules) -> int:
    """Nodes on the last depth get no histogram, so at most a quarter of a full tree's leaves do."""
    return int(min(rules.max_leaves // 2, 2 ** min(max(rules.max_depth - 2, 0), 30)))


def set_learning_rate(growth: Growth, learning_rate: float) -> bool:
    """Return whether that changed it."""
    is_new = growth.rules.learning_rate != learning_rate
    if is_new:
        growth.rules.update(learning_rate=learning_rate)
        growth.update(rules=growth.rules)
    return is_new


def count_words(n_bins: Any) -> Any:
    """Return how many 32-bit words have a bit for each bin."""
    return (n_bins + 31) // 32


def allocate_category_sets(xp: Arrays, n_words: int) -> Any:
    if n_words >= 2**32 - 1:
        raise MemoryError(
            f"The categorical splits need {4 * n_words:,} bytes. Lower max_leaves or max_bin."
        )
    return xp.zeros(n_words, np.uint32)
