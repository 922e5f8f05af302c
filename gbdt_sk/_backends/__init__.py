"""The devices. `select` is the only place that looks at which one a call asked for."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from gbdt_sk._backends.protocol import Backend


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
    """Hold the context's device. A backend is imported only here, so the CPU never loads CuPy."""
    if context.gpu is None:
        from gbdt_sk._backends.cpu import backend as cpu

        return cpu.open_backend(context.n_threads)
    from gbdt_sk._backends.cuda import backend as cuda

    return cuda.open_backend(context.gpu, context.n_threads)
