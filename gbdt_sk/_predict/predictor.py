"""What prediction does for every kind of model: finding the device, reading X, and the link."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gbdt_sk._backends import Context, GpuNotFoundError, resolve_context, select
from gbdt_sk._backends.layout import RAW_SCORES
from gbdt_sk._backends.protocol import Backend, on_host, open_source, read_on_host
from gbdt_sk._data import Source, Table, encode
from gbdt_sk._data.few_rows import FewRowsEncoder
from gbdt_sk._data.labelled import broadcast_offsets, offset_means_alone
from gbdt_sk._data.lazy import by_batches
from gbdt_sk._data.messages import warn_user
from gbdt_sk._data.targets import read_offsets
from gbdt_sk._model.fitted import Model
from gbdt_sk._utils import FloatArray, cached_property
from gbdt_sk.exceptions import DeviceFallbackWarning


class Predictor:
    """A model, with what prediction works out once and keeps. It is never pickled."""

    def __init__(self, model: Model, estimator_name: str) -> None:
        self.model, self.responses = model, model.responses
        self._estimator_name = estimator_name
        self._first_fallbacks: dict[str, object] = {}

    def _respond(
        self, context: Context, backend: Backend, table: Table, response: int
    ) -> FloatArray:
        """Return [row][output] raw scores, or a response that `Backend.link` makes of them."""
        raise NotImplementedError

    def _explain(
        self, backend: Backend, table: Table, with_pairs: bool, background: Table | None
    ) -> FloatArray:
        """Return Shapley values as [row][column], or [row][column][column], and then [output]."""
        raise NotImplementedError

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

    def predict(self, device: Any, n_jobs: Any, X: Any, response: int, offset: Any) -> FloatArray:
        context, responses = self.context(device, n_jobs), self.responses
        with select(context) as backend:

            def predict_batch(X: Any, offset: Any) -> FloatArray:
                table, offsets = self._read(backend, X, offset)
                if offsets is None and responses.is_one_link:
                    return self._respond(context, backend, table, response)
                return responses.respond(
                    backend, self._score(context, backend, table, offsets), response
                )

            return responses.squeeze(by_batches(X, self.model.schema.names, offset, predict_batch))

    @contextmanager
    def scoring(
        self, context: Context, X: Any, offset: Any
    ) -> Iterator[tuple[Backend, FloatArray]]:
        """Yield the rows' [row][output] raw scores, and the backend to go on with."""
        with select(context) as backend:

            def score_batch(X: Any, offset: Any) -> FloatArray:
                return self._score(context, backend, *self._read(backend, X, offset))

            yield backend, by_batches(X, self.model.schema.names, offset, score_batch)

    def explain(
        self, context: Context, X: Any, offset: Any, with_pairs: bool, background: Any = None
    ) -> FloatArray:
        """Return `shap_values`, or with pairs `shap_interaction_values`."""
        with select(context) as backend:
            if background is not None:
                background = self._inputs(open_source(backend, background, "background"))

            def explain_batch(X: Any, offset: Any) -> FloatArray:
                table, offsets = self._read(backend, X, offset)
                results = self._explain(backend, table, with_pairs, background)
                if offsets is not None:
                    results.reshape(len(results), -1, results.shape[-1])[:, -1] += offsets
                return results

            results = by_batches(X, self.model.schema.names, offset, explain_batch)
        has_one_output = results.shape[-1] == 1 and self.model.n_targets is None
        return results[..., 0] if has_one_output else results

    def read_values(self, context: Context, X: Any) -> FloatArray:
        """Return the user's columns as numbers: categories as positions, times as microseconds."""
        with select(context) as backend:
            return read_on_host(backend, self._encode(open_source(backend, X, "X")), slice(None))

    def _score(
        self, context: Context, backend: Backend, table: Table, offsets: FloatArray | None
    ) -> FloatArray:
        scores = self._respond(context, backend, table, RAW_SCORES)
        return scores if offsets is None else scores + offsets

    def _encode(self, source: Source) -> Table:
        return encode(source, self.model.schema, estimator_name=self._estimator_name)

    def _read_few(self, X: Any) -> FloatArray | None:
        """Return the encoded columns of a few rows that need no message, or else None."""
        return self._few_rows.encode(X) if self.model.schema.names else None

    @cached_property
    def _few_rows(self) -> FewRowsEncoder:
        return FewRowsEncoder(self.model.schema)

    def _inputs(self, source: Source) -> Table:
        return self.model.pipeline.transform(self._encode(source))

    def _read(self, backend: Backend, X: Any, offset: Any) -> tuple[Table, FloatArray | None]:
        """Return the model's inputs, and the [row][output] offsets."""
        if offset is None and (rows := self._read_few(X)) is not None:
            table, offsets = self.model.pipeline.transform(Table.of(rows)), None
        else:
            source = open_source(backend, X, "X")
            table = self._inputs(source)
            offsets = read_offsets(on_host(backend, offset, "offset"), "offset", source)
        if offsets is None and self.model.has_offset:
            warn_user(
                "This model was fitted with an offset, but predicts without one. Pass offset=, "
                "as zeros if that is meant. Scorers do not pass it."
            )
        offsets = offset_means_alone(offsets) if self.responses.has_spread else offsets
        return table, broadcast_offsets(offsets, self.model.n_outputs, self.responses.n_classes)
