"""The sequential steps of growing a tree: allowed features, new nodes and leaf values."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import Growth, Node, Scales
from gbdt_sk._backends.maths.categories import splits_subsets
from gbdt_sk._backends.maths.hashing import shuffled_position, splitmix, unit_interval
from gbdt_sk._backends.maths.primitives import greater, lesser, quotient
from gbdt_sk._backends.maths.scales import gradient_quantity, wide_scale
from gbdt_sk._backends.maths.trees import leaf_score, leaf_step, least_gain
from gbdt_sk._backends.structs import UInt64


def step_within(node: Node, scales: Scales, gradient: float, hessian: float) -> float:
    """Return the best step for these sums, within the node's bounds."""
    return leaf_step(gradient, hessian, scales.reg_lambda, scales.reg_alpha, node.lower, node.upper)


def unsplit_score(node: Node, scales: Scales, gradient: float, hessian: float) -> float:
    """Return the score of the node as a leaf with these sums."""
    step = step_within(node, scales, gradient, hessian)
    return leaf_score(gradient, hessian, scales.reg_lambda, scales.reg_alpha, step)


def gain_terms(node: Node, scales: Scales) -> tuple[float, float]:
    """Return what to subtract from a split's score to get its gain, and what that must exceed."""
    unsplit = unsplit_score(node, scales, node.sum_gradients, node.sum_hessians)
    return unsplit if scales.is_plain_newton else 0.0, least_gain(scales.min_gain, unsplit)


def sums_only_sampled(growth: Growth) -> bool:
    """Whether leaf values come from the sample alone. A gradient-based one only finds splits."""
    return growth.rules.subsample < 1.0 and not growth.rules.samples_by_gradient


def may_interact(growth: Growth, node: Node, feature: int) -> bool:
    """Whether the feature and those split on above the node are few enough, and share a group."""
    second, above = feature, int(node.parent)
    for _ in range(node.depth if growth.max_path_features else 0):
        other, above = growth.packed_nodes[above].feature, growth.nodes[above].parent
        if other != feature and other != second:
            if second != feature or growth.max_path_features == 1:
                return False
            second = other
    n_words = growth.n_group_words
    for word in range(n_words):
        shared, above = growth.groups[feature * n_words + word], node.parent
        for _ in range(node.depth):
            shared &= growth.groups[growth.packed_nodes[above].feature * n_words + word]
            above = growth.nodes[above].parent
        if shared:
            return True
    return n_words == 0


def may_use(growth: Growth, tree_key: UInt64, node: Node, feature: int) -> bool:
    """Whether column sampling and the interaction constraints let a node split on the feature.

    `cpu/grow/column_sample.py` takes the same steps for many features at once.
    """
    rules, position = growth.rules, int(growth.inputs[feature])
    column_key = splitmix(tree_key, layout.COLUMN_STREAM)
    if rules.n_tree_features < growth.n_inputs:
        position = shuffled_position(column_key, position, growth.n_inputs)
    if position < rules.n_tree_features and rules.n_level_features != rules.n_tree_features:
        level_key = splitmix(column_key, layout.LEVEL_STREAM + node.depth)
        position = shuffled_position(level_key, position, rules.n_tree_features)
    if position < rules.n_level_features and rules.n_node_features != rules.n_level_features:
        position = shuffled_position(node.key, position, rules.n_level_features)
    return position < rules.n_node_features and may_interact(growth, node, feature)


def draws_cuts(growth: Growth, node: Node) -> bool:
    """Whether the node tries only some cuts of each number."""
    return unit_interval(splitmix(node.key, layout.CUT_STREAM)) < growth.rules.random_cuts


def random_cuts(growth: Growth, node: Node, feature: int) -> tuple[int, int]:
    """Return the first bin of the cuts that a node draws, and their stride: zero to try all."""
    if growth.is_categorical[feature] or not draws_cuts(growth, node):
        return 0, 0
    key = splitmix(node.key, layout.CUT_STREAM)
    stride = quotient(growth.n_bins[feature] - 3 + layout.DRAWN_CUTS, layout.DRAWN_CUTS)
    return 1 + int(unit_interval(splitmix(key, growth.inputs[feature])) * stride), stride


def bound_children(growth: Growth, node: Node, middle: float) -> None:
    """Under a monotonic split, nothing below one child may pass anything below the other."""
    left, right = growth.nodes[node.left], growth.nodes[node.left + 1]
    lower, upper = node.lower, node.upper
    direction = growth.directions[node.split.feature] if right.sum_hessians else 0
    left.lower = middle if direction < 0 else lower
    left.upper = middle if direction > 0 else upper
    right.lower = middle if direction > 0 else lower
    right.upper = middle if direction < 0 else upper


def start_node(
    node: Node, scales: Scales, gradient: float, hessian: float, depth: int, key: UInt64
) -> None:
    """Make the node a leaf with these sums, and with no rows or histogram yet."""
    node.cover = hessian / scales.hessian
    node.sum_gradients, node.sum_hessians = gradient, hessian
    node.key, node.depth, node.slot = key, depth, layout.NO_SLOT
    node.value, node.gain, node.n_rows = 0.0, 0.0, 0
    node.left, node.is_open, node.is_subset, node.start, node.stop = 0, 0, 0, 0, 0


def make_children(growth: Growth, scales: Scales, index: int, place: int) -> None:
    """Start the children of a node's split, at `place` and the next."""
    node, left, right = growth.nodes[index], growth.nodes[place], growth.nodes[place + 1]
    left_gradient, left_hessian = node.split.left_gradient, node.split.left_hessian
    right_gradient = node.sum_gradients - left_gradient
    right_hessian = node.sum_hessians - left_hessian
    middle = 0.5 * step_within(node, scales, left_gradient, left_hessian)
    middle += 0.5 * step_within(node, scales, right_gradient, right_hessian)
    depth, key = node.depth + 1, node.key
    start_node(left, scales, left_gradient, left_hessian, depth, splitmix(key, 0))
    start_node(right, scales, right_gradient, right_hessian, depth, splitmix(key, 1))
    node.left, left.parent, right.parent = place, index, index
    is_subset = splits_subsets(growth, node.split.feature) if right_hessian else node.is_subset != 0
    left.is_subset, right.is_subset = is_subset, is_subset
    bound_children(growth, node, middle)


def set_leaf_value(growth: Growth, scales: Scales, output: int, index: int) -> None:
    """Give a node its Newton step for an output, from the wide sums of its rows."""
    node, rules, unit = growth.nodes[index], growth.rules, scales.hessian / scales.gradient
    quantity = gradient_quantity(growth.train, output)
    place = index + (output * growth.node_capacity if rules.has_vector_leaves else 0)
    gradient = np.float64(growth.leaf_sums[2 * place]) / wide_scale(growth.train, quantity)
    hessian = np.float64(growth.leaf_sums[2 * place + 1]) / wide_scale(growth.train, quantity + 1)
    lower, upper = node.lower * unit, node.upper * unit
    reg_lambda = rules.reg_lambda + (rules.cat_l2 if node.is_subset else 0.0)
    step = leaf_step(gradient, hessian, reg_lambda, rules.reg_alpha, lower, upper)
    step = 0.0 if rules.needs_split and node.depth == 0 else step
    growth.values[place] = rules.learning_rate * step + 0.0  # never -0.0


def order_quantiles(growth: Growth, n_nodes: int) -> None:
    """Give each split its leaves' mean, then keep its two sides apart at a value between theirs."""
    nodes = growth.nodes
    for index in range(n_nodes - 1, -1, -1):
        node = nodes[index]
        if node.left and node.sum_hessians:
            left, right = nodes[node.left], nodes[node.left + 1]
            total = left.value * left.sum_hessians + right.value * right.sum_hessians
            node.value = total / node.sum_hessians
    nodes[0].lower, nodes[0].upper = -np.inf, np.inf
    for index in range(n_nodes):
        node = nodes[index]
        if node.left:
            left, right = nodes[node.left], nodes[node.left + 1]
            left.value = lesser(greater(left.value, node.lower), node.upper)
            right.value = lesser(greater(right.value, node.lower), node.upper)
            bound_children(growth, node, 0.5 * left.value + 0.5 * right.value)


def set_quantile_value(growth: Growth, index: int) -> None:
    """Turn the quantile in a node's `value` into its step, within all its limits."""
    node, limit = growth.nodes[index], growth.rules.max_quantile_step
    step = node.value
    if growth.is_monotonic:
        step = lesser(greater(step, node.lower), node.upper)
    growth.values[index] = growth.rules.learning_rate * lesser(greater(step, -limit), limit) + 0.0
