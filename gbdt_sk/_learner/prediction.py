"""Prediction with a fitted model, on whichever device a call names."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import Context, select
from gbdt_sk._backends.cuda.probe import GpuNotFoundError
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.packing import PackedForest, pack_forest
from gbdt_sk._backends.protocol import Backend
from gbdt_sk._data import Source, Table, encode, is_on_gpu, read_source
from gbdt_sk._data.messages import warn_user
from gbdt_sk._learner.context import resolve_context
from gbdt_sk._model.fitted import Model
from gbdt_sk.exceptions import DeviceFallbackWarning

# Staged prediction finds this many leaves at a time.
_STAGED_LEAVES = 1 << 24


def open_source(backend: Backend, X: Any, name: str) -> Source:
    return read_source(backend.adopt(X, name) if is_on_gpu(X) else X, name=name)


class Predictor:
    """A model with what prediction learns along the way. It is never pickled."""

    def __init__(self, model: Model, estimator_name: str) -> None:
        self.model = model
        self._estimator_name = estimator_name
        self._first_fallbacks: dict[str, object] = {}

    @cached_property
    def _packed(self) -> PackedForest:
        return pack_forest(self.model.forest)

    def context(self, device: Any, n_jobs: Any) -> Context:
        """Resolve the device, or the CPU if this machine lacks it."""
        try:
            return resolve_context(device, n_jobs)
        except GpuNotFoundError as error:
            this_call = object()  # of several threads, only one finds its own
            if self._first_fallbacks.setdefault(device, this_call) is this_call:
                warn_user(
                    f'This model has device="{device}", but predicts on the CPU, with the same '
                    f'results. set_params(device="cpu") silences this warning. {error}',
                    DeviceFallbackWarning,
                )
            return resolve_context("cpu", n_jobs)

    def predict(self, context: Context, X: Any, response: int) -> NDArray[np.float64]:
        with select(context) as backend:
            return backend.predict(self._packed, self._table(backend, X), response)

    def apply(self, context: Context, X: Any) -> NDArray[np.int32]:
        with select(context) as backend:
            trees = range(len(self._packed.roots))
            return backend.apply(self._packed, self._table(backend, X), trees)

    def stages(self, context: Context, X: Any, response: int) -> Iterator[NDArray[np.float64]]:
        """Yield the prediction after each round. No device or thread is held between stages."""
        forest, packed = self.model.forest, self._packed
        with select(context) as backend:
            table = self._table(backend, X)
        scores = np.tile(forest.base_scores, (table.n_rows, 1))
        step = forest.n_outputs * max(_STAGED_LEAVES // scores.size, 1)
        for start in range(0, len(packed.roots), step):
            trees = range(start, min(start + step, len(packed.roots)))
            with select(context) as backend:
                nodes = backend.apply(packed, table, trees)
            nodes += packed.roots[trees.start : trees.stop]
            for round_nodes in np.split(nodes, len(trees) // forest.n_outputs, axis=1):
                scores += packed.values[round_nodes]
                yield scores.copy() if response == RAW_SCORES else _link(context, scores, response)

    def _table(self, backend: Backend, X: Any) -> Table:
        source = open_source(backend, X, "X")
        return encode(source, self.model.schema, estimator_name=self._estimator_name)


def _link(context: Context, scores: NDArray[np.float64], response: int) -> NDArray[np.float64]:
    with select(context) as backend:
        return backend.link(scores, response)
