"""Threads private to one call, which claim tasks from atomic counters.

Each thread has a range of the tasks to itself at first, so that it meets the same rows or features
again, in its own cache. Then it helps the others. Nobody waits for a thread that holds no task, so
a busy machine slows a fit only in proportion.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.cpu.runtime.kernel import Kernel, inline, subroutine
from gbdt_sk._backends.structs import Int64, Pointer, Struct
from gbdt_sk._threads import join_helpers, start_helper

# Signals, two cache lines apart where different threads write them.
_FINISHED, _STOP, _N_RANGES, _KERNEL, _STATE, _LEADER = 0, 16, 17, 32, 33, 34
# *Posted* calls are made in turn, each by whichever thread is free first. Two may be unfinished.
_N_POSTED, _N_STARTED, _N_DONE, _POSTED = 48, 49, 50, 51
_N_AWAITED, _N_SEEN = 80, 81  # by the caller, which may read the results of those that it has seen
MAX_POSTED = 2
# Each range has a ticket: `its end << 32 | its next task`.
_TICKETS, _TICKET_STRIDE, _MAX_RANGES = 96, 16, 64
_SPINS_BETWEEN_LOOKS = 256  # at the other threads' ranges
_SPINS_BEFORE_YIELD = 2000
_YIELDS_BEFORE_SLEEP = 10_000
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
def _post(job: _Job, turn: int) -> None:
    signals, place = job.queue.signals, _POSTED + 2 * (turn % MAX_POSTED)
    signals[place], signals[place + 1] = job.kernel, job.state
    intrinsics.atomic_store(signals, _N_POSTED, turn + 1)


@Kernel
def _serve(queue: TaskQueue, thread: int) -> None:
    """Work until none has come for a while, or until told to stop.

    Thread 0 is the caller's own, which stops once the calls that it awaits are done.
    """
    signals, own, idle = queue.signals, thread % _MAX_RANGES, 0
    while idle < _SPINS_BEFORE_YIELD + _YIELDS_BEFORE_SLEEP:
        turn = intrinsics.atomic_load(signals, _N_DONE)
        if thread and intrinsics.atomic_load(signals, _STOP):
            return
        if not thread and turn >= signals[_N_AWAITED]:
            signals[_N_SEEN] = turn
            return
        is_offered = intrinsics.atomic_load(signals, _N_POSTED) > turn
        is_offered &= intrinsics.atomic_load(signals, _N_STARTED) == turn
        if is_offered and intrinsics.atomic_max(signals, _N_STARTED, turn + 1) == turn:
            signals[_LEADER], place = own, _POSTED + 2 * (turn % MAX_POSTED)
            intrinsics.call_kernel(signals[place], signals[place + 1], 0)
            signals[_LEADER] = idle = 0
            intrinsics.atomic_store(signals, _N_DONE, turn + 1)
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
        self._signals = np.zeros(_TICKETS + _TICKET_STRIDE * _MAX_RANGES, np.int64)
        self.queue, self._job = TaskQueue(signals=self._signals), _Job()
        self._helpers: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._posted = deque[Call](maxlen=MAX_POSTED)  # held, since their memory is in use
        self.grow_to(n_threads)

    def grow_to(self, n_threads: int) -> None:
        if n_threads > self.n_threads:
            self.n_threads = n_threads
            self.queue.update(n_threads=n_threads)
            self._job.update(queue=self.queue)
            self._signals[_N_RANGES] = min(n_threads, _MAX_RANGES)

    def run(self, kernel: Kernel, state: Struct, n_tasks: int) -> None:
        if n_tasks == 1:
            kernel(state)
            return
        self.start()
        self._job.update(kernel=kernel.address, state=state.address)
        _lead(self._job, n_tasks)

    def post(self, call: "Call") -> Callable[[], None]:
        """Have a helper make the call after those posted before, while this thread is in Python.

        Return a function that helps until the call is done.
        """
        turn = self._signals.item(_N_POSTED)
        self._finish(turn + 1 - MAX_POSTED)
        self._start_helpers()
        self._posted.append(call)
        self._job.update(kernel=call[0].address, state=call[1].address)
        _post(self._job, turn)
        return partial(self._finish, turn + 1)

    def start(self) -> None:
        """Make the pool ready for a kernel that shares out tasks."""
        self._finish(self._signals.item(_N_POSTED))
        self._start_helpers()

    def close(self) -> None:
        self._signals[_STOP] = 1
        self._stopping.set()
        join_helpers(self._helpers)

    def _finish(self, n_calls: int) -> None:
        self._signals[_N_AWAITED] = n_calls
        while self._signals[_N_SEEN] < n_calls:
            _serve(self.queue)
        if n_calls == self._signals[_N_POSTED]:
            self._posted.clear()

    def _start_helpers(self) -> None:
        while len(self._helpers) < self.n_threads - 1:
            serve = partial(_serve.bind(self.queue), len(self._helpers) + 1)
            start_helper(self._helpers, partial(self._help, serve))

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
