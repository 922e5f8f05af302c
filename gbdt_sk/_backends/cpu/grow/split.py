"""The best split of each feature, from byte-wide histograms. Twin of cuda/grow/split.cu."""

from typing import Any

import numpy as np

from gbdt_sk._backends.cpu.grow.column_sample import find_usable
from gbdt_sk._backends.cpu.grow.gradients import high_half
from gbdt_sk._backends.cpu.grow.histogram import (
    add_narrow,
    all_planes,
    cells_of,
    half_cells,
    padded_bins,
)
from gbdt_sk._backends.cpu.grow.scan import (
    N_SUMS,
    VECTOR,
    draw_cuts,
    least_in_any_split,
    may_split,
    scan_feature,
    score_to_beat,
)
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import interleave, pointer_at
from gbdt_sk._backends.layout import (
    BLOCK_FEATURES,
    LOW_COUNT_BITS,
    MISSING_BIN,
    N_BINS,
    Node,
    Split,
)
from gbdt_sk._backends.maths.categories import category_key
from gbdt_sk._backends.maths.growth import draws_cuts
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser
from gbdt_sk._backends.structs import Float64, Int64, Pointer

ALL_SUMS = N_SUMS * N_BINS
_PAIRS = 2 * N_BINS
_MAX_BOUNDED_LAMBDA = 2.0**40  # a larger one could overflow float32
_FLOAT32_MARGIN = 1.0 + 2.0**-18


@inline
def in_bin(cumulative: Pointer[Any], bin: int) -> Any:
    """Return one bin's own sum."""
    return cumulative[bin] - (cumulative[bin - 1] if bin else 0)


@subroutine
def order_categories(
    grower: Grower,
    node: Node,
    feature: int,
    histogram: Pointer[Float64],
    counts: Pointer[Int64],
    order: Pointer[Int64],
) -> int:
    """List the bins that have rows, by their keys. Return how many they are."""
    keys, ranks = stack_array(N_BINS, np.float64), stack_array(N_BINS, np.int32)
    growth, scales, n_bins = grower.growth, grower.scales, grower.growth.n_bins[feature]
    gradients, hessians = histogram[n_bins - 1], histogram[N_BINS + n_bins - 1]
    filled, n_filled, below = stack_array(N_BINS, np.int64), 0, 0.0
    for bin in range(n_bins):
        filled[n_filled] = bin
        n_filled += histogram[N_BINS + bin] > below
        below = histogram[N_BINS + bin]
    # Rare categories share a key, so they need no ranking.
    rare_key = category_key(growth, scales, node, feature, 0.0, 0.5, 0, gradients, hessians)
    rare, rough = stack_array(N_BINS, np.int64), stack_array(N_BINS, np.float32)
    count = n_rare = n_lower = 0
    for index in range(n_filled):
        bin = filled[index]
        gradient, hessian = in_bin(histogram, bin), in_bin(advance(histogram, N_BINS), bin)
        keys[bin] = key = category_key(
            growth,
            scales,
            node,
            feature,
            gradient,
            hessian,
            in_bin(counts, bin),
            gradients,
            hessians,
        )
        rough[count], filled[count], rare[n_rare] = key, bin, bin
        count += key != rare_key
        n_rare += key == rare_key
        n_lower += key < rare_key
    # Counting ranks vectorises, and beats a sort at this size. It leaves only float32's ties.
    n_tied, n_padded = stack_array(N_BINS, np.int32), (count + VECTOR - 1) & -VECTOR
    for index in range(count, n_padded):
        rough[index] = np.inf
    for index in range(count):
        lower, rough_key = np.int32(0), rough[index]
        for other in range(n_padded):
            lower = np.int32(lower + (rough[other] < rough_key))
            interleave(1)
        ranks[index], n_tied[index] = lower, 0
    for index in range(count):
        bin, rank = filled[index], np.int64(ranks[index])
        place = rank + n_tied[rank]
        n_tied[rank] += 1
        while place > rank and keys[order[place - 1]] > keys[bin]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = bin
    for index in range(count - n_lower if n_rare else 0):
        order[n_filled - 1 - index] = order[count - 1 - index]
    for index in range(n_rare):
        order[n_lower + index] = rare[index]
    return n_filled


@inline
def _arrange(
    cells: Pointer[Int64],
    order: Pointer[Int64],
    count: int,
    is_categorical: bool,
    sums: Pointer[Int64],
) -> Pointer[Int64]:
    running = 0
    for rank in range(count):
        bin = order[rank]
        running = running + in_bin(cells, bin) if is_categorical else cells[bin]
        sums[rank] = running
    return sums if count else cells


@subroutine
def read_sums(
    grower: Grower,
    node: Node,
    feature: int,
    order: Pointer[Int64],
    count: int,
    sums: Pointer[Float64],
    counts: Pointer[Int64],
) -> None:
    """Write the node's cumulative sums, N_BINS apart, and its counts if they matter.

    They are of every bin if `count` is zero. Otherwise `order` has the categories in the order of
    the search, or the last bin of each run of numbers.
    """
    growth, is_wide = grower.growth, grower.is_wide[node.slot]
    n_bins, is_categorical = growth.n_bins[feature], growth.is_categorical[feature] != 0
    arranged = stack_array(_PAIRS, np.int64)
    length = count or n_bins
    for plane in range(all_planes(growth)):
        cells, pair = cells_of(grower, node.slot, plane, feature), advance(sums, 2 * plane * N_BINS)
        highs = lows = _arrange(cells, order, count, is_categorical, arranged)
        if is_wide:
            second = advance(cells, half_cells(growth))
            lows = _arrange(second, order, count, is_categorical, advance(arranged, N_BINS))
        if plane == growth.n_planes:
            for rank in range(length):
                high = highs[rank] if is_wide else highs[rank] >> 32
                low = lows[rank] if is_wide else highs[rank] & 0xFFFFFFFF
                counts[rank] = (high << LOW_COUNT_BITS) + low
        elif is_wide:
            for rank in range(length):
                pair[rank], pair[N_BINS + rank] = highs[rank], lows[rank]
        else:
            for rank in range((length + VECTOR - 1) & -VECTOR):
                pair[rank], pair[N_BINS + rank] = high_half(highs[rank]), np.int32(highs[rank])


@subroutine
def write_bins(
    grower: Grower,
    split: Split,
    scan: int,
    has_missing: bool,
    total_hessian: float,
    order: Pointer[Int64],
    count: int,
) -> None:
    """Write `right_bins`. Missing values and categories that are unseen take the heavier child."""
    last, missing_right = split.last_left_bin, 2.0 * split.left_hessian < total_hessian
    if not grower.growth.is_categorical[split.feature]:
        if count < grower.growth.n_bins[split.feature]:
            last = split.last_left_bin = order[last]
        for word in range(N_BINS // 32):
            split.right_bins[word] = -1 << lesser(greater(last + 1 - 32 * word, 0), 32)
        if scan == 0 if has_missing else missing_right:
            split.right_bins[0] |= 1 << MISSING_BIN
        return
    if has_missing:
        missing_right = False
        for rank in range(last + 1, count):
            missing_right |= order[rank] == MISSING_BIN
    n_default = grower.growth.n_bins[split.feature] if missing_right else 0
    for word in range(N_BINS // 32):
        split.right_bins[word] = (1 << lesser(greater(n_default - 32 * word, 0), 32)) - 1
    for rank in range(count):
        if (rank > last) != missing_right:
            split.right_bins[order[rank] >> 5] ^= 1 << (order[rank] & 31)


@subroutine
def _search_feature(grower: Grower, node: Node, feature: int, split: Split) -> None:
    """Replace `split` if this feature has a better one."""
    growth, n_bins = grower.growth, grower.growth.n_bins[feature]
    order, sums = stack_array(N_BINS, np.int64), stack_array(ALL_SUMS, np.float64)
    counts, scores = stack_array(N_BINS, np.int64), stack_array(N_BINS, np.int64)
    for bin in range(n_bins if growth.is_categorical[feature] else 0):
        counts[bin] = 0  # if no rows are counted
    count = draw_cuts(growth, node, feature, order) if growth.rules.random_cuts else 0
    read_sums(grower, node, feature, order, count, sums, counts)
    has_missing = sums[N_BINS + MISSING_BIN] > 0.0
    if growth.is_categorical[feature]:
        count = order_categories(grower, node, feature, sums, counts, order)
        read_sums(grower, node, feature, order, count, sums, counts)
    count = count or n_bins
    scan = scan_feature(grower, node, feature, sums, N_BINS, counts, count, scores, split)
    if scan >= 0:
        write_bins(grower, split, scan, has_missing, node.sum_hessians, order, count)


@inline
def _subtract(grower: Grower, built_slot: int, parent_slot: int, feature: int) -> None:
    growth, n_bins = grower.growth, padded_bins(grower.growth, feature)
    half = half_cells(growth) if grower.is_wide[parent_slot] else 0
    for plane in range(all_planes(growth)):
        built = cells_of(grower, built_slot, plane, feature)
        parent = cells_of(grower, parent_slot, plane, feature)
        if grower.is_wide[built_slot]:
            add_narrow(parent, 0, built, n_bins, -1)
            add_narrow(advance(parent, half), 0, advance(built, half), n_bins, -1)
        else:
            add_narrow(parent, half, built, n_bins, -1)


@subroutine
def _bound_score(grower: Grower, node: Node, feature: int) -> float:
    """Return a bound on the Newton scores of a narrow histogram's numbers, just above the best.

    In float32 it is several times as quick as the search, which few features then need.
    """
    cells, n_bins = cells_of(grower, node.slot, 0, feature), padded_bins(grower.growth, feature)
    halves, total = pointer_at(cells, np.int32), cells[n_bins - 1]
    reg_lambda, best = np.float32(grower.scales.reg_lambda), np.int32(0)
    min_hessian = np.int32(np.ceil(least_in_any_split(grower, node)))
    # A small node's rows often lie in few of the bins.
    start, most = 0, np.int32(total) + halves[2 * MISSING_BIN] - min_hessian
    while start < n_bins and halves[2 * (start + VECTOR - 1)] < min_hessian:
        start += VECTOR
    while n_bins > start and halves[2 * (n_bins - VECTOR)] > most:
        n_bins -= VECTOR
    halves = advance(halves, 2 * start)
    for scan in range(2 if cells[MISSING_BIN] else 1):
        less = 0 if scan else cells[MISSING_BIN]
        for bin in range((n_bins - start) & -VECTOR):
            left = np.int32(halves[2 * bin] - np.int32(less))
            right = np.int32(np.int32(total) - left)
            gradient = np.int32(halves[2 * bin + 1] - np.int32(less >> 32))
            first, second = np.float32(gradient), np.float32(np.int32((total >> 32) - gradient))
            left_sum, right_sum = np.float32(left) + reg_lambda, np.float32(right) + reg_lambda
            score = (first * first * right_sum + second * second * left_sum) / (
                left_sum * right_sum
            )
            best = greater(
                best, bits_of(score) if lesser(left, right) >= min_hessian else np.int32(0)
            )
    return float_from_bits((np.int64(best) << 29) + ((1023 - 127) << 52)) * _FLOAT32_MARGIN


@Kernel
def search_group(grower: Grower, task: int) -> None:
    """Find one group's best split for a built node, and by subtraction for its sibling."""
    growth, n_groups = grower.growth, grower.n_groups
    build, group = grower.builds[task // n_groups], task % n_groups
    first = group * grower.group_features
    count = lesser(grower.group_features, growth.n_features - first)
    built_slot, parent_slot = growth.nodes[build.node].slot, growth.nodes[build.sibling].slot
    for feature in range(first, first + count if build.sibling else 0):
        _subtract(grower, built_slot, parent_slot, feature)
    bounds, usable = stack_array(BLOCK_FEATURES, np.float64), stack_array(BLOCK_FEATURES, np.int64)
    for side in range(0 if growth.rules.is_symmetric else 2 if build.sibling else 1):
        node = growth.nodes[build.sibling if side else build.node]
        split = growth.candidates[build.first_candidate + side * n_groups + group]
        split.score = 0.0
        if not may_split(grower, node):
            continue
        has_bounds = growth.n_planes == 1 and grower.scales.reg_lambda < _MAX_BOUNDED_LAMBDA
        has_bounds = has_bounds and not (grower.is_wide[node.slot] or draws_cuts(growth, node))
        find_usable(growth, grower.key, node, first, count, usable)
        highest = 0
        for lane in range(count):
            bounds[lane] = np.inf if usable[lane] else -np.inf
            if has_bounds and bounds[lane] > 0.0 and not growth.is_categorical[first + lane]:
                bounds[lane] = _bound_score(grower, node, first + lane)
            highest = lane if bounds[highest] < bounds[lane] else highest
        score = 0.0
        for turn in range(count):  # from the most promising feature on
            lane = highest + turn - (count if highest + turn >= count else 0)
            if bounds[lane] > score:
                _search_feature(grower, node, first + lane, split)
                score = score_to_beat(node, grower.scales, split) if has_bounds else 0.0
