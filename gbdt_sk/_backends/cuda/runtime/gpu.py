"""One call's hold on a GPU: a private stream and memory pool, and the kernels."""

import ctypes
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from gbdt_sk._backends.cuda.runtime.graph import Launch
from gbdt_sk._backends.cuda.runtime.kernels import Kernel, find_kernel
from gbdt_sk._backends.cuda.runtime.probe import check_capability
from gbdt_sk._backends.cuda.state import ROW_THREADS
from gbdt_sk._backends.layout import DeviceData
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.structs import Struct, address_of
from gbdt_sk._threads import join_helpers, start_helper
from gbdt_sk._utils import AnyArray

_BLOCKS_PER_MULTIPROCESSOR = 8


def by_value(state: Struct) -> NDArray[np.void]:
    """Return a struct as a kernel argument. CuPy would describe every field at every launch."""
    return state.memory.view(np.dtype((np.void, state.dtype.itemsize)))


class Gpu:
    """Makes arrays (see `structs.Arrays`) and launches kernels, all on the private stream."""

    def __init__(self, ordinal: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.pool = cupy.cuda.MemoryPool()
        self.compilers: list[threading.Thread] = []
        self._ordinal = ordinal
        self.n_multiprocessors = self.attribute(runtime.cudaDevAttrMultiProcessorCount)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make CuPy use this device, stream and pool in the calling thread."""
        allocator = cupy.cuda.using_allocator(self.pool.malloc)
        with cupy.cuda.Device(self._ordinal), self.stream, allocator:
            yield

    def attribute(self, which: int) -> int:
        return int(runtime.deviceGetAttribute(which, self._ordinal))

    def kernel(self, name: str | LossKernel, is_sketch: bool = False) -> Kernel:
        """Return the kernel at once. If it is new, a helper starts to compile it."""
        kernel = find_kernel(self._ordinal, name, is_sketch)
        if not kernel.module.is_requested:
            kernel.module.is_requested = True
            start_helper(self.compilers, kernel.module.compile_ahead)
        return kernel

    def blocks_for(self, n_items: int, items_per_block: int = ROW_THREADS) -> int:
        """Return a grid that fills the GPU; kernels stride over the rest."""
        most = _BLOCKS_PER_MULTIPROCESSOR * self.n_multiprocessors
        return max(1, min(-(-n_items // items_per_block), most))

    def shared_blocks(self, n_jobs: int, n_items: int, items_per_block: int = ROW_THREADS) -> int:
        """Like `blocks_for`, for jobs that each take an equal `Share` of the grid."""
        for_all = self.blocks_for(n_jobs * n_items, items_per_block)
        return n_jobs * min(-(-for_all // n_jobs), self.blocks_for(n_items, items_per_block))

    def launch(
        self,
        name: str,
        n_blocks: int,
        state: Struct,
        *more: Any,
        n_threads: int = ROW_THREADS,
        shared: int = 0,
    ) -> None:
        self.kernel(name)((n_blocks,), (n_threads,), (by_value(state), *more), shared_mem=shared)

    def loss_launches(self, rows: DeviceData, loss: LossKernel) -> list[Launch]:
        """Return the launches of `EvaluationSteps.evaluate_loss`."""
        kernel, arguments = self.kernel(loss), (by_value(rows),)
        return [
            Launch(self.kernel("start_evaluation"), 1, ROW_THREADS, arguments),
            Launch(kernel, self.shared_blocks(rows.n_heads, rows.n_rows), ROW_THREADS, arguments),
        ]

    def totals_launch(self, rows: DeviceData) -> Launch:
        """Return the launch of `EvaluationSteps.sum_quantities`."""
        grid = self.shared_blocks(rows.n_heads * rows.n_quantities, rows.n_rows, 4 * ROW_THREADS)
        return Launch(self.kernel("sum_quantities"), grid, ROW_THREADS, (by_value(rows),))

    def run(self, name: str, n_blocks: int, *arguments: Any) -> None:
        """Launch a kernel that takes no struct."""
        self.kernel(name)((n_blocks,), (ROW_THREADS,), arguments)

    def empty(self, shape: Any, dtype: Any = np.float64, /) -> Any:
        if np.dtype(dtype).names:
            return cupy.empty((shape, dtype.itemsize), np.uint8)
        return cupy.empty(shape, dtype)

    def zeros(self, shape: Any, dtype: Any = np.float64, /) -> Any:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: Any) -> None:
        if array.nbytes:
            runtime.memsetAsync(address_of(array), 0, array.nbytes, self.stream.ptr)

    def ascontiguousarray(self, array: Any, /) -> Any:
        """Upload. `cupy.asarray` would leave a pinned copy in CuPy's global pool."""
        if isinstance(array, cupy.ndarray):
            return cupy.ascontiguousarray(array)
        array = np.ascontiguousarray(array)
        on_device = self.empty(len(array) if array.dtype.names else array.shape, array.dtype)
        self.copy(on_device, array, array.nbytes)
        return on_device

    def copy(self, target: Any, source: Any, n_bytes: int) -> None:
        """Queue a copy. Unless the host's side is pinned, CUDA is done with it on return."""
        if n_bytes:
            addresses = address_of(target), address_of(source)
            runtime.memcpyAsync(*addresses, n_bytes, runtime.memcpyDefault, self.stream.ptr)

    def download(self, target: AnyArray, source: Any) -> None:
        self.copy(target, source, target.nbytes)
        self.stream.synchronize()

    def fetch(self, array: Any) -> AnyArray:
        result = np.empty(array.shape, array.dtype)
        self.download(result, self.ascontiguousarray(array))
        return result

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        """Return page-locked host memory, freed with the array."""
        memory = cupy.cuda.PinnedMemory(n_bytes)
        buffer: Any = (ctypes.c_uint8 * n_bytes).from_address(memory.ptr)
        buffer.owner = memory
        return np.frombuffer(buffer, np.uint8)


class PinnedPool:
    """Lends page-locked arrays to any thread. CuPy's pool would round each up to a power of two."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._free = gpu, SimpleQueue[AnyArray]()

    def lend(self, size: int, dtype: np.dtype) -> AnyArray:
        """Return an empty array, whose memory comes back once it and its views are gone."""
        n_bytes, memory = size * dtype.itemsize, None
        with suppress(Empty):
            memory = self._free.get_nowait()
        with self._gpu.current():
            self._gpu.stream.synchronize()  # its last values may still be on their way
            if memory is None or len(memory) < n_bytes:
                memory = self._gpu.pinned(n_bytes + n_bytes // 16 + 1)  # sizes vary a little
        lent = np.frombuffer(memory.data, dtype, size)
        weakref.finalize(lent, self._free.put, memory)
        return lent


@contextmanager
def hold_gpu(ordinal: int) -> Iterator[Gpu]:
    """Leave the caller's device, stream and allocator as they were, and no memory in use."""
    with cupy.cuda.Device(ordinal):
        check_capability(ordinal)
        gpu = Gpu(ordinal)
        try:
            with gpu.current():
                yield gpu
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # their locals hold device memory
            if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                raise MemoryError(
                    f"GPU {ordinal} is out of memory; at least this much more was needed. {error}"
                ) from None
            raise
        finally:
            gpu.stream.synchronize()
            gpu.pool.free_all_blocks()
            join_helpers(gpu.compilers)
