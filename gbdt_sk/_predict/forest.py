"""Prediction with trees."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend, Context, FewRowPredictor, keep_ready, select
from gbdt_sk._backends.layout import FEW_ROWS, RAW_SCORES
from gbdt_sk._backends.protocol import open_source, read_on_host
from gbdt_sk._data import Table
from gbdt_sk._data.lazy import by_batches
from gbdt_sk._model.fitted import Model
from gbdt_sk._predict.dependence import mean_scores
from gbdt_sk._predict.linear_leaves import sum_terms
from gbdt_sk._predict.packing import PackedForest
from gbdt_sk._predict.predictor import Predictor
from gbdt_sk._predict.shap import ForestExplainer
from gbdt_sk._utils import FloatArray, Int32Array, cached_property, spans

# Staged prediction finds this many leaves at a time.
_STAGED_LEAVES = 1 << 24
# A larger forest is not kept on a GPU between calls. A node takes 40 bytes, and a column 2 KiB.
_MAX_READY_BYTES = 64 << 20


def add_passes(
    scores: FloatArray,
    forest: PackedForest,
    table: Table,
    hold: Callable[[], AbstractContextManager[Backend]],
) -> Iterator[None]:
    """Add to the [row][output] scores, and pause after each pass through the outputs.

    The backend is not held meanwhile.
    """
    size, n_trees = forest.forest.trees_per_round // forest.forest.n_parallel, len(forest.roots)
    if forest.terms_by_node.size:
        with hold() as backend:
            values = read_on_host(backend, table, slice(None))
    for trees in spans(n_trees, size * max(_STAGED_LEAVES // (table.n_rows * size), 1)):
        with hold() as backend:
            nodes = backend.apply(forest, table, range(trees.start, trees.stop))
        nodes += forest.roots[trees]
        places = forest.leaf_numbers[nodes] if forest.forest.has_vector_leaves else nodes
        for of_pass in np.split(places, places.shape[1] // size, axis=1):
            scores += forest.values[of_pass].reshape(table.n_rows, -1)
            if forest.terms_by_node.size:
                scores += sum_terms(forest.terms_by_node, of_pass, values)
            yield


class ForestPredictor(Predictor):
    """Predicts with a forest. A few rows take a faster path, through a copy kept on the device."""

    def __init__(self, model: Model, estimator_name: str) -> None:
        super().__init__(model, estimator_name)
        self._ready: dict[int | None, FewRowPredictor] = {}

    def predict(self, device: Any, n_jobs: Any, X: Any, response: int, offset: Any) -> FloatArray:
        rows = self._read_few(X) if offset is None and self._needs_one_call else None
        if rows is None:
            return super().predict(device, n_jobs, X, response, offset)
        for step in self.model.pipeline.steps:
            rows = step.transform_few(rows)
        # Counting the cores would take longer than all the rest.
        is_valid = n_jobs is None or (type(n_jobs) is int and n_jobs)
        context = self.context(device, 1 if is_valid else n_jobs)
        return self.responses.squeeze(self._ready_on(context).predict(rows, response))

    def apply(self, context: Context, X: Any) -> Int32Array:
        with select(context) as backend:

            def apply_batch(X: Any, _: None) -> Int32Array:
                table = self._inputs(open_source(backend, X, "X"))
                return backend.apply(self._packed, table, range(len(self._packed.roots)))

            return by_batches(X, self.model.schema.names, None, apply_batch)

    def stages(self, context: Context, X: Any, response: int, offset: Any) -> Iterator[FloatArray]:
        """Yield the prediction after each round. No device or thread is held between stages."""
        with select(context) as backend:
            table, offsets = self._read(backend, X, offset)
        scores = np.tile(self._packed.base_scores, (table.n_rows, 1))
        passes = add_passes(scores, self._packed, table, partial(select, context))
        for count, _ in enumerate(passes, 1):
            if count % self.model.forest.n_parallel:
                continue
            stage = scores.copy() if offsets is None else scores + offsets
            if response != RAW_SCORES or not self.responses.is_one_link:
                with select(context) as backend:
                    stage = self.responses.respond(backend, stage, response)
            yield self.responses.squeeze(stage)

    def dependence(
        self, context: Context, X: Any, column: int, choose_grid: Callable[[FloatArray], FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the grid for a column's encoded values, and the [value][output] mean scores."""
        with select(context) as backend:
            table = self._encode(open_source(backend, X, "X"))
            if table.sparse is not None:
                raise TypeError("Partial dependence needs a dense X. Pass some rows as an array.")
            values = read_on_host(backend, table, slice(None), slice(column, column + 1))
            grid = choose_grid(values[:, 0].astype(np.float64))
            return grid, mean_scores(
                context, backend, self.model.pipeline, self._packed, table, column, grid
            )

    def _respond(
        self, context: Context, backend: Backend, table: Table, response: int
    ) -> FloatArray:
        is_few = table.n_rows <= FEW_ROWS and table.sparse is None and not table.on_gpu
        if is_few and self._suits_few_rows:
            return self._ready_on(context).predict(table.read(slice(None)), response)
        return backend.predict(self._packed, table, response)

    def _explain(
        self, backend: Backend, table: Table, with_pairs: bool, background: Table | None
    ) -> FloatArray:
        return self._explainer.explain(backend, table, with_pairs, background)

    def _read_few(self, X: Any) -> FloatArray | None:
        if type(X) is not np.ndarray:
            return super()._read_few(X)
        is_plain = X.shape[1:] == self._plain_shape and X.dtype.char in "fd" and X.dtype.isnative
        return X if is_plain and 0 < len(X) <= FEW_ROWS and X.flags.aligned else None

    def _ready_on(self, context: Context) -> FewRowPredictor:
        if context.gpu not in self._ready:
            self._ready[context.gpu] = keep_ready(context, self._packed)
        return self._ready[context.gpu]

    @cached_property
    def _packed(self) -> PackedForest:
        return PackedForest(self.model.forest)

    @cached_property
    def _explainer(self) -> ForestExplainer:
        if not self.model.forest.has_vector_leaves:
            return ForestExplainer(self.model, self._packed)
        model = replace(self.model, core=self.model.forest.by_output())
        return ForestExplainer(model, PackedForest(model.forest))

    @cached_property
    def _suits_few_rows(self) -> bool:
        if not self._packed.bins.are_bytes or len(self.model.forest.terms):
            return False
        forest = self.model.forest
        n_bytes = 40 * len(forest.feature) + forest.value.nbytes + 2048 * len(forest.cuts)
        return n_bytes <= _MAX_READY_BYTES

    @cached_property
    def _needs_one_call(self) -> bool:
        """Whether the forest that is kept on the device gives each response as it is."""
        return self.responses.is_one_link and self._suits_few_rows and not self.model.has_offset

    @cached_property
    def _plain_shape(self) -> tuple[int] | None:
        """A row's shape, if an array of floats needs no checks and no encoding."""
        schema = self.model.schema
        return (len(schema.features),) if schema.is_all_numbers and not schema.names else None
