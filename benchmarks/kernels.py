"""The rates of the histogram, partition and prediction kernels, beside the hardware's.

It times the private kernels themselves, on one core of a CPU. A tree of depth 1 builds one
histogram of all the rows, and one of depth 2 partitions them once.
"""

import ctypes
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numba
import numpy as np
from workloads import OURS, Workload, make_ours, make_table, take_turns

from gbdt_sk._backends.cpu.runtime import Kernel

_COLUMNS, _ROUNDS, _TREES = 32, 10, 200
_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@contextmanager
def _timed_on_cpu(seconds: Counter[str]) -> Iterator[None]:
    """A kernel's time includes that of the kernels that it calls."""
    real_address, stand_ins = Kernel.address.fget, {}

    def address(kernel: Kernel) -> int:
        name, real = kernel.function.__name__, _C_FUNCTION.from_address(real_address(kernel))

        def timed(state: int, task: int) -> None:
            start = time.perf_counter()
            real(state, task)
            seconds[name] += time.perf_counter() - start

        return ctypes.addressof(stand_ins.setdefault(name, _C_FUNCTION(timed)))

    with mock.patch.object(Kernel, "address", property(address)):
        yield


@contextmanager
def _timed_on_gpu(seconds: Counter[str]) -> Iterator[None]:
    import cupy

    from gbdt_sk._backends.cuda.grow import grower
    from gbdt_sk._backends.cuda.runtime import gpu

    real_kernel = gpu.Gpu.kernel

    def kernel(self: Any, name: Any, is_sketch: bool = False) -> Callable[..., None]:
        def timed(*arguments: Any, **options: Any) -> None:
            start = self.stream.record()
            real_kernel(self, name, is_sketch)(*arguments, **options)
            stop = self.stream.record()
            stop.synchronize()
            seconds[name] += cupy.cuda.get_elapsed_time(start, stop) / 1000

        is_timed = str(name).startswith(("build_histogram", "partition", "predict"))
        return timed if is_timed else real_kernel(self, name, is_sketch)

    with (
        mock.patch.object(gpu.Gpu, "kernel", kernel),
        mock.patch.object(grower, "BUILDS_GRAPHS", False),
    ):
        yield


@numba.njit
def _chain(count: int, x: int, factor: int) -> int:
    """A step takes four cycles on most processors: three to multiply, and one more."""
    for index in range(count):
        x = (x * factor) ^ index
    return x


def _hardware(device: str) -> tuple[float, float]:
    """Return the cycles a second over all the units in use, and the bytes a second of a copy."""
    if device == "cpu":
        source, target = np.ones((2, 1 << 25))
        calls = {"clock": partial(_chain, 10**8, 1, 3), "copy": partial(np.copyto, target, source)}
        seconds = take_turns(calls, 5)
        return 4e8 / seconds["clock"], 2 * source.nbytes / seconds["copy"]
    import cupy

    gpu, (source, target) = cupy.cuda.Device(), cupy.ones((2, 1 << 28))

    def copy() -> None:
        cupy.copyto(target, source)
        gpu.synchronize()

    cycles = 1000 * gpu.attributes["ClockRate"] * gpu.attributes["MultiProcessorCount"]
    return cycles, 2 * source.nbytes / take_turns({OURS: copy}, 1, 9)[OURS]


def kernels(device: str, repeats: int) -> Iterator[str]:
    n_rows, on_cpu = 1_000_000 if device == "cpu" else 10_000_000, device == "cpu"
    X, y = make_table(Workload(n_rows, _COLUMNS, 1), n_rows)
    cycles, bandwidth = _hardware(device)

    def fit(depth: int) -> Any:
        return (
            make_ours(Workload(0, 0, _ROUNDS, depth=depth), device).set_params(n_jobs=1).fit(X, y)
        )

    forest = (
        make_ours(Workload(0, 0, _TREES), device).fit(X[:50_000], y[:50_000]).set_params(n_jobs=1)
    )
    # name: (its kernels, the call, its unit, units in the call, bytes read and written a unit)
    cases = {
        "Histogram": (
            "build_histogram",
            partial(fit, 1),
            "cell",
            _ROUNDS * _COLUMNS,
            44 / _COLUMNS,
        ),
        "Partition": ("partition", partial(fit, 2), "row", _ROUNDS, 9),
        "Prediction": (
            "predict",
            partial(forest.predict, X),
            "row and tree",
            _TREES,
            (136 if on_cpu else 40) / _TREES,
        ),
    }
    yield f"A copy moves {bandwidth / 1e9:,.0f} GB/s. The clocks add up to {cycles / 1e9:.1f} GHz."
    for name, (prefix, call, unit, per_row, n_bytes) in cases.items():
        seconds: Counter[str] = Counter()
        call()
        with (_timed_on_cpu if on_cpu else _timed_on_gpu)(seconds):
            call()
        each = sum(value for key, value in seconds.items() if key.startswith(prefix)) / (
            n_rows * per_row
        )
        share = n_bytes / each / bandwidth
        yield f"{name}: {each * cycles:.2f} cycles a {unit}, {share:.0%} of that bandwidth."
