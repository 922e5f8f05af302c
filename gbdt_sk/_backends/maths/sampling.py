"""Gradient-based sampling, on gradients that are integers already.

A row is sampled with a probability in proportion to its importance, or surely, and then weighs
the inverse of that. So a histogram of the sample is an unbiased estimate of all the rows'.
"""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.layout import Growth, Scales
from gbdt_sk._backends.maths.elementary import exponent_above, power_of_two
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser
from gbdt_sk._backends.maths.scales import set_narrow_scales


def grade_of(gradients: float, hessian: float, hessian_importance: float) -> int:
    """Grade a row by the sum of its gradients' magnitudes, and by its hessian."""
    importance = gradients + hessian_importance * hessian
    return (bits_of(importance) >> layout.GRADE_SHIFT) - layout.FIRST_GRADE


def importance_of(grade: int) -> float:
    """Return what counts as the importance of a grade's rows: none of theirs is as high."""
    return float_from_bits((layout.FIRST_GRADE + grade + 1) << layout.GRADE_SHIFT)


def plan_sample(scales: Scales, growth: Growth) -> None:
    """Set the probabilities so that they add up to the share wanted, and shrink the scales."""
    n_rows = 0
    for grade in range(layout.N_GRADES):
        n_rows += growth.grade_counts[grade]
    n_wanted, n_above = greater(growth.rules.subsample * np.float64(n_rows), 1.0), n_rows
    below, least_certain = 0.0, importance_of(0)
    for grade in range(layout.N_GRADES):
        count = growth.grade_counts[grade]
        below += np.float64(count) * importance_of(grade)
        n_above -= count
        n_left = n_wanted - np.float64(n_above)
        if count > 0 and n_left > 0.0 and below >= n_left * importance_of(grade):
            least_certain = below / n_left
    # A weighted row's importance is at most `least_certain`, unless it is as it was.
    added = least_certain * np.float64(lesser(n_rows, layout.NARROW_ROWS)) / 2147483648.0
    gradient = power_of_two(-exponent_above(1.0 + added))
    hessian = power_of_two(-exponent_above(1.0 + added / scales.hessian_importance))
    scales.least_certain = least_certain
    scales.sampled_gradient, scales.sampled_hessian = gradient, hessian
    set_narrow_scales(scales, growth, scales.gradient * gradient, scales.hessian * hessian)


def reweighted(value: int, factor: float, dither: float) -> int:
    """Multiply one of a sampled row's integers, and round without bias."""
    return int(np.int32(np.floor(np.float64(np.int32(value)) * factor + dither)))
