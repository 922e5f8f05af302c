"""Sizing and allocating what growing a tree needs, on either device."""

from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.buffers import count_blocks
from gbdt_sk._backends.layout import Growth, Node, PackedNode, Split, TreeRules
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._backends.structs import Arrays

CELL_BYTES = 16
BLOCK_CELLS = layout.BLOCK_FEATURES * layout.N_BINS
_MAX_BATCH = 256
_MAX_LEAVES_AHEAD = 1 << 14  # working ahead triples the memory for nodes
# A depth is one batch, and the last depth's nodes have no children to search.
MAX_SYMMETRIC_DEPTH = 10
_MIN_SLOTS = 4
_MAX_ENTRY_GROUPS = 4096


def allocate_growths(
    xp: Arrays, problem: TreeProblem, pool_bytes: int, best_first_batch: int = 1
) -> list[Growth]:
    """Allocate, for each of the rules, everything but the bins and the histograms.

    The layout of those is each backend's own. Whatever grows with the rows is shared.
    A `best_first_batch` above one allows working ahead, as `cpu/grow/nodes.py` describes.
    """
    table, constraints = problem.train.data.table, problem.constraints
    n_rows = table.n_rows
    shared = {
        "n_bins": xp.ascontiguousarray(problem.binned.cuts.counts),
        "is_categorical": xp.ascontiguousarray(problem.is_categorical.astype(np.uint8)),
        "is_monotonic": constraints.directions.any(),
        "directions": xp.ascontiguousarray(constraints.directions),
        "max_path_features": constraints.max_path_features,
        "n_group_words": constraints.groups.shape[1],
        "groups": xp.ascontiguousarray(constraints.groups),
        "columns": xp.empty(0, np.uint8) if problem.has_sparse_bins else problem.binned.by_columns,
        "row_lists": xp.empty((2, n_rows), np.uint32),
        "leaf_of_row": xp.empty(n_rows if problem.rules[0].subsample < 1.0 else 0, np.uint32),
    }
    if (all_rows := problem.train.data.all_rows).is_distributed:
        shared["smaller_by_hessian"], best_first_batch = True, 1  # all must take the same steps
        if problem.rules[0].subsample < 1.0:
            shared["row_numbers"] = xp.ascontiguousarray(all_rows.numbers())
            shared["has_row_numbers"] = True
    if problem.counts is not None:
        high, low = np.divmod(problem.counts, 1 << layout.LOW_COUNT_BITS)
        shared["counts"] = xp.ascontiguousarray(high << 32 | low)
    allocate = partial(_allocate, xp, problem, pool_bytes, best_first_batch, shared)
    return [*map(allocate, problem.rules)]


def _allocate(
    xp: Arrays,
    problem: TreeProblem,
    pool_bytes: int,
    best_first_batch: int,
    shared: dict[str, Any],
    rules: TreeRules,
) -> Growth:
    n_features, has_sparse_bins = problem.train.data.table.n_columns, problem.has_sparse_bins
    n_blocks, node_capacity = count_blocks(n_features), 2 * rules.max_leaves - 1
    slot_cells, n_groups, n_category_words = n_blocks * BLOCK_CELLS, n_features, 0
    if has_sparse_bins:  # with spare cells for a node's totals
        n_groups = min(n_features, _MAX_ENTRY_GROUPS)
        cuts = problem.binned.cuts
        slot_cells = -(-(int(cuts.first_cells[-1]) + n_groups) // BLOCK_CELLS) * BLOCK_CELLS
        n_category_words = int(count_words(cuts.counts[problem.is_categorical].max(initial=0)))
    slot_bytes = slot_cells * CELL_BYTES * histograms_per_slot(rules)
    n_slots, max_batch = _size_pool(rules, pool_bytes // slot_bytes, best_first_batch)
    works_ahead = rules.best_first and max_batch > 1
    return Growth(
        rules=rules,
        n_features=n_features,
        n_blocks=n_blocks,
        node_capacity=node_capacity,
        n_slots=n_slots,
        slot_cells=slot_cells,
        max_batch=max_batch,
        n_category_words=n_category_words,
        category_sets=allocate_category_sets(xp, node_capacity * n_category_words),
        n_groups=n_groups,
        nodes=xp.empty(node_capacity * (3 if works_ahead else 1), Node.dtype),
        packed_nodes=xp.empty(node_capacity, PackedNode.dtype),
        values=xp.empty(node_capacity),
        leaf_sums=xp.empty((node_capacity, 2), np.int64),
        candidates=xp.empty(2 * max_batch * n_groups, Split.dtype),
        free_slots=xp.empty(n_slots, np.int32),
        **shared,
    )


def histograms_per_slot(rules: TreeRules) -> int:
    """Each slot has a histogram of gradients, and may have one of counts."""
    return 2 if rules.min_count else 1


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
        widest_batch = best_first_batch if rules.max_leaves <= _MAX_LEAVES_AHEAD else 1
    max_batch = min(widest_batch, _MAX_BATCH, affordable // _MIN_SLOTS)
    return min(count_most_kept(rules) + 2 * max_batch, affordable), max_batch


def count_most_kept(rules: TreeRules) -> int:
    """Return how many histograms could be waiting for a subtraction at once."""
    return rules.max_leaves if rules.best_first else 2 * _widest_batch(rules)


def _widest_batch(rules: TreeRules) -> int:
    """Nodes on the last depth get no histogram, so at most a quarter of a full tree's leaves do."""
    return int(min(rules.max_leaves // 2, 2 ** min(max(rules.max_depth - 2, 0), 30)))


def select_output(growth: Growth, problem: TreeProblem, output: int, learning_rate: float) -> int:
    """Set the growth to train an output's head. Return the output's number within that."""
    train, within = problem.train.head_of(output)
    if vars(growth).get("train") is train and growth.rules.learning_rate == learning_rate:
        return within
    growth.rules.update(learning_rate=learning_rate)
    losses = train.array("quantities")[0]
    growth.update(train=train, packed=losses.view(np.int64), rules=growth.rules)
    if growth.rules.subsample == 1.0:
        growth.update(leaf_of_row=losses.view(np.uint32))
    if problem.validation is not None:
        growth.update(validation=problem.validation.head_of(output)[0])
    return within


def count_words(n_bins: Any) -> Any:
    """Return how many 32-bit words have a bit for each bin."""
    return (n_bins + 31) // 32


def allocate_category_sets(xp: Arrays, n_words: int) -> Any:
    if n_words >= 2**32 - 1:
        raise MemoryError(
            f"The categorical splits need {4 * n_words:,} bytes. Lower max_leaves or max_bin."
        )
    return xp.zeros(n_words, np.uint32)
