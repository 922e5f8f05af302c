"""The devices. This is the only place that looks at which one a call asked for."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from gbdt_sk._backends.cpu import backend as cpu_backend
from gbdt_sk._backends.cpu import quadratic
from gbdt_sk._backends.cpu.few_rows import CpuFewRows
from gbdt_sk._backends.cuda.probe import GpuNotFoundError, count_gpus, resolve_ordinal
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import Backend, FewRowPredictor

# Whatever the device, a Gram matrix is descended on the host, by `quadratic`.
__all__ = [
    "Context",
    "GpuNotFoundError",
    "count_gpus",
    "keep_ready",
    "quadratic",
    "resolve_ordinal",
    "select",
]


@dataclass(frozen=True)
class Context:
    """All that one call may know of the machine, resolved once."""

    gpu: int | None  # its ordinal; None for the CPU
    n_threads: int
    seed: int = 0

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


def select(context: Context) -> AbstractContextManager[Backend]:
    """Hold the context's device. The CUDA backend, which needs CuPy, is imported only on demand."""
    if context.gpu is None:
        return cpu_backend.open_backend(context.n_threads)
    from gbdt_sk._backends.cuda import backend as cuda_backend

    return cuda_backend.open_backend(context.gpu, context.n_threads)


def keep_ready(context: Context, forest: PackedForest) -> FewRowPredictor:
    if context.gpu is None:
        return CpuFewRows(forest)
    from gbdt_sk._backends.cuda.few_rows import CudaFewRows

    return CudaFewRows(context.gpu, forest)
