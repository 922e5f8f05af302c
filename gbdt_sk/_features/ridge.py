"""Ridge regression on a matrix of terms, with the same bits on every platform.

The matrix holds only ones, and what it multiplies is first rounded to a few bits. So every sum is
exact, whatever order SciPy and NumPy add in.
"""

from typing import Any

import numpy as np

from gbdt_sk._utils import FloatArray

_BITS = 26  # which leaves room to add 2 ** 26 values
_N_STEPS = 16


def coarsen(values: FloatArray, bits: int = _BITS) -> FloatArray:
    """Round each column to so many bits below its largest magnitude."""
    exponents = np.frexp(np.abs(values).max(axis=0, initial=0.0))[1] - bits
    unit = np.ldexp(1.0, np.maximum(exponents, -1000))
    return np.asarray(np.rint(values / unit) * unit + 0.0)


def solve_ridge(
    ones: Any,
    row_scales: FloatArray,
    term_scales: FloatArray,
    weights: FloatArray,
    slopes: FloatArray,
    penalty: float,
) -> FloatArray:
    """Solve (X' W X + penalty) c = X' s by conjugate gradients, for each column of W and s.

    X is `ones` with its rows and its terms scaled. Return c, multiplied by the terms' scales.
    """
    rows, terms = row_scales[:, None], term_scales[:, None]
    weights = weights * rows * rows

    def dot(first: FloatArray, second: FloatArray) -> FloatArray:
        return np.asarray(coarsen(first * second).sum(axis=0))

    residual = terms * (ones.T @ coarsen(rows * slopes))
    solution, direction, size = np.zeros_like(residual), residual, dot(residual, residual)
    for _ in range(_N_STEPS):
        scores = weights * (ones @ coarsen(terms * direction))
        curvature = terms * (ones.T @ coarsen(scores)) + penalty * direction
        step = _ratio(size, dot(direction, curvature))
        solution += step * direction
        residual = residual - step * curvature
        size, last_size = dot(residual, residual), size
        direction = residual + _ratio(size, last_size) * direction
    return coarsen(terms * solution)


def _ratio(first: FloatArray, second: FloatArray) -> FloatArray:
    """A column that has converged, or has no rows, stays as it is."""
    return np.divide(first, second, np.zeros_like(first), where=second > 0)
