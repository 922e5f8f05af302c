"""Threads private to one call, which claim tasks from atomic counters.

Each thread has a range of the tasks to itself at first, so that it meets the same rows or features
again, in its own cache. Then it helps the others. Nobody waits for a thread that holds no task, so
a busy machine slows a fit only in proportion.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.cpu.runtime.kernel import Kernel, inline, subroutine
from gbdt_sk._backends.structs import Int64, Pointer, Struct
from gbdt_sk._backends.threads import join_helpers, start_helper

# Signals, two cache lines apart where different threads write them.
_FINISHED, _STOP, _N_RANGES, _KERNEL, _STATE, _LEADER = 0, 16, 17, 32, 33, 34
# A *posted* call is made by whichever thread is free first.
_IS_OFFERED, _IS_DONE, _POSTED_KERNEL, _POSTED_STATE = 48, 64, 80, 81
# Each range has a ticket: `its end << 32 | its next task`.
_TICKETS, _TICKET_STRIDE, _MAX_RANGES = 96, 16, 64
_SPINS_BETWEEN_LOOKS = 256  # at the other threads' ranges
_SPINS_BEFORE_YIELD = 2000
_YIELDS_BEFORE_SLEEP = 2000
_SLEEP_SECONDS = 0.001


class TaskQueue(Struct):
    """Where tasks are posted."""

    n_threads: Int64
    signals: Pointer[Int64]


class _Job(Struct):
    """A kernel and its state, as addresses."""

    queue: TaskQueue
    kernel: Int64
    state: Int64


@inline
def _run_ranges(signals: Pointer[Int64], first: int, n_ranges: int) -> int:
    """Run the tasks of one range and then of the others, until none is on offer."""
    n_run = 0
    for turn in range(n_ranges):
        ticket = _TICKETS + _TICKET_STRIDE * (
            first + turn - (n_ranges if first + turn >= n_ranges else 0)
        )
        while True:
            claimed = intrinsics.atomic_load(signals, ticket)
            if claimed & 0xFFFFFFFF < claimed >> 32:
                claimed = intrinsics.atomic_add(signals, ticket, 1)
            if claimed & 0xFFFFFFFF >= claimed >> 32:
                break
            intrinsics.call_kernel(signals[_KERNEL], signals[_STATE], claimed & 0xFFFFFFFF)
            n_run += 1
        if n_run:
            intrinsics.atomic_add(signals, _FINISHED, n_run)
            return n_run
    return 0


@subroutine
def run_tasks(queue: TaskQueue, kernel: int, state: int, n_tasks: int) -> None:
    """Run a kernel for tasks 0 to `n_tasks - 1`, the calling thread included, and wait."""
    if n_tasks <= 1 or queue.n_threads == 1:
        for task in range(n_tasks):
            intrinsics.call_kernel(kernel, state, task)
        return
    signals, n_ranges = queue.signals, queue.signals[_N_RANGES]
    signals[_KERNEL] = kernel
    signals[_STATE] = state
    signals[_FINISHED] = 0
    for index in range(n_ranges):
        start, stop = n_tasks * index // n_ranges, n_tasks * (index + 1) // n_ranges
        intrinsics.atomic_store(signals, _TICKETS + _TICKET_STRIDE * index, stop << 32 | start)
    while _run_ranges(signals, signals[_LEADER], n_ranges):
        pass
    spins = 0
    while intrinsics.atomic_load(signals, _FINISHED) < n_tasks:
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:
            intrinsics.yield_core()


@Kernel
def _lead(job: _Job, n_tasks: int) -> None:
    run_tasks(job.queue, job.kernel, job.state, n_tasks)


@Kernel
def _post(job: _Job, _: int) -> None:
    signals = job.queue.signals
    signals[_POSTED_KERNEL], signals[_POSTED_STATE], signals[_IS_DONE] = job.kernel, job.state, 0
    intrinsics.atomic_swap(signals, _IS_OFFERED, 1)


@Kernel
def _serve(queue: TaskQueue, thread: int) -> None:
    """Work until none has come for a while, or until told to stop.

    Thread 0 is the caller's own, which stops once the posted call is done.
    """
    signals, until, own, idle = (
        queue.signals,
        _STOP if thread else _IS_DONE,
        thread % _MAX_RANGES,
        0,
    )
    while idle < _SPINS_BEFORE_YIELD + _YIELDS_BEFORE_SLEEP:
        if intrinsics.atomic_load(signals, until):
            return
        if intrinsics.atomic_load(signals, _IS_OFFERED) and intrinsics.atomic_swap(
            signals, _IS_OFFERED, 0
        ):
            signals[_LEADER] = own
            intrinsics.call_kernel(signals[_POSTED_KERNEL], signals[_POSTED_STATE], 0)
            signals[_LEADER] = idle = 0
            intrinsics.atomic_swap(signals, _IS_DONE, 1)
        ticket = intrinsics.atomic_load(signals, _TICKETS + _TICKET_STRIDE * own)
        if (
            ticket & 0xFFFFFFFF < ticket >> 32
            or idle % _SPINS_BETWEEN_LOOKS == 0
            or idle > _SPINS_BEFORE_YIELD
        ):
            idle = -1 if _run_ranges(signals, own, signals[_N_RANGES]) else idle
        idle += 1
        if idle > _SPINS_BEFORE_YIELD:
            intrinsics.yield_core()


class ThreadPool:
    """The calling thread and `n_threads - 1` helpers, which start with the first work."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = 0
        self.queue = TaskQueue(signals=np.zeros(_TICKETS + _TICKET_STRIDE * _MAX_RANGES, np.int64))
        self._job = _Job()
        self._helpers: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._posted: Call | None = None  # held, since its memory is in use
        self.grow_to(n_threads)

    def grow_to(self, n_threads: int) -> None:
        if n_threads > self.n_threads:
            self.n_threads = n_threads
            self.queue.update(n_threads=n_threads)
            self.queue.array("signals")[_N_RANGES] = min(n_threads, _MAX_RANGES)

    def run(self, kernel: Kernel, state: Struct, n_tasks: int) -> None:
        if n_tasks == 1:
            kernel(state)
            return
        self.start()
        self._job.update(queue=self.queue, kernel=kernel.address, state=state.address)
        _lead(self._job, n_tasks)

    def post(self, call: "Call") -> None:
        """Have a helper make the call, while this thread goes back to Python."""
        self.start()
        self._posted = call
        self._job.update(queue=self.queue, kernel=call[0].address, state=call[1].address)
        _post(self._job)

    def finish(self) -> None:
        """Help with the posted call, if there is one, until it is done."""
        while self._posted:
            _serve(self.queue)
            if self.queue.array("signals")[_IS_DONE]:
                self._posted = None

    def start(self) -> None:
        """Make the pool ready for a kernel that shares out tasks."""
        self.finish()
        while len(self._helpers) < self.n_threads - 1:
            serve = partial(_serve.bind(self.queue), len(self._helpers) + 1)
            start_helper(self._helpers, partial(self._help, serve))

    def close(self) -> None:
        self.queue.array("signals")[_STOP] = 1
        self._stopping.set()
        join_helpers(self._helpers)

    def _help(self, serve: Callable[[], None]) -> None:
        serve()
        while not self._stopping.wait(_SLEEP_SECONDS):
            serve()


class Calls(Struct):
    """Kernels with their states, to call in turn or side by side without returning to Python."""

    queue: TaskQueue
    n_calls: Int64
    addresses: Pointer[Int64]  # [call][kernel, state]
    call_kernel: Int64

    @classmethod
    def of(cls, threads: ThreadPool, calls: Sequence["Call"]) -> "Call":
        """They are made in turn if the pool has one thread."""
        addresses = np.array([(kernel.address, state.address) for kernel, state in calls], np.int64)
        joined = cls(
            queue=threads.queue, n_calls=len(calls), addresses=addresses, call_kernel=_call.address
        )
        joined.hold(calls)
        return _call_all, joined


Call: TypeAlias = tuple[Kernel, Struct]


@Kernel
def _call(calls: Calls, index: int) -> None:
    intrinsics.call_kernel(calls.addresses[2 * index], calls.addresses[2 * index + 1], 0)


@Kernel
def _call_all(calls: Calls, _: int) -> None:
    run_tasks(calls.queue, calls.call_kernel, intrinsics.struct_address(calls), calls.n_calls)
