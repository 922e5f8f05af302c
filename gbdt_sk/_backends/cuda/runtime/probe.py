"""Finding out whether a GPU can be used, and if not, why. It is imported without CuPy too."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from gbdt_sk._threads import uninterrupted
from gbdt_sk.exceptions import DeviceError

_INITIALISATION_ERROR = 3
_MIN_CAPABILITY, _MIN_CAPABILITY_OF_CUDA_13 = 70, 75
_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA was initialised. Start workers "
    'with multiprocessing\'s "spawn" method or joblib\'s "loky" backend, or set device="cpu".'
)


class GpuNotFoundError(DeviceError):
    """This machine lacks the GPU, or the software for it. Prediction may use the CPU instead."""


# Processes in which we have called CUDA. A forked child inherits its parent's entry.
_initialised_in: set[int] = set()


def resolve_ordinal(ordinal: int | None) -> int:
    """Return the GPU to use (None: the caller's current one), or raise `DeviceError`."""
    if _initialised_in - {os.getpid()}:
        raise DeviceError(_FORKED)
    cupy = _import_cupy()
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        current = int(cupy.cuda.runtime.getDevice())
    except (RuntimeError, OSError) as error:
        if getattr(error, "status", None) == _INITIALISATION_ERROR:
            raise DeviceError(f"CUDA could not be initialised ({error}). {_FORKED}") from error
        raise GpuNotFoundError(
            f"No usable NVIDIA driver or GPU was found ({error}). Install a driver that supports "
            'your CuPy\'s CUDA version, check CUDA_VISIBLE_DEVICES, or set device="cpu".'
        ) from error
    _initialised_in.add(os.getpid())
    if ordinal is not None and ordinal >= count:
        raise GpuNotFoundError(
            f'device="cuda:{ordinal}" is out of range: this process sees {count} GPU(s), '
            "numbered from 0."
        )
    return current if ordinal is None else ordinal


def check_capability(ordinal: int) -> None:
    """Raise `DeviceError` if the GPU is too old for the kernels, or for CuPy's compiler."""
    cuda = _import_cupy().cuda
    capability = int(cuda.Device(ordinal).compute_capability)
    found = f"GPU {ordinal} has compute capability {capability / 10}"
    if capability < _MIN_CAPABILITY:
        raise DeviceError(f"{found}; 7.0 is needed.")
    if capability < _MIN_CAPABILITY_OF_CUDA_13 and cuda.runtime.runtimeGetVersion() >= 13_000:
        raise DeviceError(
            f"{found}, which CUDA 13 no longer compiles for. Uninstall cupy-cuda13x and install "
            'gbdt-sk\'s "cuda12" extra, which works with a CUDA 13 driver too.'
        )


def count_gpus() -> int:
    resolve_ordinal(None)
    return int(_import_cupy().cuda.runtime.getDeviceCount())


def _spare_cupy_an_unwritable_cache() -> None:
    """CuPy cannot even be imported if it fails to make its cache folder. Run it uncached then."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))
    existing = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK)):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = os.path.dirname(__file__)  # any folder that exists


def _import_cupy() -> Any:
    if not _initialised_in and ("cupy" in sys.modules or importlib.util.find_spec("cupy")):
        _spare_cupy_an_unwritable_cache()
    try:
        cupy = sys.modules.get("cupy") if _initialised_in else None
        return cupy or uninterrupted(lambda: importlib.import_module("cupy"))
    except (ImportError, OSError) as error:
        raise GpuNotFoundError(
            f"A CUDA device needs CuPy, which could not be imported ({error}). Install gbdt-sk's "
            '"cuda12" or "cuda13" extra to match your driver, or set device="cpu".'
        ) from error
