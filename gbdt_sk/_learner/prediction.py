"""Prediction with a fitted model, on whichever device a call names."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._backends import Context, GpuNotFoundError, keep_ready, select
from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.design import Terms
from gbdt_sk._backends.layout import FEW_ROWS, RAW_SCORES
from gbdt_sk._backends.packing import PackedForest
from gbdt_sk._backends.protocol import Backend, FewRowPredictor
from gbdt_sk._data import Lookup, Source, Table, encode, is_on_gpu, read_source
from gbdt_sk._data.messages import warn_user
from gbdt_sk._lazy import cached_property
from gbdt_sk._learner.context import resolve_context
from gbdt_sk._learner.examples import spread_offsets
from gbdt_sk._learner.explaining import ForestExplainer
from gbdt_sk._learner.linear.explaining import explain_linear, read_on_host
from gbdt_sk._learner.linear.scores import linear_scores
from gbdt_sk._learner.responses import Responses
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._model.linear import Linear
from gbdt_sk._model.statistics import look_up, make_lookups
from gbdt_sk._peers import ALONE, Peers
from gbdt_sk.exceptions import DeviceFallbackWarning

# Staged prediction finds this many leaves at a time.
_STAGED_LEAVES = 1 << 24
# A larger forest is not kept on a GPU between calls. A node takes 48 bytes, and a column 2 KiB.
_MAX_READY_BYTES = 64 << 20

# Returns the caller's offsets, as [row][output], once the device and the table are known.
OffsetReader: TypeAlias = Callable[[Backend, Source], NDArray[np.float64] | None]


def open_source(backend: Backend, X: Any, name: str, peers: Peers = ALONE) -> Source:
    X = backend.adopt(X, name) if is_on_gpu(X) else X
    return read_source(X, name=name, peers=peers)


def round_values(
    forest: PackedForest, table: Table, hold: Callable[[], AbstractContextManager[Backend]]
) -> Iterator[NDArray[np.float64]]:
    """Yield what each round adds to the [row][output] scores. The backend is not held meanwhile."""
    n_outputs, n_trees = len(forest.base_scores), len(forest.roots)
    for trees in spans(n_trees, n_outputs * max(_STAGED_LEAVES // (table.n_rows * n_outputs), 1)):
        with hold() as backend:
            nodes = backend.apply(forest, table, range(trees.start, trees.stop))
        nodes += forest.roots[trees]
        for round_nodes in np.split(nodes, nodes.shape[1] // n_outputs, axis=1):
            yield forest.values[round_nodes]


class Predictor:
    """A model with what prediction learns along the way. It is never pickled."""

    def __init__(self, model: Model, estimator_name: str) -> None:
        self.model = model
        self.responses = Responses.of(model.resolved_params, model.classes, model.n_targets)
        self._estimator_name = estimator_name
        self._first_fallbacks: dict[str, object] = {}
        self._ready: dict[int | None, FewRowPredictor] = {}

    @cached_property
    def _packed(self) -> PackedForest:
        return PackedForest(self.model.forest)

    @cached_property
    def _explainer(self) -> ForestExplainer:
        return ForestExplainer(self.model, self._packed)

    @cached_property
    def _lookups(self) -> tuple[Lookup, ...]:
        return make_lookups(self.model.schema, self.model.statistics)

    @cached_property
    def _terms(self) -> Terms:
        return Terms.of(self.model.schema)

    @cached_property
    def _suits_few_rows(self) -> bool:
        if not isinstance(self.model.core, Forest) or not self._packed.bins.are_bytes:
            return False
        n_bytes = 48 * len(self._packed.values) + 2048 * len(self.model.core.cuts)
        return n_bytes <= _MAX_READY_BYTES

    @cached_property
    def _plain_shape(self) -> tuple[int] | None:
        """A row's shape, if an array of floats needs no checks and no encoding."""
        model = self.model
        is_plain = (
            model.schema.is_all_numbers and model.schema.names is None and not model.has_offset
        )
        suits = is_plain and self.responses.is_one_link and self._suits_few_rows
        return (len(model.schema.features),) if suits else None

    def is_few_plain_rows(self, X: Any) -> bool:
        return (
            type(X) is np.ndarray
            and X.shape[1:] == self._plain_shape
            and 0 < len(X) <= FEW_ROWS
            and X.dtype.char in "fd"
        )

    def predict_few_plain_rows(
        self, device: Any, n_jobs: Any, X: NDArray[Any], response: int
    ) -> NDArray[np.float64]:
        # Counting the cores would take longer than all the rest.
        is_valid = n_jobs is None or (type(n_jobs) is int and n_jobs)
        context = self.context(device, 1 if is_valid else n_jobs)
        return self.responses.squeeze(self._ready_on(context).predict(X, response))

    def _ready_on(self, context: Context) -> FewRowPredictor:
        if context.gpu not in self._ready:
            self._ready[context.gpu] = keep_ready(context, self._packed)
        return self._ready[context.gpu]

    def _predict_forest(
        self, context: Context, backend: Backend, table: Table, response: int
    ) -> NDArray[np.float64]:
        is_few = table.n_rows <= FEW_ROWS and table.sparse is None and not table.on_gpu
        if is_few and self._suits_few_rows:
            return self._ready_on(context).predict(table.read(slice(None)), response)
        return backend.predict(self._packed, table, response)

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

    def predict(
        self, context: Context, X: Any, response: int, read_offsets: OffsetReader
    ) -> NDArray[np.float64]:
        core, responses = self.model.core, self.responses
        with select(context) as backend:
            table, offsets = self._read(backend, X, read_offsets)
            if isinstance(core, Linear):
                scores = linear_scores(backend, core.coefficients, self._terms, table)
            elif offsets is None and responses.is_one_link:
                return responses.squeeze(self._predict_forest(context, backend, table, response))
            else:
                scores = self._predict_forest(context, backend, table, RAW_SCORES)
            scores = scores if offsets is None else scores + offsets
            return responses.squeeze(responses.respond(backend, scores, response))

    def apply(self, context: Context, X: Any) -> NDArray[np.int32]:
        with select(context) as backend:
            table, _ = self._read(backend, X, None)
            return backend.apply(self._packed, table, range(len(self._packed.roots)))

    def explain(
        self, context: Context, X: Any, read_offsets: OffsetReader, with_pairs: bool
    ) -> NDArray[np.float64]:
        core = self.model.core
        with select(context) as backend:
            table, offsets = self._read(backend, X, read_offsets)
            if isinstance(core, Linear):
                results = explain_linear(backend, core, self._terms, table)
            else:
                results = self._explainer.explain(backend, table, with_pairs)
        if offsets is not None:
            results.reshape(len(results), -1, results.shape[-1])[:, -1] += offsets
        has_one_output = results.shape[-1] == 1 and self.model.n_targets is None
        return results[..., 0] if has_one_output else results

    def read_values(self, context: Context, X: Any) -> NDArray[np.float64]:
        """Return the user's columns as numbers: levels as positions, and times as microseconds."""
        with select(context) as backend:
            source = open_source(backend, X, "X")
            table = encode(source, self.model.schema, estimator_name=self._estimator_name)
            return read_on_host(backend, table, slice(None))

    def stages(
        self, context: Context, X: Any, response: int, read_offsets: OffsetReader
    ) -> Iterator[NDArray[np.float64]]:
        """Yield the prediction after each round. No device or thread is held between stages."""
        with select(context) as backend:
            table, offsets = self._read(backend, X, read_offsets)
        scores = np.tile(self._packed.base_scores, (table.n_rows, 1))
        for values in round_values(self._packed, table, partial(select, context)):
            scores += values
            stage = scores.copy() if offsets is None else scores + offsets
            if response != RAW_SCORES or not self.responses.is_one_link:
                with select(context) as backend:
                    stage = self.responses.respond(backend, stage, response)
            yield self.responses.squeeze(stage)

    def _read(
        self, backend: Backend, X: Any, read_offsets: OffsetReader | None
    ) -> tuple[Table, NDArray[np.float64] | None]:
        source = open_source(backend, X, "X")
        table = encode(source, self.model.schema, estimator_name=self._estimator_name)
        table = look_up(table, self._lookups)
        if read_offsets is None:
            return table, None
        n_classes = 0 if self.model.classes is None else len(self.model.classes)
        offsets = spread_offsets(read_offsets(backend, source), self.model.n_outputs, n_classes)
        if offsets is None and self.model.has_offset:
            warn_user(
                "This model was fitted with an offset, but predicts without one. Pass offset=, "
                "as zeros if that is meant. Scorers do not pass it."
            )
        return table, offsets
