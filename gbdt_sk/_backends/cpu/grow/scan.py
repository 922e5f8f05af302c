"""Scoring the prefixes of one feature's cumulative sums. Twin of cuda/grow/scan.cu.

Sums are gradients, and `stride` later hessians. Those of numbers start with the missing bin, and
are scanned with that taken off, then with it left in. Those of categories are scanned once.
Ties go to the lowest feature, then to missing values on the right, then to the lowest bin.
"""

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime.inlining import inline, subroutine
from gbdt_sk._backends.layout import COLUMN_STREAM, Growth, Node, Scales, Split
from gbdt_sk._backends.maths.hashing import shuffled_position, splitmix
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser
from gbdt_sk._backends.maths.trees import (
    bounded_split_gain,
    leaf_score,
    leaf_step,
    least_gain,
    newton_split_score,
)
from gbdt_sk._backends.structs import Float64, Int64, Pointer

VECTOR = 8


@inline
def step_within(node: Node, scales: Scales, gradient: float, hessian: float) -> float:
    """Return the best step for these sums, within the node's bounds."""
    return leaf_step(gradient, hessian, scales.reg_lambda, scales.reg_alpha, node.lower, node.upper)


@inline
def _unsplit_score(node: Node, scales: Scales) -> float:
    gradient, hessian = node.sum_gradients, node.sum_hessians
    step = step_within(node, scales, gradient, hessian)
    return leaf_score(gradient, hessian, scales.reg_lambda, scales.reg_alpha, step)


@inline
def bound_children(growth: Growth, node: Node, middle: float) -> None:
    """Under a monotonic split, nothing below one child may pass anything below the other."""
    left, right = growth.nodes[node.left], growth.nodes[node.left + 1]
    left.lower = right.lower = node.lower
    left.upper = right.upper = node.upper
    direction = growth.directions[node.split.feature]
    if direction and right.sum_hessians:
        (left if direction > 0 else right).upper = middle
        (right if direction > 0 else left).lower = middle


@inline
def gain_terms(node: Node, scales: Scales) -> tuple[float, float]:
    """Return what to take off a score to get its gain, and what that gain must exceed."""
    unsplit = _unsplit_score(node, scales)
    return unsplit if scales.is_plain_newton else 0.0, least_gain(scales.min_gain, unsplit)


@subroutine
def score_prefixes(
    sums: Pointer[Float64],
    stride: int,
    positions: tuple[int, int],
    takes_off: bool,
    node: Node,
    scales: Scales,
    direction: float,
    scores: Pointer[Int64],
) -> int:
    """Score each prefix as the left child, or as zero outside `positions`. Return the best.

    Scores are never negative, so their bits order as they do, and an integer maximum vectorises.
    """
    total_gradient, total_hessian = node.sum_gradients, node.sum_hessians
    less_gradient, less_hessian = (sums[0], sums[stride]) if takes_off else (0.0, 0.0)
    reg_lambda, reg_alpha = scales.reg_lambda, scales.reg_alpha
    lower, upper, unsplit = node.lower, node.upper, _unsplit_score(node, scales)
    min_hessian, is_plain_newton = scales.min_hessian, scales.is_plain_newton
    first, stop = positions
    best = 0
    for position in range((stop + VECTOR - 1) & -VECTOR):
        left_gradient = sums[position] - less_gradient
        left_hessian = sums[stride + position] - less_hessian
        right_gradient = total_gradient - left_gradient
        right_hessian = total_hessian - left_hessian
        if is_plain_newton:
            score = newton_split_score(
                left_gradient, left_hessian, right_gradient, right_hessian, reg_lambda
            )
        else:
            score = bounded_split_gain(
                left_gradient,
                left_hessian,
                right_gradient,
                right_hessian,
                reg_lambda,
                reg_alpha,
                lower,
                upper,
                unsplit,
                direction,
            )
        allowed = lesser(left_hessian, right_hessian) >= min_hessian
        allowed &= (position >= first) & (position < stop)
        scores[position] = bits_of(score) if allowed else 0
        best = greater(best, scores[position])
    return best


@subroutine
def counted_positions(
    counts: Pointer[Int64], first: int, count: int, takes_off: bool, min_count: int
) -> tuple[int, int]:
    """Return the positions from `first` on that leave `min_count` on both sides."""
    stop = count
    if min_count and count:
        less = counts[0] if takes_off else 0
        while first < stop and counts[first] - less < min_count:
            first += 1
        while stop > first and counts[count - 1] - (counts[stop - 1] - less) < min_count:
            stop -= 1
    return first, stop


@subroutine
def scan_feature(
    grower: Grower,
    node: Node,
    feature: int,
    sums: Pointer[Float64],
    stride: int,
    counts: Pointer[Int64],
    count: int,
    scores: Pointer[Int64],
    split: Split,
) -> int:
    """Replace `split`, but for its bins, if this feature does better. Return the scan, or -1."""
    growth, found = grower.growth, -1
    is_number, direction = not growth.is_categorical[feature], float(growth.directions[feature])
    for scan in range(2 if is_number and sums[stride] > 0.0 else 1):
        takes_off, first = is_number and scan == 0, 0
        # Missing values alone on the left would be no cut. The first scan has the mirror image.
        while scan and first < count and sums[stride + first] == sums[stride]:
            first += 1
        positions = counted_positions(counts, first, count, takes_off, growth.rules.min_count)
        best = score_prefixes(
            sums, stride, positions, takes_off, node, grower.scales, direction, scores
        )
        if best > bits_of(split.score):
            found, last = scan, 0
            while scores[last] != best:
                last += 1
            take_prefix(split, feature, float_from_bits(best), sums, stride, last, takes_off)
    return found


@inline
def take_prefix(
    split: Split,
    feature: int,
    score: float,
    sums: Pointer[Float64],
    stride: int,
    last: int,
    takes_off: bool,
) -> None:
    split.score = score
    split.feature = feature
    split.last_left_bin = last
    split.left_gradient = sums[last] - (sums[0] if takes_off else 0.0)
    split.left_hessian = sums[stride + last] - (sums[stride] if takes_off else 0.0)


@inline
def _is_sampled(grower: Grower, node: Node, feature: int) -> bool:
    rules, n_features = grower.growth.rules, grower.growth.n_features
    if rules.n_tree_features < n_features:
        feature = shuffled_position(splitmix(grower.key, COLUMN_STREAM), feature, n_features)
        if feature >= rules.n_tree_features:
            return False
    if rules.n_node_features == rules.n_tree_features:
        return True
    return shuffled_position(node.key, feature, rules.n_tree_features) < rules.n_node_features


@subroutine
def _may_interact(growth: Growth, node: Node, feature: int) -> bool:
    """Whether the feature and those split on above the node are few enough, and share a group."""
    second, above = feature, node
    for _ in range(node.depth if growth.max_path_features else 0):
        other, above = growth.packed_nodes[above.parent].feature, growth.nodes[above.parent]
        if other != feature and other != second:
            if second != feature or growth.max_path_features == 1:
                return False
            second = other
    n_words = growth.n_group_words
    for word in range(n_words):
        shared, above = growth.groups[feature * n_words + word], node
        for _ in range(node.depth):
            shared &= growth.groups[growth.packed_nodes[above.parent].feature * n_words + word]
            above = growth.nodes[above.parent]
        if shared:
            return True
    return n_words == 0


@inline
def may_use(grower: Grower, node: Node, feature: int) -> bool:
    return _is_sampled(grower, node, feature) and _may_interact(grower.growth, node, feature)
