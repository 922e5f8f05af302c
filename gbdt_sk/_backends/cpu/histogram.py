"""Histograms of packed integers.

A narrow cell holds a signed gradient sum in its high half and a hessian sum in its low half.
Hessians are never negative, so the low half never borrows from the high one.
"""

import numpy as np

from gbdt_sk._backends.cpu.inlining import inline
from gbdt_sk._backends.cpu.intrinsics import (
    advance,
    atomic_swap,
    call_kernel,
    lesser,
    prefetch,
    stack_array,
    struct_address,
    yield_core,
)
from gbdt_sk._backends.cpu.jit import Kernel
from gbdt_sk._backends.cpu.partition import row_list
from gbdt_sk._backends.cpu.state import Grower
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_BINS
from gbdt_sk._backends.structs import Float64, Int64, Pointer, UInt8, UInt32

MIN_GROUP_FEATURES = 8
_BLOCK_CELLS = BLOCK_FEATURES * N_BINS
# A pass takes as many features as keep its cells in L1, over as many rows as stay in L2.
_PASS_FEATURES = 16
_PASS_ROWS = 2048
_PREFETCH_ROWS = 24


@inline
def histogram_of(grower: Grower, slot: int, feature: int) -> Pointer[Float64]:
    return advance(grower.histograms, (slot * grower.growth.n_features + feature) * 2 * N_BINS)


@inline
def _add_rows(
    cells: Pointer[Int64],
    bins: Pointer[UInt8],
    packed: Pointer[Int64],
    rows: Pointer[UInt32],
    count: int,
    last: int,
    width: int,
) -> None:
    """Add `count` rows into `width` features. Prefetching may look as far as row `last`."""
    for position in range(count):
        ahead = rows[lesser(position + _PREFETCH_ROWS, last)]
        prefetch(bins, ahead * BLOCK_FEATURES)
        prefetch(packed, ahead)
        row_bins = advance(bins, rows[position] * BLOCK_FEATURES)
        value = packed[rows[position]]
        for lane in range(width):
            advance(cells, lane * N_BINS)[row_bins[lane]] += value


@inline
def _flush(cells: Pointer[Int64], histogram: Pointer[Float64], n_bins: int, adds: bool) -> None:
    running = 0
    for bin in range(n_bins):
        running += cells[bin]
        cells[bin] = running
    for bin in range(n_bins):
        gradient = np.float64(np.int32(cells[bin] >> 32))
        hessian = np.float64(np.int32(cells[bin]))
        if adds:
            gradient += histogram[bin]
            hessian += histogram[N_BINS + bin]
        histogram[bin] = gradient
        histogram[N_BINS + bin] = hessian


@Kernel
def build_histogram(grower: Grower, task: int) -> None:
    """Add one part of a node's rows into one group of features. The last part goes on to search."""
    growth = grower.growth
    index, stop = 0, grower.n_builds
    while index + 1 < stop:
        middle = (index + stop) >> 1
        if grower.builds[middle].first_task <= task:
            index = middle
        else:
            stop = middle
    build, n_groups = grower.builds[index], grower.n_groups
    node = growth.nodes[build.node]
    part, group = (task - build.first_task) // n_groups, (task - build.first_task) % n_groups
    start = node.start + (node.stop - node.start) * part // build.n_parts
    count = node.start + (node.stop - node.start) * (part + 1) // build.n_parts - start
    first_feature = group * grower.group_features
    n_features = lesser(grower.group_features, growth.n_features - first_feature)
    block, first_lane = first_feature // BLOCK_FEATURES, first_feature % BLOCK_FEATURES
    bins = advance(growth.train.bins, block * growth.train.n_rows * BLOCK_FEATURES + first_lane)
    n_bins = advance(growth.n_bins, first_feature)

    cells = stack_array(_BLOCK_CELLS, np.int64)
    parts_added = 0
    # Counts go first, so that they are all in once the gradients are.
    for kind in range(1 if growth.rules.min_count else 0, -1, -1):
        packed, slot = growth.counts if kind else growth.packed, node.slot + kind * growth.n_slots
        for lane in range(n_features):
            for bin in range(n_bins[lane]):
                cells[lane * N_BINS + bin] = 0
        for done in range(0, count, _PASS_ROWS):
            rows = advance(row_list(growth, node), start + done)
            n_rows, last = lesser(_PASS_ROWS, count - done), count - done - 1
            for lane in range(0, n_features, _PASS_FEATURES):
                pass_cells, pass_bins = advance(cells, lane * N_BINS), advance(bins, lane)
                # Constant widths unroll. Spare lanes add into cells that nobody reads.
                if n_features - lane > 12:
                    _add_rows(pass_cells, pass_bins, packed, rows, n_rows, last, 16)
                elif n_features - lane > 8:
                    _add_rows(pass_cells, pass_bins, packed, rows, n_rows, last, 12)
                elif n_features - lane > 4:
                    _add_rows(pass_cells, pass_bins, packed, rows, n_rows, last, 8)
                else:
                    _add_rows(pass_cells, pass_bins, packed, rows, n_rows, last, 4)

        gate = advance(grower.gates, 4 * (index * n_groups + group) + 2 * kind)
        while atomic_swap(gate, 0, 1):
            yield_core()
        parts_added = gate[1]
        for lane in range(n_features):
            histogram = histogram_of(grower, slot, first_feature + lane)
            _flush(advance(cells, lane * N_BINS), histogram, n_bins[lane], parts_added > 0)
        gate[1] = parts_added + 1
        atomic_swap(gate, 0, 0)
    if parts_added + 1 == build.n_parts and not growth.is_spread:  # the cells are now in cache
        call_kernel(grower.search_kernel, struct_address(grower), index * n_groups + group)
