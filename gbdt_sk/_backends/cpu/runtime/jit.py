"""How kernels are compiled: lazily, with one signature each, and cached on disk if possible.

A kernel is a C function `(struct, task)`. It takes no arrays, only raw pointers in its struct, so
it needs no reference counts and no Python wrapper, and it runs without the GIL.
"""

import ctypes
import functools
import hashlib
import operator
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model

from gbdt_sk._backends.structs import Struct, dtype_of, is_struct, pointee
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


class _StructType(types.Record):
    """A record that may hold pointers. Numba's own also spells out every field in every symbol."""

    def __init__(self, title: str, members: list[Any], size: int) -> None:
        super().__init__(members, size, aligned=True)
        self.title = title

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.title, ()


class _StructPointer(types.CPointer):
    """Indexing gives a reference to the struct, not a copy."""


register_model(_StructType)(models.RecordModel)
register_model(_StructPointer)(models.PointerModel)


@lower_builtin(operator.getitem, _StructPointer, types.Integer)
def _struct_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(args[0], [index], inbounds=True)


@lower_builtin(operator.setitem, _StructPointer, types.Integer, _StructType)
def _copy_struct(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store(builder.load(args[2]), _struct_at(context, builder, signature, args))


def numba_type(annotation: Any) -> Any:
    if (item := pointee(annotation)) is not None:
        return (_StructPointer if is_struct(item) else types.CPointer)(numba_type(item))
    if is_struct(annotation):
        members = [
            (name, {"type": numba_type(member), "offset": annotation.dtype.fields[name][1]})
            for name, member in annotation.fields.items()
        ]
        return _StructType(annotation.__name__, members, annotation.dtype.itemsize)
    return numba.from_dtype(dtype_of(annotation))


@functools.cache
def _source_digest(*more_files: str) -> str:
    """Hash every file whose code a kernel may hold."""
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
