"""Threads private to one call, which claim tasks from an atomic counter.

Nobody waits for a thread that holds no task, so a busy machine slows a fit only in proportion.
"""

import threading
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.structs import Int64, Pointer, Struct
from gbdt_sk._backends.threads import join_helpers, start_helper

# Signals, a cache line apart. The ticket is `task count << 32 | next task`.
_TICKET, _FINISHED, _STOP, _KERNEL, _STATE = 0, 16, 32, 48, 49
# A *posted* call is made by whichever thread is free first.
_IS_OFFERED, _IS_DONE, _POSTED_KERNEL, _POSTED_STATE = 64, 80, 96, 97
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
def _run_one_task(signals: Pointer[Int64]) -> bool:
    """Claim a task and run it. Return False if none was on offer."""
    ticket = intrinsics.atomic_load(signals, _TICKET)
    if ticket & 0xFFFFFFFF >= ticket >> 32:
        return False
    ticket = intrinsics.atomic_add(signals, _TICKET, 1)
    if ticket & 0xFFFFFFFF < ticket >> 32:
        intrinsics.call_kernel(signals[_KERNEL], signals[_STATE], ticket & 0xFFFFFFFF)
        intrinsics.atomic_add(signals, _FINISHED, 1)
    return True


@inline
def run_tasks(queue: TaskQueue, kernel: int, state: int, n_tasks: int) -> None:
    """Run a kernel for tasks 0 to `n_tasks - 1`, the calling thread included, and wait."""
    if n_tasks <= 1 or queue.n_threads == 1:
        for task in range(n_tasks):
            intrinsics.call_kernel(kernel, state, task)
        return
    signals = queue.signals
    signals[_KERNEL] = kernel
    signals[_STATE] = state
    signals[_FINISHED] = 0
    intrinsics.atomic_swap(signals, _TICKET, n_tasks << 32)
    while _run_one_task(signals):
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
def _serve(queue: TaskQueue, until: int) -> None:
    """Work until that signal is set, or until no work has come for a while."""
    signals = queue.signals
    idle = 0
    while idle < _SPINS_BEFORE_YIELD + _YIELDS_BEFORE_SLEEP and not intrinsics.atomic_load(
        signals, until
    ):
        if intrinsics.atomic_load(signals, _IS_OFFERED) and intrinsics.atomic_swap(
            signals, _IS_OFFERED, 0
        ):
            intrinsics.call_kernel(signals[_POSTED_KERNEL], signals[_POSTED_STATE], 0)
            intrinsics.atomic_swap(signals, _IS_DONE, 1)
            idle = 0
        idle = 0 if _run_one_task(signals) else idle + 1
        if idle > _SPINS_BEFORE_YIELD:
            intrinsics.yield_core()


class ThreadPool:
    """The calling thread and `n_threads - 1` helpers, which start with the first work."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.queue = TaskQueue(n_threads=n_threads, signals=np.zeros(112, np.int64))
        self._job = _Job()
        self._helpers: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._posted: Call | None = None  # held, since its memory is in use

    def grow_to(self, n_threads: int) -> None:
        if n_threads > self.n_threads:
            self.n_threads = n_threads
            self.queue.update(n_threads=n_threads)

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
            _serve(self.queue, _IS_DONE)
            if self.queue.array("signals")[_IS_DONE]:
                self._posted = None

    def start(self) -> None:
        """Make the pool ready for a kernel that shares out tasks."""
        self.finish()
        while len(self._helpers) < self.n_threads - 1:
            _serve.address  # noqa: B018 - compiled here, where an error reaches the caller
            start_helper(self._helpers, self._help)

    def close(self) -> None:
        self.queue.array("signals")[_STOP] = 1
        self._stopping.set()
        join_helpers(self._helpers)

    def _help(self) -> None:
        _serve(self.queue, _STOP)
        while not self._stopping.wait(_SLEEP_SECONDS):
            _serve(self.queue, _STOP)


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
