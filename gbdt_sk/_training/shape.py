"""What the automatic choices know of the rows: their number, their copies and their units."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._backends.protocol import read_on_host
from gbdt_sk._backends.sampling import SAMPLE_ROWS, sample_rows
from gbdt_sk._data.inference import have_one_key
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import (
    are_whole,
    describe_weights,
    typical_value,
    weighted_mean,
    weighted_quantile,
)
from gbdt_sk._losses import loss_types
from gbdt_sk._losses.base import exact_power
from gbdt_sk._training.accurate import TINY_ROWS, WIDE_COLUMNS, Shape
from gbdt_sk._training.constraints import monotonic_columns
from gbdt_sk._training.folds import encode_every_category
from gbdt_sk._training.grouping import Grouped, group_equal_rows
from gbdt_sk._training.request import FitRequest
from gbdt_sk._utils import spans

# Fewer distinct rows, or queries, than this are too few to stop on.
_MIN_ROWS, _MIN_QUERIES = 30, 500
_FEW_VALUES = 0.05  # of a table's cells
_MIN_BIN_ROWS, _MAX_BIN_ROWS = 2, 10
_BLOCK_CELLS = 1 << 20
_MIN_SHARING_OUTPUTS, _MANY_OUTPUTS = 5, 50
_RANKED_ROWS, _OUTPUTS_PER_DIRECTION = 2000, 2


def describe_rows(
    backend: Backend, request: FitRequest, params: dict[str, Any]
) -> tuple[FitRequest, Shape]:
    """Return the request with copies of a row marked as a group, and the rows' shape."""
    train, is_plain = request.train, params["preset"] == "plain"
    repeats = train.repeats()
    n_repeated = train.n_rows if repeats is None else train.all_rows.peers.sum(repeats.sum())
    # Beyond that, whole weights are only amounts, so that their unit and rounding do not matter.
    weights_are_rows = request.guards_rows and bool(n_repeated < TINY_ROWS)
    if request.guards_rows and not weights_are_rows:
        train = replace(train, sample_weights=None)
    request = replace(request, train=train, weights_are_rows=weights_are_rows)

    is_wide = request.recipe >= 5 and train.source.n_columns > WIDE_COLUMNS
    is_compared = train.queries is None and (request.guards_rows or request.cv is not None)
    encoded = encode_every_category(request) if is_wide or is_compared else None
    if encoded and is_wide and train.n_rows >= TINY_ROWS:
        request = replace(request, bin_rows=_choose_bin_rows(backend, encoded, params))
    if train.queries is not None:
        grouped = Grouped(train, len(np.unique(train.queries)))
    elif encoded:
        grouped = group_equal_rows(backend, request, encoded)
    else:
        grouped = Grouped(train, train.n_rows)
    train, rows_recur = grouped.train, grouped.rows_recur and not is_plain
    request = replace(request, train=train, rows_recur=rows_recur)

    may_fold = request.guards_rows and not params["warm_start"] and params["refit"] is not False
    has_metric = not request.custom_loss or bool(request.eval_metrics)
    is_enough = grouped.n_distinct >= (_MIN_ROWS if train.queries is None else _MIN_QUERIES)
    if train.n_rows < TINY_ROWS:
        is_enough = is_enough and may_fold and not request.custom_loss
        is_enough = is_enough and not (request.eval_metrics and _has_lone_class(request))
    is_settled = is_plain or request.warm_model  # whose penalties stay
    unit_hessian = 1.0 if is_settled else grouped.typical_count * _unit_hessian(request, params)
    return request, Shape(
        n_rows=train.n_rows // grouped.typical_count,
        n_events=(train.n_rows if is_plain else _count_events(request, params))
        // grouped.typical_count,
        n_columns=train.source.n_columns,
        n_classes=request.n_classes,
        n_outputs=request.n_outputs,
        unit_hessian=unit_hessian,
        has_validation=request.validation is not None,
        has_queries=train.queries is not None,
        has_cv=request.cv is not None,
        may_hold_out=has_metric and is_enough,
        may_fold=may_fold,
        has_schedule=request.has_schedule,
        rows_recur=rows_recur,
        is_mostly_zeros=request.bin_rows > 0,
        outputs_are_alike=request.recipe >= 5 and _are_outputs_alike(request, params),
        may_sample=request.recipe >= 5 and not loss_types()[params["loss"]].has_quantile_leaves,
    )


def why_no_vector_leaves(request: FitRequest, params: dict[str, Any]) -> str | None:
    """Return what rules out one tree for all outputs, if anything does."""
    if loss_types()[params["loss"]].has_quantile_leaves or request.n_scores > 1:
        return f'loss="{params["loss"]}"'
    if params["linear_tree"]:
        return "linear_tree"
    return (
        "monotonic_cst" if monotonic_columns(request.monotonic_cst, request.train.source) else None
    )


def _are_outputs_alike(request: FitRequest, params: dict[str, Any]) -> bool:
    """Classes compete for the same rows. Targets and labels must be correlated, or very many."""
    train, count = request.train, request.n_outputs
    if count < _MIN_SHARING_OUTPUTS or why_no_vector_leaves(request, params):
        return False
    if request.n_classes > 2 or count >= _MANY_OUTPUTS:
        return True
    if train.n_rows < TINY_ROWS:
        return False
    from scipy.stats import rankdata  # slow to import

    rows = sample_rows(0, train.all_rows, min(train.n_rows, _RANKED_ROWS))
    ranks = rankdata(train.all_rows.pool(train.targets[rows]), axis=0)
    centred = (2 * ranks - len(ranks) - 1).astype(np.int64)  # integers sum alike everywhere
    products = centred.T @ centred
    variances = np.maximum(products.diagonal(), 1.0)
    squared_correlations = products * (products / variances) / variances[:, None]
    return math.fsum(squared_correlations.ravel()) >= _OUTPUTS_PER_DIRECTION * count


def _choose_bin_rows(backend: Backend, data: EncodedData, params: dict[str, Any]) -> int:
    """Leave out the rare columns of a table of mostly zeros, but never those of most of its values.

    A sparse table and its dense form get the same answer.
    """
    table, counts = data.table, np.zeros(data.table.n_columns, np.int64)
    if (matrix := table.sparse) is not None:
        stored = matrix.indices[: matrix.nnz][matrix.data[: matrix.nnz] != 0]
        counts += np.bincount(stored, minlength=len(counts))
    too_many = _FEW_VALUES * data.n_rows * table.n_columns
    for rows in spans(table.n_rows if matrix is None else 0, _BLOCK_CELLS // table.n_columns):
        counts += np.count_nonzero(read_on_host(backend, table, rows), axis=0)
        if counts.sum() >= too_many:
            break
    counts = np.sort(data.all_rows.peers.sum(counts))
    if (total := int(counts.sum())) >= too_many:
        return 0
    typical = int(counts[np.searchsorted(counts.cumsum(), total / 2)])
    in_sample = typical * min(SAMPLE_ROWS, data.n_rows) // data.n_rows
    chosen = min(max(in_sample // 2, _MIN_BIN_ROWS), _MAX_BIN_ROWS)
    return math.ceil(min(params["min_samples_leaf"] or chosen, chosen))


def _has_lone_class(request: FitRequest) -> bool:
    """Whether a class is in one group only. A metric may then find none of it held out."""
    train, peers = request.train, request.train.all_rows.peers
    if request.classes is None or train.targets.ndim > 1 or train.groups is None:
        return False
    return bool(have_one_key(train.targets, request.n_classes, train.groups, peers).any())


def _count_events(request: FitRequest, params: dict[str, Any]) -> int:
    train = request.train
    if train.upper_bounds is not None:
        return int(np.isfinite(train.upper_bounds).sum())
    if train.targets.ndim == 1 and request.classes is not None:
        counts = train.all_rows.peers.sum(np.bincount(train.targets, minlength=request.n_classes))
        return train.n_rows - int(counts.max())
    if train.targets.ndim == 1 and loss_types()[params["loss"]].link == EXPONENTIALS:
        return int(train.all_rows.peers.sum(np.count_nonzero(train.targets)))
    return train.n_rows


def _unit_hessian(request: FitRequest, params: dict[str, Any]) -> float:
    """Return the hessian of a typical row, which penalties and limits are multiples of.

    With a log link that is a typical row whose target is positive: in a Poisson fit, one event.
    """
    train, loss = request.train, loss_types()[params["loss"]]
    weights = describe_weights(train.weights, train.all_rows)
    counts_rows = weights.values is None or (
        request.weights_are_rows and are_whole(weights.values, train.all_rows.peers)
    )
    if loss.link != EXPONENTIALS:
        # Neither a few huge weights, nor most classes weighing next to nothing, should decide.
        return 1.0 if counts_rows else typical_value(weights.or_ones(), 0.75, train.all_rows)
    power = params[loss.parameter_name] if loss.parameter_name else loss.parameter
    units = []
    for targets in train.targets.T if train.targets.ndim == 2 else [train.targets]:
        if counts_rows:
            is_positive = targets > 0
            positive = describe_weights(
                weights.or_ones()[is_positive], train.all_rows.where(is_positive)
            )
            amount = weighted_quantile(targets[is_positive], positive, 0.5)
        else:
            amount = typical_value(weights.or_ones() * targets, 0.5, train.all_rows)
        units.append(amount * exact_power(weighted_mean(targets, weights), 1 - power))
    return min(units)
