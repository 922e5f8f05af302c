"""A chain of launches as a CUDA graph, which the host queues with one call.

It is built node by node through the driver. CuPy can only capture one from a stream, and meanwhile
a device-wide synchronisation in any other thread of the process would fail.
"""

import ctypes
import functools
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cupy.cuda import get_current_stream, nvrtc, runtime

from gbdt_sk.exceptions import DeviceError

_FIRST_WITH_LOOPS = 12040
_CONDITIONAL_NODE, _WHILE = 13, 1


@dataclass(frozen=True)
class Launch:
    """A kernel with its grid and arguments, to call or to put in a graph."""

    kernel: Any
    n_blocks: int
    n_threads: int
    arguments: tuple[Any, ...]  # NumPy scalars, and arrays of one item
    shared_bytes: int = 0

    def __call__(self) -> None:
        grid, block = (self.n_blocks,), (self.n_threads,)
        self.kernel(grid, block, self.arguments, shared_mem=self.shared_bytes)


class _KernelNode(ctypes.Structure):
    """The driver's CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("extra", ctypes.c_void_p),
    )


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"{name} failed with CUDA driver error {status}.")


class _LoopNode(ctypes.Structure):
    """The driver's CUgraphNodeParams, as those of a conditional node."""

    _fields_ = (
        ("node_type", ctypes.c_int * 4),
        ("handle", ctypes.c_uint64),
        ("condition_type", ctypes.c_int),
        ("n_bodies", ctypes.c_uint),
        ("bodies", ctypes.POINTER(ctypes.c_void_p)),
        ("context", ctypes.c_void_p),
        ("reserved", ctypes.c_int64 * 26),
    )


@dataclass(frozen=True)
class Loop:
    """Launches that repeat until the last one, which takes the loop's handle too, ends that."""

    body: list[Launch]
    condition: Launch


def has_loops() -> bool:
    major, minor = nvrtc.getVersion()
    return bool(min(runtime.driverGetVersion(), 1000 * major + 10 * minor) >= _FIRST_WITH_LOOPS)


class Graph:
    """Launches in a chain, whose arguments are copied as they are now."""

    def __init__(self, chain: Sequence[Launch | Loop]) -> None:
        graph = ctypes.c_void_p()
        self._ready = ctypes.c_void_p()
        _call("cuGraphCreate", ctypes.byref(graph), 0)
        try:
            _add_chain(graph, chain)
            no_flags = ctypes.c_ulonglong(0)
            _call("cuGraphInstantiateWithFlags", ctypes.byref(self._ready), graph, no_flags)
        finally:
            _driver().cuGraphDestroy(graph)
        weakref.finalize(self, _driver().cuGraphExecDestroy, self._ready).atexit = False

    def __call__(self) -> None:
        _call("cuGraphLaunch", self._ready, ctypes.c_void_p(get_current_stream().ptr))


def _add_chain(graph: ctypes.c_void_p, chain: Sequence[Launch | Loop]) -> None:
    last = None
    for link in chain:
        last = (
            _add_loop(graph, last, link) if isinstance(link, Loop) else _add_node(graph, last, link)
        )


def _after(last: ctypes.c_void_p | None) -> tuple[Any, ctypes.c_size_t]:
    return None if last is None else ctypes.byref(last), ctypes.c_size_t(last is not None)


def _add_loop(graph: ctypes.c_void_p, last: ctypes.c_void_p | None, loop: Loop) -> ctypes.c_void_p:
    context, handle, node = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_void_p()
    _call("cuCtxGetCurrent", ctypes.byref(context))
    starts_true = 1, 1  # the value, and the flag that assigns it at each launch
    _call("cuGraphConditionalHandleCreate", ctypes.byref(handle), graph, context, *starts_true)
    description = _LoopNode((_CONDITIONAL_NODE, 0, 0, 0), handle, _WHILE, 1, None, context)
    _call("cuGraphAddNode", ctypes.byref(node), graph, *_after(last), ctypes.byref(description))
    condition = replace(
        loop.condition, arguments=(*loop.condition.arguments, np.uint64(handle.value))
    )
    _add_chain(ctypes.c_void_p(description.bodies[0]), [*loop.body, condition])
    return node


def _add_node(
    graph: ctypes.c_void_p, last: ctypes.c_void_p | None, launch: Launch
) -> ctypes.c_void_p:
    values = [np.asarray(each) for each in launch.arguments]
    addresses = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
    shape = (launch.n_blocks, 1, 1), (launch.n_threads, 1, 1), launch.shared_bytes
    node = ctypes.c_void_p()
    description = _KernelNode(launch.kernel.compiled().kernel.ptr, *shape, addresses, None)
    _call(
        "cuGraphAddKernelNode", ctypes.byref(node), graph, *_after(last), ctypes.byref(description)
    )
    return node
