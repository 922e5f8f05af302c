"""The CUDA backend."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from gbdt_sk._backends import buffers, layout
from gbdt_sk._backends.bins import BinCuts, BinnedData, CutRules
from gbdt_sk._backends.cuda.grow.trainer import CudaTrainer
from gbdt_sk._backends.cuda.linear.kernels import CudaLinearKernels
from gbdt_sk._backends.cuda.runtime.gpu import Gpu, by_value, hold_gpu
from gbdt_sk._backends.cuda.runtime.graph import has_loops
from gbdt_sk._backends.cuda.runtime.kernels import USUAL_MODULES, find_kernel
from gbdt_sk._backends.cuda.runtime.source import kernel_files
from gbdt_sk._backends.cuda.state import DYNAMIC_SHARED_BYTES, FEW_ROW_THREADS, ROW_THREADS
from gbdt_sk._backends.cuda.tables import TableReader
from gbdt_sk._backends.folds import FoldsTrainer
from gbdt_sk._backends.layout import (
    DeviceData,
    Explanation,
    Intervention,
    LeafFit,
    LinearLeaves,
    Prediction,
    Ranking,
)
from gbdt_sk._backends.linear_leaves import predict_linear
from gbdt_sk._backends.protocol import PackedTrees, TreeProblem
from gbdt_sk._backends.scored import EvaluationSteps, LossKernel
from gbdt_sk._backends.structs import Arrays, address_of
from gbdt_sk._data import Table
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array, spans

# Prediction holds this much of bins and results at a time.
_PREDICTION_BYTES = 256 << 20
# Fewer labels than this are faster to copy as they are than to turn into bytes first.
_MANY_LABELS = 1 << 18
# Small trees' moments are held several times over, so that fewer atomics collide.
_SPREAD_NODES, _MAX_COPIES = 4096, 16
# A forked child may not call CUDA, not even to free what it inherited.
_inherited: list[Any] = []


@contextmanager
def open_backend(ordinal: int, max_threads: int) -> Iterator["CudaBackend"]:
    with hold_gpu(ordinal) as gpu:
        yield CudaBackend(gpu, max_threads)


class CudaBackend:
    """The `Backend` protocol on one GPU."""

    xp: Any = cupy

    def __init__(self, gpu: Gpu, max_threads: int) -> None:
        self._gpu, self.max_threads = gpu, max_threads
        self._reader = TableReader(gpu, max_threads)
        self.arrays: Arrays = gpu

    def compile_all(self, loss_kernels: list[LossKernel]) -> None:
        names = [name for name in kernel_files() if name != "go_on_if_growing" or has_loops()]
        kernels = [self._gpu.kernel(name, each) for name in names for each in (False, True)]
        for kernel in [*kernels, *map(self._gpu.kernel, loss_kernels)]:
            kernel.compiled()

    def expect_trees(self, loss: LossKernel, has_vector_leaves: bool) -> None:
        last = ("pack_sketch", "find_leaves") if has_vector_leaves else ("search_depth",)
        for name in (*(names[0] for names in USUAL_MODULES), *last, loss):
            self._gpu.kernel(name, is_sketch=has_vector_leaves)

    def fetch(self, array: Any) -> AnyArray:
        return self._gpu.fetch(array)

    def bind_evaluation(self, rows: DeviceData, loss: LossKernel) -> EvaluationSteps:
        launches = self._gpu.loss_launches(rows, loss)

        def evaluate_loss() -> None:
            for launch in launches:
                launch()

        return EvaluationSteps(evaluate_loss, self._gpu.totals_launch(rows))

    def find_discounts(self, ranking: Ranking) -> None:
        self._gpu.launch("find_discounts", self._gpu.blocks_for(ranking.n_rows), ranking)

    def sum_pairs(self, ranking: Ranking) -> None:
        self._gpu.launch("sum_pairs", self._gpu.blocks_for(ranking.n_rows), ranking)

    def can_hold(self, n_bytes: int) -> bool:
        return bool(n_bytes <= cupy.cuda.Device().mem_info[1])

    def adopt(self, array: Any, name: str) -> Any:
        array = _as_cupy(array)
        here = cupy.cuda.Device().id
        if array.device.id != here:
            raise ValueError(
                f'{name} is on GPU {array.device.id}, but the model runs on "cuda:{here}". '
                f'Set device="cuda:{array.device.id}", or move {name}.'
            )
        return array

    def to_host(self, array: Any, name: str) -> AnyArray:
        return np.asarray(_as_cupy(array).get())

    def labels_to_host(self, array: Any, name: str) -> tuple[AnyArray, np.dtype]:
        gpu, array = self._gpu, _as_cupy(array)
        is_wide = array.dtype.kind in "iuf" and array.itemsize in (4, 8)
        is_here = array.device.id == cupy.cuda.Device().id
        if is_wide and is_here and array.ndim == 1 and len(array) >= _MANY_LABELS:
            as_bytes, is_inexact = gpu.empty(len(array), np.uint8), gpu.zeros(1, np.int32)
            place = np.uint64(address_of(array)), np.int64(array.strides[0]), np.int64(len(array))
            item = np.int32(array.itemsize), np.int32(array.dtype.kind == "f")
            grid = gpu.blocks_for(len(array))
            gpu.run("labels_as_bytes", grid, *place, *item, as_bytes, is_inexact)
            if not self.fetch(is_inexact)[0]:
                return self.fetch(as_bytes), array.dtype
        return self.to_host(array, name), array.dtype

    def find_cuts(
        self, sample: Table, weights: Int64Array | None, rules: CutRules
    ) -> list[FloatArray]:
        return self._reader.find_cuts(sample, weights, rules)

    def bin(self, data: EncodedData, cuts: BinCuts, *, sparse: bool) -> BinnedData:
        return self._reader.bin(data, cuts, sparse)

    def trainer(self, problem: TreeProblem) -> CudaTrainer:
        return CudaTrainer(problem, self._gpu)

    def folds_trainer(self, problems: list[TreeProblem]) -> FoldsTrainer:
        return FoldsTrainer(
            problems, [CudaTrainer(each, self._gpu, runs_beside_others=True) for each in problems]
        )

    def linear(self, work: int) -> CudaLinearKernels:
        return CudaLinearKernels(self._gpu, self._reader)

    def predict(self, forest: PackedTrees, table: Table, response: int) -> FloatArray:
        if forest.terms_by_node.size:
            return self.link(predict_linear(self, forest, table), response)
        n_outputs = len(forest.base_scores)
        results = np.empty((table.n_rows, buffers.count_results(n_outputs, response)))
        trees = range(len(forest.roots))
        for rows, scores in self._walk(forest, table, trees, "scores", n_outputs, np.float64):
            results[rows] = 0.0  # the system maps these pages while the GPU is still at work
            self._gpu.download(results[rows], self.link_on_device(scores, response))
        return results

    def apply(self, forest: PackedTrees, table: Table, trees: range) -> Int32Array:
        results = np.empty((table.n_rows, len(trees)), np.int32)
        for rows, leaves in self._walk(forest, table, trees, "leaves", len(trees), np.int32):
            self._gpu.download(results[rows], leaves)
        return results

    def add_linear_leaves(self, work: LinearLeaves) -> None:
        self._gpu.launch("add_linear_leaves", self._gpu.blocks_for(work.prediction.n_rows), work)

    def sum_leaf_moments(self, fit: LeafFit) -> None:
        gpu, data, n_lanes = (
            self._gpu,
            fit.leaves.prediction,
            1 + min(_SPREAD_NODES // fit.n_nodes, _MAX_COPIES - 1),
        )
        moments = gpu.zeros((n_lanes, fit.n_nodes, layout.N_MOMENTS), np.int64)
        fit.update(n_lanes=n_lanes, moments=moments)
        gpu.launch("choose_leaf_factors", data.n_trees, fit, n_threads=1)
        gpu.launch("sum_leaf_moments", gpu.blocks_for(layout.N_FACTORS * data.n_rows), fit)

    def solve_leaves(self, fit: LeafFit) -> None:
        self._gpu.launch("solve_leaves", fit.leaves.prediction.n_trees, fit)

    def bin_whole(self, prediction: Prediction, bins: BinCuts, table: Table) -> None:
        self._reader.bin_whole(prediction, bins, table)

    def intervene(self, work: Intervention, max_tree_size: int) -> None:
        gpu = self._gpu
        n_blocks = gpu.blocks_for(work.prediction.n_rows * work.n_sets)
        if not work.lists_failures:
            n_blocks = min(n_blocks, max(_PREDICTION_BYTES // (8 * max_tree_size * ROW_THREADS), 1))
            failures = gpu.empty((max_tree_size, n_blocks * ROW_THREADS), np.int64)
            work.update(failures=failures, node_stride=failures.shape[1], lane_stride=1)
        gpu.launch("intervene_in_rows", n_blocks, work)

    def explain(self, explanation: Explanation) -> None:
        gpu, prediction = self._gpu, explanation.prediction
        block_bytes = 24 * explanation.n_depths * explanation.max_points * ROW_THREADS
        n_blocks = gpu.blocks_for(prediction.n_rows * explanation.n_groups * prediction.n_outputs)
        n_blocks = min(n_blocks, max(_PREDICTION_BYTES // block_bytes, 1))
        buffers.allocate_shap_sums(gpu, explanation, n_blocks * ROW_THREADS)
        gpu.launch("explain_rows", n_blocks, explanation)

    def link(self, scores: FloatArray, response: int) -> FloatArray:
        results = np.empty((len(scores), buffers.count_results(scores.shape[1], response)))
        for rows in spans(len(scores), _PREDICTION_BYTES // (16 * results.shape[1])):
            on_device = self._gpu.ascontiguousarray(scores[rows])
            self._gpu.download(results[rows], self.link_on_device(on_device, response))
        return results

    def link_on_device(self, scores: Any, response: int) -> Any:
        if response == layout.RAW_SCORES:
            return scores
        linking = buffers.describe_link(self._gpu, scores, response)
        self._gpu.launch("link_scores", self._gpu.blocks_for(len(scores)), linking)
        return linking.array("results")

    def _walk(
        self, forest: PackedTrees, table: Table, trees: range, field: str, width: int, dtype: Any
    ) -> Iterator[tuple[slice, Any]]:
        """Yield each block of rows, with its "scores" or "leaves" on the device."""
        gpu, is_sparse = self._gpu, forest.bins.needs_sparse_bins(table)
        prediction = forest.describe(gpu, trees, is_sparse, wants_leaves=field == "leaves")
        n_blocks = np.int32(buffers.count_blocks(table.n_columns))
        shared = int(n_blocks) * layout.BLOCK_FEATURES * ROW_THREADS
        has_vectors = field == "scores" and prediction.n_leaf_values > 1
        caches_bins = field == "scores" and not (is_sparse or has_vectors)
        caches_bins = caches_bins and shared <= DYNAMIC_SHARED_BYTES["predict_cached_rows"]
        if caches_bins:
            prediction.update(short_nodes=gpu.ascontiguousarray(forest.short_nodes))
            options = n_blocks, np.int32(forest.has_bin_sets)
        n_values = buffers.count_values(table) + table.n_rows
        share = _PREDICTION_BYTES / max(16 * (n_values + width * table.n_rows), 1)
        max_values = int(share * n_values)
        max_rows = max(_PREDICTION_BYTES // (table.n_columns + 32 + 16 * width), 1)
        for rows in self._reader.bin_blocks(prediction, forest.bins, table, max_rows, max_values):
            out = gpu.empty((prediction.n_rows, width), dtype)
            grid = -(-prediction.n_rows // ROW_THREADS)
            prediction.update(**{field: out})
            if caches_bins:
                gpu.launch("predict_cached_rows", grid, prediction, *options, shared=shared)
            elif has_vectors:
                gpu.launch("predict_vectors", gpu.blocks_for(32 * prediction.n_rows), prediction)
            else:
                gpu.launch("predict_rows", grid, prediction)
            yield rows, out


def _release(owner: int, held: tuple[Any, ...]) -> None:
    """Free a forest, unless this is a forked child."""
    if os.getpid() != owner:
        _inherited.append(held)


class CudaFewRows:
    """A forest kept on a GPU. Its one kernel reads and writes pinned memory, to spare copies."""

    def __init__(self, ordinal: int, forest: PackedTrees) -> None:
        self._ordinal, self._lock = ordinal, threading.Lock()
        with cupy.cuda.Device(ordinal):
            self._kernel = find_kernel(ordinal, "predict_few").compiled()
            gpu = Gpu(ordinal)
            with gpu.current():
                few = forest.describe_few(gpu)
                buffer = gpu.pinned(8 * layout.FEW_ROWS * few.row_size).view(np.float64)
                scratch = gpu.empty((layout.FEW_ROWS, few.row_size))
                gpu.stream.synchronize()
            self._stream = gpu.stream
        self._buffer, self._n_outputs = (
            buffer.reshape(layout.FEW_ROWS, -1),
            few.prediction.n_outputs,
        )
        self._arguments = by_value(few), np.uint64(address_of(buffer)), scratch
        weakref.finalize(self, _release, os.getpid(), (few, buffer, scratch, gpu)).atexit = False

    def predict(self, X: AnyArray, response: int) -> FloatArray:
        n_rows, n_columns = X.shape
        start = n_columns + self._n_outputs
        with self._lock, cupy.cuda.Device(self._ordinal), self._stream:
            self._buffer[:n_rows, :n_columns] = X
            self._kernel((n_rows,), (FEW_ROW_THREADS,), (*self._arguments, np.int32(response)))
            self._stream.synchronize()
            stop = start + buffers.count_results(self._n_outputs, response)
            return self._buffer[:n_rows, start:stop].copy()


def _as_cupy(array: Any) -> Any:
    if hasattr(array, "detach"):  # a PyTorch tensor that tracks gradients cannot be exported
        array = array.detach()
    if not isinstance(array, cupy.ndarray):
        array = cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
    # Any stream may still be writing the array, and nothing says which.
    array.device.synchronize()
    return array
