"""The CUDA kernels, compiled in small modules when they are first needed, several at a time."""

import functools
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import cupy
import joblib

from gbdt_sk._backends.cuda.runtime.probe import check_capability
from gbdt_sk._backends.cuda.runtime.source import OPTIONS, kernel_source, loss_source, reads_sketch
from gbdt_sk._backends.cuda.state import DYNAMIC_SHARED_BYTES
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._threads import join_helpers, say_compiling
from gbdt_sk.exceptions import DeviceError

_CACHED_SECONDS = 0.5
_LOSS_KERNEL = "evaluate_loss"

# Those of most fits of trees, in the order of need. NVRTC parses one text at a time and optimises
# many at once, so quick kernels share a module. Any other kernel is a module of its own.
USUAL_MODULES = (
    ("gather_columns", "find_cuts"),
    ("bin_rows", "start_evaluation", "sum_quantities"),
    ("plan_ahead",),
    ("plan_step", "place_nodes"),
    ("quantise",),
    ("search_splits", "start_tree"),
    ("sum_leaves", "set_leaf_values", "add_leaves"),
    ("partition", "build_histograms", "post_tree", "post_words"),
)
_MODULE_OF = {name: names for names in USUAL_MODULES for name in names}

_modules: dict[tuple[int, tuple[str, ...] | LossKernel, bool], "Module"] = {}


@functools.cache
def find_kernel(ordinal: int, name: str | LossKernel, is_sketch: bool = False) -> "Kernel":
    """Return a kernel by its name, or a loss's `evaluate_loss`."""
    content = _MODULE_OF.get(name, (name,)) if isinstance(name, str) else name
    key = ordinal, content, is_sketch and reads_sketch(name)
    module = _modules.setdefault(key, Module(*key))
    return Kernel(module, name if isinstance(name, str) else _LOSS_KERNEL)


@functools.cache
def _free_cores() -> threading.Semaphore:
    return threading.Semaphore(joblib.cpu_count())


class Module:
    """Kernels that are compiled together, once, by whichever thread comes first."""

    def __init__(
        self, ordinal: int, content: tuple[str, ...] | LossKernel, is_sketch: bool
    ) -> None:
        self._ordinal, self._content, self._is_sketch = ordinal, content, is_sketch
        self._lock = threading.Lock()
        self._kernels: dict[str, Any] = {}
        self.is_requested = False

    def kernels(self) -> dict[str, Any]:
        """Return CuPy's kernels by name."""
        if not self._kernels:
            with self._lock, cupy.cuda.Device(self._ordinal):
                self._kernels = self._kernels or self._compile()
        return self._kernels

    def compile_ahead(self) -> None:
        with _free_cores(), suppress(Exception):  # a launch tries again, and raises
            self.kernels()

    def _compile(self) -> dict[str, Any]:
        check_capability(self._ordinal)
        cupy.cuda.runtime.free(0)  # a new thread has no context until it calls the runtime
        if isinstance(self._content, tuple):
            names, source = self._content, kernel_source(self._content, self._is_sketch)
        else:
            names, source = (_LOSS_KERNEL,), loss_source(self._content)
        notice = threading.Timer(_CACHED_SECONDS, say_compiling)  # CuPy does not say if it compiles
        try:
            with suppress(RuntimeError):
                notice.start()
            module = cupy.RawModule(code=source, options=OPTIONS)
            kernels = {name: module.get_function(name) for name in names}
        except Exception as error:  # what a missing NVRTC raises depends on CuPy's version
            raise DeviceError(
                f"The CUDA kernels could not be compiled ({error}). Install gbdt-sk's "
                '"cuda12" or "cuda13" extra, which brings the compiler.'
            ) from error
        finally:
            notice.cancel()
            join_helpers([notice])
        for name in kernels.keys() & DYNAMIC_SHARED_BYTES.keys():
            kernels[name].max_dynamic_shared_size_bytes = DYNAMIC_SHARED_BYTES[name]
        return kernels


class Kernel(NamedTuple):
    """Launches like CuPy's kernel, after waiting for that to be compiled."""

    module: Module
    name: str

    def __call__(self, *arguments: Any, **options: Any) -> None:
        self.compiled()(*arguments, **options)

    def compiled(self) -> Any:
        return self.module.kernels()[self.name]
