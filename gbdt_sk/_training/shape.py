"""What the automatic choices know of the rows: their number, their copies and their units."""

from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._data.inference import have_one_key
from gbdt_sk._data.weights import (
    are_whole,
    describe_weights,
    typical_value,
    weighted_mean,
    weighted_quantile,
)
from gbdt_sk._losses import loss_types
from gbdt_sk._losses.base import exact_power
from gbdt_sk._training.accurate import TINY_ROWS, Shape
from gbdt_sk._training.grouping import Grouped, group_equal_rows
from gbdt_sk._training.request import FitRequest

# Fewer distinct rows, or queries, than this are too few to stop on.
_MIN_ROWS, _MIN_QUERIES = 30, 500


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

    if train.queries is not None:
        grouped = Grouped(train, len(np.unique(train.queries)))
    elif request.guards_rows or request.cv is not None:
        grouped = group_equal_rows(backend, request)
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
    unit_hessian = 1.0 if is_plain else grouped.typical_count * _unit_hessian(request, params)
    return request, Shape(
        n_rows=train.n_rows // grouped.typical_count,
        n_events=_count_events(request, params) // grouped.typical_count,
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
    )


def _has_lone_class(request: FitRequest) -> bool:
    """Whether a class is in one group only. A metric may then find none of it held out."""
    train, peers = request.train, request.train.all_rows.peers
    if request.classes is None or train.targets.ndim > 1 or train.groups is None:
        return False
    return bool(have_one_key(train.targets, request.n_classes, train.groups, peers).any())


def _count_events(request: FitRequest, params: dict[str, Any]) -> int:
    train = request.train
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
