"""How one tree's gradients become integers: their scales, and the sketch of many outputs'."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import DeviceData, Growth, Scales
from gbdt_sk._backends.maths.elementary import exponent_above, power_of_two
from gbdt_sk._backends.maths.hashing import shuffled_position, splitmix, unit_interval
from gbdt_sk._backends.maths.primitives import float_from_bits, greater, lesser, quotient
from gbdt_sk._backends.structs import UInt64


def gradient_quantity(rows: DeviceData, output: int) -> int:
    """Return which of all heads' quantities is an output's gradient. Its hessian is the next."""
    return 1 + 2 * output + quotient(output, rows.n_outputs)


def total_scale(rows: DeviceData, peak: int) -> float:
    """Return the largest scale at which a quantity with this peak surely sums below 2 ** 62."""
    return power_of_two(62 - rows.count_bits - exponent_above(float_from_bits(peak)))


def total_of(rows: DeviceData, quantity: int) -> float:
    """Return the sum of a quantity's magnitudes."""
    return np.float64(rows.totals[quantity]) / total_scale(rows, rows.peaks[quantity])


def wide_scale(rows: DeviceData, quantity: int) -> float:
    """Return the scale at which all rows sum within 64 bits."""
    return power_of_two(62 - exponent_above(total_of(rows, quantity)))


def narrow_scale(peak: float, total: float) -> float:
    """Return the scale at which a chunk of rows sums within 32 bits."""
    chunk = lesser(layout.NARROW_ROWS * peak, total)
    return power_of_two(31 - exponent_above(chunk * layout.HEADROOM))


def set_narrow_scales(scales: Scales, growth: Growth, gradient: float, hessian: float) -> None:
    """Take these scales, and put the rules in their units."""
    rules = growth.rules
    scales.gradient = gradient
    scales.hessian = hessian
    scales.reg_lambda = lesser(rules.reg_lambda * hessian, layout.MAX_NARROW_PENALTY)
    order_lambda, subset_lambda = (
        rules.reg_lambda + rules.cat_smooth,
        rules.reg_lambda + rules.cat_l2,
    )
    scales.order_lambda = lesser(order_lambda * hessian, layout.MAX_NARROW_PENALTY)
    scales.subset_lambda = lesser(subset_lambda * hessian, layout.MAX_NARROW_PENALTY)
    scales.reg_alpha = lesser(rules.reg_alpha * gradient, layout.MAX_NARROW_PENALTY)
    scales.min_hessian = greater(rules.min_child_weight * hessian, 1.0)
    scales.min_gain = rules.min_split_gain * gradient / hessian * gradient
    scales.max_step = rules.max_delta_step * gradient / hessian
    is_bounded = growth.is_monotonic or rules.max_delta_step != np.inf
    is_penalised = rules.reg_alpha != 0.0 or is_bounded
    scales.is_plain_newton = not (is_penalised or rules.has_vector_leaves)


def set_sketch_term(growth: Growth, key: UInt64, output: int) -> None:
    """Deal an output to one of the sketch's gradients, with a random sign.

    Its factor makes up for the difference between its hessians and the mean of all outputs'.
    """
    rows, term = growth.train, growth.sketch[output]
    quantity, sketch_key = gradient_quantity(rows, output), splitmix(key, layout.SKETCH_STREAM)
    gradients, hessians = total_of(rows, quantity), total_of(rows, quantity + 1)
    factor = growth.output_weights[output] / np.sqrt(hessians) if hessians > 0.0 else 0.0
    position = shuffled_position(sketch_key, output, growth.n_leaf_values)
    term.gradient = position % layout.SKETCH_GRADIENTS
    term.factor = factor if unit_interval(splitmix(sketch_key + key, output)) < 0.5 else -factor
    term.total_gradients, term.total_hessians = gradients, hessians
    term.peak_gradient = float_from_bits(rows.peaks[quantity])
    term.peak_hessian = float_from_bits(rows.peaks[quantity + 1])


def set_scales(scales: Scales, growth: Growth, output: int) -> None:
    """Choose the scales of an output's tree or, once its terms are set, of a sketch's."""
    rows, quantity = growth.train, gradient_quantity(growth.train, output)
    gradients, hessians = total_of(rows, quantity), total_of(rows, quantity + 1)
    peak_gradient = float_from_bits(rows.peaks[quantity])
    peak_hessian = float_from_bits(rows.peaks[quantity + 1])
    share, unit = 1.0 / np.float64(growth.n_leaf_values), 1.0
    if growth.rules.has_vector_leaves:  # a row's hessian is the mean of its outputs'
        gradients, hessians, peak_gradient, peak_hessian = 0.0, 0.0, 0.0, 0.0
        for index in range(growth.n_leaf_values):
            term = growth.sketch[index]
            gradients += abs(term.factor) * term.total_gradients
            hessians += share * term.total_hessians
            peak_gradient += abs(term.factor) * term.peak_gradient
            peak_hessian += share * term.peak_hessian
        unit = np.sqrt(hessians)
    gradient = narrow_scale(unit * peak_gradient, unit * gradients)
    hessian = narrow_scale(peak_hessian, hessians)
    set_narrow_scales(scales, growth, gradient, hessian)
    scales.sketch_gradient, scales.sketch_hessian = unit * gradient, share * hessian
    ratio = unit * gradients * gradient / greater(hessians * hessian, 1.0)
    scales.hessian_importance = greater(layout.HESSIAN_IMPORTANCE * ratio, 1 / 65536)
