"""The CUDA backend."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends.buffers import count_results, describe_link, empty_bins, spans
from gbdt_sk._backends.cuda.gpu import Gpu, hold_gpu
from gbdt_sk._backends.cuda.linear import CudaLinearKernels
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.cuda.trainer import CudaTrainer
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import TreeProblem
from gbdt_sk._data import Table

# Prediction holds this much of bins and results at a time.
_PREDICTION_BYTES = 256 << 20


@contextmanager
def open_backend(ordinal: int, max_threads: int) -> Iterator["CudaBackend"]:
    with hold_gpu(ordinal) as gpu:
        yield CudaBackend(gpu, max_threads)


class CudaBackend:
    def __init__(self, gpu: Gpu, max_threads: int) -> None:
        self._gpu = gpu
        self._reader = TableReader(gpu, max_threads)

    def adopt(self, array: Any, name: str) -> Any:
        array = _as_cupy(array)
        here = cupy.cuda.Device().id
        if array.device.id != here:
            raise ValueError(
                f'{name} is on GPU {array.device.id}, but the model runs on "cuda:{here}". '
                f'Set device="cuda:{array.device.id}", or move {name}.'
            )
        return array

    def to_host(self, array: Any, name: str) -> NDArray[Any]:
        return np.asarray(_as_cupy(array).get())

    def find_edges(
        self, sample: Table, weights: NDArray[np.int64] | None, max_value_bins: int
    ) -> NDArray[np.float64]:
        return self._reader.find_edges(sample, weights, max_value_bins)

    def trainer(self, problem: TreeProblem) -> CudaTrainer:
        return CudaTrainer(problem, self._gpu, self._reader)

    def linear(self, work: int) -> CudaLinearKernels:
        return CudaLinearKernels(self._gpu, self._reader)

    def predict(self, forest: PackedForest, table: Table, response: int) -> NDArray[np.float64]:
        n_outputs = len(forest.base_scores)
        results = np.empty((table.n_rows, count_results(n_outputs, response)))
        trees = range(len(forest.roots))
        for rows, scores in self._walk(forest, table, trees, "scores", n_outputs, np.float64):
            self._gpu.download(results[rows], self._link(scores, response))
        return results

    def apply(self, forest: PackedForest, table: Table, trees: range) -> NDArray[np.int32]:
        results = np.empty((table.n_rows, len(trees)), np.int32)
        for rows, leaves in self._walk(forest, table, trees, "leaves", len(trees), np.int32):
            self._gpu.download(results[rows], leaves)
        return results

    def link(self, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
        results = np.empty((len(scores), count_results(scores.shape[1], response)))
        for rows in spans(len(scores), _PREDICTION_BYTES // (2 * results[0].nbytes)):
            on_device = self._gpu.ascontiguousarray(scores[rows])
            self._gpu.download(results[rows], self._link(on_device, response))
        return results

    def _link(self, scores: Any, response: int) -> Any:
        if response == RAW_SCORES:
            return scores
        linking = describe_link(self._gpu, scores, response)
        self._gpu.launch("link_scores", self._gpu.blocks_for(len(scores)), linking)
        return linking.array("results")

    def _walk(
        self, forest: PackedForest, table: Table, trees: range, field: str, width: int, dtype: Any
    ) -> Iterator[tuple[slice, Any]]:
        gpu = self._gpu
        step = min(max(_PREDICTION_BYTES // (table.n_columns + 32 + 16 * width), 1), table.n_rows)
        edges, bins = gpu.ascontiguousarray(forest.edges), empty_bins(gpu, step, table.n_columns)
        out = gpu.empty((step, width), dtype)
        prediction = forest.describe(
            gpu, trees, bins=bins, wants_leaves=field == "leaves", **{field: out}
        )
        for rows in spans(table.n_rows, step):
            self._reader.bin_table(table, edges, bins, rows=rows)
            prediction.update(n_rows=rows.stop - rows.start)
            gpu.launch("predict_rows", gpu.blocks_for(prediction.n_rows), prediction)
            yield rows, out[: prediction.n_rows]


def _as_cupy(array: Any) -> Any:
    if hasattr(array, "detach"):  # a PyTorch tensor that tracks gradients cannot be exported
        array = array.detach()
    if not isinstance(array, cupy.ndarray):
        array = cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
    # Any stream may still be writing the array, and nothing says which.
    array.device.synchronize()
    return array
