"""Lazy predictions, partition by partition."""

import contextvars
import math
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import distributed
import numpy as np

from gbdt_sk._data.messages import WARNING_RELAY
from gbdt_sk._estimators.base import fitted_model
from gbdt_sk._model.fitted import Model
from gbdt_sk.dask._cluster import Cluster, assign_local_ranks, choose_device
from gbdt_sk.dask._partitions import is_frame, split


def predict_lazily(local: Any, method: str, X: Any, offset: Any = None, **options: Any) -> Any:
    """Return a method's result as a Dask array. `local` is a private, plain estimator."""
    model, partitions = fitted_model(local), split(X, "X")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array for X, got {X.ndim}D array instead.")
    n_columns, n_fitted = X.shape[1], len(model.schema.features)
    if n_columns != n_fitted and not math.isnan(n_columns):
        raise ValueError(
            f"X has {n_columns} features, but the model is expecting {n_fitted} features as input."
        )
    sizes = [math.nan] * len(partitions) if is_frame(X) else list(X.chunks[0])
    offsets = [offset] * len(partitions)
    if not (offset is None or np.isscalar(offset)):
        offsets = _split_like(offset, X, partitions, sizes)
    local_ranks = {}
    with suppress(ValueError):  # there may be no client
        local_ranks = assign_local_ranks(Cluster(distributed.get_client()), local.device)
    empty = _empty_result(model, method, options)
    predictor = _PartitionPredictor(local, method, options, empty, local_ranks)
    call = dask.delayed(predictor, traverse=False)
    return da.concatenate(
        [
            da.from_delayed(call(rows, of_rows), (size, *empty.shape[1:]), meta=empty)
            for rows, of_rows, size in zip(partitions, offsets, sizes, strict=True)
        ]
    )


class _PartitionPredictor:
    """Predicts one partition. As one object in the graph, a worker loads the model only once."""

    def __init__(
        self,
        local: Any,
        method: str,
        options: dict[str, Any],
        empty: Any,
        local_ranks: dict[str, int],
    ) -> None:
        self._local, self._method, self._empty = local, method, empty
        self._options, self._local_ranks = options, local_ranks

    def __call__(self, X: Any, offset: Any) -> Any:
        if np.ndim(offset) and len(offset) != X.shape[0]:
            raise ValueError(
                f"A partition of X has {X.shape[0]} rows, and that of offset has {len(offset)}. "
                "Partition them alike, or pass offset as an array of known chunk sizes."
            )
        if not X.shape[0]:
            return self._empty.copy()
        return contextvars.copy_context().run(self._predict, X, offset)

    def _predict(self, X: Any, offset: Any) -> Any:
        local_rank = 0
        with suppress(ValueError):  # Dask's local schedulers have no workers
            local_rank = self._local_ranks.get(distributed.get_worker().id, 0)
            WARNING_RELAY.set(distributed.warn)  # or only the worker's log would have them
        local = object.__new__(type(self._local))
        vars(local).update(vars(self._local))
        # Dask runs a partition on each of a worker's threads.
        local.n_jobs, local.device = local.n_jobs or 1, choose_device(local.device, local_rank, X)
        options = self._options | ({} if offset is None else {"offset": offset})
        result = getattr(local, self._method)(X, **options)
        return np.stack(result, axis=1) if isinstance(result, tuple) else result


def _split_like(offset: Any, X: Any, partitions: list[Any], sizes: list[Any]) -> list[Any]:
    """Partition the offset as X is. Compute X's sizes, if unknown, unless the two seem aligned."""
    pieces = split(offset, "offset")
    if math.isnan(sum(sizes)):
        if is_frame(offset) and is_frame(X):
            seems_alike = offset.divisions == X.divisions
        else:
            seems_alike = is_frame(offset) or np.isnan(np.shape(offset)[0])
        if len(pieces) == len(partitions) and seems_alike:
            return pieces
        sizes = list(dask.compute(*map(dask.delayed(len), partitions), optimize_graph=False))
    array = offset.to_dask_array(lengths=True) if is_frame(offset) else da.asarray(offset)
    array = array.copy().compute_chunk_sizes() if math.isnan(array.shape[0]) else array
    if len(array) != sum(sizes):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {sum(sizes)} "
            f"rows, and offset has {len(array)}."
        )
    return split(array.rechunk({0: tuple(sizes)}), "offset")


def _empty_result(model: Model, method: str, options: dict[str, Any]) -> Any:
    """Return what the method would for no rows. A pair of vectors is two columns."""
    responses = model.responses
    if method == "predict_interval":
        return np.empty((0, *[responses.n_intervals] * responses.has_targets, 2))
    if method == "predict_set":
        return np.empty((0, responses.n_classes), np.bool_)
    if method == "predict" and responses.has_spread:
        return np.empty((0, 2) if options["return_std"] else 0)
    n_outputs, n_terms = model.n_outputs, len(model.schema.features) + 1
    outputs = (n_outputs,) if n_outputs > 1 or model.n_targets else ()
    if method == "apply":
        n_trees = model.forest.n_rounds * model.forest.n_parallel
        return np.empty((0, n_trees, *[n_outputs] * (n_outputs > 1)), np.int32)
    if method.startswith("shap"):
        return np.empty((0, *[n_terms] * (1 if method == "shap_values" else 2), *outputs))
    if method == "predict" and model.classes is not None:
        return np.empty((0, *(outputs if model.n_targets else ())), model.classes.dtype)
    return np.empty((0, *(outputs or (2,) * method.endswith("proba"))))
