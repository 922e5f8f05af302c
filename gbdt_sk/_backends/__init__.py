"""The devices, and the context that `device`, `n_jobs` and `random_state` give a call.

This is the only module that imports a backend.
"""

import logging
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import joblib
import numpy as np

from gbdt_sk._backends.cpu import backend as cpu_backend
from gbdt_sk._backends.cpu.linear import quadratic  # it runs on the host, for either device
from gbdt_sk._backends.cpu.predict import dependence
from gbdt_sk._backends.cpu.predict.walk import CpuFewRows
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool
from gbdt_sk._backends.cuda.runtime.probe import GpuNotFoundError, count_gpus, resolve_ordinal
from gbdt_sk._backends.layout import Barrier
from gbdt_sk._backends.protocol import Backend, FewRowPredictor, PackedTrees
from gbdt_sk._data import Table
from gbdt_sk._utils import BoolArray, FloatArray

_logger = logging.getLogger("gbdt_sk")
_CUDA_DEVICE = re.compile(r"cuda(?::([0-9]{1,9}))?")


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


def keep_ready(context: Context, forest: PackedTrees) -> FewRowPredictor:
    """Put a forest on the context's device, to predict a few rows at a time."""
    if context.gpu is None:
        return CpuFewRows(forest)
    from gbdt_sk._backends.cuda.backend import CudaFewRows

    return CudaFewRows(context.gpu, forest)


def sum_dependence(
    context: Context, forest: PackedTrees, blocks: Iterable[Table], grid: Table, is_held: BoolArray
) -> FloatArray:
    """See `cpu/predict/dependence.py`. The host does this for any device."""
    with closing(ThreadPool(1)) as threads:
        threads.grow_to(context.n_threads)
        return dependence.sum_dependence(threads, forest, blocks, grid, is_held)


def resolve_context(device: Any, n_jobs: Any, seed: int = 0) -> Context:
    n_threads = count_threads(n_jobs)
    is_cuda, ordinal = parse_device(device)
    context = Context(resolve_ordinal(ordinal) if is_cuda else None, n_threads, seed)
    _logger.info("Using device %s, with up to %d thread(s).", context.device, n_threads)
    return context


def parse_device(device: Any) -> tuple[bool, int | None]:
    """Return whether a GPU is named, and its ordinal if that is given."""
    if isinstance(device, str):
        if device == "cpu":
            return False, None
        if match := _CUDA_DEVICE.fullmatch(device):
            return True, None if match[1] is None else int(match[1])
    raise ValueError(f'device must be "cpu", "cuda" or "cuda:N"; got {device!r}.')


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return the fit's seed: `random_state` itself, or else one drawn from it."""
    if random_state is None:  # as in scikit-learn, np.random.seed governs this
        return int(np.random.randint(2**32, dtype=np.int64))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return random_state


def count_threads(n_jobs: Any) -> int:
    """Return the most threads that `n_jobs` allows."""
    if n_jobs is None:
        names = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
        # OpenMP's variable may list a count for each depth of nesting.
        limits = [os.environ.get(name, "").split(",")[0].strip() for name in names]
        return min([joblib.cpu_count(), *(int(n) for n in limits if n.isdecimal() and int(n))])
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}. -1 is all cores."
        )
    count = int(n_jobs)
    return count if count > 0 else max(int(joblib.cpu_count()) + 1 + count, 1)


def on_one_core(backend: Backend) -> Backend:
    """Return a CPU's backend, for steps that are small and wait on one another."""
    is_cpu = isinstance(backend, cpu_backend.CpuBackend)
    return backend if is_cpu else cpu_backend.CpuBackend(1)  # which has no thread to close


def wait_at(barrier: Barrier, n_arrivals: int) -> bool:
    """Return whether the barrier opens within a few milliseconds. The host waits, on any device."""
    from gbdt_sk._backends.cpu.runtime.barrier import wait_at_barrier

    wait_at_barrier(barrier, n_arrivals)
    return bool(barrier.memory["is_open"][0])
