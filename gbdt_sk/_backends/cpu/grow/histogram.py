"""Histograms of packed integers.

A narrow cell holds a signed gradient sum in its high half and a hessian sum in its low half.
Hessians are never negative, so the low half never borrows from the high one.
"""

import numpy as np

from gbdt_sk._backends.cpu.grow.partition import row_list
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, intrinsics, stack_array
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_BINS
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Int64, Pointer, UInt8, UInt32

MIN_GROUP_FEATURES = 8
_BLOCK_CELLS = BLOCK_FEATURES * N_BINS
# A pass takes as many features as keep its cells in L1, over as many rows as stay in L2.
_PASS_FEATURES = 16
_PASS_ROWS = 2048
_PREFETCH_ROWS = 24
# Parts add into a histogram a stripe at a time, each behind its own lock, so that few must wait.
_STRIPE_FEATURES = 4
_STRIPES = BLOCK_FEATURES // _STRIPE_FEATURES
_EMPTY, _LOCKED, _FILLED = range(3)
LOCK_WORDS = 2 * _STRIPES + 1  # [gradients or counts][stripe], then how many parts are done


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
        intrinsics.prefetch(bins, ahead * BLOCK_FEATURES)
        intrinsics.prefetch(packed, ahead)
        row_bins = advance(bins, rows[position] * BLOCK_FEATURES)
        value = packed[rows[position]]
        for lane in range(width):
            advance(cells, lane * N_BINS)[row_bins[lane]] += value


@inline
def _flush(cells: Pointer[Int64], histogram: Pointer[Float64], n_bins: int, adds: bool) -> None:
    """Make narrow cells cumulative, and write or add them into a histogram."""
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
    locks = advance(grower.locks, (index * n_groups + group) * LOCK_WORDS)
    is_shared, n_stripes = build.n_parts > 1, (n_features - 1) // _STRIPE_FEATURES + 1
    for which in range(2 if growth.rules.min_count else 1):
        packed, slot = growth.counts if which else growth.packed, node.slot + which * growth.n_slots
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

        for turn in range(n_stripes):
            stripe = (part + turn) % n_stripes
            lock = advance(locks, which * _STRIPES + stripe)
            found = intrinsics.atomic_swap(lock, 0, _LOCKED) if is_shared else _EMPTY
            while found == _LOCKED:
                intrinsics.yield_core()
                found = intrinsics.atomic_swap(lock, 0, _LOCKED)
            first = stripe * _STRIPE_FEATURES
            for lane in range(first, lesser(first + _STRIPE_FEATURES, n_features)):
                histogram = histogram_of(grower, slot, first_feature + lane)
                _flush(advance(cells, lane * N_BINS), histogram, n_bins[lane], found == _FILLED)
            if is_shared:
                intrinsics.atomic_swap(lock, 0, _FILLED)
    is_last = not is_shared or intrinsics.atomic_add(locks, LOCK_WORDS - 1, 1) + 1 == build.n_parts
    if is_last and grower.after_build_kernel:
        intrinsics.call_kernel(
            grower.after_build_kernel, intrinsics.struct_address(grower), index * n_groups + group
        )
