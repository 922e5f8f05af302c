"""A chain of launches as a CUDA graph, which the host queues with one call.

It is built node by node through the driver. CuPy can only capture one from a stream, and meanwhile
a device-wide synchronisation in any other thread of the process would fail.
"""

import ctypes
import functools
import sys
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_sk.exceptions import DeviceError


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


class Graph:
    """Launches in a chain, whose arguments are copied as they are now."""

    def __init__(self, launches: list[Launch], stream: int) -> None:
        graph = ctypes.c_void_p()
        self._ready = ctypes.c_void_p()
        self._stream = ctypes.c_void_p(stream)
        _call("cuGraphCreate", ctypes.byref(graph), 0)
        try:
            last = None
            for launch in launches:
                last = _add_node(graph, last, launch)
            no_flags = ctypes.c_ulonglong(0)
            _call("cuGraphInstantiateWithFlags", ctypes.byref(self._ready), graph, no_flags)
        finally:
            _driver().cuGraphDestroy(graph)
        weakref.finalize(self, _driver().cuGraphExecDestroy, self._ready).atexit = False

    def __call__(self) -> None:
        _call("cuGraphLaunch", self._ready, self._stream)


def _add_node(
    graph: ctypes.c_void_p, last: ctypes.c_void_p | None, launch: Launch
) -> ctypes.c_void_p:
    values = [np.asarray(each) for each in launch.arguments]
    addresses = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
    shape = (launch.n_blocks, 1, 1), (launch.n_threads, 1, 1), launch.shared_bytes
    node = ctypes.c_void_p()
    description = _KernelNode(launch.kernel.kernel.ptr, *shape, addresses, None)
    before = None if last is None else ctypes.byref(last), ctypes.c_size_t(last is not None)
    _call("cuGraphAddKernelNode", ctypes.byref(node), graph, *before, ctypes.byref(description))
    return node
