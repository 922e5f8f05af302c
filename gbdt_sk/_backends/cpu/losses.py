"""Each loss's value and derivatives. Twin of kernels/losses.cu."""

from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu.arithmetic import exponential, log_positive
from gbdt_sk._backends.cpu.inlining import inline
from gbdt_sk._backends.cpu.intrinsics import advance, greater, lesser, stack_array
from gbdt_sk._backends.cpu.jit import Kernel
from gbdt_sk._backends.layout import (
    ABSOLUTE_ERROR,
    BINARY_LOG_LOSS,
    GAMMA,
    HUBER,
    MIN_HESSIAN,
    POISSON,
    PREFILLED,
    QUANTILE,
    SOFTMAX_LOG_LOSS,
    SQUARED_ERROR,
    TWEEDIE,
    Rows,
)
from gbdt_sk._backends.structs import Float64, Pointer

LOSS_TASK_ROWS = 4096

Plane: TypeAlias = Pointer[Float64]


@inline
def _task_rows(rows: Rows, task: int) -> tuple[int, Plane, Plane, Plane, Plane, Plane]:
    """Return how many rows a task has, and their scores, targets, and first three planes."""
    start = task * LOSS_TASK_ROWS
    scores, targets = advance(rows.scores, start), advance(rows.targets, start)
    losses = advance(rows.planes, start)
    gradients, hessians = advance(losses, rows.n_rows), advance(losses, 2 * rows.n_rows)
    return lesser(LOSS_TASK_ROWS, rows.n_rows - start), scores, targets, losses, gradients, hessians


@Kernel
def _squared_error(rows: Rows, task: int) -> None:
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives = rows.n_planes > 1
    for row in range(n_rows):
        residual = scores[row] - targets[row]
        losses[row] = residual * residual
        if with_derivatives:
            gradients[row] = residual
            hessians[row] = 1.0


@Kernel
def _binary_log_loss(rows: Rows, task: int) -> None:
    n_rows, scores, _, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives, labels = rows.n_planes > 1, advance(rows.labels, task * LOSS_TASK_ROWS)
    for row in range(n_rows):
        sign = -1.0 if labels[row] else 1.0
        wrong_score = sign * scores[row]
        odds = exponential(-abs(wrong_score))
        losses[row] = log_positive(1.0 + odds) + greater(wrong_score, 0.0)
        if with_derivatives:
            likelier = 1.0 / (1.0 + odds)
            rarer = odds * likelier
            gradients[row] = sign * (likelier if wrong_score > 0.0 else rarer)
            hessians[row] = greater(likelier * rarer, MIN_HESSIAN)


@Kernel
def _softmax_log_loss(rows: Rows, task: int) -> None:
    start, n_rows = task * LOSS_TASK_ROWS, rows.n_rows
    count = lesser(LOSS_TASK_ROWS, n_rows - start)
    scores, labels = advance(rows.scores, start), advance(rows.labels, start)
    losses = advance(rows.planes, start)
    with_derivatives = rows.n_planes > 1
    highest = stack_array(LOSS_TASK_ROWS, np.float64)
    total = stack_array(LOSS_TASK_ROWS, np.float64)
    for row in range(count):
        highest[row] = -np.inf
        total[row] = 0.0
    for output in range(rows.n_outputs):
        for row in range(count):
            highest[row] = greater(highest[row], scores[output * n_rows + row])
    for output in range(rows.n_outputs):
        # The gradient's plane holds the odds until their total is known.
        odds = advance(losses, (1 + 2 * output) * n_rows if with_derivatives else 0)
        for row in range(count):
            odds[row] = exponential(scores[output * n_rows + row] - highest[row])
            total[row] += odds[row]
    for row in range(count):
        true_score = scores[labels[row] * n_rows + row]
        losses[row] = log_positive(total[row]) + (highest[row] - true_score)
    for output in range(rows.n_outputs if with_derivatives else 0):
        gradients = advance(losses, (1 + 2 * output) * n_rows)
        hessians = advance(gradients, n_rows)
        for row in range(count):
            probability = gradients[row] / total[row]
            gradients[row] = probability - (1.0 if labels[row] == output else 0.0)
            hessians[row] = greater(probability * (1.0 - probability), MIN_HESSIAN)


@Kernel
def _poisson(rows: Rows, task: int) -> None:
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives = rows.n_planes > 1
    for row in range(n_rows):
        count, mean = targets[row], exponential(scores[row])
        log_ratio = log_positive(greater(count, 1e-300)) - scores[row]
        losses[row] = 2.0 * (count * log_ratio + (mean - count))
        if with_derivatives:
            gradients[row] = mean - count
            hessians[row] = mean


@Kernel
def _gamma(rows: Rows, task: int) -> None:
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives = rows.n_planes > 1
    for row in range(n_rows):
        log_ratio = log_positive(greater(targets[row], 1e-300)) - scores[row]
        ratio = exponential(log_ratio)
        losses[row] = 2.0 * ((ratio - 1.0) - log_ratio)
        if with_derivatives:
            gradients[row] = 1.0 - ratio
            hessians[row] = ratio


@Kernel
def _tweedie(rows: Rows, task: int) -> None:
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives = rows.n_planes > 1
    low, high = 1.0 - rows.loss_parameter, 2.0 - rows.loss_parameter
    for row in range(n_rows):
        target = targets[row]
        pull, push = target * exponential(low * scores[row]), exponential(high * scores[row])
        exact = target * exponential(low * log_positive(greater(target, 1e-300)))
        losses[row] = 2.0 * ((exact - pull) / low + (push - exact) / high)
        if with_derivatives:
            gradients[row] = push - pull
            hessians[row] = high * push - low * pull


@Kernel
def _huber(rows: Rows, task: int) -> None:
    """The hessian is that of the parabola that lies above the loss, so that no step overshoots."""
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives, delta = rows.n_planes > 1, rows.loss_parameter
    for row in range(n_rows):
        residual = scores[row] - targets[row]
        clipped = lesser(greater(residual, -delta), delta)
        losses[row] = clipped * (residual - 0.5 * clipped)
        if with_derivatives:
            gradients[row] = clipped
            hessians[row] = delta / greater(abs(residual), delta)


@Kernel
def _pinball(rows: Rows, task: int) -> None:
    """The hessian stands in for the row's weight. Absolute error is twice the median's loss."""
    n_rows, scores, targets, losses, gradients, hessians = _task_rows(rows, task)
    with_derivatives, factor = rows.n_planes > 1, 2.0 if rows.loss == ABSOLUTE_ERROR else 1.0
    above, below = factor * (1.0 - rows.loss_parameter), factor * -rows.loss_parameter
    for row in range(n_rows):
        residual = scores[row] - targets[row]
        slope = above if residual > 0.0 else below if residual < 0.0 else 0.0
        losses[row] = slope * residual
        if with_derivatives:
            gradients[row] = slope
            hessians[row] = 1.0


@Kernel
def _prefilled(rows: Rows, task: int) -> None:
    """The planes are there already."""


LOSS_KERNELS = {
    HUBER: _huber,
    ABSOLUTE_ERROR: _pinball,
    QUANTILE: _pinball,
    PREFILLED: _prefilled,
    GAMMA: _gamma,
    TWEEDIE: _tweedie,
    POISSON: _poisson,
    SQUARED_ERROR: _squared_error,
    BINARY_LOG_LOSS: _binary_log_loss,
    SOFTMAX_LOG_LOSS: _softmax_log_loss,
}
