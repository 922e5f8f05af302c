"""Scoring the prefixes of one feature's cumulative sums. Twin of cuda/grow/scan.cu.

Sums are gradients, and `stride` later hessians. Those of numbers start with the missing bin, and
are scanned with that taken off, then with it left in. Those of categories are scanned once.
Ties go to the lowest feature, then to missing values on the right, then to the lowest bin.
"""

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import inline, subroutine
from gbdt_sk._backends.layout import MISSING_BIN, Growth, Node, Scales, Split
from gbdt_sk._backends.maths.growth import random_cuts, unsplit_score
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser
from gbdt_sk._backends.maths.trees import bounded_split_gain, newton_split_score
from gbdt_sk._backends.structs import Float64, Int64, Pointer

VECTOR = 8


@subroutine
def score_prefixes(
    sums: Pointer[Float64],
    stride: int,
    positions: tuple[int, int],
    skips_missing: bool,
    node: Node,
    scales: Scales,
    direction: float,
    scores: Pointer[Int64],
) -> int:
    """Score each prefix as the left child, or as zero outside `positions`. Return the best.

    Scores are never negative, so their bits order as they do, and an integer maximum vectorises.
    """
    total_gradient, total_hessian = node.sum_gradients, node.sum_hessians
    less_gradient, less_hessian = (sums[0], sums[stride]) if skips_missing else (0.0, 0.0)
    reg_lambda, reg_alpha = scales.reg_lambda, scales.reg_alpha
    lower, upper = node.lower, node.upper
    unsplit = unsplit_score(node, scales, total_gradient, total_hessian)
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
        skips_missing, first = is_number and scan == 0, 0
        # Missing values alone on the left would be no cut. The first scan has the mirror image.
        while scan and first < count and sums[stride + first] == sums[stride]:
            first += 1
        positions = counted_positions(counts, first, count, skips_missing, growth.rules.min_count)
        best = score_prefixes(
            sums, stride, positions, skips_missing, node, grower.scales, direction, scores
        )
        if best > bits_of(split.score):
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
