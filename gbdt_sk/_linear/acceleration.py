"""Two ways to speed up coordinate descent, for tables too wide for a Gram matrix.

Descent crawls along nearly flat directions, so slowly that it seems to have converged. Both find
those. Their sums have the same order on both devices.
"""

from collections import deque

import numpy as np

from gbdt_sk._backends.linear_layout import MIN_RELATIVE_VARIANCE
from gbdt_sk._linear.objective import Coefficients, LinearScores
from gbdt_sk._linear.passes import ColumnPasses, in_user_units
from gbdt_sk._utils import FloatArray

_MAX_ITERATIONS = 200
_RESIDUAL_SHARE = 1e-6
_MEMORY = 6
_RIDGE = 1e-10


def newton_step(
    train: LinearScores, passes: ColumnPasses, start: Coefficients, negligible: float
) -> Coefficients:
    """Return the step over the nonzero coefficients, by conjugate gradients.

    It stops once the gain that is left is `negligible`.
    """
    design, backend = train.design, train.design.backend
    quantities = backend.fetch(train.rows.array("quantities"))
    gradients, hessians = quantities[1::2], quantities[2::2]
    sums = np.array([passes.column_sums(*each) for each in zip(gradients, hessians, strict=True)])
    # In terms centred on their weighted means, the intercept is independent of the rest.
    means = sums[..., 1] / sums[:, :1, 1]
    means[:, 0] = 0
    variances = sums[..., 2] - means * sums[..., 1]
    is_free = (variances > MIN_RELATIVE_VARIANCE * sums[..., 2]) & (start != 0)
    is_free[:, 0] = True
    l1, l2 = passes.penalties
    inverse = np.divide(1, variances + l2, out=np.zeros_like(variances), where=is_free)
    scores = backend.arrays.empty(gradients.shape)

    def centred(column_sums: FloatArray) -> FloatArray:
        return column_sums - means * column_sums[:, :1]

    def as_step(direction: FloatArray) -> Coefficients:
        scaled = direction.copy()
        scaled[:, 0] -= (means * direction).sum(axis=1)
        return in_user_units(design, np.zeros_like(start), scaled)

    def times_hessian(direction: FloatArray) -> FloatArray:
        design.multiply(as_step(direction), scores)
        changes = train.gradient_changes(backend.fetch(scores), gradients, hessians)
        products = np.array([passes.column_sums(each, each)[:, 0] for each in changes])
        return centred(products) + l2 * direction

    scaled = start / design.scales
    residual = -(centred(sums[..., 0]) + l2 * scaled + l1 * np.sign(scaled)) * is_free
    step, direction = np.zeros_like(start), residual * inverse
    size = first_size = (residual * direction).sum()
    # L2 bounds the curvature from below, and so what is left to gain from above.
    least_curvature = np.append(sums[:, 0, 1].min(), l2[1:])
    for _ in range(_MAX_ITERATIONS):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            left = np.nansum(residual * residual / least_curvature) / 2
        if size <= _RESIDUAL_SHARE * first_size or left <= negligible * train.total_weight:
            break
        product = times_hessian(direction) * is_free
        curvature = (direction * product).sum()
        if not curvature > 0:
            break
        step += size / curvature * direction
        residual -= size / curvature * product
        size, last_size = (residual * residual * inverse).sum(), size
        direction = residual * inverse + size / last_size * direction
    return as_step(step)


def _solve(matrix: FloatArray, right: FloatArray) -> FloatArray:
    """Solve a small positive definite system by elimination. LAPACK's bits vary by processor."""
    rows = np.column_stack([matrix, right])
    for pivot in range(len(rows)):
        scaled = rows[pivot] / rows[pivot, pivot]
        rows -= rows[:, [pivot]] * scaled
        rows[pivot] = scaled
    return rows[:, -1]


class Extrapolation:
    """Anderson extrapolation: it mixes the last few results so that their steps nearly cancel."""

    def __init__(self) -> None:
        self._results: deque[FloatArray] = deque(maxlen=_MEMORY)
        self._steps: deque[FloatArray] = deque(maxlen=_MEMORY)

    def propose(self, start: FloatArray, result: FloatArray) -> FloatArray | None:
        """Take in a round, and return coefficients that may be better than its result."""
        self._results.append(result)
        self._steps.append((result - start)[:, 1:].ravel())
        if len(self._steps) < 2:
            return None
        # Not by BLAS, whose sums depend on its thread count.
        with np.errstate(all="ignore"):
            products = np.array([[(a * b).sum() for a in self._steps] for b in self._steps])
            lengths = np.sqrt(products.diagonal())
            if not (np.isfinite(products).all() and lengths.all()):
                return None
            cosines = products / lengths / lengths[:, None] + _RIDGE * np.eye(len(lengths))
            shares = _solve(cosines, lengths[-1] / lengths) / lengths
            shares /= shares.sum()
            pairs = zip(shares, self._results, strict=True)
            mixed = result + sum(share * (each - result) for share, each in pairs)
        return np.where(result == 0, 0.0, mixed) if np.isfinite(mixed).all() else None
