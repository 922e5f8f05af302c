"""Each row's loss and derivatives, and their sums. Twin of cuda/losses.cu and cuda/loss_rows.cu."""

import functools
import inspect
from typing import Any

import numpy as np

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, intrinsics, stack_array
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.layout import DeviceData
from gbdt_sk._backends.maths.elementary import exponential
from gbdt_sk._backends.maths.growth import total_scale
from gbdt_sk._backends.maths.links import softmax_derivatives, softmax_loss
from gbdt_sk._backends.maths.primitives import bits_of, greater, lesser
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.structs import Int64, Struct
from gbdt_sk._data.weights import REPEATED, SCALED

LOSS_TASK_ROWS = 4096


class Evaluation(Struct):
    """Rows, and the address of their loss's kernel: zero if their quantities are there already."""

    rows: DeviceData
    loss_kernel: Int64


def loss_address(loss: LossKernel) -> int:
    return loss_kernel(loss).address if loss.derivatives else 0


def loss_kernel(loss: LossKernel) -> Kernel:
    if loss.derivatives is softmax_derivatives:
        return _softmax_log_loss
    return _make_kernel(loss.derivatives, loss.reads_labels)


@functools.cache
def _make_kernel(derivatives: Any, reads_labels: bool) -> Kernel:
    """Wrap a loss's scalar function in a loop over rows."""

    def apply_loss(rows: DeviceData, task: int) -> None:
        start = task * LOSS_TASK_ROWS
        scores, losses = advance(rows.scores, start), advance(rows.quantities, start)
        targets, labels = advance(rows.targets, start), advance(rows.labels, start)
        gradients, hessians = advance(losses, rows.n_rows), advance(losses, 2 * rows.n_rows)
        with_derivatives, parameter = rows.n_quantities > 1, rows.loss_parameter
        for row in range(lesser(LOSS_TASK_ROWS, rows.n_rows - start)):
            target = np.float64(labels[row]) if reads_labels else targets[row]
            losses[row], gradient, hessian = derivatives(target, scores[row], parameter)
            if with_derivatives:
                gradients[row] = gradient
                hessians[row] = hessian

    inline(derivatives)
    apply_loss.__name__ = derivatives.__qualname__.replace(".", "_")
    return Kernel(apply_loss, inspect.getfile(derivatives))


@Kernel
def _softmax_log_loss(rows: DeviceData, task: int) -> None:
    start, n_rows = task * LOSS_TASK_ROWS, rows.n_rows
    count = lesser(LOSS_TASK_ROWS, n_rows - start)
    scores, labels = advance(rows.scores, start), advance(rows.labels, start)
    losses = advance(rows.quantities, start)
    with_derivatives = rows.n_quantities > 1
    highest = stack_array(LOSS_TASK_ROWS, np.float64)
    total = stack_array(LOSS_TASK_ROWS, np.float64)
    for row in range(count):
        highest[row] = -np.inf
        total[row] = 0.0
    for output in range(rows.n_outputs):
        for row in range(count):
            highest[row] = greater(highest[row], scores[output * n_rows + row])
    for output in range(rows.n_outputs):
        # The gradient's quantity holds the odds until their total is known.
        odds = advance(losses, (1 + 2 * output) * n_rows if with_derivatives else 0)
        for row in range(count):
            odds[row] = exponential(scores[output * n_rows + row] - highest[row])
            total[row] += odds[row]
    for row in range(count):
        true_score = scores[labels[row] * n_rows + row]
        losses[row] = softmax_loss(true_score, highest[row], total[row])
    for output in range(rows.n_outputs if with_derivatives else 0):
        gradients = advance(losses, (1 + 2 * output) * n_rows)
        hessians = advance(gradients, n_rows)
        for row in range(count):
            is_true = labels[row] == output
            gradients[row], hessians[row] = softmax_derivatives(gradients[row], total[row], is_true)


@Kernel
def _evaluate_loss(evaluation: Evaluation, task: int) -> None:
    """Compute and weight the quantities, and raise their peaks."""
    rows = evaluation.rows
    if evaluation.loss_kernel:
        intrinsics.call_kernel(evaluation.loss_kernel, intrinsics.struct_address(rows), task)
    start = task * LOSS_TASK_ROWS
    count = lesser(LOSS_TASK_ROWS, rows.n_rows - start)
    weights = advance(rows.weights, start)
    for quantity in range(rows.n_quantities):
        values = advance(rows.quantities, quantity * rows.n_rows + start)
        if rows.weighting == SCALED:
            for row in range(count):
                values[row] *= weights[row]
        peak = 0
        for row in range(count):
            peak = greater(peak, bits_of(abs(values[row])))
        intrinsics.atomic_max(rows.peaks, quantity, peak)


@Kernel
def _sum_quantities(rows: DeviceData, task: int) -> None:
    start = task * LOSS_TASK_ROWS
    count = lesser(LOSS_TASK_ROWS, rows.n_rows - start)
    weights = advance(rows.weights, start)
    is_repeated = rows.weighting == REPEATED
    for quantity in range(rows.n_quantities):
        values = advance(rows.quantities, quantity * rows.n_rows + start)
        scale = total_scale(rows, rows.peaks[quantity])
        total = 0
        for row in range(count):
            repeats = int(np.int32(weights[row])) if is_repeated else 1
            total += int(np.ceil(abs(values[row]) * scale)) * repeats
        intrinsics.atomic_add(rows.totals, quantity, total)


def evaluate_loss(threads: ThreadPool, rows: DeviceData, loss: LossKernel) -> None:
    rows.array("peaks").fill(0)
    evaluation = Evaluation(rows=rows, loss_kernel=loss_address(loss))
    threads.run(_evaluate_loss, evaluation, -(-rows.n_rows // LOSS_TASK_ROWS))


def sum_quantities(threads: ThreadPool, rows: DeviceData) -> None:
    rows.array("totals").fill(0)
    threads.run(_sum_quantities, rows, -(-rows.n_rows // LOSS_TASK_ROWS))
