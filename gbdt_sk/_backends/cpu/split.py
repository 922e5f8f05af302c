"""The best split of each feature, from cumulative histograms. Twin of kernels/split.cu.

Ties go to the lowest feature, then to missing values on the right, then to the lowest bin.
"""

from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu.arithmetic import mix, shuffled_position
from gbdt_sk._backends.cpu.histogram import count_groups, histogram_of
from gbdt_sk._backends.cpu.intrinsics import (
    advance,
    bits_of,
    float_from_bits,
    greater,
    lesser,
    stack_array,
)
from gbdt_sk._backends.cpu.jit import Kernel, inline
from gbdt_sk._backends.cpu.state import Grower
from gbdt_sk._backends.layout import COLUMN_STREAM, MISSING_BIN, N_BINS, Growth, Node, Scales, Split
from gbdt_sk._backends.structs import Float64, Int64, Pointer

_HISTOGRAM_CELLS = 2 * N_BINS
_VECTOR = 8

Limits: TypeAlias = tuple[float, float, float, float]


@inline
def limits_of(node: Node, scales: Scales) -> Limits:
    return scales.reg_lambda, scales.reg_alpha, node.lower, node.upper


@inline
def best_step(gradient: float, hessian: float, limits: Limits) -> tuple[float, float]:
    """Return a leaf's best step, and twice the fall in the regularised loss that it gives."""
    reg_lambda, reg_alpha, lower, upper = limits
    curvature = hessian + reg_lambda
    size = greater(abs(gradient) - reg_alpha, 0.0) / curvature
    step = lesser(greater(size if gradient < 0.0 else -size, lower), upper)
    return step, -step * (2.0 * gradient + curvature * step) - 2.0 * reg_alpha * abs(step)


@inline
def _best_prefix(
    histogram: Pointer[Float64],
    count: int,
    less_gradient: float,
    less_hessian: float,
    node: Node,
    scales: Scales,
    direction: float,
    to_beat: int,
) -> tuple[int, int]:
    """Score each prefix, less the given sums, as the left child. Return (score's bits, position).

    Scores are never negative, so their bits order as they do, and an integer maximum vectorises.
    """
    total_gradient, total_hessian = node.sum_gradients, node.sum_hessians
    reg_lambda, limits = scales.reg_lambda, limits_of(node, scales)
    _, unsplit = best_step(total_gradient, total_hessian, limits)
    min_hessian, is_plain_newton = scales.min_hessian, scales.is_plain_newton
    scores = stack_array(N_BINS, np.int64)
    best = 0
    for position in range((count + _VECTOR - 1) & -_VECTOR):
        left_gradient = histogram[position] - less_gradient
        left_hessian = histogram[N_BINS + position] - less_hessian
        right_gradient = total_gradient - left_gradient
        right_hessian = total_hessian - left_hessian
        if is_plain_newton:
            left, right = left_hessian + reg_lambda, right_hessian + reg_lambda
            score = left_gradient * left_gradient * right + right_gradient * right_gradient * left
            score /= left * right
        else:
            left_step, left = best_step(left_gradient, left_hessian, limits)
            right_step, right = best_step(right_gradient, right_hessian, limits)
            is_in_order = direction * (right_step - left_step) >= 0.0
            score = greater(left + right - unsplit, 0.0) if is_in_order else 0.0
        allowed = (lesser(left_hessian, right_hessian) >= min_hessian) & (position < count)
        scores[position] = bits_of(score) if allowed else 0
        best = greater(best, scores[position])
    position = 0
    if best > to_beat:
        while scores[position] != best:
            position += 1
    return best, position


@inline
def _sort_levels(
    histogram: Pointer[Float64],
    n_bins: int,
    reg_lambda: float,
    order: Pointer[Int64],
    ordered: Pointer[Float64],
) -> int:
    """Order the bins that have rows by gradient over hessian, and accumulate them in that order."""
    keys, bins = stack_array(N_BINS, np.float64), stack_array(N_BINS, np.int64)
    sums = stack_array(_HISTOGRAM_CELLS, np.float64)
    count = 0
    gradient = hessian = 0.0
    for bin in range(n_bins):
        sums[count] = histogram[bin] - gradient
        sums[N_BINS + count] = histogram[N_BINS + bin] - hessian
        bins[count] = bin
        count += histogram[N_BINS + bin] > hessian
        gradient, hessian = histogram[bin], histogram[N_BINS + bin]
    for level in range(count):
        keys[level] = sums[level] / (sums[N_BINS + level] + reg_lambda)
    for level in range(count):  # counting ranks vectorises, and beats a sort at this size
        key, rank = keys[level], 0
        for other in range(count):
            rank += (keys[other] < key) | ((keys[other] == key) & (other < level))
        order[rank] = level
    gradient = hessian = 0.0
    for rank in range(count):
        gradient += sums[order[rank]]
        hessian += sums[N_BINS + order[rank]]
        ordered[rank] = gradient
        ordered[N_BINS + rank] = hessian
        order[rank] = bins[order[rank]]
    return count


@inline
def _is_sampled(grower: Grower, node: Node, feature: int) -> bool:
    rules, n_features = grower.growth.rules, grower.growth.n_features
    if rules.n_tree_features < n_features:
        feature = shuffled_position(mix(grower.key, COLUMN_STREAM), feature, n_features)
        if feature >= rules.n_tree_features:
            return False
    if rules.n_node_features == rules.n_tree_features:
        return True
    return shuffled_position(node.key, feature, rules.n_tree_features) < rules.n_node_features


@inline
def _may_interact(growth: Growth, node: Node, feature: int) -> bool:
    """Whether the feature and those split on above the node are few enough, and share a group."""
    second, above = feature, node
    for _ in range(node.depth if growth.max_path_features else 0):
        other, above = growth.routes[above.parent].feature, growth.nodes[above.parent]
        if other != feature and other != second:
            if second != feature or growth.max_path_features == 1:
                return False
            second = other
    n_words = growth.n_group_words
    for word in range(n_words):
        shared, above = growth.groups[feature * n_words + word], node
        for _ in range(node.depth):
            shared &= growth.groups[growth.routes[above.parent].feature * n_words + word]
            above = growth.nodes[above.parent]
        if shared:
            return True
    return n_words == 0


@inline
def _search_feature(grower: Grower, node: Node, feature: int, split: Split) -> None:
    """Replace `split` if this feature has a better one.

    Missing values that the node has not seen take the heavier child, and unseen levels with them.
    """
    growth, scales = grower.growth, grower.scales
    histogram, n_bins = histogram_of(grower, node.slot, feature), growth.n_bins[feature]
    missing_gradient, missing_hessian = histogram[MISSING_BIN], histogram[N_BINS + MISSING_BIN]
    is_categorical = growth.is_categorical[feature]
    order, ordered = stack_array(N_BINS, np.int64), stack_array(_HISTOGRAM_CELLS, np.float64)
    count = n_bins
    if is_categorical:
        count = _sort_levels(histogram, n_bins, scales.reg_lambda, order, ordered)
        histogram = ordered

    # Numbers are scanned with the missing bin, which comes first, taken off, then left in.
    for scan in range(2 if missing_hessian > 0.0 and not is_categorical else 1):
        takes_off = scan == 0 and not is_categorical
        less_gradient = missing_gradient if takes_off else 0.0
        less_hessian = missing_hessian if takes_off else 0.0
        to_beat = bits_of(split.score)
        best, last = _best_prefix(
            histogram,
            count,
            less_gradient,
            less_hessian,
            node,
            scales,
            float(growth.directions[feature]),
            to_beat,
        )
        if best <= to_beat:
            continue
        split.score = float_from_bits(best)
        split.feature = feature
        split.last_left_bin = last
        split.left_gradient = histogram[last] - less_gradient
        split.left_hessian = histogram[N_BINS + last] - less_hessian
        missing_right = 2.0 * split.left_hessian < node.sum_hessians
        if is_categorical:
            if missing_hessian > 0.0:
                missing_right = False
                for rank in range(last + 1, count):
                    missing_right |= order[rank] == MISSING_BIN
            n_default = n_bins if missing_right else 0
            for word in range(N_BINS // 32):
                split.right_bins[word] = (1 << lesser(greater(n_default - 32 * word, 0), 32)) - 1
            for rank in range(count):
                if (rank > last) != missing_right:
                    split.right_bins[order[rank] >> 5] ^= 1 << (order[rank] & 31)
        else:
            for word in range(N_BINS // 32):
                split.right_bins[word] = -1 << lesser(greater(last + 1 - 32 * word, 0), 32)
            if takes_off if missing_hessian > 0.0 else missing_right:
                split.right_bins[0] |= 1 << MISSING_BIN


@Kernel
def search_group(grower: Grower, task: int) -> None:
    """Find one group's best split for a built node, and by subtraction for its sibling."""
    growth, n_groups = grower.growth, count_groups(grower)
    build, group = grower.builds[task // n_groups], task % n_groups
    candidates = advance(growth.candidates, build.first_candidate + group)
    n_nodes = 2 if build.sibling else 1
    for side in range(n_nodes):
        candidates[side * n_groups].score = 0.0
    first_feature = group * grower.group_features
    stop_feature = lesser(first_feature + grower.group_features, growth.n_features)
    for feature in range(first_feature, stop_feature):
        if build.sibling:
            built = histogram_of(grower, growth.nodes[build.node].slot, feature)
            parent = histogram_of(grower, growth.nodes[build.sibling].slot, feature)
            for bin in range(growth.n_bins[feature]):
                parent[bin] -= built[bin]
                parent[N_BINS + bin] -= built[N_BINS + bin]
        for side in range(n_nodes):
            node = growth.nodes[build.sibling if side else build.node]
            if _is_sampled(grower, node, feature) and _may_interact(growth, node, feature):
                _search_feature(grower, node, feature, candidates[side * n_groups])
