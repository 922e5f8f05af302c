"""The rows that a fit is given, and the user's functions of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gbdt_sk._data import is_on_gpu, read_source
from gbdt_sk._data.labelled import RawData
from gbdt_sk._data.messages import warn_user
from gbdt_sk._utils import AnyArray, FloatArray


@dataclass
class Rows:
    """The training rows, or one validation set."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None
    qid: Any = None
    name: str = ""
    gains: FloatArray | None = None  # what a ranker learns in place of y
    is_training: bool = False  # these are the training rows, whose scores a fit has anyway
    may_stop: bool = True

    def raw(self) -> RawData:
        is_column = np.shape(self.y)[1:] == (1,)
        y = self.gains if self.gains is not None else self.labels() if is_column else self.y
        return RawData(self.X, y, self.weights, self.offset, qid=self.qid)

    def labels(self) -> AnyArray:
        """Return y on the host, with no axis of length one after the first."""
        if self.y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        y = to_host(self.y)
        return y[:, 0] if y.shape[1:] == (1,) else y

    def weigh(self, factors: FloatArray) -> None:
        weights = 1.0 if self.weights is None else to_host(self.weights).reshape(-1)
        if np.size(weights) not in (1, len(factors)):
            raise ValueError(
                f"sample_weight has {np.size(weights)} values, for {len(factors)} rows."
            )
        self.weights = factors * weights

    def set_query_sizes(self, sizes: Any, name: str) -> None:
        sizes, n_rows = to_host(sizes), len(self.labels())
        if sizes.ndim != 1 or (sizes < 0).any() or (sizes % 1).any() or sizes.sum() != n_rows:
            raise ValueError(
                f"{name} must list the queries' sizes, which add up to the {n_rows} rows."
            )
        self.qid = np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))

    def kept(self, values: Any) -> AnyArray:
        """Return the values of the rows that a fit sees: those with a weight above zero."""
        values = to_host(values)
        return (
            values
            if self.weights is None
            else values[np.broadcast_to(to_host(self.weights).reshape(-1) > 0, len(values))]
        )

    def for_function(
        self, targets: AnyArray
    ) -> tuple[AnyArray, FloatArray | None, AnyArray | None]:
        """Return y, the weights and the queries' sizes, given the targets that a fit sees."""
        y = targets if self.gains is None else self.kept(self.labels())
        weights = (
            None
            if self.weights is None
            else self.kept(np.broadcast_to(to_host(self.weights).reshape(-1), len(self.labels())))
        )
        sizes = None if self.qid is None else count_runs(self.kept(self.qid))
        return y.astype(np.float64), weights, sizes


def to_host(values: Any) -> AnyArray:
    if is_on_gpu(values):
        values = values.detach().cpu() if hasattr(values, "detach") else values.get()
    return np.asarray(values.toarray() if issparse(values) else values)


def count_columns(X: Any) -> int:
    shape: Any = getattr(X, "shape", ())
    return int(shape[1]) if len(shape) == 2 else read_source(X).n_columns


def count_classes(rows: Rows) -> int:
    """Labels that cannot be classes are left for our own `fit` to refuse."""
    labels = rows.labels()
    if labels.ndim != 1:
        return 2
    count = _count_distinct(labels)
    if (
        np.size(rows.weights) == len(labels)
        and (kept := _count_distinct(rows.kept(labels))) < count
    ):
        warn_user("A class whose rows all weigh zero is left out of classes_ and of predict_proba.")
        return kept
    return count


def _count_distinct(labels: AnyArray) -> int:
    if labels.dtype.kind in "biu" and len(labels) and 0 <= labels.min() <= labels.max() < 2**16:
        return int(
            np.count_nonzero(np.bincount(labels.astype(np.intp, copy=False)))
        )  # with no sort
    return len(set(labels.tolist()))


def fill_offsets(sets: list[Rows], base_score: float | None, name: str) -> None:
    """A set's own starting scores take the place of the base score. `sets` starts with training."""
    train = sets[0]
    if train.offset is None and any(each.offset is not None for each in sets):
        raise ValueError(f"A validation set has a {name}, so the training rows need one too.")
    for rows in sets if train.offset is not None else ():
        n_rows, width = len(rows.labels()), to_host(train.offset).size // len(train.labels())
        if rows.offset is None:
            rows.offset = np.zeros((n_rows, width))
        else:
            offsets = to_host(rows.offset)
            is_flat = offsets.ndim == 1 and offsets.size == n_rows * width
            by_row = (
                offsets.reshape(n_rows, width, order="F" if name == "init_score" else "C")
                if is_flat
                else offsets
            )
            rows.offset = by_row - (base_score or 0.0)


def count_runs(ids: AnyArray) -> AnyArray:
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    return np.diff(starts, append=len(ids))


def read_sets(eval_set: Any, **lists: tuple[str, Any]) -> list[Rows]:
    """Read pairs of X and y. Each further field comes with its argument's name and its values."""
    pairs = list(eval_set or ())
    if isinstance(eval_set, tuple) and any(hasattr(each, "shape") for each in pairs):
        pairs = [eval_set]
    if not all(isinstance(each, tuple | list) and len(each) == 2 for each in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs.")
    sets = [Rows(*each) for each in pairs]
    for field, (name, values) in lists.items():
        for rows, value in zip(sets, list_by_set(name, values, len(sets)), strict=True):
            setattr(rows, field, value)
    return sets


def list_by_set(name: str, values: Any, n_sets: int) -> list[Any]:
    if values is None or isinstance(values, dict):
        return [(values or {}).get(at) for at in range(n_sets)]
    if not isinstance(values, list | tuple) or len(values) != n_sets:
        raise ValueError(
            f"{name} must be a list with an item for each of the {n_sets} validation set(s)."
        )
    return list(values)


def stack_sets(sets: list[Rows]) -> RawData:
    """Return the validation arguments of our own `fit`."""
    if len(sets) < 2:
        return sets[0].raw() if sets else RawData(None, None, None, None)
    X, y, weights, offset, _, qid, _ = map(list, zip(*(each.raw() for each in sets), strict=True))
    return RawData(X, y, weights, offset, qid=qid)


def call_as_lightgbm(function: Callable[..., Any], y: Any, predicted: Any, *more: Any) -> Any:
    """It is given as many of the weights and the queries' sizes as it takes."""
    return function(y, predicted, *more[: len(inspect.signature(function).parameters) - 2])


def call_as_xgboost(
    function: Callable[..., Any], y: Any, predicted: Any, weights: Any, _: Any
) -> Any:
    if weights is None or "sample_weight" not in inspect.signature(function).parameters:
        return function(y, predicted)
    return function(y, predicted, sample_weight=weights)


def adapt_objective(
    function: Callable[..., Any], rows: Rows, call: Callable[..., Any]
) -> Callable[..., Any]:
    """Return our kind of loss. Theirs gets host arrays, and applies the weights itself."""

    def loss(targets: Any, scores: Any) -> tuple[FloatArray, FloatArray]:
        y, weights, sizes = rows.for_function(to_host(targets))
        gradients, hessians = (
            each.reshape(scores.shape) if each.size == scores.size else each
            for each in map(to_host, call(function, y, to_host(scores), weights, sizes))
        )
        if weights is not None:
            gradients, hessians = (gradients.T / weights).T, (hessians.T / weights).T
        return gradients, np.maximum(hessians, 0)

    return loss
