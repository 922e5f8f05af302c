"""From an estimator's parameters to `Settings`: what each "auto" becomes."""

from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS
from gbdt_sk._losses import loss_types
from gbdt_sk._losses.huber import automatic_huber_delta
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._training.accurate import Shape, accurate_params, column_share, refinements
from gbdt_sk._training.folds import CategoryLimits, Fold, hold_out, make_fold
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import LATER_PARAMETERS, LinearSettings, TreeSettings
from gbdt_sk._training.stages import plan_features

AUTO = "auto"

_SINCE_VERSION_3 = ("target_encoding_joint", "target_encoding_copies")

# Fixed for good.
_PLAIN = LATER_PARAMETERS | {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 6,
    "max_leaves": None,
    "grow_policy": "depthwise",
    "min_child_weight": 1.0,
    "reg_lambda": 1.0,
    "max_delta_step": None,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
    "min_level_count": 2,
    "validation_fraction": 0.1,
    "n_iter_no_change": 10,
}
_ENCODING = ("min_level_count", "target_encoding_above", "target_encoding_pairs")
_FIXED_BY_FIRST_FIT = ("loss", "max_bin", *_ENCODING, *_SINCE_VERSION_3)
_MIN_QUERIES = 500
_MAX_LINEAR_CATEGORIES = 2**16 - 1


def resolve_tree_settings(
    backend: Backend, request: FitRequest, params: dict[str, Any], saved: Model | None
) -> tuple[TreeSettings, Fold]:
    """Decide every "auto". A few depend on the training rows, so return those too.

    `saved` is the checkpoint's model, if the fit resumes one.
    """
    if saved:
        params = _as_when_saved(params, saved.resolved_params, request.is_seed_drawn)
    chosen = _fill_in(params, _choose_by_shape(request, params), request)
    above = chosen["target_encoding_above"]
    limits = CategoryLimits(chosen["max_bin"] - 1, chosen["min_level_count"], above)
    fold = _first_fold(backend, request, chosen, limits)
    by_rows = refinements(fold.schema, above, fold.train.n_rows)
    chosen |= {name: value for name, value in by_rows.items() if chosen[name] == AUTO}
    settings = TreeSettings.of(_with_huber_delta(chosen, request, fold))
    if chosen["colsample_bynode"] == AUTO:
        n_added = sum(each.n_added for each in plan_features(request, settings, fold, None))
        share = column_share(len(fold.schema.features) + n_added, request.n_classes)
        settings = replace(settings, colsample_bynode=share)
    return settings, fold


def resolve_linear_settings(
    backend: Backend, request: FitRequest, params: dict[str, Any]
) -> tuple[LinearSettings, Fold]:
    """Like `resolve_tree_settings`."""
    loss = loss_types()[params["loss"]]
    # Without a penalty, separable classes, or a category with no counts, have no optimum.
    penalty = 0.0 if loss.is_of_residuals else 1e-4 if request.n_classes else 1e-6
    automatic = _PLAIN | {"learning_rate": None, "reg_lambda": penalty} | _first_params(request)
    automatic["early_stopping"] = request.validation is not None
    automatic["n_estimators"] = request.n_warm_rounds + 1000
    chosen = _fill_in(params, automatic, request)
    fold = _first_fold(backend, request, chosen, CategoryLimits(_MAX_LINEAR_CATEGORIES, 2))
    return LinearSettings.of(_with_huber_delta(chosen, request, fold)), fold


def _choose_by_shape(request: FitRequest, params: dict[str, Any]) -> dict[str, Any]:
    """Return what the preset would choose for each parameter of the trees."""
    given = {name: value for name, value in params.items() if value != AUTO}
    shape, is_plain = _describe(request), params["preset"] == "plain"
    holds_out = not is_plain and not shape.is_tiny and "n_estimators" not in given
    given.setdefault("early_stopping", shape.has_validation or (shape.may_hold_out and holds_out))
    automatic = _PLAIN | ({} if is_plain else accurate_params(given, shape))
    if loss_types()[params["loss"]].link == EXPONENTIALS:
        automatic["max_delta_step"] = 0.7  # Newton steps overshoot far below the mean
    automatic |= _first_params(request) | {"early_stopping": given["early_stopping"]}
    if shape.has_schedule:
        automatic["refit_stride"] = 1
    if given.get("max_depth") is not None:
        automatic["max_leaves"] = None
    if given.get("max_leaves") is not None:
        automatic["max_depth"] = None
    return automatic


def _describe(request: FitRequest) -> Shape:
    queries = request.train.queries
    has_metric = not request.custom_loss or bool(request.eval_metrics)
    return Shape(
        n_rows=request.train.n_rows,
        n_columns=request.train.source.n_columns,
        n_classes=request.n_classes,
        n_outputs=request.n_outputs,
        unit_weight=request.train.typical_weight(),
        has_validation=request.validation is not None,
        has_queries=queries is not None,
        may_hold_out=has_metric and (queries is None or len(np.unique(queries)) >= _MIN_QUERIES),
        has_schedule=request.has_schedule,
    )


def _first_params(request: FitRequest) -> dict[str, Any]:
    """Return the resolved parameters of the fit that a warm start goes on from."""
    if request.warm_model is None:
        return {}
    is_forest = isinstance(request.warm_model.core, Forest)
    return (LATER_PARAMETERS if is_forest else {}) | request.warm_model.resolved_params


def _as_when_saved(
    params: dict[str, Any], saved: dict[str, Any], is_seed_drawn: bool
) -> dict[str, Any]:
    """Let a checkpoint go on with its own seed, and without techniques that are newer than it."""
    unknown_then = (name for name in _SINCE_VERSION_3 if name not in saved)
    params = params | {name: _PLAIN[name] for name in unknown_then if params[name] == AUTO}
    return params | {"random_state": saved.get("random_state", 0)} if is_seed_drawn else params


def _fill_in(
    params: dict[str, Any], automatic: dict[str, Any], request: FitRequest
) -> dict[str, Any]:
    """Put the automatic values in, and refuse what a warm start cannot change."""
    first_fit, automatic = _first_params(request), {"huber_delta": AUTO} | automatic
    chosen = {name: automatic[name] if value == AUTO else value for name, value in params.items()}
    del chosen["warm_start"]
    chosen["random_state"] = first_fit.get("random_state", params["random_state"])
    for name in _FIXED_BY_FIRST_FIT + ("quantile",) * (params["loss"] == "quantile"):
        if name in first_fit and chosen.get(name) != first_fit[name]:
            raise ValueError(f"warm_start cannot change {name} from {first_fit[name]!r}.")
    return chosen


def _first_fold(
    backend: Backend, request: FitRequest, chosen: dict[str, Any], limits: CategoryLimits
) -> Fold:
    held_out = None
    if chosen["early_stopping"] and request.validation is None:
        held_out = hold_out(request, chosen["random_state"], chosen["validation_fraction"])
    return make_fold(backend, request, limits, held_out)


def _with_huber_delta(chosen: dict[str, Any], request: FitRequest, fold: Fold) -> dict[str, Any]:
    """Decide its "auto" from the rows, or drop it if nothing uses it."""
    if chosen.get("huber_delta") != AUTO:
        return chosen
    if "huber" in (chosen["loss"], *request.eval_metrics):
        return chosen | {"huber_delta": automatic_huber_delta(fold.train)}
    return {name: value for name, value in chosen.items() if name != "huber_delta"}
