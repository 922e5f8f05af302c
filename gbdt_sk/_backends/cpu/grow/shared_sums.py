"""Summing the built histograms with those of other processes, through memory that they share.

A *strip* is one feature's cells in one plane and half of a histogram. Each process copies its
strips to a slot of its own, adds up a share of all the slots, and copies the whole result back.
"""

from gbdt_sk._backends.cpu.grow.histogram import (
    FEATURE_CELLS,
    all_planes,
    cells_of,
    padded_bins,
)
from gbdt_sk._backends.cpu.grow.state import Grower, run_kernel
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline
from gbdt_sk._backends.cpu.runtime.intrinsics import call_kernel, struct_address
from gbdt_sk._backends.maths.primitives import lesser

_PUBLISH, _ADD, _COLLECT = range(3)


@Kernel
def take_step(grower: Grower, task: int) -> None:
    """Take the current step for one thread's share of the strips."""
    growth, shared, n_threads = grower.growth, grower.shared_sums, grower.queue.n_threads
    n_processes, n_shares = shared.barrier[0].n_processes, n_threads
    if shared.step == _ADD:
        task, n_shares = shared.rank * n_threads + task, n_processes * n_threads
    start, stop = shared.n_strips * task // n_shares, shared.n_strips * (task + 1) // n_shares
    for place in range(start, stop):
        plane, feature = divmod(shared.first_strip + place, growth.n_features)
        build, plane = divmod(plane, 2 * all_planes(growth))  # the second half's follow the first's
        cells = cells_of(grower, growth.nodes[grower.builds[build].node].slot, plane, feature)
        first, n_bins = advance(shared.slots, place * FEATURE_CELLS), padded_bins(growth, feature)
        result = advance(first, n_processes * shared.slot_cells)
        source, target = cells, advance(first, shared.rank * shared.slot_cells)
        if shared.step != _PUBLISH:
            source, target = (first, result) if shared.step == _ADD else (result, cells)
        for bin in range(n_bins):
            target[bin] = source[bin]
        for process in range(1, n_processes if shared.step == _ADD else 0):
            source = advance(first, process * shared.slot_cells)
            for bin in range(n_bins):
                target[bin] += source[bin]


@inline
def _meet(grower: Grower) -> None:
    shared = grower.shared_sums
    call_kernel(shared.barrier_kernel, struct_address(shared.barrier[0]), 1)
    if not shared.barrier[0].is_open:
        call_kernel(shared.waiting_callback, struct_address(grower), 0)


@Kernel
def sum_histograms(grower: Grower, _: int) -> None:
    """Sum as many strips at a time as a slot holds."""
    shared, most = grower.shared_sums, grower.shared_sums.slot_cells // FEATURE_CELLS
    n_strips = grower.n_builds * 2 * all_planes(grower.growth) * grower.growth.n_features
    for first in range(0, n_strips, most):
        shared.first_strip, shared.n_strips = first, lesser(most, n_strips - first)
        for step in range(_COLLECT + 1):
            if step != _PUBLISH:
                _meet(grower)
            if grower.is_abandoned:
                return
            shared.step = step
            run_kernel(grower, shared.step_kernel, grower.queue.n_threads)
