"""Leaf values and the gains of splits, from sums of gradients and hessians."""

from gbdt_sk._backends.layout import MIN_RELATIVE_GAIN
from gbdt_sk._backends.maths.primitives import greater, lesser


def leaf_step(
    gradient: float, hessian: float, reg_lambda: float, reg_alpha: float, lower: float, upper: float
) -> float:
    """Return a leaf's best value between two bounds, before the learning rate."""
    excess = abs(gradient) - reg_alpha
    size = excess / (hessian + reg_lambda) if excess > 0.0 else 0.0
    return lesser(greater(size if gradient < 0.0 else -size, lower), upper)


def leaf_score(
    gradient: float, hessian: float, reg_lambda: float, reg_alpha: float, step: float
) -> float:
    """Return twice the fall in the regularised loss that a leaf's step gives."""
    return -step * (2.0 * gradient + (hessian + reg_lambda) * step) - 2.0 * reg_alpha * abs(step)


def score_of_squares(
    left_square: float, left_hessian: float, right_square: float, right_hessian: float, l2: float
) -> float:
    """Return the sum of two children's squared gradients over their hessians, in one division."""
    left = left_hessian + l2
    right = right_hessian + l2
    return (left_square * right + right_square * left) / (left * right)


def newton_split_score(
    left_gradient: float,
    left_hessian: float,
    right_gradient: float,
    right_hessian: float,
    reg_lambda: float,
) -> float:
    """Return the sum of the children's scores, with no L1 and no bounds."""
    left_square, right_square = left_gradient * left_gradient, right_gradient * right_gradient
    return score_of_squares(left_square, left_hessian, right_square, right_hessian, reg_lambda)


def bounded_split_gain(
    left_gradient: float,
    left_hessian: float,
    right_gradient: float,
    right_hessian: float,
    reg_lambda: float,
    reg_alpha: float,
    lower: float,
    upper: float,
    parent_score: float,
    direction: float,
) -> float:
    """Return a split's gain under L1 and bounds; zero if it goes against a monotonic direction."""
    left_step = leaf_step(left_gradient, left_hessian, reg_lambda, reg_alpha, lower, upper)
    right_step = leaf_step(right_gradient, right_hessian, reg_lambda, reg_alpha, lower, upper)
    left = leaf_score(left_gradient, left_hessian, reg_lambda, reg_alpha, left_step)
    right = leaf_score(right_gradient, right_hessian, reg_lambda, reg_alpha, right_step)
    is_in_order = direction * (right_step - left_step) >= 0.0
    return greater(left + right - parent_score, 0.0) if is_in_order else 0.0


def sketch_gain(
    left_squares: float,
    left_hessian: float,
    right_squares: float,
    right_hessian: float,
    parent_score: float,
    reg_lambda: float,
) -> float:
    """Return a split's gain from the sums of a sketch's squared gradients, or else zero."""
    score = score_of_squares(left_squares, left_hessian, right_squares, right_hessian, reg_lambda)
    gain = score - parent_score
    return gain if gain > parent_score * MIN_RELATIVE_GAIN else 0.0


def least_gain(min_gain: float, parent_score: float) -> float:
    """Return what a split's gain must exceed: the user's limit, and rounding error."""
    return greater(min_gain, abs(parent_score) * MIN_RELATIVE_GAIN)
