"""The order in which a node's categories are scanned, and the limits on a split between them.

A column of few categories may split off one at a time. Any other is split into *subsets*.
"""

import math

from gbdt_sk._backends.layout import Growth, Node, Scales
from gbdt_sk._backends.maths.primitives import greater


def splits_subsets(growth: Growth, feature: int) -> bool:
    has_many = growth.n_bins[feature] > growth.rules.max_cat_to_onehot
    return has_many and growth.is_categorical[feature] != 0


def category_key(
    growth: Growth,
    scales: Scales,
    node: Node,
    feature: int,
    gradient: float,
    hessian: float,
    count: int,
    total_gradient: float,
    total_hessian: float,
) -> float:
    """Return what a category is sorted by. Empty ones come last.

    Subsets go by the Newton step, and a rare category by the node's. Otherwise the key is the gain
    of splitting this one off, with its step's sign, so that the best is at one end. One that is
    too light for a leaf gains nothing.
    """
    if not hessian > 0.0:
        return math.inf
    if splits_subsets(growth, feature):
        rules = growth.rules
        is_rare = hessian * node.n_rows < rules.min_ordered_rows * total_hessian
        if is_rare or (rules.min_ordered_count and count < rules.min_ordered_count):
            return total_gradient / (total_hessian + scales.order_lambda)
        return gradient / (hessian + scales.order_lambda)
    if hessian < scales.min_hessian:
        return 0.0
    share = hessian / total_hessian
    excess = gradient - share * total_gradient
    return excess * abs(excess) / (hessian * (1.0 - share) + scales.reg_lambda + 1.0)


def barred_positions(growth: Growth, feature: int, n_filled: int) -> tuple[int, int]:
    """Return the range of prefixes that leave too many categories on both sides."""
    most = int(growth.rules.max_cat_threshold) if splits_subsets(growth, feature) else 1
    return most, n_filled - 1 - most if most and growth.is_categorical[feature] else 0


def split_lambda(growth: Growth, scales: Scales, feature: int) -> float:
    """Return the L2 penalty on the children of a split."""
    return scales.subset_lambda if splits_subsets(growth, feature) else scales.reg_lambda


def least_hessian(
    growth: Growth, scales: Scales, node: Node, total_hessian: float, is_subset: bool
) -> float:
    """Return the hessian that each child of a split must have."""
    least_rows = growth.rules.min_subset_rows if is_subset else growth.rules.min_rows
    if least_rows == 0.0 or node.n_rows == 0:
        return scales.min_hessian
    return greater(scales.min_hessian, least_rows * total_hessian / node.n_rows)


def least_count(growth: Growth, feature: int) -> int:
    """Return the count that each child of a split must have."""
    rules = growth.rules
    return rules.min_subset_count if splits_subsets(growth, feature) else rules.min_count
