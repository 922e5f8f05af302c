"""Histograms of packed integers, as [slot][half][plane][feature][bin].

Each bin is summed with those before it. A *narrow* histogram has only the first half, whose cells
are packed as the rows' gradients are. That of more rows than one chunk is *wide*: its halves have
the high and the low sums apart.
"""

import numpy as np

from gbdt_sk._backends.cpu.binning import locate_bins
from gbdt_sk._backends.cpu.grow.gradients import high_half
from gbdt_sk._backends.cpu.grow.partition import row_list
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import (
    Kernel,
    advance,
    inline,
    intrinsics,
    stack_array,
    subroutine,
)
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_BINS, SKETCH_PLANES, Growth
from gbdt_sk._backends.maths.primitives import lesser, quotient
from gbdt_sk._backends.structs import Int64, Pointer, UInt8, UInt32

MIN_GROUP_FEATURES = 4
FEATURE_CELLS = N_BINS + 8  # so that the features' first bins do not share sets of the cache
_BLOCK_CELLS = BLOCK_FEATURES * FEATURE_CELLS
# A pass takes as many features as keep its cells in L1, while the next pass's rows come into L2.
_PASS_FEATURES = 16
_PASS_ROWS = 512
_PREFETCH_ROWS = 12
# Parts add into a histogram a stripe at a time, each behind its own lock, so that few must wait.
_STRIPE_FEATURES = 4
_STRIPES = BLOCK_FEATURES // _STRIPE_FEATURES
_EMPTY, _LOCKED, _FILLED = range(3)
LOCK_WORDS = (SKETCH_PLANES + 1) * _STRIPES + 1  # [plane][stripe], then how many parts are done


@inline
def all_planes(growth: Growth) -> int:
    """Return the number of planes, that of counts included."""
    return growth.n_planes + (growth.rules.min_count > 0)


@inline
def padded_features(n_features: int) -> int:
    """Passes take features four at a time. Spare ones add into cells that nobody reads."""
    return (n_features + 3) & -4


@inline
def padded_bins(growth: Growth, feature: int) -> int:
    """Return the number of bins that fill whole vectors."""
    return (growth.n_bins[feature] + 7) & -8


@inline
def half_cells(growth: Growth) -> int:
    return all_planes(growth) * padded_features(growth.n_features) * FEATURE_CELLS


@inline
def cells_of(grower: Grower, slot: int, plane: int, feature: int) -> Pointer[Int64]:
    """Return a feature's cells in the first half of a histogram."""
    growth = grower.growth
    place = (2 * slot * all_planes(growth) + plane) * padded_features(growth.n_features) + feature
    return advance(grower.histograms, place * FEATURE_CELLS)


@inline
def _read_words(bins: Pointer[UInt8], place: int, width: int) -> tuple[int, int]:
    words = intrinsics.pointer_at(advance(bins, place), np.int64)
    return words[0], words[int(width > 8)]


@inline
def _add_rows(
    cells: Pointer[Int64],
    bins: Pointer[UInt8],
    stride: int,
    packed: Pointer[Int64],
    rows: Pointer[UInt32],
    count: int,
    later: tuple[Pointer[UInt32], Pointer[UInt8], int],
    width: int,
) -> None:
    """Add `count` rows into `width` features, whose bins are the bytes of one or two words.

    On many machines a load waits for the addresses of all earlier stores. So a row is loaded a
    turn ahead, and its bins are shifted out of registers. `later` has the rows to fetch from memory
    meanwhile, the array to fetch them from, and its bytes for each row.
    """
    low, high = _read_words(bins, rows[0] * stride, width)
    value, row = packed[rows[0]], rows[1]
    for position in range(count):
        intrinsics.prefetch(bins, rows[position + _PREFETCH_ROWS] * stride)
        intrinsics.prefetch(packed, rows[position + _PREFETCH_ROWS])
        intrinsics.prefetch_far(later[1], later[0][position] * later[2])
        next_low, next_high = _read_words(bins, row * stride, width)
        next_value, row = packed[row], rows[position + 2]
        for lane in range(0, width, 2):
            advance(cells, lane * FEATURE_CELLS)[low & 255] += value
            advance(cells, (lane + 1) * FEATURE_CELLS)[(low >> 8) & 255] += value
            low = high if lane == 6 else intrinsics.opaque(low >> 16)
        low, high, value = next_low, next_high, next_value


@subroutine
def _add_part(
    cells: Pointer[Int64],
    bins: Pointer[UInt8],
    stride: int,
    packed: Pointer[Int64],
    rows: Pointer[UInt32],
    count: int,
    n_features: int,
) -> None:
    for done in range(0, count, _PASS_ROWS):
        some, n_rows = advance(rows, done), lesser(_PASS_ROWS, count - done)
        for lane in range(0, n_features, _PASS_FEATURES):
            pass_cells, own = advance(cells, lane * FEATURE_CELLS), advance(bins, lane)
            ahead = advance(some, _PASS_ROWS if done + _PASS_ROWS < count else 4 * _PREFETCH_ROWS)
            fetched = intrinsics.pointer_at(packed, np.uint8) if lane else own
            later = ahead, fetched, 8 if lane else stride
            if n_features - lane > 12:  # constant widths unroll
                _add_rows(pass_cells, own, stride, packed, some, n_rows, later, 16)
            elif n_features - lane > 8:
                _add_rows(pass_cells, own, stride, packed, some, n_rows, later, 12)
            elif n_features - lane > 4:
                _add_rows(pass_cells, own, stride, packed, some, n_rows, later, 8)
            else:
                _add_rows(pass_cells, own, stride, packed, some, n_rows, later, 4)


@subroutine
def add_narrow(
    target: Pointer[Int64], half: int, cells: Pointer[Int64], n_bins: int, sign: int
) -> None:
    """Add or subtract narrow cells. The target is wide if its second half is `half` further on."""
    lows, negates = advance(target, half), sign >> 1
    for bin in range(n_bins if half else 0):
        target[bin] += (high_half(cells[bin]) ^ negates) - negates
        lows[bin] += (np.int32(cells[bin]) ^ negates) - negates
    for bin in range(0 if half else n_bins):
        target[bin] += (cells[bin] ^ negates) - negates


@inline
def _cumulate(cells: Pointer[Int64], n_bins: int) -> None:
    running = 0
    for first in range(0, n_bins, 8):
        for bin in range(8):
            running += cells[first + bin]
            cells[first + bin] = running


@Kernel
def build_histogram(grower: Grower, task: int) -> None:
    """Add one part of a node's rows into one group of features. The last part goes on to search."""
    growth = grower.growth
    group = quotient(task, grower.n_parts)
    task, index, stop = task - group * grower.n_parts, 0, grower.n_builds
    while index + 1 < stop:
        middle = (index + stop) >> 1
        if grower.builds[middle].first_part <= task:
            index = middle
        else:
            stop = middle
    build, n_groups = grower.builds[index], grower.n_groups
    node, part = growth.nodes[build.node], task - build.first_part
    start = node.start + (node.stop - node.start) * part // build.n_parts
    count = node.start + (node.stop - node.start) * (part + 1) // build.n_parts - start
    first_feature = group * grower.group_features
    n_features = lesser(grower.group_features, growth.n_features - first_feature)
    first_bin, stride = locate_bins(growth.train, first_feature)
    bins, rows = advance(growth.train.bins, first_bin), advance(row_list(growth, node), start)

    own_cells = stack_array(_BLOCK_CELLS, np.int64)
    locks = advance(grower.locks, (index * n_groups + group) * LOCK_WORDS)
    is_shared, n_stripes = build.n_parts > 1, (n_features - 1) // _STRIPE_FEATURES + 1
    half = half_cells(growth) if grower.is_wide[node.slot] else 0
    for plane in range(all_planes(growth)):
        packed = advance(growth.packed, plane * growth.train.n_rows)
        histogram = cells_of(grower, node.slot, plane, first_feature)
        cells = own_cells if is_shared or half else histogram
        for lane in range(n_features):
            for bin in range(padded_bins(growth, first_feature + lane)):
                cells[lane * FEATURE_CELLS + bin] = 0
        values = packed if plane < growth.n_planes else growth.counts
        _add_part(cells, bins, stride, values, rows, count, n_features)
        for lane in range(n_features):
            _cumulate(
                advance(cells, lane * FEATURE_CELLS), padded_bins(growth, first_feature + lane)
            )
        for turn in range(n_stripes if is_shared or half else 0):
            stripe = (part + turn) % n_stripes
            lock = advance(locks, plane * _STRIPES + stripe)
            found = intrinsics.atomic_swap(lock, 0, _LOCKED) if is_shared else _EMPTY
            while found == _LOCKED:
                intrinsics.yield_core()
                found = intrinsics.atomic_swap(lock, 0, _LOCKED)
            first = stripe * _STRIPE_FEATURES
            for lane in range(first, lesser(first + _STRIPE_FEATURES, n_features)):
                target = advance(histogram, lane * FEATURE_CELLS)
                n_bins = padded_bins(growth, first_feature + lane)
                for bin in range(n_bins if found == _EMPTY else 0):
                    target[bin] = target[half + bin] = 0
                add_narrow(target, half, advance(cells, lane * FEATURE_CELLS), n_bins, 1)
            if is_shared:
                intrinsics.atomic_swap(lock, 0, _FILLED)
    is_last = not is_shared or intrinsics.atomic_add(locks, LOCK_WORDS - 1, 1) + 1 == build.n_parts
    if is_last and grower.after_build_kernel:
        intrinsics.call_kernel(
            grower.after_build_kernel, intrinsics.struct_address(grower), index * n_groups + group
        )
