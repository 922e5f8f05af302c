"""Each row's loss and derivatives, and their sums. Twin of cuda/losses.cu and cuda/loss_rows.cu."""

import functools
import inspect
from typing import Any

import numpy as np

from gbdt_sk._backends.cpu.runtime import (
    Kernel,
    advance,
    inline,
    intrinsics,
    stack_array,
    subroutine,
)
from gbdt_sk._backends.cpu.runtime.thread_pool import TaskQueue, ThreadPool, run_tasks
from gbdt_sk._backends.layout import DeviceData
from gbdt_sk._backends.maths.elementary import exponential
from gbdt_sk._backends.maths.links import softmax_derivatives, softmax_loss
from gbdt_sk._backends.maths.primitives import bits_of, greater, lesser, quotient
from gbdt_sk._backends.maths.scales import total_scale
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.structs import Int64, Pointer, Struct
from gbdt_sk._data.weights import REPEATED, SCALED

_MAX_TASK_ROWS = 2048
_MIN_TASK_ROWS = 128
_TASK_SCORES = 8192  # so that a task's quantities stay in the cache
_TWO_TO_52 = 2.0**52


class Evaluation(Struct):
    """Rows, and the address of their loss's kernel: zero if their quantities are there already."""

    rows: DeviceData
    queue: TaskQueue
    task_rows: Int64
    n_tasks: Int64  # for each head
    loss_kernel: Int64
    rows_kernel: Int64
    totals_kernel: Int64
    sums: Pointer[Int64]  # a copy of the peaks and the totals, which outlasts the next round


@inline
def _rows_of(evaluation: Evaluation, task: int) -> tuple[int, int, int]:
    """Return a task's head, its first row, and its number of rows."""
    head = quotient(task, evaluation.n_tasks)
    start = (task - head * evaluation.n_tasks) * evaluation.task_rows
    return head, start, lesser(evaluation.task_rows, evaluation.rows.n_rows - start)


def loss_address(loss: LossKernel) -> int:
    return loss_kernel(loss).address if loss.derivatives else 0


def loss_kernel(loss: LossKernel) -> Kernel:
    if loss.derivatives is softmax_derivatives:
        return _softmax_log_loss
    return _make_kernel(loss.derivatives, loss.reads_labels, loss.reads_bounds)


@functools.cache
def _make_kernel(derivatives: Any, reads_labels: bool, reads_bounds: bool) -> Kernel:
    """Wrap a loss's scalar function in a loop over rows."""

    def apply_loss(evaluation: Evaluation, task: int) -> None:
        rows, (head, start, count) = evaluation.rows, _rows_of(evaluation, task)
        first = head * rows.n_rows + start
        scores = advance(rows.scores, first)
        targets, labels = advance(rows.targets, first), advance(rows.labels, first)
        losses = advance(rows.quantities, head * rows.n_quantities * rows.n_rows + start)
        gradients, hessians = advance(losses, rows.n_rows), advance(losses, 2 * rows.n_rows)
        with_derivatives, parameter = rows.n_quantities > 1, rows.loss_parameters[head]
        # Claim the cache lines from other cores now, or the slow loop would wait for each in turn.
        for quantity in range(rows.n_quantities if evaluation.queue.n_threads > 1 else 0):
            for row in range(0, count, 8):
                losses[quantity * rows.n_rows + row] = 0.0
        for row in range(count):
            target = np.float64(labels[row]) if reads_labels else targets[row]
            third = rows.upper_bounds[start + row] if reads_bounds else parameter
            losses[row], gradient, hessian = derivatives(target, scores[row], third)
            if with_derivatives:
                gradients[row] = gradient
                hessians[row] = hessian
            intrinsics.interleave(4)  # exp and log are long chains, each step waiting for the last

    inline(derivatives)
    apply_loss.__name__ = derivatives.__qualname__.replace(".", "_")
    return Kernel(apply_loss, inspect.getfile(derivatives))


@Kernel
def _softmax_log_loss(evaluation: Evaluation, task: int) -> None:
    rows, n_rows, (_, start, count) = (
        evaluation.rows,
        evaluation.rows.n_rows,
        _rows_of(evaluation, task),
    )
    scores, labels = advance(rows.scores, start), advance(rows.labels, start)
    losses = advance(rows.quantities, start)
    with_derivatives = rows.n_quantities > 1
    highest = stack_array(_MAX_TASK_ROWS, np.float64)
    total = stack_array(_MAX_TASK_ROWS, np.float64)
    for row in range(count):
        highest[row] = -np.inf
    for output in range(rows.n_outputs):
        for row in range(count):  # in place, this would be a masked store, which is slow
            total[row] = greater(highest[row], scores[output * n_rows + row])
        highest, total = total, highest
    for row in range(count):
        total[row] = 0.0
    for output in range(rows.n_outputs):
        # The gradient's quantity holds the odds until their total is known.
        odds = advance(losses, (1 + 2 * output) * n_rows if with_derivatives else 0)
        for row in range(count):
            odds[row] = exponential(scores[output * n_rows + row] - highest[row])
            total[row] += odds[row]
            intrinsics.interleave(4)
    for row in range(count):
        losses[row] = scores[labels[row] * n_rows + row]
    for row in range(count):
        losses[row] = softmax_loss(losses[row], highest[row], total[row])
        intrinsics.interleave(4)
    if not with_derivatives:
        return
    true_odds = highest
    for row in range(count):
        true_odds[row] = losses[(1 + 2 * labels[row]) * n_rows + row]
    for output in range(rows.n_outputs):  # as if no row were of the class, which vectorises
        gradients = advance(losses, (1 + 2 * output) * n_rows)
        hessians = advance(gradients, n_rows)
        for row in range(count):
            gradients[row] = softmax_derivatives(gradients[row], total[row], False)[0]
        for row in range(count):  # such a gradient is the probability
            hessians[row] = softmax_derivatives(gradients[row], 1.0, False)[1]
    for row in range(count):
        own = advance(losses, (1 + 2 * labels[row]) * n_rows + row)
        own[0], own[n_rows] = softmax_derivatives(true_odds[row], total[row], True)


@subroutine
def _sum_magnitudes(rows: DeviceData, quantity: int, start: int, count: int, scale: float) -> int:
    values, total = advance(rows.quantities, quantity * rows.n_rows + start), 0
    if rows.weighting == REPEATED or rows.count_bits <= 10:
        for row in range(count):
            repeats = int(np.int32(rows.weights[start + row])) if rows.weighting == REPEATED else 1
            total += int(np.ceil(abs(values[row]) * scale)) * repeats
        return total
    for row in range(count):  # below 2 ** 52, adding that makes an integer in vector registers
        total += bits_of(np.ceil(abs(values[row]) * scale) + _TWO_TO_52)
    return total - count * bits_of(_TWO_TO_52)


@Kernel
def _evaluate_rows(evaluation: Evaluation, task: int) -> None:
    """Compute and weight the quantities, raise their peaks, and sum them at the last scales."""
    rows, (head, start, count) = evaluation.rows, _rows_of(evaluation, task)
    if evaluation.loss_kernel:
        intrinsics.call_kernel(evaluation.loss_kernel, intrinsics.struct_address(evaluation), task)
    weights = advance(rows.weights, start)
    for quantity in range(head * rows.n_quantities, (head + 1) * rows.n_quantities):
        values = advance(rows.quantities, quantity * rows.n_rows + start)
        if rows.weighting == SCALED:
            for row in range(count):
                values[row] *= weights[row]
        peak = 0
        for row in range(count):
            peak = greater(peak, bits_of(abs(values[row])))
        if peak > intrinsics.atomic_load(rows.peaks, quantity):
            intrinsics.atomic_max(rows.peaks, quantity, peak)
        scale = total_scale(rows, rows.last_peaks[quantity])
        total = _sum_magnitudes(rows, quantity, start, count, scale)
        intrinsics.atomic_add(rows.guessed_totals, quantity, total)


@inline
def _is_guessed(rows: DeviceData, quantity: int) -> bool:
    return total_scale(rows, rows.peaks[quantity]) == total_scale(rows, rows.last_peaks[quantity])


@Kernel
def _sum_rows(evaluation: Evaluation, task: int) -> None:
    rows, (head, start, count) = evaluation.rows, _rows_of(evaluation, task)
    for quantity in range(head * rows.n_quantities, (head + 1) * rows.n_quantities):
        if not _is_guessed(rows, quantity):
            scale = total_scale(rows, rows.peaks[quantity])
            total = _sum_magnitudes(rows, quantity, start, count, scale)
            intrinsics.atomic_add(rows.totals, quantity, total)


@Kernel
def evaluate_loss(evaluation: Evaluation, _: int) -> None:
    rows, state = evaluation.rows, intrinsics.struct_address(evaluation)
    for quantity in range(rows.n_heads * rows.n_quantities):
        rows.last_peaks[quantity] = rows.peaks[quantity]
        rows.peaks[quantity] = rows.guessed_totals[quantity] = 0
    run_tasks(evaluation.queue, evaluation.rows_kernel, state, rows.n_heads * evaluation.n_tasks)


@Kernel
def sum_quantities(evaluation: Evaluation, _: int) -> None:
    rows, n_tasks = evaluation.rows, 0
    for quantity in range(rows.n_heads * rows.n_quantities):
        is_guessed = _is_guessed(rows, quantity)
        rows.totals[quantity] = rows.guessed_totals[quantity] if is_guessed else 0
        n_tasks = n_tasks if is_guessed else rows.n_heads * evaluation.n_tasks
    state = intrinsics.struct_address(evaluation)
    run_tasks(evaluation.queue, evaluation.totals_kernel, state, n_tasks)
    count = rows.n_heads * rows.n_quantities
    for quantity in range(count):
        evaluation.sums[quantity] = rows.peaks[quantity]
        evaluation.sums[count + quantity] = rows.totals[quantity]


def describe_evaluation(threads: ThreadPool, rows: DeviceData, loss: LossKernel) -> Evaluation:
    """Set up `evaluate_loss` and `sum_quantities`."""
    for_threads = -(-rows.n_rows * rows.n_heads // (2 * threads.n_threads))
    task_rows = min(_TASK_SCORES // rows.n_outputs, for_threads, _MAX_TASK_ROWS)
    task_rows = max(task_rows // 32 * 32, _MIN_TASK_ROWS)
    return Evaluation(
        rows=rows,
        queue=threads.queue,
        task_rows=task_rows,
        n_tasks=-(-rows.n_rows // task_rows),
        loss_kernel=loss_address(loss),
        rows_kernel=_evaluate_rows.address,
        totals_kernel=_sum_rows.address,
        sums=np.empty((2, rows.n_heads * rows.n_quantities), np.int64),
    )
