"""The best split of each feature, from byte-wide histograms. Twin of cuda/grow/split.cu."""

import numpy as np

from gbdt_sk._backends.cpu.grow.histogram import histogram_of
from gbdt_sk._backends.cpu.grow.scan import draw_cuts, scan_feature
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array, subroutine
from gbdt_sk._backends.layout import LOW_COUNT_BITS, MISSING_BIN, N_BINS, Node, Split
from gbdt_sk._backends.maths.growth import may_use
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.maths.trees import category_key
from gbdt_sk._backends.structs import Float64, Int64, Pointer

HISTOGRAM_CELLS = 2 * N_BINS


@inline
def in_bin(cumulative: Pointer[Float64], bin: int) -> float:
    """Return one bin's own sum."""
    return cumulative[bin] - (cumulative[bin - 1] if bin else 0.0)


@subroutine
def order_categories(
    histogram: Pointer[Float64], n_bins: int, reg_lambda: float, order: Pointer[Int64]
) -> int:
    """List the bins that have rows, by gradient over hessian. Return how many they are."""
    keys, bins = stack_array(N_BINS, np.float64), stack_array(N_BINS, np.int64)
    count = 0
    for bin in range(n_bins):
        hessian = in_bin(advance(histogram, N_BINS), bin)
        keys[count] = category_key(in_bin(histogram, bin), hessian, reg_lambda)
        bins[count] = bin
        count += hessian > 0.0
    for category in range(count):  # counting ranks vectorises, and beats a sort at this size
        key, rank = keys[category], 0
        for other in range(count):
            rank += (keys[other] < key) | ((keys[other] == key) & (other < category))
        order[rank] = bins[category]
    return count


@subroutine
def arrange(
    grower: Grower,
    node: Node,
    feature: int,
    order: Pointer[Int64],
    count: int,
    ordered: Pointer[Float64],
    counts: Pointer[Int64],
) -> Pointer[Float64]:
    """Return the node's cumulative sums. Write the counts if they matter.

    `order` has the categories in the order of the search. For numbers it has the drawn bins, and is
    read only if those are not all.
    """
    growth, histogram = grower.growth, histogram_of(grower, node.slot, feature)
    is_categorical = growth.is_categorical[feature]
    is_whole = not is_categorical and count == growth.n_bins[feature]
    halves, total = histogram_of(grower, node.slot + growth.n_slots, feature), 0
    for rank in range(count if growth.rules.min_count else 0):
        bin = rank if is_whole else order[rank]
        if is_categorical:
            total += int(in_bin(halves, bin)) << LOW_COUNT_BITS
            total += int(in_bin(advance(halves, N_BINS), bin))
        else:
            total = (int(halves[bin]) << LOW_COUNT_BITS) + int(halves[N_BINS + bin])
        counts[rank] = total
    if is_whole:
        return histogram
    gradient = hessian = 0.0
    for rank in range(count):
        if is_categorical:
            gradient += in_bin(histogram, order[rank])
            hessian += in_bin(advance(histogram, N_BINS), order[rank])
        else:
            gradient, hessian = histogram[order[rank]], histogram[N_BINS + order[rank]]
        ordered[rank] = gradient
        ordered[N_BINS + rank] = hessian
    return ordered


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
    histogram, count = histogram_of(grower, node.slot, feature), grower.growth.n_bins[feature]
    order, ordered = stack_array(N_BINS, np.int64), stack_array(HISTOGRAM_CELLS, np.float64)
    counts, scores = stack_array(N_BINS, np.int64), stack_array(N_BINS, np.int64)
    if grower.growth.is_categorical[feature]:
        count = order_categories(histogram, count, grower.scales.reg_lambda, order)
    elif grower.growth.rules.random_cuts:
        count = draw_cuts(grower.growth, node, feature, order) or count
    sums = arrange(grower, node, feature, order, count, ordered, counts)
    scan = scan_feature(grower, node, feature, sums, N_BINS, counts, count, scores, split)
    if scan >= 0:
        has_missing = histogram[N_BINS + MISSING_BIN] > 0.0
        write_bins(grower, split, scan, has_missing, node.sum_hessians, order, count)


@Kernel
def search_group(grower: Grower, task: int) -> None:
    """Find one group's best split for a built node, and by subtraction for its sibling."""
    growth, n_groups = grower.growth, grower.n_groups
    build, group = grower.builds[task // n_groups], task % n_groups
    candidates = advance(growth.candidates, build.first_candidate + group)
    n_searched = 0 if growth.rules.is_symmetric else 2 if build.sibling else 1
    n_subtracted = (2 if growth.rules.min_count else 1) if build.sibling else 0
    for side in range(n_searched):
        candidates[side * n_groups].score = 0.0
    first_feature = group * grower.group_features
    stop_feature = lesser(first_feature + grower.group_features, growth.n_features)
    for feature in range(first_feature, stop_feature):
        for which in range(n_subtracted):
            first_slot = which * growth.n_slots
            built = histogram_of(grower, first_slot + growth.nodes[build.node].slot, feature)
            parent = histogram_of(grower, first_slot + growth.nodes[build.sibling].slot, feature)
            for bin in range(growth.n_bins[feature]):
                parent[bin] -= built[bin]
                parent[N_BINS + bin] -= built[N_BINS + bin]
        for side in range(n_searched):
            node = growth.nodes[build.sibling if side else build.node]
            if may_use(growth, grower.key, node, feature):
                _search_feature(grower, node, feature, candidates[side * n_groups])
