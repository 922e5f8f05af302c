"""One split for all nodes of a depth. Twin of cuda/grow/symmetric.cu.

A node that the split would not gain on, or whose limits forbid it, sends every row left instead.
So each depth has all the rows, and its histograms add up to the root's.
"""

import numpy as np

from gbdt_sk._backends.cpu.grow import scan as scans
from gbdt_sk._backends.cpu.grow import split as splits
from gbdt_sk._backends.cpu.grow.gradients import high_half
from gbdt_sk._backends.cpu.grow.histogram import all_planes, cells_of, half_cells
from gbdt_sk._backends.cpu.grow.scan import VECTOR
from gbdt_sk._backends.cpu.grow.split import ALL_SUMS
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.layout import LOW_COUNT_BITS, MISSING_BIN, N_BINS, Split
from gbdt_sk._backends.maths.categories import barred_positions, least_count
from gbdt_sk._backends.maths.growth import gain_terms, may_use
from gbdt_sk._backends.maths.primitives import float_from_bits, lesser, lowest_bit
from gbdt_sk._backends.structs import Float64, Int64, Pointer

_PAIRS = 2 * N_BINS


@inline
def _add_pairs(whole: Pointer[Float64], sums: Pointer[Float64], count: int) -> None:
    for rank in range(count):
        whole[rank] += sums[rank]
        whole[N_BINS + rank] += sums[N_BINS + rank]


@subroutine
def _sum_bins(cells: Pointer[Int64], n_bins: int, split: Split, with_right: int) -> int:
    """Sum all bins, or the runs of them that go left."""
    total, goes_right = cells[n_bins - 1], 0
    for word in range(0 if with_right else (n_bins + 31) >> 5):
        bits = np.int64(split.right_bins[word])
        edges = (bits ^ (bits << 1 | goes_right)) & ((1 << lesser(32, n_bins - 32 * word)) - 1)
        while edges:  # what follows an edge changes sides
            bin = 32 * word + lowest_bit(edges)
            rest, goes_right = cells[n_bins - 1] - (cells[bin - 1] if bin else 0), 1 - goes_right
            total += -rest if goes_right else rest
            edges &= edges - 1
    return total


@Kernel
def search_depth(grower: Grower, feature: int) -> None:
    """Find the split whose gains, added in the order of the nodes, are highest."""
    growth, scales, split = grower.growth, grower.scales, grower.growth.candidates[feature]
    split.score = 0.0
    if not may_use(growth, grower.key, growth.nodes[grower.depth_stop], feature):
        return
    whole, gains = stack_array(_PAIRS, np.float64), stack_array(_PAIRS, np.float64)
    order, sums = stack_array(N_BINS, np.int64), stack_array(ALL_SUMS, np.float64)
    counts, scores = stack_array(N_BINS, np.int64), stack_array(N_BINS, np.int64)
    whole_counts = stack_array(N_BINS, np.int64)
    n_bins, is_number = growth.n_bins[feature], not growth.is_categorical[feature]
    n_listed = scans.draw_cuts(growth, growth.nodes[grower.depth_stop], feature, order)
    count, has_missing = n_listed or n_bins, False
    for bin in range(count):
        whole[bin] = whole[N_BINS + bin] = gains[bin] = gains[N_BINS + bin] = 0.0
        whole_counts[bin] = counts[bin] = 0
    for index in range(grower.depth_stop, grower.n_nodes):
        slot = growth.nodes[index].slot
        missing = advance(cells_of(grower, slot, 0, feature), MISSING_BIN)
        has_missing |= missing[half_cells(growth) if grower.is_wide[slot] else 0] != 0
        if not is_number:
            splits.read_sums(grower, growth.nodes[index], feature, order, 0, sums, counts)
            _add_pairs(whole, sums, count)
            for bin in range(count):
                whole_counts[bin] += counts[bin]
    if not is_number:
        count = n_listed = splits.order_categories(
            grower, growth.nodes[0], feature, whole, whole_counts, order
        )
        for rank in range(count):
            whole[rank] = whole[N_BINS + rank] = 0.0

    for index in range(grower.depth_stop, grower.n_nodes):
        node = growth.nodes[index]
        if node.sum_hessians == 0.0:
            continue
        splits.read_sums(grower, node, feature, order, n_listed, sums, counts)
        _add_pairs(whole, sums, count)
        unsplit, threshold = gain_terms(node, scales)
        for scan in range(2 if is_number and has_missing else 1):
            skips_missing = is_number and scan == 0
            min_count = least_count(growth, feature)
            positions = scans.counted_positions(counts, scan, count, skips_missing, min_count)
            scans.score_prefixes(
                grower, node, feature, sums, N_BINS, count, positions, skips_missing, scores
            )
            for position in range(positions[1]):
                gain = float_from_bits(scores[position]) - unsplit
                gains[scan * N_BINS + position] += gain if gain > threshold else 0.0

    best, (first_barred, stop) = 0, barred_positions(growth, feature, count)
    for position in range(first_barred, stop):
        gains[position] = 0.0
    for scan in range(2):
        for cell in range(scan * N_BINS, scan * N_BINS + count):
            best = cell if gains[cell] > gains[best] else best
    if gains[best] > 0.0:
        scan, last = best // N_BINS, best % N_BINS
        scans.take_prefix(split, feature, gains[best], whole, N_BINS, last, is_number and scan == 0)
        splits.write_bins(
            grower, split, scan, has_missing, growth.nodes[0].sum_hessians, order, count
        )


@Kernel
def split_depth(grower: Grower, task: int) -> None:
    """Open one node of the depth with the best feature's split."""
    growth, scales, feature = grower.growth, grower.scales, 0
    for other in range(growth.n_features):
        if growth.candidates[other].score > growth.candidates[feature].score:
            feature = other
    if growth.candidates[feature].score == 0.0:
        return
    node, n_bins = growth.nodes[grower.depth_stop + task], growth.n_bins[feature]
    node.split = growth.candidates[feature]
    split, sums = node.split, stack_array(ALL_SUMS, np.float64)
    counts, scores = stack_array(VECTOR, np.int64), stack_array(VECTOR, np.int64)
    half = half_cells(growth) if grower.is_wide[node.slot] else 0
    for plane in range(all_planes(growth)):  # each has two positions: the left child, and all
        cells, pair = cells_of(grower, node.slot, plane, feature), advance(sums, 2 * plane * N_BINS)
        for position in range(2):
            high = _sum_bins(cells, n_bins, split, position)
            low = (
                _sum_bins(advance(cells, half), n_bins, split, position) if half else np.int32(high)
            )
            high = high if half else high_half(high)
            if plane < growth.n_planes:
                pair[position], pair[N_BINS + position] = high, low
            counts[position] = (high << LOW_COUNT_BITS) + low
    split.left_gradient, split.left_hessian = sums[0], sums[N_BINS]
    positions = scans.counted_positions(counts, 0, 2, False, least_count(growth, feature))
    score = scans.score_prefixes(grower, node, feature, sums, N_BINS, 2, positions, False, scores)
    unsplit, threshold = gain_terms(node, scales)
    gain = float_from_bits(score) - unsplit
    node.is_open = True
    node.gain = gain / scales.gradient * scales.hessian / scales.gradient
    if not gain > threshold:
        node.gain = 0.0
        split.left_gradient = node.sum_gradients
        split.left_hessian = node.sum_hessians
        for word in range(N_BINS // 32):
            split.right_bins[word] = 0
