"""What each "auto" becomes."""

from typing import Any

from gbdt_sk._learner.accurate import Shape, accurate_params
from gbdt_sk._learner.losses import LOG_LINKED

AUTO = "auto"

# Models of earlier format versions were fitted before these existed.
_SINCE_VERSION_3 = {"target_encoding_joint": False, "target_encoding_copies": 1}
_LATER = _SINCE_VERSION_3 | {
    "small_tree_rounds": 0,
    "random_cuts": 0.0,
    "target_encoding_above": None,
    "target_encoding_pairs": 0,
    "refit": False,
    "refit_stride": 1,
    "refit_shrink": False,
}
# Fixed for good.
_PLAIN = _LATER | {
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
_FIXED_BY_FIRST_FIT = (
    "loss",
    "max_bin",
    "min_level_count",
    "target_encoding_above",
    "target_encoding_pairs",
    *_SINCE_VERSION_3,
)


def with_later_params(resolved: dict[str, Any]) -> dict[str, Any]:
    return _LATER | resolved if resolved else {}


def as_when_saved(params: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """Let a checkpoint go on, although the recipe has since gained techniques."""
    unknown_then = (name for name in _SINCE_VERSION_3 if name not in saved)
    return params | {name: _LATER[name] for name in unknown_then if params[name] == AUTO}


def resolve_tree_params(
    params: dict[str, Any], first_fit: dict[str, Any], shape: Shape
) -> dict[str, Any]:
    """Replace every "auto"."""
    given = {name: value for name, value in params.items() if value != AUTO}
    is_plain, first_fit = params["preset"] == "plain", with_later_params(first_fit)
    holds_out = not is_plain and not shape.is_tiny and "n_estimators" not in given
    given.setdefault("early_stopping", shape.has_validation or (shape.may_hold_out and holds_out))
    automatic = _PLAIN | ({} if is_plain else accurate_params(given, shape))
    if params["loss"] in LOG_LINKED:  # Newton steps overshoot where targets are far below the mean
        automatic["max_delta_step"] = 0.7
    automatic |= first_fit | {"early_stopping": given["early_stopping"]}
    if shape.has_schedule:
        automatic["refit_stride"] = 1
    if given.get("max_depth") is not None:
        automatic["max_leaves"] = None
    if given.get("max_leaves") is not None:
        automatic["max_depth"] = None
    return _resolve(params, automatic, first_fit)


def resolve_linear_params(
    params: dict[str, Any], first_fit: dict[str, Any], has_validation: bool, n_rounds_done: int
) -> dict[str, Any]:
    automatic = _PLAIN | {
        "learning_rate": None,
        # Without a penalty, separable classes, or a level with no counts, have no optimum.
        "reg_lambda": {"log_loss": 1e-4, "squared_error": 0.0, "huber": 0.0}.get(
            params["loss"], 1e-6
        ),
    }
    automatic |= first_fit | {
        "early_stopping": has_validation,
        "n_estimators": n_rounds_done + 1000,
    }
    return _resolve(params, automatic, first_fit)


def _resolve(
    params: dict[str, Any], automatic: dict[str, Any], first_fit: dict[str, Any]
) -> dict[str, Any]:
    """`first_fit` has the parameters of the fit that this one goes on from, if any."""
    automatic = {"huber_delta": AUTO} | automatic  # it waits for the training rows
    resolved = {name: automatic[name] if value == AUTO else value for name, value in params.items()}
    del resolved["warm_start"]
    resolved["random_state"] = first_fit.get("random_state", params["random_state"])
    for name in _FIXED_BY_FIRST_FIT + ("quantile",) * (params["loss"] == "quantile"):
        if name in first_fit and resolved.get(name) != first_fit[name]:
            raise ValueError(f"warm_start cannot change {name} from {first_fit[name]!r}.")
    return resolved
