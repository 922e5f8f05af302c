"""How kernels are compiled: lazily, with one signature each, and cached on disk if possible.

A kernel is a C function `(struct, task)`. It takes no arrays, only raw pointers in its struct, so
it needs no reference counts and no Python wrapper, and it runs without the GIL.
"""

import ctypes
import functools
import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from gbdt_sk._backends.cpu.runtime.struct_types import numba_type
from gbdt_sk._backends.structs import Struct
from gbdt_sk._backends.threads import say_compiling, uninterrupted
from gbdt_sk._data import weights

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_rewrites": True}
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

# Held across a fork, so that a child never inherits a half-finished compilation, ours or not.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _source_digest(*more_files: str) -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    sources += map(Path, (weights.__file__, *more_files))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _Cached:
    """A kernel read from numba's cache, without first loading all that compiling one would need."""

    cache_hits = 1

    def __init__(self, function: Callable[..., None], signature: Any) -> None:
        self._found = FunctionCache(function)._load_overload(signature, cpu_target.target_context)
        name = self._found.fndesc.llvm_cfunc_wrapper_name  # this raises if there was none
        self.address = self._found.library.get_pointer_to_function(name)


class Kernel:
    """Decorator for `def kernel(state: SomeStruct, task: int) -> None`."""

    def __init__(self, function: Callable[[Any, int], None], *more_files: str) -> None:
        """`more_files` hold code from outside the backends that the kernel calls."""
        self._function, self._more_files = function, more_files
        self._compiled: Any = None

    @property
    def address(self) -> int:
        if self._compiled is None:
            uninterrupted(self._compile_once)
        return int(self._compiled.address)

    def __call__(self, state: Struct, task: int = 0) -> None:
        _PROTOTYPE(self.address)(state.address, task)

    def bind(self, state: Struct) -> Callable[[int], None]:
        """Return a function of the task alone, for frequent calls. The caller keeps `state`."""
        return functools.partial(_PROTOTYPE(self.address), state.address)

    def _compile_once(self) -> None:
        with global_compiler_lock:
            self._compiled = self._compiled or self._compile()
        if not self._compiled.cache_hits:
            say_compiling()

    def _compile(self) -> Any:
        function = self._function
        struct = next(iter(get_type_hints(function).values()))
        signature = types.void(numba_type(struct), types.int64)
        # The name keys numba's cache, which by itself would miss a change to another file.
        function.__qualname__ = f"{function.__name__}_{_source_digest(*self._more_files)}"
        with suppress(Exception):
            return _Cached(function, signature)
        with suppress(Exception):  # a real error comes again below
            try:
                return numba.cfunc(signature, cache=True, **_OPTIONS)(function)
            except (EOFError, pickle.UnpicklingError):  # a damaged entry
                FunctionCache(function).flush()
                return numba.cfunc(signature, cache=True, **_OPTIONS)(function)
        return numba.cfunc(signature, **_OPTIONS)(function)  # no folder is writable


class Callback:
    """A Python function that a kernel can call by address, as it would another kernel."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._pointer = _PROTOTYPE(lambda state, task: function())
        # Not `ctypes.cast`, which would make a cycle.
        self.address = ctypes.c_void_p.from_buffer(self._pointer).value
