"""Leaf values that are weighted quantiles of the residuals. Twin of cuda/grow/quantiles.cu."""

import numpy as np

from gbdt_sk._backends.cpu.grow.partition import row_list
from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline
from gbdt_sk._backends.maths.growth import order_quantiles, set_quantile_value
from gbdt_sk._backends.maths.hashing import integer_below, splitmix
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.maths.scales import gradient_quantity, wide_scale
from gbdt_sk._backends.structs import Float64, Int64, Pointer
from gbdt_sk._data.weights import REPEATED


@inline
def _select(values: Pointer[Float64], weights: Pointer[Int64], count: int, wanted: int) -> float:
    """Return the least value that reaches the weight `wanted`; midway to the next if only just."""
    next_value = np.inf
    while True:
        pivot = values[integer_below(splitmix(np.uint64(wanted), count), count)]
        below = through = 0
        for index in range(count):
            below += weights[index] if values[index] < pivot else 0
            through += weights[index] if values[index] <= pivot else 0
        if below < wanted <= through:
            for index in range(count if wanted == through else 0):
                next_value = lesser(next_value, values[index] if values[index] > pivot else np.inf)
            is_between = wanted == through and next_value != np.inf
            return 0.5 * pivot + 0.5 * next_value if is_between else pivot
        sign, kept = 1.0 if wanted > through else -1.0, 0
        for index in range(count):
            value = values[index]
            values[kept], weights[kept] = value, weights[index]
            kept += sign * value > sign * pivot
        count = kept
        if wanted > through:
            wanted -= through
        else:
            next_value = pivot


@Kernel
def find_quantiles(grower: Grower, index: int) -> None:
    """Set the value of a leaf that holds its rows, or of both leaves of a split that does."""
    growth, train, node = grower.growth, grower.growth.train, grower.growth.nodes[index]
    rows, quantity = row_list(growth, node), gradient_quantity(train, grower.output) + 1
    hessians, scale = (
        advance(train.quantities, quantity * train.n_rows),
        wide_scale(train, quantity),
    )
    targets = advance(train.targets, grower.output * train.n_rows)
    scores = advance(train.scores, grower.output * train.n_rows)
    values = advance(grower.residuals, node.start)
    weights = advance(grower.residual_weights, node.start)
    first_leaf = growth.packed_nodes[index].left
    for leaf in range(first_leaf, first_leaf + (2 if node.left else 1)):
        count = total = 0
        for position in range(node.start, node.stop):
            row = rows[position]
            if growth.leaf_of_row[row] == leaf:
                repeats = np.int32(train.weights[row]) if train.weighting == REPEATED else 1
                values[count] = targets[row] - scores[row] + 0.0
                hessian = np.int64(hessians[row] * scale)
                weights[count] = greater(hessian, 1) * repeats
                total += weights[count]
                count += 1
        if count:
            wanted = np.int64(train.loss_parameters[grower.output] * total)
            wanted = lesser(greater(wanted, 1), total)
            growth.nodes[leaf].value = _select(values, weights, count, wanted)


@Kernel
def set_quantile_values(grower: Grower, _: int) -> None:
    if grower.growth.is_monotonic:
        order_quantiles(grower.growth, grower.n_nodes)
    for index in range(grower.n_nodes):
        set_quantile_value(grower.growth, index)
