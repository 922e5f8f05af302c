"""A forest that stays on a GPU, to predict a few rows with one launch."""

import os
import threading
import weakref
from typing import Any

import cupy
import numpy as np

from gbdt_sk._backends.buffers import count_results
from gbdt_sk._backends.cuda.runtime.gpu import Gpu, by_value, load_module
from gbdt_sk._backends.cuda.runtime.source import CORE
from gbdt_sk._backends.cuda.state import FEW_ROW_THREADS
from gbdt_sk._backends.layout import FEW_ROWS
from gbdt_sk._backends.protocol import PackedTrees
from gbdt_sk._backends.structs import address_of
from gbdt_sk._utils import AnyArray, FloatArray

# A forked child may not call CUDA, not even to free what it inherited.
_inherited: list[Any] = []


def _release(owner: int, held: tuple[Any, ...]) -> None:
    if os.getpid() != owner:
        _inherited.append(held)


class CudaFewRows:
    """The kernel reads and writes pinned memory, so nothing else is copied."""

    def __init__(self, ordinal: int, forest: PackedTrees) -> None:
        self._ordinal, self._lock = ordinal, threading.Lock()
        with cupy.cuda.Device(ordinal):
            load_module(ordinal, CORE)
            gpu = Gpu(ordinal)
            with gpu.current():
                few = forest.describe_few(gpu)
                buffer = gpu.pinned(8 * FEW_ROWS * few.row_size).view(np.float64)
                room = gpu.empty((FEW_ROWS, few.row_size))
                gpu.stream.synchronize()
            self._kernel, self._stream = gpu.kernel("predict_few"), gpu.stream
        self._buffer, self._n_outputs = buffer.reshape(FEW_ROWS, -1), few.prediction.n_outputs
        self._arguments = by_value(few), np.uint64(address_of(buffer)), room
        weakref.finalize(self, _release, os.getpid(), (few, buffer, room, gpu)).atexit = False

    def predict(self, X: AnyArray, response: int) -> FloatArray:
        n_rows, n_columns = X.shape
        start = n_columns + self._n_outputs
        with self._lock, cupy.cuda.Device(self._ordinal), self._stream:
            self._buffer[:n_rows, :n_columns] = X
            self._kernel((n_rows,), (FEW_ROW_THREADS,), (*self._arguments, np.int32(response)))
            self._stream.synchronize()
            stop = start + count_results(self._n_outputs, response)
            return self._buffer[:n_rows, start:stop].copy()
