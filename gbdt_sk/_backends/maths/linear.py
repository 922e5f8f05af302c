"""The step of coordinate descent, and the second derivatives that a Gram matrix weighs by."""

from gbdt_sk._backends.layout import DeviceData
from gbdt_sk._backends.linear_layout import MIN_RELATIVE_VARIANCE
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._data.weights import UNWEIGHTED


def coordinate_step(
    gradient: float, curvature: float, coefficient: float, l1: float, l2: float, rate: float
) -> tuple[float, float]:
    """Return the new coefficient, and what it gains on the quadratic model with its penalties.

    Shrinking the threshold with the step lets a coefficient reach exactly zero at any rate.
    """
    gradient += l2 * coefficient
    curvature += l2
    if not curvature > 0.0:
        return (0.0 if l1 > 0.0 else coefficient), l1 * abs(coefficient)
    target = coefficient - rate * gradient / curvature
    size = greater(abs(target) - rate * l1 / curvature, 0.0)
    updated = (size if target > 0.0 else -size) + 0.0
    change = updated - coefficient
    return updated, l1 * (abs(coefficient) - size) - change * (gradient + 0.5 * curvature * change)


def column_step(
    sum_xg: float,
    sum_xh: float,
    sum_xxh: float,
    total_gradient: float,
    total_hessian: float,
    coefficient: float,
    l1: float,
    l2: float,
    rate: float,
) -> tuple[float, float, float]:
    """Take `coordinate_step` on a column, centred, from its sums of x g, x h and x² h.

    Return the new coefficient, its gain, and the fall of the quadratic model's loss alone.
    """
    mean = sum_xh / total_hessian
    gradient = sum_xg - mean * total_gradient
    curvature = sum_xxh - mean * sum_xh
    if not curvature > MIN_RELATIVE_VARIANCE * sum_xxh:
        gradient = 0.0
        curvature = 0.0
    updated, gain = coordinate_step(gradient, curvature, coefficient, l1, l2, rate)
    fall = (coefficient - updated) * (gradient + 0.5 * curvature * (updated - coefficient))
    return updated, gain, fall


def second_derivative(rows: DeviceData, row: int, first: int, second: int) -> float:
    """Return the second derivative of a row's loss by two of its scores.

    Between two classes of a softmax it is -p p', and a gradient plus its label gives p.
    """
    if first == second:
        return rows.quantities[(2 + 2 * first) * rows.n_rows + row]
    weight = 1.0 if rows.weighting == UNWEIGHTED else rows.weights[row]
    label = rows.labels[row]
    one = rows.quantities[(1 + 2 * first) * rows.n_rows + row] + weight * (label == first)
    other = rows.quantities[(1 + 2 * second) * rows.n_rows + row] + weight * (label == second)
    return -one * other / weight
