"""Scoring the prefixes of one feature's cumulative sums. Twin of cuda/grow/scan.cu.

Sums are gradients, `stride` later hessians, and then a sketch's other gradients. Those of numbers
start with the missing bin, and are scanned with that taken off, then with it left in. Those of
categories are scanned once.
Ties go to the lowest feature, then to missing values on the right, then to the lowest bin.
"""

import numpy as np

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import inline, stack_array, subroutine
from gbdt_sk._backends.layout import MISSING_BIN, SKETCH_PLANES, Growth, Node, Scales, Split
from gbdt_sk._backends.maths.categories import (
    barred_positions,
    least_count,
    least_hessian,
    split_lambda,
    splits_subsets,
)
from gbdt_sk._backends.maths.growth import random_cuts, unsplit_score
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser
from gbdt_sk._backends.maths.trees import bounded_split_gain, newton_split_score, sketch_gain
from gbdt_sk._backends.structs import Float64, Int64, Pointer

VECTOR = 8
N_SUMS = 2 * SKETCH_PLANES
SCREEN_MARGIN = 2.0**-40


@inline
def least_in_any_split(grower: Grower, node: Node) -> float:
    return least_hessian(grower.growth, grower.scales, node, node.sum_hessians, False)


@inline
def may_split(grower: Grower, node: Node) -> bool:
    return node.sum_hessians >= 2.0 * least_in_any_split(grower, node)


@inline
def score_to_beat(node: Node, scales: Scales, split: Split) -> float:
    """Return what the children's plain Newton scores must add up to, for a better split.

    No penalty or bound raises a score, and the margin is far above any rounding error.
    """
    unsplit = 0.0
    if not scales.is_plain_newton:
        unsplit = unsplit_score(node, scales, node.sum_gradients, node.sum_hessians)
    return split.score + unsplit - SCREEN_MARGIN * (split.score + abs(unsplit))


@subroutine
def _score_sketch(
    sums: Pointer[Float64],
    stride: int,
    count: int,
    positions: tuple[int, int],
    skips_missing: bool,
    scales: Scales,
    limits: tuple[float, float],
    scores: Pointer[Int64],
) -> int:
    less, totals = stack_array(N_SUMS, np.float64), stack_array(N_SUMS, np.float64)
    squares, (reg_lambda, min_hessian) = 0.0, limits
    for index in range(N_SUMS):
        less[index] = sums[index * stride] if skips_missing else 0.0
        totals[index] = sums[index * stride + count - 1]
        squares += 0.0 if index == 1 else totals[index] * totals[index]
    unsplit, (first, stop), best = squares / (totals[1] + scales.reg_lambda), positions, 0
    for position in range((stop + VECTOR - 1) & -VECTOR):
        left_squares = right_squares = 0.0
        for index in range(N_SUMS):
            gradient = sums[index * stride + position] - less[index]
            if index != 1:
                left_squares += gradient * gradient
                right_squares += (totals[index] - gradient) * (totals[index] - gradient)
        left = sums[stride + position] - less[1]
        right = totals[1] - left
        score = sketch_gain(left_squares, left, right_squares, right, unsplit, reg_lambda)
        allowed = (lesser(left, right) >= min_hessian) & (position >= first) & (position < stop)
        scores[position] = bits_of(score) if allowed else 0
        best = greater(best, scores[position])
    return best


@subroutine
def score_prefixes(
    grower: Grower,
    node: Node,
    feature: int,
    sums: Pointer[Float64],
    stride: int,
    count: int,
    positions: tuple[int, int],
    skips_missing: bool,
    scores: Pointer[Int64],
) -> int:
    """Score each prefix as the left child, or as zero outside `positions`. Return the best.

    Scores are never negative, so their bits order as they do, and an integer maximum vectorises.
    """
    scales, direction = grower.scales, float(grower.growth.directions[feature])
    reg_lambda, reg_alpha = split_lambda(grower.growth, scales, feature), scales.reg_alpha
    is_subset = splits_subsets(grower.growth, feature)
    min_hessian = least_hessian(grower.growth, scales, node, node.sum_hessians, is_subset)
    if grower.growth.rules.has_vector_leaves:
        return _score_sketch(
            sums, stride, count, positions, skips_missing, scales, (reg_lambda, min_hessian), scores
        )
    total_gradient, total_hessian = node.sum_gradients, node.sum_hessians
    less_gradient, less_hessian = (sums[0], sums[stride]) if skips_missing else (0.0, 0.0)
    lower, upper = node.lower, node.upper
    unsplit = unsplit_score(node, scales, total_gradient, total_hessian)
    is_plain_newton, (first, stop) = scales.is_plain_newton, positions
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
    counts: Pointer[Int64], first: int, count: int, skips_missing: bool, min_count: int
) -> tuple[int, int]:
    """Return the positions from `first` on that leave `min_count` on both sides."""
    stop = count
    if min_count and count:
        less = counts[0] if skips_missing else 0
        while first < stop and counts[first] - less < min_count:
            first += 1
        while stop > first and counts[count - 1] - (counts[stop - 1] - less) < min_count:
            stop -= 1
    return first, stop


@inline
def _bar_subsets(
    growth: Growth, feature: int, n_filled: int, n_scored: int, scores: Pointer[Int64]
) -> int:
    """Clear the scores of the prefixes with too many categories. Return the best that is left."""
    best, (first, stop) = 0, barred_positions(growth, feature, n_filled)
    for position in range(n_scored):
        scores[position] = 0 if first <= position < stop else scores[position]
        best = greater(best, scores[position])
    return best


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
    is_number = not growth.is_categorical[feature]
    for scan in range(2 if is_number and sums[stride] > 0.0 else 1):
        skips_missing, first = is_number and scan == 0, 0
        # Missing values alone on the left would be no cut. The first scan has the mirror image.
        while scan and first < count and sums[stride + first] == sums[stride]:
            first += 1
        positions = counted_positions(
            counts, first, count, skips_missing, least_count(growth, feature)
        )
        best = score_prefixes(
            grower, node, feature, sums, stride, count, positions, skips_missing, scores
        )
        if not is_number:
            while count > 1 and sums[stride + count - 1] == sums[stride + count - 2]:
                count -= 1
            best = _bar_subsets(growth, feature, count, positions[1], scores)
        if best > bits_of(split.score) or (
            0 < best == bits_of(split.score) and feature < split.feature
        ):
            found, last = scan, 0
            while scores[last] != best:
                last += 1
            take_prefix(split, feature, float_from_bits(best), sums, stride, last, skips_missing)
    return found


@inline
def take_prefix(
    split: Split,
    feature: int,
    score: float,
    sums: Pointer[Float64],
    stride: int,
    last: int,
    skips_missing: bool,
) -> None:
    """Record the split that sends positions up to `last` left."""
    split.score = score
    split.feature = feature
    split.last_left_bin = last
    split.left_gradient = sums[last] - (sums[0] if skips_missing else 0.0)
    split.left_hessian = sums[stride + last] - (sums[stride] if skips_missing else 0.0)


@subroutine
def draw_cuts(growth: Growth, node: Node, feature: int, bins: Pointer[Int64]) -> int:
    """List the missing bin, the drawn cuts' last left bins, and the last bin.

    Return how many they are, or zero if the node tries every cut.
    """
    bin, stride = random_cuts(growth, node, feature)
    if stride == 0:
        return 0
    last, count = growth.n_bins[feature] - 1, 1
    bins[0] = MISSING_BIN
    while bin < last:
        bins[count] = bin
        count += 1
        bin += stride
    bins[count] = last
    return count + 1
