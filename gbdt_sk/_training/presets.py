"""From an estimator's parameters to `Settings`: what each "auto" becomes."""

from dataclasses import replace
from typing import Any, NamedTuple

from gbdt_sk._backends import Backend
from gbdt_sk._backends.layout import EXPONENTIALS, SIGMOIDS
from gbdt_sk._losses import SCALES, loss_types
from gbdt_sk._losses.aft import automatic_scale
from gbdt_sk._losses.huber import automatic_huber_delta
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import Forest
from gbdt_sk._training.accurate import (
    RECIPE_VERSION,
    Shape,
    accurate_params,
    column_share,
    count_copies,
    count_splits,
    has_small_categories,
    is_additive,
)
from gbdt_sk._training.advice import warn_of_idle_parameters
from gbdt_sk._training.derivation import choose_text_columns, derive
from gbdt_sk._training.folds import CategoryLimits, Fold, make_fold
from gbdt_sk._training.holdout import RowSplit, check_splits, deal_splits
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.settings import (
    ARITHMETIC,
    DERIVED_KINDS,
    LATER_PARAMETERS,
    TEXT,
    VECTOR_LEAVES,
    LinearSettings,
    TreeSettings,
    has_vector_leaves,
)
from gbdt_sk._training.shape import describe_rows, why_no_vector_leaves
from gbdt_sk._training.stages import plan_encoding

AUTO = "auto"

# A stopping run's checkpoint has these in its own, longer, steps.
STRIDDEN = {"learning_rate", "n_estimators", "small_tree_rounds", "refit_stride"}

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
_ENCODING = tuple(f"target_encoding_{each}" for each in ("above", "pairs", "joint", "copies"))
_FIXED_BY_FIRST_FIT = ("loss", "multi_strategy", "max_bin", "min_level_count", *_ENCODING)
_FIXED_BY_FIRST_FIT += ("derived_features", "aft_scale", "num_parallel_tree")
# A batch that is too small to stop on would be learnt by heart in the usual number of rounds.
_BATCH_ROWS_PER_ROUND = 10
_MAX_LINEAR_CATEGORIES = 2**16 - 1


class Plan(NamedTuple):
    """How a fit of trees will go."""

    request: FitRequest  # with copies of a row marked as a group
    settings: TreeSettings
    fold: Fold  # with `splits`, all the training rows; otherwise the rows of the first run
    splits: list[RowSplit]  # to run side by side on the fold's bins
    free: frozenset[str] = frozenset()  # the parameters that were "auto", which may still change
    may_hold_out: bool = True

    @property
    def refits(self) -> bool:
        return self.settings.refit and (self.settings.early_stopping or bool(self.splits))


def resolve_tree_settings(
    backend: Backend, request: FitRequest, params: dict[str, Any], saved: Model | None
) -> Plan:
    """Decide every "auto", and which rows to hold out.

    `saved` is the checkpoint's model, if the fit resumes one.
    """
    given = params
    if saved:
        params = _as_when_saved(params, saved.resolved_params, request)
    request, params = _choose_derived(request, params)
    request, shape = describe_rows(backend, request, params)
    chosen = _fill_in(params, _choose_by_shape(request, params, shape), request)
    is_shared = has_vector_leaves(chosen["multi_strategy"], request.n_outputs)
    if is_shared and (obstacle := why_no_vector_leaves(request, params)):
        raise ValueError(f'multi_strategy="{VECTOR_LEAVES}" cannot be used with {obstacle}.')
    warn_of_idle_parameters(request, given, chosen)
    above, least = chosen["target_encoding_above"], chosen["min_level_count"]
    limits = CategoryLimits(chosen["max_bin"] - 1, least, above, request.guards_rows and least > 1)
    splits = _choose_splits(request, chosen, count_splits(chosen, shape))
    derives_once = chosen["derived_features"] and not request.warm_model
    if len(splits) == 1 and request.cv is None and not derives_once:
        # The held-out rows then shape nothing at all.
        fold, splits = make_fold(backend, request, limits, splits[0].held_out), []
    else:
        fold = make_fold(backend, request, limits)
    if chosen["target_encoding_joint"] == AUTO:
        chosen["target_encoding_joint"] = has_small_categories(
            fold.schema, above, fold.train.n_rows
        )
    if chosen["target_encoding_copies"] == AUTO:
        chosen["target_encoding_copies"] = count_copies(chosen, request.is_ordered)
    settings = TreeSettings.of(_with_scales(backend, chosen, request, fold))
    fold = derive(backend, request, settings, fold, splits)
    is_settled = request.warm_model or request.recipe < RECIPE_VERSION
    free = frozenset(name for name in params if params[name] == AUTO and not is_settled)
    free |= {"colsample_bynode"} if chosen["colsample_bynode"] == AUTO else set()
    return with_column_share(Plan(request, settings, fold, splits, free, shape.may_hold_out))


def with_column_share(plan: Plan) -> Plan:
    """Decide `colsample_bynode` by the number of the fold's inputs, if that is left to us."""
    request, settings, fold = plan.request, plan.settings, plan.fold
    if "colsample_bynode" not in plan.free:
        return plan
    encoder = plan_encoding(request, settings, fold, None)
    n_inputs = fold.train.table.n_columns + (encoder.n_added if encoder else 0)
    share = column_share(n_inputs)
    return plan._replace(settings=replace(settings, colsample_bynode=share))


def _choose_derived(
    request: FitRequest, params: dict[str, Any]
) -> tuple[FitRequest, dict[str, Any]]:
    """Decide `derived_features` and the text columns first, since copies are found by those."""
    kinds = params["derived_features"]
    # Stumps add up one column at a time.
    combines = kinds != AUTO or not is_additive(params)
    if kinds == AUTO and request.warm_model:
        kinds = _first_params(request)["derived_features"]
    elif kinds == AUTO:
        kinds = [each for each in DERIVED_KINDS if combines or each != ARITHMETIC]
        kinds = kinds if params["preset"] == "best" else None
    texts = choose_text_columns(request, kinds or (), params["warm_start"])
    kinds = [each for each in DERIVED_KINDS if each in (kinds or ()) or (each == TEXT and texts)]
    request = replace(request, text_columns=texts, combines_columns=combines)
    return request, params | {"derived_features": kinds or None}


def resolve_linear_settings(
    backend: Backend, request: FitRequest, params: dict[str, Any]
) -> tuple[LinearSettings, Fold]:
    """Like `resolve_tree_settings`."""
    loss = loss_types()[params["loss"]]
    # Without a penalty, separable classes, or a category with no counts, have no optimum.
    penalty = (
        0.0
        if loss.is_of_residuals
        else 1e-4
        if request.n_classes or loss.link == SIGMOIDS
        else 1e-6
    )
    automatic = _PLAIN | {"learning_rate": None, "reg_lambda": penalty} | _first_params(request)
    automatic["early_stopping"] = request.validation is not None
    automatic["n_estimators"] = request.n_warm_rounds + 1000
    chosen = _fill_in(params, automatic, request)
    warn_of_idle_parameters(request, params, chosen)
    held_out = [each.held_out for each in _choose_splits(request, chosen, 1)]
    fold = make_fold(backend, request, CategoryLimits(_MAX_LINEAR_CATEGORIES, 2), *held_out)
    return LinearSettings.of(_with_scales(backend, chosen, request, fold)), fold


def _choose_by_shape(request: FitRequest, params: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Return what the preset would choose for each parameter of the trees."""
    given = {name: value for name, value in params.items() if value != AUTO}
    is_plain = params["preset"] == "plain"
    holds_out = shape.may_hold_out and not is_plain and "n_estimators" not in given
    given.setdefault("early_stopping", shape.has_validation or shape.has_cv or holds_out)
    if first_fit := _first_params(request):
        given.setdefault("multi_strategy", first_fit["multi_strategy"])
    automatic: dict[str, Any] = _PLAIN | ({} if is_plain else accurate_params(given, shape))
    if loss_types()[params["loss"]].link == EXPONENTIALS:
        automatic["max_delta_step"] = 0.7  # Newton steps overshoot far below the mean
    if request.is_batch:
        n_rounds = automatic["n_estimators"]
        if request.warm_model and not (is_plain or given["early_stopping"]):
            n_rounds = min(n_rounds, -(-shape.n_rows // _BATCH_ROWS_PER_ROUND))
        first_fit["n_estimators"] = request.n_warm_rounds + n_rounds
    automatic |= first_fit | {"early_stopping": given["early_stopping"]}
    if shape.has_cv:
        automatic["refit"] = True
    if isinstance(request.cv, int):
        automatic["validation_fraction"] = 1 / request.cv
    if shape.has_schedule:
        automatic["refit_stride"] = 1
    if given.get("max_depth") is not None:
        automatic["max_leaves"] = None
    if given.get("max_leaves") is not None:
        automatic["max_depth"] = None
    return automatic


def _first_params(request: FitRequest) -> dict[str, Any]:
    """Return the resolved parameters of the fit that a warm start goes on from."""
    if request.warm_model is None:
        return {}
    is_forest = isinstance(request.warm_model.core, Forest)
    return (LATER_PARAMETERS if is_forest else {}) | request.warm_model.resolved_params


def _as_when_saved(
    params: dict[str, Any], saved: dict[str, Any], request: FitRequest
) -> dict[str, Any]:
    """Let a checkpoint go on with its own seed and, if it is of an earlier recipe, its choices."""
    if 0 < request.recipe < RECIPE_VERSION:
        then = LATER_PARAMETERS | saved
        names = then.keys() - (STRIDDEN if then["refit"] else {"n_estimators"})
        names |= set() if then["small_tree_rounds"] else {"small_tree_rounds"}  # in any steps
        kept = (name for name in names if params.get(name) == AUTO)
        params = params | {name: then[name] for name in kept}
    seed = saved.get("random_state", 0) if request.is_seed_drawn else params["random_state"]
    return params | {"random_state": seed}


def _fill_in(
    params: dict[str, Any], automatic: dict[str, Any], request: FitRequest
) -> dict[str, Any]:
    """Put the automatic values in, and refuse what a warm start cannot change."""
    first_fit, automatic = _first_params(request), dict.fromkeys(SCALES, AUTO) | automatic
    chosen = {name: automatic[name] if value == AUTO else value for name, value in params.items()}
    del chosen["warm_start"]
    chosen["random_state"] = first_fit.get("random_state", params["random_state"])
    for name in _FIXED_BY_FIRST_FIT + ("quantile",) * (params["loss"] == "quantile"):
        if name in first_fit and chosen.get(name) != first_fit[name]:
            raise ValueError(f"warm_start cannot change {name} from {first_fit[name]!r}.")
    return chosen


def _choose_splits(request: FitRequest, chosen: dict[str, Any], n_splits: int) -> list[RowSplit]:
    """Return the splits of `cv`, or else `n_splits` of our own if stopping needs them."""
    if isinstance(request.cv, list):
        return check_splits(request, request.cv)
    if request.cv is None and not (chosen["early_stopping"] and request.validation is None):
        return []
    fraction = 1 / request.cv if request.cv else chosen["validation_fraction"]
    return deal_splits(request, chosen["random_state"], fraction, request.cv or n_splits)


def _with_scales(
    backend: Backend, chosen: dict[str, Any], request: FitRequest, fold: Fold
) -> dict[str, Any]:
    """Decide from the rows the "auto" of a loss's scale, or drop it if nothing uses it."""
    uses, chosen = (chosen["loss"], *request.eval_metrics), dict(chosen)
    if chosen.get("huber_delta") == AUTO and "huber" in uses:
        chosen["huber_delta"] = automatic_huber_delta(fold.train)
    if chosen.get("aft_scale") == AUTO and "aft" in uses:
        chosen["aft_scale"] = automatic_scale(backend, fold.train)
    return {name: value for name, value in chosen.items() if not (name in SCALES and value == AUTO)}
