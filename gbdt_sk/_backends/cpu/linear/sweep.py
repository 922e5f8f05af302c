"""Coordinate descent over stored columns. Twin of cuda/linear/sweep.cu, with the same bits."""

import numpy as np

from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, stack_array
from gbdt_sk._backends.cpu.runtime.intrinsics import struct_address
from gbdt_sk._backends.cpu.runtime.thread_pool import TaskQueue, run_tasks
from gbdt_sk._backends.linear_layout import CHUNK_ENTRIES, LANES, Sweep
from gbdt_sk._backends.maths.linear import column_step
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.structs import Float64, Int64, Pointer, Struct

# Threads share a column from this length up; a task takes this many of its chunks.
_SHARED_ENTRIES = 32768
_TASK_CHUNKS = 4
RANKED_TERMS = 64
_LANE_CELLS = 3 * LANES


class Sweeper(Struct):
    """A sweep, and what it needs to share long columns among threads."""

    sweep: Sweep
    queue: TaskQueue
    sum_kernel: Int64
    update_kernel: Int64


@inline
def _count_entries(sweep: Sweep, term: int) -> int:
    return sweep.value_starts[term + 1] - sweep.value_starts[term]


@inline
def _fold(lanes: Pointer[Float64]) -> float:
    """Sum the lanes in halves, in the order that a GPU does."""
    for lane in range(64):
        lanes[lane] += lanes[64 + lane]
    for lane in range(32):
        lanes[lane] += lanes[32 + lane]
    for lane in range(16):
        lanes[lane] += lanes[16 + lane]
    for lane in range(8):
        lanes[lane] += lanes[8 + lane]
    even = (lanes[0] + lanes[4]) + (lanes[2] + lanes[6])
    return even + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))


@inline
def _sum_chunk(sweep: Sweep, term: int, start: int) -> tuple[float, float, float]:
    """Return the sums of x g, x h and x² h."""
    stop = lesser(start + CHUNK_ENTRIES, _count_entries(sweep, term))
    lanes, residuals = stack_array(_LANE_CELLS, np.float64), sweep.residuals
    for lane in range(_LANE_CELLS):
        lanes[lane] = 0.0
    for first in range(start, stop, LANES):
        values = advance(sweep.values, sweep.value_starts[term] + first)
        rows = advance(sweep.row_indices, sweep.index_starts[term] + first)
        for lane in range(lesser(LANES, stop - first)):
            value, residual = values[lane], advance(residuals, 2 * rows[lane])
            lanes[lane] += value * residual[0]
            lanes[LANES + lane] += value * residual[1]
            lanes[2 * LANES + lane] += value * residual[1] * value
    return _fold(lanes), _fold(advance(lanes, LANES)), _fold(advance(lanes, 2 * LANES))


@inline
def _sum_column(sweep: Sweep, term: int, is_shared: bool) -> tuple[float, float, float]:
    if sweep.has_sums:
        stored = advance(sweep.column_sums, 3 * term)
        return stored[0], stored[1], stored[2]
    gradient = mean = square = 0.0
    for start in range(0, _count_entries(sweep, term), CHUNK_ENTRIES):
        if is_shared:
            partial = advance(sweep.partial_sums, 3 * (start // CHUNK_ENTRIES))
            sums = partial[0], partial[1], partial[2]
        else:
            sums = _sum_chunk(sweep, term, start)
        gradient += sums[0]
        mean += sums[1]
        square += sums[2]
    return gradient, mean, square


@inline
def _propose(
    sweep: Sweep, term: int, sums: tuple[float, float, float], rate: float
) -> tuple[float, float, float]:
    """See `column_step`."""
    old, l1, l2, totals = sweep.coefficients[term], sweep.l1[term], sweep.l2[term], sweep.totals
    return column_step(sums[0], sums[1], sums[2], totals[0], totals[1], old, l1, l2, rate)


@inline
def _update(sweep: Sweep, term: int, change: float, start: int, stop: int) -> None:
    """Bring the residuals up to date with a coefficient's change."""
    values, residuals = advance(sweep.values, sweep.value_starts[term]), sweep.residuals
    rows = advance(sweep.row_indices, sweep.index_starts[term])
    for entry in range(start, stop):
        residual = advance(residuals, 2 * rows[entry])
        residual[0] += values[entry] * residual[1] * change


@Kernel
def sum_shared_column(sweep: Sweep, task: int) -> None:
    n_entries = _count_entries(sweep, sweep.shared_term)
    stop = lesser((task + 1) * _TASK_CHUNKS * CHUNK_ENTRIES, n_entries)
    for start in range(task * _TASK_CHUNKS * CHUNK_ENTRIES, stop, CHUNK_ENTRIES):
        partial = advance(sweep.partial_sums, 3 * (start // CHUNK_ENTRIES))
        partial[0], partial[1], partial[2] = _sum_chunk(sweep, sweep.shared_term, start)


@Kernel
def update_shared_column(sweep: Sweep, task: int) -> None:
    start = task * _TASK_CHUNKS * CHUNK_ENTRIES
    stop = lesser(start + _TASK_CHUNKS * CHUNK_ENTRIES, _count_entries(sweep, sweep.shared_term))
    _update(sweep, sweep.shared_term, sweep.shared_change[0], start, stop)


@Kernel
def sweep_columns(sweeper: Sweeper, n_steps: int) -> None:
    """Step on the columns in `order`, in turn."""
    sweep, totals = sweeper.sweep, sweeper.sweep.totals
    for step in range(n_steps):
        term = sweep.shared_term = sweep.order[step]
        if term == 0:
            residuals, gradients, hessians = sweep.residuals, sweep.gradients, sweep.hessians
            for row in range(sweep.n_rows):
                residuals[2 * row] = gradients[row]
                residuals[2 * row + 1] = hessians[row]
        count = _count_entries(sweep, term)
        is_shared = count >= _SHARED_ENTRIES
        n_tasks = (count - 1) // (_TASK_CHUNKS * CHUNK_ENTRIES) + 1
        if is_shared and not sweep.has_sums:
            run_tasks(sweeper.queue, sweeper.sum_kernel, struct_address(sweep), n_tasks)
        sums = _sum_column(sweep, term, is_shared)
        if term == 0:
            totals[0], totals[1], totals[2] = sums[0], sums[1], 0.5 * sums[0] * sums[0] / sums[1]
            continue
        new, _, fall = _propose(sweep, term, sums, sweep.learning_rate)
        change = sweep.shared_change[0] = new - sweep.coefficients[term]
        if change == 0.0:
            continue
        sweep.coefficients[term] = new
        totals[0] += sums[1] * change
        totals[2] += fall
        if is_shared:
            run_tasks(sweeper.queue, sweeper.update_kernel, struct_address(sweep), n_tasks)
        else:
            _update(sweep, term, change, 0, count)


@Kernel
def sum_columns(sweep: Sweep, task: int) -> None:
    stored = advance(sweep.column_sums, 3 * sweep.order[task])
    stored[0], stored[1], stored[2] = _sum_column(sweep, sweep.order[task], False)


@Kernel
def rank_columns(sweep: Sweep, task: int) -> None:
    first = 1 + task * RANKED_TERMS
    for term in range(first, lesser(first + RANKED_TERMS, sweep.n_terms)):
        sums, stored = _sum_column(sweep, term, False), advance(sweep.column_sums, 3 * term)
        stored[0], stored[1], stored[2] = sums
        sweep.gains[term] = greater(_propose(sweep, term, sums, 1.0)[1], 0.0)
