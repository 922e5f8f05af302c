"""Kernels, whose machine code is loaded from disk or else compiled when it is first needed.

A kernel is a C function `(struct, task)`. It takes no arrays, only raw pointers in its struct, so
it needs no reference counts and no Python wrapper, and it runs without the GIL.

A kernel's `address` is that of a pointer to its code. So a fit can hand out the addresses of many
kernels that are yet to be compiled, and the next call compiles them together, on two threads.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from gbdt_sk._backends.cpu.runtime.instruction_sets import InstructionSet, host_set
from gbdt_sk._backends.cpu.runtime.object_files import SYMBOL, ObjectFile
from gbdt_sk._backends.structs import Struct
from gbdt_sk._threads import say_compiling, uninterrupted

Function = TypeVar("Function", bound=Callable[..., Any])

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
# The functions that kernels may call, and whether each is copied into its calls.
CALLEES: dict[Callable[..., Any], bool] = {}

_lock = threading.RLock()  # held to load or to compile
_requested: list["Kernel"] = []  # kept for good, since their addresses are in use
_uncompiled: list["Kernel"] = []  # those of them that have no code yet
_held_for_fork: list[Any] = []


def inline(function: Function) -> Function:
    """Mark a function that kernels call, with positional arguments. It is copied into each call."""
    CALLEES[function] = True
    return function


def subroutine(function: Function) -> Function:
    """Like `inline`, for a function so large that its copies would slow compiling."""
    CALLEES[function] = False
    return function


class Kernel:
    """Decorator for `def kernel(state: SomeStruct, task: int) -> None`."""

    declared: ClassVar[list["Kernel"]] = []  # all but those of outside code

    def __init__(self, function: Callable[[Any, int], None], *more_files: str) -> None:
        """`more_files` hold code from outside the backends that the kernel calls."""
        self.function, self._more_files = function, more_files
        self._pointer = ctypes.c_void_p()
        self._call = _PROTOTYPE.from_buffer(self._pointer)
        self._is_requested = False
        if not more_files:
            Kernel.declared.append(self)

    @property
    def address(self) -> int:
        self.request()
        return ctypes.addressof(self._pointer)

    def __call__(self, state: Struct, task: int = 0) -> None:
        self.prepare()
        self._call(state.address, task)

    def bind(self, state: Struct) -> Callable[[int], None]:
        """Return a function of the task alone, for frequent calls. The caller keeps `state`."""
        self.prepare()
        return functools.partial(self._call, state.address)

    def request(self) -> None:
        """Load this kernel, or else list it for the next compilation."""
        if not self._is_requested:
            uninterrupted(self._request)

    def prepare(self) -> None:
        """Make this kernel ready to call, and every other that has been requested."""
        self.request()
        if _uncompiled:
            uninterrupted(_compile_requested)

    def object_file(self, instruction_set: InstructionSet) -> ObjectFile:
        name = f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}"
        return ObjectFile(name, instruction_set, self._more_files)

    def _request(self) -> None:
        with _lock:
            if self._is_requested:
                return
            if code := self.object_file(host_set()).read():
                self._load(code)
            else:
                _uncompiled.append(self)
            _requested.append(self)
            self._is_requested = True

    def _load(self, code: bytes) -> None:
        from llvmlite import binding

        binding.check_jit_execution()
        machine = host_set().target_machine()
        # It links object code in memory, and holds it.
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._pointer.value = self._engine.get_function_address(SYMBOL)


def prepare_all(kernels: list[Kernel]) -> None:
    for kernel in kernels:
        kernel.request()
    uninterrupted(_compile_requested)


def _compile_requested() -> None:
    with _lock:
        if not _uncompiled:
            return
        say_compiling()
        from gbdt_sk._backends.cpu.compiler import compile_kernels

        for kernel, _, code in compile_kernels(_uncompiled, [host_set()]):
            kernel.object_file(host_set()).cache(code)
            kernel._load(code)
            _uncompiled.remove(kernel)


def _hold_locks() -> None:
    """A child must not inherit a half-finished load or compilation, ours or another of numba's."""
    _hold(_lock)
    if numbas := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        _hold(numbas)


def _hold(lock: Any) -> None:
    while True:
        with suppress(KeyboardInterrupt):  # Python would ignore it here, and fork without the lock
            lock.acquire()
            return _held_for_fork.append(lock)


def _release_locks() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )


class Callback:
    """A Python function that a kernel can call by address, as it would another kernel."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._pointer = _PROTOTYPE(lambda state, task: function())
        self.address = ctypes.addressof(self._pointer)
