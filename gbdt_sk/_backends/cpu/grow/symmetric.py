"""One split for all nodes of a depth. Twin of cuda/grow/symmetric.cu.

A node that the split would not gain on, or whose limits forbid it, sends every row left instead.
So each depth has all the rows, and its histograms add up to the root's.
"""

import numpy as np

from gbdt_sk._backends.cpu.grow import scan as scans
from gbdt_sk._backends.cpu.grow import split as splits
from gbdt_sk._backends.cpu.grow.histogram import histogram_of
from gbdt_sk._backends.cpu.grow.scan import VECTOR
from gbdt_sk._backends.cpu.grow.split import HISTOGRAM_CELLS
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.layout import LOW_COUNT_BITS, MISSING_BIN, N_BINS, Split
from gbdt_sk._backends.maths.growth import gain_terms, may_use
from gbdt_sk._backends.maths.primitives import float_from_bits
from gbdt_sk._backends.structs import Float64, Pointer

_PAIRS = 2 * VECTOR


@inline
def _sum_left(cumulative: Pointer[Float64], n_bins: int, split: Split) -> float:
    total = 0.0
    for bin in range(n_bins):
        total += (
            0.0
            if (split.right_bins[bin >> 5] >> (bin & 31)) & 1
            else splits.in_bin(cumulative, bin)
        )
    return total


@Kernel
def search_depth(grower: Grower, feature: int) -> None:
    """Find the split whose gains, added in the order of the nodes, are highest."""
    growth, scales, split = grower.growth, grower.scales, grower.growth.candidates[feature]
    split.score = 0.0
    if not may_use(growth, grower.key, growth.nodes[grower.depth_stop], feature):
        return
    whole = stack_array(HISTOGRAM_CELLS, np.float64)
    gains = stack_array(HISTOGRAM_CELLS, np.float64)
    order, ordered = stack_array(N_BINS, np.int64), stack_array(HISTOGRAM_CELLS, np.float64)
    counts, scores = stack_array(N_BINS, np.int64), stack_array(N_BINS, np.int64)
    count, is_number = growth.n_bins[feature], not growth.is_categorical[feature]
    n_drawn = scans.draw_cuts(growth, growth.nodes[grower.depth_stop], feature, order)
    count = n_drawn or count
    for bin in range(count):
        whole[bin] = whole[N_BINS + bin] = gains[bin] = gains[N_BINS + bin] = 0.0
    for index in range(grower.depth_stop, grower.n_nodes):
        histogram = histogram_of(grower, growth.nodes[index].slot, feature)
        for rank in range(n_drawn):
            whole[rank] += histogram[order[rank]]
            whole[N_BINS + rank] += histogram[N_BINS + order[rank]]
        for bin in range(0 if n_drawn else count):
            whole[bin] += histogram[bin]
            whole[N_BINS + bin] += histogram[N_BINS + bin]
    has_missing, direction = whole[N_BINS + MISSING_BIN] > 0.0, float(growth.directions[feature])
    if not is_number:
        count = splits.order_categories(whole, count, scales.reg_lambda, order)

    for index in range(grower.depth_stop, grower.n_nodes):
        node = growth.nodes[index]
        if node.sum_hessians == 0.0:
            continue
        sums = splits.arrange(grower, node, feature, order, count, ordered, counts)
        unsplit, threshold = gain_terms(node, scales)
        for scan in range(2 if is_number and has_missing else 1):
            skips_missing = is_number and scan == 0
            min_count = growth.rules.min_count
            positions = scans.counted_positions(counts, scan, count, skips_missing, min_count)
            scans.score_prefixes(
                sums, N_BINS, positions, skips_missing, node, scales, direction, scores
            )
            for position in range(positions[1]):
                gain = float_from_bits(scores[position]) - unsplit
                gains[scan * N_BINS + position] += gain if gain > threshold else 0.0

    best = 0
    for scan in range(2):
        for cell in range(scan * N_BINS, scan * N_BINS + count):
            best = cell if gains[cell] > gains[best] else best
    if gains[best] > 0.0:
        scan, last = best // N_BINS, best % N_BINS
        scans.take_prefix(split, feature, gains[best], whole, N_BINS, last, is_number and scan == 0)
        if not is_number:
            split.left_hessian = 0.0
            for rank in range(last + 1):
                split.left_hessian += splits.in_bin(advance(whole, N_BINS), order[rank])
        splits.write_bins(
            grower, split, scan, has_missing, growth.nodes[0].sum_hessians, order, count
        )


@Kernel
def split_depth(grower: Grower, _: int) -> None:
    """Open every node of the depth with the best feature's split."""
    growth, scales, feature = grower.growth, grower.scales, 0
    for other in range(growth.n_features):
        if growth.candidates[other].score > growth.candidates[feature].score:
            feature = other
    if growth.candidates[feature].score == 0.0:
        return
    n_bins, min_count = growth.n_bins[feature], growth.rules.min_count
    sums, scores = stack_array(_PAIRS, np.float64), stack_array(VECTOR, np.int64)
    for index in range(grower.depth_stop, grower.n_nodes):
        node = growth.nodes[index]
        node.split = growth.candidates[feature]
        split, histogram = node.split, histogram_of(grower, node.slot, feature)
        sums[0] = split.left_gradient = _sum_left(histogram, n_bins, split)
        sums[VECTOR] = split.left_hessian = _sum_left(advance(histogram, N_BINS), n_bins, split)
        direction = float(growth.directions[feature])
        score = scans.score_prefixes(sums, VECTOR, (0, 1), False, node, scales, direction, scores)
        if min_count:
            high = histogram_of(grower, node.slot + growth.n_slots, feature)
            low = advance(high, N_BINS)
            left = int(_sum_left(high, n_bins, split)) << LOW_COUNT_BITS
            left += int(_sum_left(low, n_bins, split))
            total = (int(high[n_bins - 1]) << LOW_COUNT_BITS) + int(low[n_bins - 1])
            score *= left >= min_count and total - left >= min_count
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
