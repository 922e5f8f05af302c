"""The CUDA kernels, each compiled alone when it is first needed, and several at a time."""

import functools
import threading
from contextlib import suppress
from typing import Any

import cupy
import joblib

from gbdt_sk._backends.cuda.runtime.probe import check_capability
from gbdt_sk._backends.cuda.runtime.source import OPTIONS, kernel_source, loss_source, reads_sketch
from gbdt_sk._backends.cuda.state import DYNAMIC_SHARED_BYTES
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.threads import join_helpers, say_compiling
from gbdt_sk.exceptions import DeviceError

_CACHED_SECONDS = 0.5

_kernels: dict[tuple[int, str | LossKernel, bool], "Kernel"] = {}


def find_kernel(ordinal: int, name: str | LossKernel, is_sketch: bool = False) -> "Kernel":
    """Return a kernel by its name, or a loss's `evaluate_loss`."""
    key = ordinal, name, is_sketch and reads_sketch(name)
    return _kernels.get(key) or _kernels.setdefault(key, Kernel(*key))


@functools.cache
def _free_cores() -> threading.Semaphore:
    return threading.Semaphore(joblib.cpu_count())


class Kernel:
    """Launches like CuPy's kernel, after waiting for that to be compiled."""

    def __init__(self, ordinal: int, name: str | LossKernel, is_sketch: bool) -> None:
        self._ordinal, self._name, self._is_sketch = ordinal, name, is_sketch
        self._lock, self._compiled = threading.Lock(), None
        self.is_requested = False

    def __call__(self, *arguments: Any, **options: Any) -> None:
        (self._compiled or self.compiled())(*arguments, **options)

    def compiled(self) -> Any:
        with self._lock:
            self._compiled = self._compiled or self._compile()
        return self._compiled

    def compile_ahead(self) -> None:
        with _free_cores(), suppress(Exception):  # a launch tries again, and raises
            self.compiled()

    def _compile(self) -> Any:
        check_capability(self._ordinal)
        if isinstance(self._name, str):
            name, source = self._name, kernel_source({self._name}, self._is_sketch)
        else:
            name, source = "evaluate_loss", loss_source(self._name)
        notice = threading.Timer(_CACHED_SECONDS, say_compiling)  # CuPy does not say if it compiles
        with cupy.cuda.Device(self._ordinal):
            cupy.cuda.runtime.free(0)  # a new thread has no context until it calls the runtime
            try:
                with suppress(RuntimeError):
                    notice.start()
                kernel = cupy.RawModule(code=source, options=OPTIONS).get_function(name)
            except Exception as error:  # what a missing NVRTC raises depends on CuPy's version
                raise DeviceError(
                    f"The CUDA kernels could not be compiled ({error}). Install gbdt-sk's "
                    '"cuda12" or "cuda13" extra, which brings the compiler.'
                ) from error
            finally:
                notice.cancel()
                join_helpers([notice])
            if name in DYNAMIC_SHARED_BYTES:
                kernel.max_dynamic_shared_size_bytes = DYNAMIC_SHARED_BYTES[name]
        return kernel
