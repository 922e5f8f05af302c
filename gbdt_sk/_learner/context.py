"""From the `device`, `n_jobs` and `random_state` parameters to one call's context."""

import logging
import os
import re
from numbers import Integral
from typing import Any

import joblib
import numpy as np

from gbdt_sk._backends import Context, resolve_ordinal

_logger = logging.getLogger("gbdt_sk")
_CUDA_DEVICE = re.compile(r"cuda(?::([0-9]{1,9}))?")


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
    if random_state is None:  # as in scikit-learn, np.random.seed governs this
        return int(np.random.randint(2**32, dtype=np.int64))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return random_state


def count_threads(n_jobs: Any) -> int:
    if n_jobs is None:
        names = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
        # OpenMP's variable may list a count for each level of nesting.
        limits = [os.environ.get(name, "").split(",")[0].strip() for name in names]
        return min([joblib.cpu_count(), *(int(n) for n in limits if n.isdecimal() and int(n))])
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}. -1 is all cores."
        )
    count = int(n_jobs)
    return count if count > 0 else max(int(joblib.cpu_count()) + 1 + count, 1)
