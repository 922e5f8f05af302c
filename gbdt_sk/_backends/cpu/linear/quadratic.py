"""Descent on a Gram matrix. That is small, so it runs on the host for either device."""

import math

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline
from gbdt_sk._backends.maths.linear import coordinate_step
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._backends.structs import Float64, Int32, Int64, Pointer, Struct

# A variable that those before it explain to within this share adds nothing of its own.
_MIN_RELATIVE_PIVOT = 1e-11
# A penalty is never flat, so a penalised variable is kept, with this much added for rounding.
_DAMPING = 1e-13


class Quadratic(Struct):
    """A quadratic model with penalties. `gradient` is kept up to date with `coefficients`."""

    size: Int64
    learning_rate: Float64
    hessian: Pointer[Float64]
    gradient: Pointer[Float64]
    coefficients: Pointer[Float64]
    l1: Pointer[Float64]
    l2: Pointer[Float64]
    gains: Pointer[Float64]
    order: Pointer[Int32]
    factor: Pointer[Float64]  # [size][size], and the rest, for `solve`
    step: Pointer[Float64]


@inline
def _propose(model: Quadratic, index: int, rate: float) -> tuple[float, float]:
    """Return a variable's next coefficient, and its gain."""
    gradient, curvature = model.gradient[index], model.hessian[index * (model.size + 1)]
    l1, l2 = model.l1[index], model.l2[index]
    return coordinate_step(gradient, curvature, model.coefficients[index], l1, l2, rate)


@inline
def _add_multiple(
    target: Pointer[Float64], source: Pointer[Float64], factor: float, count: int
) -> None:
    for index in range(count):
        target[index] += factor * source[index]


@inline
def _move(model: Quadratic, index: int, new: float) -> None:
    change = new - model.coefficients[index]
    model.coefficients[index] = new
    _add_multiple(model.gradient, advance(model.hessian, index * model.size), change, model.size)


@Kernel
def descend(model: Quadratic, n_steps: int) -> None:
    """Step on the variables in `order`, in turn."""
    for step in range(n_steps):
        _move(model, model.order[step], _propose(model, model.order[step], model.learning_rate)[0])


@Kernel
def rank_variables(model: Quadratic, _: int) -> None:
    for index in range(model.size):
        model.gains[index] = _propose(model, index, 1.0)[1]


@inline
def _factorise(model: Quadratic, count: int) -> None:
    """Write the upper Cholesky factor for `order`. A dependent variable's row is zero."""
    for row in range(count):
        index, upper = model.order[row], advance(model.factor, row * count)
        for column in range(row, count):
            upper[column] = model.hessian[index * model.size + model.order[column]]
        is_penalised = model.l1[index] > 0.0 or model.l2[index] > 0.0
        least = (_DAMPING if is_penalised else _MIN_RELATIVE_PIVOT) * upper[row]
        upper[row] += model.l2[index]
        for earlier in range(row):
            above = advance(model.factor, earlier * count + row)
            _add_multiple(advance(upper, row), above, -above[0], count - row)
        if is_penalised:
            upper[row] = greater(upper[row], 0.0) + 2.0 * least
        scale = 1.0 / math.sqrt(upper[row]) if upper[row] > least else 0.0
        for column in range(row, count):
            upper[column] *= scale


@inline
def _remove(model: Quadratic, count: int, removed: int) -> None:
    """Rotate a variable's row into those below it, which leaves the factor of the others."""
    extra = advance(model.factor, removed * count)
    extra[removed] = 0.0
    for row in range(removed + 1, count):
        upper = advance(model.factor, row * count)
        if upper[row] > 0.0:
            length = math.sqrt(upper[row] * upper[row] + extra[row] * extra[row])
            cosine, sine = upper[row] / length, extra[row] / length
            for column in range(row, count):
                kept = cosine * upper[column] + sine * extra[column]
                extra[column] = cosine * extra[column] - sine * upper[column]
                upper[column] = kept


@inline
def _newton_step(model: Quadratic, count: int) -> None:
    """Solve for `step` with the Cholesky factor."""
    step = model.step
    for row in range(count):
        index = model.order[row]
        coefficient = model.coefficients[index]
        penalty_slope = model.l2[index] * coefficient + math.copysign(model.l1[index], coefficient)
        step[row] = -(model.gradient[index] + penalty_slope)
    for row in range(count):
        upper = advance(model.factor, row * count + row)
        step[row] = step[row] / upper[0] if upper[0] > 0.0 else 0.0
        _add_multiple(advance(step, row + 1), advance(upper, 1), -step[row], count - row - 1)
    for row in range(count - 1, -1, -1):
        upper, value = advance(model.factor, row * count), step[row]
        for column in range(row + 1, count):
            value -= upper[column] * step[column]
        step[row] = value / upper[row] if upper[row] > 0.0 else 0.0


@Kernel
def solve(model: Quadratic, moves_zeros: int) -> None:
    """Minimise over the nonzero coefficients, or all. Under L1, one that reaches zero stays."""
    count = 0
    for index in range(model.size):
        if moves_zeros or model.coefficients[index] != 0.0:
            model.order[count] = index
            count += 1
    _factorise(model, count)
    while True:
        _newton_step(model, count)
        length, blocked = 1.0, -1
        for row in range(count):
            coefficient, step = model.coefficients[model.order[row]], model.step[row]
            crosses = step != 0.0 and (step < 0.0) == (coefficient > 0.0)
            if crosses and model.l1[model.order[row]] > 0.0 and -coefficient / step < length:
                length, blocked = -coefficient / step, row
        for row in range(count):
            new = model.coefficients[model.order[row]] + length * model.step[row]
            _move(model, model.order[row], 0.0 if row == blocked else new)
        if blocked < 0:
            return
        _remove(model, count, blocked)
