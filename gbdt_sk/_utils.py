"""Small helpers that know nothing of boosting."""

import contextlib
import importlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value")
FloatArray: TypeAlias = NDArray[np.float64]
Int64Array: TypeAlias = NDArray[np.int64]
Int32Array: TypeAlias = NDArray[np.int32]
BoolArray: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]


class cached_property(Generic[Value]):
    """Like functools' own, but with no lock. Of two threads that race, both get the first result.

    In Python 3.11 that one holds a lock that all instances share. A child forked while another
    thread held it would wait for ever.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self._function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._function.__name__, self._function(instance))


def spans(stop: int, step: int, *, start: int = 0) -> Iterator[slice]:
    """Cut `range(start, stop)` into slices of `step`."""
    step = max(step, 1)
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def import_optional(name: str, extra: str) -> Any:
    """Import a library that only some features need, or name the extra that brings it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs {name.split('.')[0]}, which could not be imported ({error}). Install "
            f'gbdt-sk\'s "{extra}" extra.'
        ) from error


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file all at once, or not at all."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {os.fspath(path)!r}: it is not a regular file.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def open_progress_bar(
    total: int, verbose: int, title: str, leave: bool = True
) -> contextlib.AbstractContextManager[Any]:
    """Return a context that gives one of tqdm's bars if `verbose`, and otherwise None."""
    if not verbose:
        return contextlib.nullcontext()
    from tqdm import tqdm  # slow to import

    class Bar(tqdm):
        """tqdm's own would leave a thread running."""

        monitor_interval = 0

    # Short, so that two metrics fit in 80 columns.
    layout = "{desc}|{bar}| {n_fmt}/{total_fmt} {elapsed}{postfix}"
    return Bar(desc=title, total=total, bar_format=layout, miniters=1, leave=leave)
